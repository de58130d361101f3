//! The ACS3-HMAC-SHA256 signature of a request.

use std::collections::BTreeMap;

use aws_lc_rs::hmac;
use data_encoding::HEXLOWER;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use sha2::{Digest, Sha256};

const ALGORITHM: &str = "ACS3-HMAC-SHA256";
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub fn escape(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

pub fn sha256(bytes: &[u8]) -> String {
    HEXLOWER.encode(&Sha256::digest(bytes))
}

/// A request, as much of it as is signed.
pub struct Signed<'a> {
    pub method: &'a str,
    pub path: &'a str,
    /// Escaped, and in the order of its names.
    pub query: &'a str,
    /// In lower case, with `x-acs-content-sha256` among them.
    pub headers: &'a BTreeMap<&'a str, String>,
}

impl Signed<'_> {
    pub fn authorization(&self, key_id: &str, secret: &str) -> String {
        let Self { method, path, query, headers } = self;
        let names = headers.keys().copied().collect::<Vec<_>>().join(";");
        let lines: String = headers.iter().map(|(name, value)| format!("{name}:{value}\n")).collect();
        let canonical = format!("{method}\n{path}\n{query}\n{lines}\n{names}\n{}", headers["x-acs-content-sha256"]);
        let text = format!("{ALGORITHM}\n{}", sha256(canonical.as_bytes()));
        let signature = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), text.as_bytes());
        let signature = HEXLOWER.encode(signature.as_ref());
        format!("{ALGORITHM} Credential={key_id},SignedHeaders={names},Signature={signature}")
    }
}
