//! What the clouds' clients share: trust, limits, and patience.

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

const MAX_ANSWER: u64 = 16 << 20;
const MAX_TRIES: u32 = 8;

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
        sleep(
            asked.map_or(Duration::from_millis(50) * 2u32.pow(tries), Duration::from_secs).min(Duration::from_secs(30)),
        );
    }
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
