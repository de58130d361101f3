//! What the clouds' clients share: trust, limits, pages, tasks and patience.

use std::{
    io::Read,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use reqwest::{
    Certificate, StatusCode,
    blocking::{Client, RequestBuilder},
    header::{HeaderMap, RETRY_AFTER},
    redirect::Policy,
};
use serde::de::DeserializeOwned;
use slipway_messages::values::Source;
use uuid::Uuid;

const MAX_ANSWER: u64 = 16 << 20;
const MAX_TRIES: u32 = 8;
const MAX_PAGES: u32 = 1000;

/// With `ca`, it trusts that alone. It goes through the proxy of the controller's environment.
pub fn client(ca: Option<&Source>) -> Result<Client> {
    let builder = Client::builder()
        .http1_only()
        .user_agent(concat!("slipway/", env!("CARGO_PKG_VERSION")))
        .redirect(Policy::none())
        .connect_timeout(Duration::from_secs(10))
        .timeout(Duration::from_secs(60));
    let Some(ca) = ca else { return builder.build().context("cannot load this machine's CA certificates") };
    let certificates = Certificate::from_pem_bundle(ca.text().as_bytes()).unwrap_or_default();
    ensure!(!certificates.is_empty(), "the CA is not a certificate in PEM");
    builder.tls_certs_only(certificates).build().context("the CA certificate is not usable")
}

pub struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Answer {
    /// The error does not quote the body, which may hold a secret.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(&self.body).map_err(|error| match error.to_string() {
            text if text.starts_with("missing field") => anyhow::anyhow!("the answer is not as expected: {text}"),
            _ => anyhow::anyhow!("the answer is not as expected, at line {} column {}", error.line(), error.column()),
        })
    }
}

/// Sends what `request` builds, and builds and sends it anew for as long as `is_throttled` says that it was turned
/// away unread. Nothing else is repeated, since it may have taken effect.
pub fn send(request: impl Fn() -> Result<RequestBuilder>, is_throttled: impl Fn(&Answer) -> bool) -> Result<Answer> {
    let mut tries = 0;
    loop {
        // A query may be signed.
        let response = request()?.send().map_err(|error| {
            let host = error.url().map(|url| url.authority().to_owned()).unwrap_or_default();
            anyhow::Error::from(error.without_url()).context(format!("no answer from {host}"))
        })?;
        let mut answer = Answer { status: response.status(), headers: response.headers().clone(), body: Vec::new() };
        response.take(MAX_ANSWER + 1).read_to_end(&mut answer.body).context("the answer broke off")?;
        ensure!(answer.body.len() as u64 <= MAX_ANSWER, "the answer is larger than the limit of 16 MiB");
        tries += 1;
        if !is_throttled(&answer) || tries == MAX_TRIES {
            return Ok(answer);
        }
        let asked = answer.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        let pause = asked.map_or(Duration::from_millis(50) * 2u32.pow(tries), Duration::from_secs);
        sleep(jittered(pause.min(Duration::from_secs(30))));
    }
}

/// Up to half as long again, so that calls which failed together do not come back together.
pub fn jittered(pause: Duration) -> Duration {
    pause + pause * u32::from(Uuid::new_v4().as_bytes()[0]) / 512
}

/// All of a list whose pages each lead to the next. `page` is given what the one before it gave, or None at first.
pub fn pages<T, Next>(
    what: &str,
    mut page: impl FnMut(Option<Next>) -> Result<(Vec<T>, Option<Next>)>,
) -> Result<Vec<T>> {
    let (mut all, mut next) = (Vec::new(), None);
    for _ in 0..MAX_PAGES {
        let (items, after) = page(next)?;
        all.extend(items);
        if after.is_none() {
            return Ok(all);
        }
        next = after;
    }
    bail!("{what} has more than {MAX_PAGES} pages")
}

/// Where a page of a counted list begins.
#[derive(Clone, Copy)]
pub struct Page {
    /// From 1.
    pub number: u32,
    /// How many items came before it.
    pub offset: usize,
}

/// All of a list whose pages say how many items there are in all. To end short of that is an error, since what is
/// missing would be taken to be gone.
pub fn counted_pages<T>(what: &str, mut page: impl FnMut(Page) -> Result<(Vec<T>, usize)>) -> Result<Vec<T>> {
    pages(what, |next| {
        let this = next.unwrap_or(Page { number: 1, offset: 0 });
        let (items, total) = page(this)?;
        let offset = this.offset + items.len();
        ensure!(offset >= total || !items.is_empty(), "{what} ended after {offset} of {total}");
        Ok((items, (offset < total).then_some(Page { number: this.number + 1, offset })))
    })
}

/// How a change stands that the platform carries out in its own time.
pub enum Task {
    Running,
    Done,
    /// With the platform's reason.
    Failed(String),
}

pub fn await_task(what: &str, patience: Duration, mut look: impl FnMut() -> Result<Task>) -> Result<()> {
    wait_for(what, patience, || match look()? {
        Task::Running => Ok(None),
        Task::Done => Ok(Some(())),
        Task::Failed(why) => bail!("{what} failed: {why}"),
    })
}

/// Looks until there is something to give, often at first.
pub fn wait_for<T>(what: &str, patience: Duration, mut look: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let began = Instant::now();
    loop {
        match look()? {
            Some(found) => return Ok(found),
            None if began.elapsed() > patience => bail!("still waiting for {what} after {} s", patience.as_secs()),
            None => sleep((began.elapsed() / 4).clamp(Duration::from_millis(50), Duration::from_secs(5))),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn pauses_differ_and_are_never_shorter_than_was_asked() {
        let pauses = BTreeSet::from_iter((0..100).map(|_| jittered(Duration::from_secs(2)).as_millis()));
        assert!(pauses.len() > 10 && pauses.iter().all(|pause| (2000..3000).contains(pause)), "{pauses:?}");
    }

    #[test]
    fn a_list_that_ends_short_or_never_is_an_error() {
        let list = |total| {
            counted_pages("the list", |page| Ok((Vec::from_iter((page.offset..5).take(2)), total)))
                .map_err(|error| error.to_string())
        };
        assert_eq!(list(5), Ok(vec![0, 1, 2, 3, 4]));
        assert_eq!(list(6), Err("the list ended after 5 of 6".into()));
        let endless = pages("the list", |_| Ok((vec![0], Some(()))));
        assert_eq!(endless.unwrap_err().to_string(), "the list has more than 1000 pages");
    }
}
