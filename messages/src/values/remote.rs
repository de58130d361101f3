//! Names for what is elsewhere: hosts, URLs, releases and checksums.

use std::net::IpAddr;

use super::names::is_dns_label;
use crate::checked_string;

checked_string!(
    /// A DNS name or an address.
    HostName,
    |text| {
        let name = text.to_lowercase();
        // `10.0.0.256` is a slip, not a name.
        let is_name = name.len() <= 253 && name.split('.').all(is_dns_label) && !name.bytes().all(|b| b.is_ascii_digit() || b == b'.');
        match text.trim_start_matches('[').trim_end_matches(']').parse::<IpAddr>() {
            Ok(address) => Ok(address.to_string()),
            Err(_) if is_name => Ok(name),
            Err(_) => Err(format!("{text:?} is neither a DNS name nor an address")),
        }
    }
);

impl HostName {
    pub fn address(&self) -> Option<IpAddr> {
        self.0.parse().ok()
    }

    pub fn with_port(&self, port: u16) -> String {
        if self.0.contains(':') { format!("[{self}]:{port}") } else { format!("{self}:{port}") }
    }
}

checked_string!(
    /// An http or https URL, with no password and no query.
    Url,
    |text| {
        let rest = text.strip_prefix("https://").or(text.strip_prefix("http://")).unwrap_or_default();
        let is_allowed = |b: u8| b.is_ascii_alphanumeric() || b"-._~:/[]%+".contains(&b);
        // The text is not quoted, since it may hold a password.
        if rest.contains('@') {
            Err("a URL here takes no user or password; give them in their own fields".into())
        } else if rest.is_empty() || rest.starts_with(['/', ':']) || rest.len() > 2000 || !rest.bytes().all(is_allowed) {
            Err("expected a URL with no query, such as https://example.org:8443/path".into())
        } else {
            Ok(text.trim_end_matches('/').into())
        }
    }
);

impl Url {
    /// `path` is spelled in the program, or built from checked names.
    pub fn join(&self, path: &str) -> Self {
        Self(format!("{self}/{path}"))
    }

    /// The scheme, the host with any port, and the path without its first slash.
    pub fn parts(&self) -> (&str, &str, &str) {
        let (scheme, rest) = self.0.split_once("://").unwrap_or_default();
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        (scheme, authority, path)
    }
}

checked_string!(
    /// A release: `v1.34.3`.
    Version,
    |text| match text.strip_prefix('v').unwrap_or(text).split('.').map(|part| part.parse::<u16>().ok()).collect::<Vec<_>>()[..] {
        [Some(major), Some(minor), Some(patch)] => Ok(format!("v{major}.{minor}.{patch}")),
        _ => Err(format!("{text:?} is not a whole version, such as v1.34.3")),
    }
);

impl Version {
    pub fn numbers(&self) -> Vec<u16> {
        self.0[1..].split('.').flat_map(str::parse).collect()
    }

    pub fn minor(&self) -> u16 {
        self.numbers()[1]
    }

    /// The release that a program names, whatever its build: `v1.7.24~ds1`.
    pub fn of_program(found: &str) -> Option<Self> {
        found.split(['-', '+', '~']).next()?.parse().ok()
    }

    /// Its major and minor number.
    pub fn series(&self) -> (u16, u16) {
        (self.numbers()[0], self.minor())
    }

    /// Whether a program that gives this version is this release, whatever its build: `v1.34.3+vendor.1`.
    pub fn matches(&self, found: &str) -> bool {
        found.split(['-', '+']).next() == Some(&self.0)
    }
}

checked_string!(
    /// A SHA-256, in hex.
    Sha256,
    |text| match text.len() == 64 && text.bytes().all(|b| b.is_ascii_hexdigit()) {
        true => Ok(text.to_lowercase()),
        false => Err("expected a SHA-256: 64 hex digits".into()),
    }
);

impl Sha256 {
    pub fn of(mut bytes: impl std::io::Read) -> std::io::Result<Self> {
        let mut hasher = <sha2::Sha256 as sha2::Digest>::new();
        std::io::copy(&mut bytes, &mut hasher)?;
        Ok(Self(data_encoding::HEXLOWER.encode(&sha2::Digest::finalize(hasher))))
    }
}
