//! What an Ignition resource stands for: bytes in the config itself, or on a server.

use std::collections::BTreeMap;

use super::config::{Meta, Resource};
use crate::{
    command::{Access, ContentHash, Part, Remote},
    document::Fault,
    userdata::{
        Fetch,
        encoding::{self, Budget},
        lowering::parse,
    },
    values::{Period, Secret},
};

/// Ignition's 0 means for ever, which nothing here waits.
const LONGEST_WAIT: u32 = 3600;

/// None if it has no source. Nothing is fetched.
pub fn part(resource: &Resource, access: &Access, budget: &mut Budget) -> Result<Option<Part>, Fault> {
    let hash = resource.verification.hash.as_ref().map(|hash| parse("verification.hash", hash)).transpose()?;
    let gzip = match resource.compression.as_deref() {
        None | Some("") => false,
        Some("gzip") => true,
        Some(other) => return Err(Fault::new("compression", format!("{other:?} is not supported; expected gzip"))),
    };
    let Some(url) = &resource.source else {
        return hash.map_or(Ok(None), |_| Err(Fault::new("verification.hash", "a hash needs a source")));
    };
    let (source, headers) = (url.expose(), headers(resource)?);
    if source.is_empty() || source.get(..5).is_some_and(|scheme| scheme.eq_ignore_ascii_case("data:")) {
        if !headers.is_empty() {
            return Err(Fault::new("httpHeaders", "headers need an http or https source"));
        }
        let bytes = if source.is_empty() { Ok(Vec::new()) } else { encoding::data_url(source) };
        let bytes = bytes.map_err(|cause| Fault::new("source", cause))?;
        return Ok(Some(Part::Contents(unpack(bytes, gzip && !source.is_empty(), &hash, budget)?.into())));
    }
    // Each remote source carries its own copy of the CAs.
    let paid = encoding::require_http(source).and_then(|()| budget.spend(size(access)));
    paid.map_err(|cause| Fault::new("source", cause))?;
    Ok(Some(Part::Source(Box::new(Remote { url: url.clone(), headers, gzip, hash, access: access.clone() }))))
}

/// The bytes of a config or a CA, wherever they are.
pub fn load(
    resource: &Resource,
    access: &Access,
    budget: &mut Budget,
    fetch: &mut dyn Fetch,
) -> Result<Vec<u8>, Fault> {
    match part(resource, access, budget)? {
        None => Err(Fault::new("source", "is missing")),
        Some(Part::Contents(contents)) => Ok(contents.bytes().into()),
        Some(Part::Source(remote)) => {
            unpack(fetch(&remote).map_err(|cause| Fault::new("source", cause))?, remote.gzip, &remote.hash, budget)
        }
    }
}

fn unpack(bytes: Vec<u8>, gzip: bool, hash: &Option<ContentHash>, budget: &mut Budget) -> Result<Vec<u8>, Fault> {
    let bytes = budget.unpack(bytes, gzip).map_err(|cause| Fault::new("source", cause))?;
    match hash.as_ref().is_none_or(|hash| hash.matches(&bytes[..]).is_ok_and(|matches| matches)) {
        true => Ok(bytes),
        false => Err(Fault::new("verification.hash", "the contents do not have this hash")),
    }
}

/// One with no value is there only to take away a parent's.
fn headers(resource: &Resource) -> Result<BTreeMap<String, Secret>, Fault> {
    let mut headers = BTreeMap::new();
    for (index, header) in &resource.http_headers.0 {
        let Some(value) = &header.value else { continue };
        let is_token = |b: u8| b.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&b);
        let cause = if header.name.is_empty() || !header.name.bytes().all(is_token) {
            "a header's name is one word, with no ':'"
        } else if value.expose().is_empty() || value.expose().contains(['\r', '\n', '\0']) {
            "a header's value is one line, and not empty"
        } else if headers.insert(header.name.clone(), value.clone()).is_some() {
            "this header is given twice"
        } else {
            continue;
        };
        return Err(Fault::new(format!("httpHeaders[{index}]"), cause));
    }
    Ok(headers)
}

fn size(access: &Access) -> usize {
    let proxies = access.http_proxy.iter().chain(&access.https_proxy).map(|proxy| proxy.expose().len());
    let authorities = access.authorities.iter().map(|pem| pem.bytes().len());
    proxies
        .chain(authorities)
        .chain(access.no_proxy.iter().map(String::len))
        .map(|bytes| bytes + size_of::<String>())
        .sum()
}

/// `inherited`, with the proxy and timeouts that `meta` sets.
pub fn access(meta: &Meta, inherited: &Access) -> Result<Access, Fault> {
    let proxy = |key: &str, given: &Option<Secret>, inherited: &Option<Secret>| {
        let checked = given.iter().try_for_each(|url| encoding::require_http(url.expose()));
        checked
            .map(|()| given.clone().or(inherited.clone()))
            .map_err(|cause| Fault::new(format!("ignition.proxy.{key}"), cause))
    };
    let period =
        |seconds: u32| Period::seconds(if seconds == 0 { LONGEST_WAIT } else { seconds.min(24 * LONGEST_WAIT) });
    Ok(Access {
        authorities: inherited.authorities.clone(),
        http_proxy: proxy("httpProxy", &meta.proxy.http_proxy, &inherited.http_proxy)?,
        https_proxy: proxy("httpsProxy", &meta.proxy.https_proxy, &inherited.https_proxy)?,
        no_proxy: [&inherited.no_proxy[..], &meta.proxy.no_proxy].concat(),
        header_timeout: meta.timeouts.http_response_headers.map(period).or(inherited.header_timeout),
        total_timeout: meta.timeouts.http_total.filter(|seconds| *seconds > 0).map(period).or(inherited.total_timeout),
    })
}
