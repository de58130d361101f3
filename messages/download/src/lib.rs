//! Downloads over HTTP and HTTPS, bounded in time, size and tries.
//!
//! No error shows a URL's user, password or query, or a header's value.

mod client;
mod remote;
mod transfer;

use std::{
    fs::File,
    io::{Seek, Write},
    time::Duration,
};

use anyhow::{Context, Result};
pub use remote::{fetch_config, fetch_file};

/// Set the fields that differ from [`Download::new`]. It has no `Debug`, since most of it may be secret.
#[derive(Clone)]
pub struct Download {
    pub url: String,
    /// Sent to `url` alone, never to where it redirects.
    pub headers: Vec<(String, String)>,
    pub trust: Trust,
    pub proxy: Proxy,
    /// How long one try waits for the response's headers, and then for each further piece of its body.
    pub header_timeout: Duration,
    /// For all tries together. A body that has stalled may outlast it by `header_timeout`.
    pub total_timeout: Duration,
    pub max_bytes: u64,
    /// How often a failed connection or a 5xx status is tried again, after 0.2 s at first and 5 s at most.
    pub retries: u32,
}

/// Whose certificates are believed. Each item is PEM, and may hold several CAs.
#[derive(Clone)]
pub enum Trust {
    SystemAnd(Vec<Vec<u8>>),
    Only(Vec<Vec<u8>>),
}

#[derive(Clone)]
pub enum Proxy {
    None,
    /// `HTTP_PROXY`, `HTTPS_PROXY`, `ALL_PROXY` and `NO_PROXY`, in either case.
    FromEnvironment,
    Explicit {
        http: Option<String>,
        https: Option<String>,
        /// Domains, addresses and CIDR ranges that are reached directly, or `*`.
        no_proxy: Vec<String>,
    },
}

/// Where a body goes.
trait Sink: Write + Send {
    /// Forgets what an earlier try wrote.
    fn restart(&mut self) -> std::io::Result<()>;
}

impl Sink for Vec<u8> {
    fn restart(&mut self) -> std::io::Result<()> {
        self.clear();
        Ok(())
    }
}

impl Sink for File {
    fn restart(&mut self) -> std::io::Result<()> {
        self.set_len(0)?;
        self.rewind()
    }
}

impl Download {
    /// With the system's CAs and the environment's proxy: at most 64 MiB, 5 retries and 10 minutes.
    pub fn new(url: impl Into<String>) -> Self {
        Self {
            url: url.into(),
            headers: Vec::new(),
            trust: Trust::SystemAnd(Vec::new()),
            proxy: Proxy::FromEnvironment,
            header_timeout: Duration::from_secs(10),
            total_timeout: Duration::from_secs(600),
            max_bytes: 64 << 20,
            retries: 5,
        }
    }

    pub fn to_vec(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.run(&mut bytes)?;
        Ok(bytes)
    }

    /// Replaces what `file` holds, and leaves its position at the end. After an error it may hold a part.
    pub fn to_file(&self, file: &mut File) -> Result<()> {
        self.run(file)
    }

    fn run(&self, sink: &mut dyn Sink) -> Result<()> {
        let url = reqwest::Url::parse(&self.url).context("cannot download from what is not a URL")?;
        // The blocking client panics on a thread of a tokio runtime.
        let result = std::thread::scope(|scope| scope.spawn(|| transfer::with_retries(self, &url, sink)).join());
        let result = result.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        result.with_context(|| format!("cannot download {}", shown(&url)))
    }
}

fn shown(url: &reqwest::Url) -> String {
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    match url.host_str() {
        Some(host) => format!("{}://{host}{port}{}", url.scheme(), url.path()),
        None => format!("a {}: URL", url.scheme()),
    }
}
