//! The HTTP client for a download: whom it trusts, and which proxy it goes through.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use reqwest::{
    Certificate, NoProxy, Url,
    blocking::{Client, ClientBuilder},
    header::{HeaderMap, HeaderName, HeaderValue},
    redirect::Policy,
};

use crate::{Download, Proxy, Trust};

pub fn build(download: &Download, url: &Url, timeout: Duration) -> Result<Client> {
    let builder = || {
        let agent = concat!("slipway/", env!("CARGO_PKG_VERSION"));
        with_proxy(
            Client::builder().http1_only().user_agent(agent).redirect(Policy::none()).timeout(timeout),
            &download.proxy,
        )
    };
    let (Trust::SystemAnd(bundles) | Trust::Only(bundles)) = &download.trust;
    let given = certificates(bundles)?;
    // Reading the system's CAs takes longer than most downloads over HTTP.
    if matches!(download.trust, Trust::SystemAnd(_)) && (url.scheme() == "https" || has_tls_proxy(&download.proxy)) {
        match builder()?.tls_certs_merge(given.clone()).build() {
            Ok(client) => return Ok(client),
            Err(_) if given.is_empty() && url.scheme() == "https" => {
                return Err(anyhow!("this machine has no CA certificates\nhelp: install the package ca-certificates"));
            }
            // A machine with no CAs of its own can still do without them.
            Err(_) => {}
        }
    }
    builder()?.tls_certs_only(given).build().context("a CA certificate is not usable")
}

/// For plain HTTP.
fn has_tls_proxy(proxy: &Proxy) -> bool {
    let is_tls = |url: &str| url.to_lowercase().starts_with("https:");
    match proxy {
        Proxy::None => false,
        Proxy::Explicit { http, .. } => http.as_deref().is_some_and(is_tls),
        Proxy::FromEnvironment => {
            let names = ["HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"];
            names.into_iter().flat_map(std::env::var).any(|url| is_tls(&url))
        }
    }
}

fn certificates(bundles: &[Vec<u8>]) -> Result<Vec<Certificate>> {
    let mut all = Vec::new();
    for bundle in bundles {
        let found = Certificate::from_pem_bundle(bundle).unwrap_or_default();
        ensure!(!found.is_empty(), "a CA is not a certificate in PEM");
        all.extend(found);
    }
    Ok(all)
}

fn with_proxy(builder: ClientBuilder, proxy: &Proxy) -> Result<ClientBuilder> {
    match proxy {
        Proxy::None => Ok(builder.no_proxy()),
        Proxy::FromEnvironment => Ok(builder),
        Proxy::Explicit { http, https, no_proxy } => {
            let proxies = [http.as_ref().map(reqwest::Proxy::http), https.as_ref().map(reqwest::Proxy::https)];
            proxies.into_iter().flatten().try_fold(builder.no_proxy(), |builder, proxy| {
                let proxy = proxy.map_err(|_| anyhow!("the proxy is not a URL"))?;
                Ok(builder.proxy(proxy.no_proxy(NoProxy::from_string(&no_proxy.join(",")))))
            })
        }
    }
}

pub fn headers(download: &Download) -> Result<HeaderMap> {
    let mut map = HeaderMap::new();
    for (name, value) in &download.headers {
        // What is no name may be a whole header, with its value.
        let name = HeaderName::try_from(name).context("a header's name is not valid")?;
        let value = HeaderValue::try_from(value).with_context(|| format!("the header {name} has a line end in it"))?;
        map.append(name, value);
    }
    Ok(map)
}
