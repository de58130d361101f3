//! Files, directories and links.

use std::{collections::BTreeMap, fmt, io};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256, Sha512};

use crate::{
    checked_string,
    values::{AbsolutePath, Contents, Mode, Period, Secret},
};

checked_string!(
    /// A user or group on the node, by name or by number.
    Account,
    |text| {
        let allowed = |b: u8| b.is_ascii_alphanumeric() || b"._-$".contains(&b);
        match (1..=32).contains(&text.len()) && !text.starts_with('-') && text.bytes().all(allowed) {
            true => Ok(text.into()),
            false => Err(format!("{text:?} is not the name or number of a user or group")),
        }
    }
);

/// A regular file. An unset mode or owner leaves that of an existing file alone; a new one is 0644 and root's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct File {
    pub path: AbsolutePath,
    /// If this and `source` are unset, the file keeps what it held when it was first taken over.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub contents: Option<Contents>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Box<Remote>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub append: Option<Contents>,
    /// Appended after `append`.
    #[serde(default, skip_serializing_if = "Vec::is_empty", rename = "appendParts")]
    pub append_parts: Vec<Part>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mode: Option<Mode>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<Account>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<Account>,
    /// Whether something else at the path may be replaced when the path is first taken over.
    #[serde(default = "super::yes")]
    pub overwrite: bool,
}

impl File {
    pub fn new(path: AbsolutePath, contents: impl Into<Contents>, mode: Mode) -> Self {
        Self { contents: Some(contents.into()), mode: Some(mode), ..Self::untouched(path) }
    }

    /// A file that only has to exist.
    pub(crate) fn untouched(path: AbsolutePath) -> Self {
        Self {
            path,
            contents: None,
            source: None,
            append: None,
            append_parts: Vec::new(),
            mode: None,
            user: None,
            group: None,
            overwrite: true,
        }
    }

    /// Whether what the file held at first gives way.
    pub fn replaces(&self) -> bool {
        self.contents.is_some() || self.source.is_some()
    }

    pub(crate) fn start_with(&mut self, part: Part) {
        match part {
            Part::Contents(contents) => self.contents = Some(contents),
            Part::Source(remote) => self.source = Some(remote),
        }
    }
}

/// A piece of a file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Part {
    Contents(Contents),
    Source(Box<Remote>),
}

/// Bytes on an HTTP or HTTPS server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Remote {
    /// Secret, since it may hold a password or a signature.
    pub url: Secret,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, Secret>,
    #[serde(default)]
    pub gzip: bool,
    /// As in Ignition, that of the uncompressed bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hash: Option<ContentHash>,
    #[serde(default)]
    pub access: Access,
}

/// How servers are reached. It has no bearing on what they send.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Access {
    /// CAs in PEM, trusted beside the system's.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub authorities: Vec<Contents>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http_proxy: Option<Secret>,
    /// If unset, HTTPS goes through `http_proxy`. With neither, the environment decides.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub https_proxy: Option<Secret>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub no_proxy: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub header_timeout: Option<Period>,
    /// If set, tries go on until it has passed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total_timeout: Option<Period>,
}

checked_string!(
    /// `sha256-HEX` or `sha512-HEX`.
    ContentHash,
    |text| match text.split_once('-').map(|(kind, hex)| (kind, hex.len(), hex.bytes().all(|b| b.is_ascii_hexdigit()))) {
        Some(("sha256", 64, true) | ("sha512", 128, true)) => Ok(text.to_ascii_lowercase()),
        _ => Err("expected sha512- and 128 hex digits, or sha256- and 64".into()),
    }
);

impl ContentHash {
    pub fn sha256(bytes: impl io::Read) -> io::Result<Self> {
        Self::of::<Sha256>("sha256", bytes)
    }

    pub fn matches(&self, bytes: impl io::Read) -> io::Result<bool> {
        let found =
            if self.0.starts_with("sha256") { Self::sha256(bytes) } else { Self::of::<Sha512>("sha512", bytes) };
        Ok(found? == *self)
    }

    fn of<D: Digest + io::Write>(kind: &str, mut bytes: impl io::Read) -> io::Result<Self> {
        let mut hasher = D::new();
        io::copy(&mut bytes, &mut hasher)?;
        Ok(Self(format!("{kind}-{}", data_encoding::HEXLOWER.encode(&hasher.finalize()))))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Directory {
    pub path: AbsolutePath,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mode: Option<Mode>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<Account>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<Account>,
    /// Whether a file or link at the path may be replaced. A directory's contents are never removed.
    #[serde(default)]
    pub overwrite: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Link {
    pub path: AbsolutePath,
    pub target: String,
    #[serde(default)]
    pub hard: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<Account>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<Account>,
    /// Whether something else at the path may be replaced when the path is first taken over.
    #[serde(default = "super::yes")]
    pub overwrite: bool,
}

impl fmt::Display for File {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "file {}", self.path)
    }
}

impl fmt::Display for Directory {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "directory {}", self.path)
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "link {}", self.path)
    }
}
