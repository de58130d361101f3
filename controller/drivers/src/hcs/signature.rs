//! SDK-HMAC-SHA256, by which Huawei's API gateway checks a request against an access key.

use aws_lc_rs::hmac;
use data_encoding::HEXLOWER;
use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use reqwest::{Method, Url};
use sha2::{Digest, Sha256};

const ALGORITHM: &str = "SDK-HMAC-SHA256";
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub fn encode(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

/// In the one order and spelling that can be signed.
pub fn query(pairs: &[(&str, &str)]) -> String {
    let mut pairs = pairs.to_vec();
    pairs.sort_unstable();
    pairs.iter().map(|(name, value)| format!("{}={}", encode(name), encode(value))).collect::<Vec<_>>().join("&")
}

pub struct Keys {
    pub access: String,
    pub secret: String,
    pub project: String,
}

impl Keys {
    /// All that a request needs. The query of `url` is from [`query`].
    pub fn headers(&self, method: &Method, url: &Url, body: &str, now: Timestamp) -> Vec<(&'static str, String)> {
        let date = now.strftime("%Y%m%dT%H%M%SZ").to_string();
        // Sorted by name.
        let mut headers = vec![
            ("content-type", "application/json".to_owned()),
            ("host", url.authority().to_owned()),
            ("x-project-id", self.project.clone()),
            ("x-sdk-date", date.clone()),
        ];
        let names = headers.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(";");
        let lines: String = headers.iter().map(|(name, value)| format!("{name}:{value}\n")).collect();
        let segments = url.path().trim_end_matches('/').split('/');
        let path: String = segments.map(|part| encode(&percent_decode_str(part).decode_utf8_lossy()) + "/").collect();

        let hash = |text: &str| HEXLOWER.encode(&Sha256::digest(text));
        let request = format!("{method}\n{path}\n{}\n{lines}\n{names}\n{}", url.query().unwrap_or(""), hash(body));
        let key = hmac::Key::new(hmac::HMAC_SHA256, self.secret.as_bytes());
        let tag = hmac::sign(&key, format!("{ALGORITHM}\n{date}\n{}", hash(&request)).as_bytes());
        let (access, signature) = (&self.access, HEXLOWER.encode(tag.as_ref()));
        let proof = format!("{ALGORITHM} Access={access}, SignedHeaders={names}, Signature={signature}");
        headers.push(("authorization", proof));
        headers
    }
}
