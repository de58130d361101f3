//! Files, directories and links.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{
    checked_string,
    values::{AbsolutePath, Contents, Mode},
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
    /// If unset, the file keeps what it held when it was first taken over.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub contents: Option<Contents>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub append: Option<Contents>,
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
        let contents = Some(contents.into());
        Self { path, contents, append: None, mode: Some(mode), user: None, group: None, overwrite: true }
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
