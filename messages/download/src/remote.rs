//! The remote sources of Ignition and cloud-config.

use std::{
    fs::File,
    io::{BufReader, Read, Seek, Write},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use flate2::read::MultiGzDecoder;
use slipway_messages::{
    command::Remote,
    document::MAX_BYTES,
    values::{Secret, Size},
};

use crate::{Download, Proxy, Trust, shown};

const LARGEST_FILE: u64 = 8 << 30;
/// Past its first bytes, gzip may come to this many times its size. A bomb comes to 1,000 times, and a program to 4.
const MOST_GROWTH: u64 = 200;
const FREE_GROWTH: u64 = 16 << 20;

fn download(remote: &Remote, max_bytes: u64, usual_timeout: Duration) -> Download {
    let (access, usual) = (&remote.access, Download::new(remote.url.expose()));
    let url = |proxy: &Option<Secret>| proxy.as_ref().map(|url| url.expose().to_owned());
    Download {
        headers: remote.headers.iter().map(|(name, value)| (name.clone(), value.expose().into())).collect(),
        trust: Trust::SystemAnd(access.authorities.iter().map(|pem| pem.bytes().into()).collect()),
        proxy: match (url(&access.http_proxy), url(&access.https_proxy)) {
            (None, None) => Proxy::FromEnvironment,
            (http, https) => Proxy::Explicit { https: https.or(http.clone()), http, no_proxy: access.no_proxy.clone() },
        },
        header_timeout: access.header_timeout.map_or(usual.header_timeout, |period| period.duration()),
        total_timeout: access.total_timeout.map_or(usual_timeout, |period| period.duration()),
        retries: access.total_timeout.map_or(usual.retries, |_| u32::MAX),
        max_bytes,
        ..usual
    }
}

/// The callback for `flatten_ignition` and `lower`.
pub fn fetch_config(remote: &Remote) -> Result<Vec<u8>, String> {
    download(remote, MAX_BYTES as u64, Duration::from_secs(120)).to_vec().map_err(|error| format!("{error:#}"))
}

/// The contents, uncompressed and verified, in a file that has no name and is gone once it is closed.
pub fn fetch_file(remote: &Remote) -> Result<File> {
    let mut file = scratch()?;
    download(remote, LARGEST_FILE, Duration::from_secs(3600)).to_file(&mut file)?;
    let url = shown(&remote.url.expose().parse()?);
    if remote.gzip {
        file = gunzip(file).with_context(|| format!("cannot uncompress {url}"))?;
    }
    file.rewind()?;
    if let Some(hash) = &remote.hash {
        ensure!(hash.matches(BufReader::new(&file))?, "{url} does not have the hash that was given for it");
        file.rewind()?;
    }
    Ok(file)
}

/// Not in /tmp, which is often memory.
fn scratch() -> Result<File> {
    let directory = std::env::var_os("TMPDIR").unwrap_or("/var/tmp".into());
    tempfile::tempfile_in(&directory).with_context(|| format!("cannot make a file in {}", directory.display()))
}

fn gunzip(mut packed: File) -> Result<File> {
    packed.rewind()?;
    let (mut decoder, mut plain) = (MultiGzDecoder::new(&packed), scratch()?);
    let (mut buffer, mut written) = (vec![0; 256 << 10], 0);
    while let count @ 1.. = decoder.read(&mut buffer)? {
        written += count as u64;
        let allowed = LARGEST_FILE.min(FREE_GROWTH + MOST_GROWTH * (&packed).stream_position()?);
        ensure!(written <= allowed, "it passes the limit of {MOST_GROWTH} times its size, or {}", Size(LARGEST_FILE));
        plain.write_all(&buffer[..count])?;
    }
    Ok(plain)
}
