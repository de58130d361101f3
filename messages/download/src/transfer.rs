//! One download's tries, and the redirects within each.

use std::{
    io::Read,
    time::{Duration, Instant},
};

use anyhow::{Context, Error, Result, anyhow};
use reqwest::{StatusCode, Url, blocking::Response, header::LOCATION};
use slipway_messages::values::Size;

use crate::{Download, Sink, client, shown};

const MAX_REDIRECTS: usize = 10;
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

enum Failure {
    /// Another try may go better.
    Passing(Error),
    Final(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Final(error)
    }
}

struct Transfer<'a> {
    download: &'a Download,
    began: Instant,
}

pub fn with_retries(download: &Download, url: &Url, sink: &mut dyn Sink) -> Result<()> {
    let transfer = Transfer { download, began: Instant::now() };
    let (mut pause, mut tries) = (FIRST_PAUSE, 1);
    loop {
        match transfer.respond(url).and_then(|response| transfer.receive(response, sink)) {
            Ok(()) => return Ok(()),
            Err(Failure::Passing(_)) if tries <= download.retries && pause < transfer.time_left() => {}
            Err(Failure::Passing(error)) if tries > 1 => return Err(error.context(format!("tried {tries} times"))),
            Err(Failure::Passing(error) | Failure::Final(error)) => return Err(error),
        }
        std::thread::sleep(pause);
        (pause, tries) = (LONGEST_PAUSE.min(pause * 2), tries + 1);
    }
}

impl Transfer<'_> {
    fn time_left(&self) -> Duration {
        self.download.total_timeout.saturating_sub(self.began.elapsed())
    }

    /// Redirects are followed here, because reqwest would take most headers along.
    fn respond(&self, url: &Url) -> Result<Response, Failure> {
        let (mut url, mut headers) = (url.clone(), client::headers(self.download)?);
        for _ in 0..=MAX_REDIRECTS {
            if !["http", "https"].contains(&url.scheme()) {
                return Err(anyhow!("only http and https are supported, not {}", url.scheme()).into());
            }
            let client = client::build(self.download, &url, self.download.header_timeout.min(self.time_left()))?;
            let response = client.get(url.clone()).headers(std::mem::take(&mut headers)).send().map_err(unanswered)?;
            let status = response.status();
            let refusal = || anyhow!("the server answered {status}");
            match response.headers().get(LOCATION) {
                _ if [StatusCode::OK, StatusCode::NO_CONTENT].contains(&status) => return Ok(response),
                _ if status.is_server_error() => return Err(Failure::Passing(refusal())),
                Some(location) if status.is_redirection() => url = redirected(&url, location.as_bytes())?,
                _ => return Err(refusal().into()),
            }
        }
        Err(anyhow!("it redirects more than {MAX_REDIRECTS} times").into())
    }

    fn receive(&self, mut response: Response, sink: &mut dyn Sink) -> Result<(), Failure> {
        let limit = self.download.max_bytes;
        let too_large = || anyhow!("it is larger than the limit of {}", Size(limit)).into();
        if response.content_length().is_some_and(|length| length > limit) {
            return Err(too_large());
        }
        sink.restart().context("cannot store it")?;
        let (mut buffer, mut received) = (vec![0; 64 << 10], 0);
        loop {
            let count = response.read(&mut buffer).map_err(|error| {
                Failure::Passing(anyhow!("it broke off after {received} bytes: {}", Error::from(error).root_cause()))
            })?;
            received += count as u64;
            match count {
                0 => return Ok(()),
                _ if received > limit => return Err(too_large()),
                _ if self.time_left().is_zero() => {
                    return Err(anyhow!("it did not end within {:?}", self.download.total_timeout).into());
                }
                _ => sink.write_all(&buffer[..count]).context("cannot store it")?,
            }
        }
    }
}

fn redirected(from: &Url, location: &[u8]) -> Result<Url> {
    // A relative location would inherit the password.
    let mut base = from.clone();
    base.set_username("").and(base.set_password(None)).ok();
    let to = base.join(&String::from_utf8_lossy(location)).context("it redirects to what is not a URL")?;
    match (from.scheme(), to.scheme()) {
        ("https", "http") => Err(anyhow!("it redirects to {}, which is not encrypted", shown(&to))),
        _ => Ok(to),
    }
}

/// Only the innermost cause is kept: reqwest's own words hold the whole URL.
fn unanswered(error: reqwest::Error) -> Failure {
    if error.is_timeout() {
        return Failure::Passing(anyhow!("the server did not answer in time"));
    }
    let cause = Error::from(error.without_url()).root_cause().to_string();
    match cause.contains("invalid peer certificate") {
        true => {
            Failure::Final(anyhow!("{cause}\nhelp: give the CA that signed the server's certificate for this name"))
        }
        false => Failure::Passing(anyhow!(cause)),
    }
}
