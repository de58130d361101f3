//! The bytes that an Ignition resource stands for.

use std::io::Read;

use data_url::DataUrl;
use flate2::read::MultiGzDecoder;
use sha2::{Digest, Sha256, Sha512};

use super::config::Resource;
use crate::document::Fault;

/// What all the resources of one config may come to, uncompressed.
pub const MAX_TOTAL: usize = 8 << 20;

/// The resource's bytes, if it has a source. Their length is taken from `budget`.
pub fn load(resource: &Resource, budget: &mut usize) -> Result<Option<Vec<u8>>, Fault> {
    let hash = resource.verification.as_ref().and_then(|verification| verification.hash.as_deref());
    let Some(source) = &resource.source else {
        return match hash {
            Some(_) => Err(Fault::new("verification.hash", "a hash needs a source")),
            None => Ok(None),
        };
    };
    let mut bytes = decode(source.expose()).map_err(|cause| Fault::new("source", cause))?;
    if resource.http_headers.as_ref().is_some_and(|headers| !headers.is_empty()) {
        return Err(Fault::new("httpHeaders", "headers need an http or https source"));
    }
    match resource.compression.as_deref() {
        None | Some("") => {}
        Some("gzip") => {
            let mut plain = Vec::new();
            let read = MultiGzDecoder::new(&bytes[..]).take(*budget as u64 + 1).read_to_end(&mut plain);
            read.map_err(|error| Fault::new("source", format!("not valid gzip: {error}")))?;
            bytes = plain;
        }
        Some(other) => return Err(Fault::new("compression", format!("{other:?} is not supported; expected gzip"))),
    }
    let left = budget.checked_sub(bytes.len());
    *budget = left.unwrap_or(0);
    left.ok_or_else(|| Fault::new("source", "uncompressed, the files pass the limit of 8 MiB"))?;
    if let Some(hash) = hash {
        verify(hash, &bytes).map_err(|cause| Fault::new("verification.hash", cause))?;
    }
    Ok(Some(bytes))
}

fn decode(source: &str) -> Result<Vec<u8>, &'static str> {
    if source.is_empty() {
        return Ok(Vec::new());
    }
    if !source.get(..5).is_some_and(|scheme| scheme.eq_ignore_ascii_case("data:")) {
        return Err("only data: URLs are supported");
    }
    // A URL parser drops these without a word, and the file would come out changed.
    if source.contains(['#', '\n', '\r', '\t']) || source.ends_with(' ') {
        return Err("in a data: URL, '#', tabs, line ends and a final space must be percent-encoded");
    }
    let url = DataUrl::process(source).map_err(|_| "a data: URL needs a comma before its contents")?;
    url.decode_to_vec().map(|(bytes, _)| bytes).map_err(|_| "the data: URL is not valid base64")
}

/// As in Ignition, the hash is that of the uncompressed bytes.
fn verify(hash: &str, bytes: &[u8]) -> Result<(), &'static str> {
    let (wanted, actual) = match hash.split_once('-') {
        Some(("sha256", wanted)) => (wanted, Sha256::digest(bytes).to_vec()),
        Some(("sha512", wanted)) => (wanted, Sha512::digest(bytes).to_vec()),
        _ => return Err("expected sha512-HEX or sha256-HEX"),
    };
    match data_encoding::HEXLOWER.encode(&actual).eq_ignore_ascii_case(wanted) {
        true => Ok(()),
        false => Err("the contents do not have this hash"),
    }
}
