//! Users and groups.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use super::Account;
use crate::{checked_string, values::Secret};

fn fits_in_a_field(text: &str) -> bool {
    text.len() <= 4096 && !text.contains(|c: char| c == ':' || c.is_control())
}

checked_string!(
    /// The name of a user or group. Unlike an [`Account`], it cannot be a number.
    AccountName,
    |text| match text.parse::<Account>().is_ok() && text.contains(|c: char| !c.is_ascii_digit() && c != '.') {
        true => Ok(text.into()),
        false => Err(format!("{text:?} is not a name for a user or group: use at most 32 letters, digits and . _ -")),
    }
);

checked_string!(
    /// A user's full name, or another remark.
    Gecos,
    |text| match fits_in_a_field(text) {
        true => Ok(text.into()),
        false => Err("must not contain ':' or a line end".into()),
    }
);

checked_string!(
    /// A home directory or a shell. It may be `/`.
    AccountPath,
    |text| match fits_in_a_field(text) && text.starts_with('/') && !text.split('/').any(|part| part == "..") {
        true => Ok(text.into()),
        false => Err(format!("{text:?} is not an absolute path without ':' and \"..\"")),
    }
);

/// As /etc/shadow holds it. An empty one would let anybody in, and so stands for `*`, which no password matches.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct PasswordHash(Secret);

impl PasswordHash {
    pub fn expose(&self) -> &str {
        self.0.expose()
    }
}

impl FromStr for PasswordHash {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim() {
            "" => Ok(Self(String::from("*").into())),
            hash if fits_in_a_field(hash) => Ok(Self(hash.to_owned().into())),
            _ => Err("a password hash has no ':' or line end in it".into()),
        }
    }
}

impl TryFrom<String> for PasswordHash {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// What is unset is left as it is, or for a new user to the system's defaults.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct User {
    pub name: AccountName,
    /// If false, the user is deleted. The home directory never is.
    #[serde(default = "super::yes")]
    pub should_exist: bool,
    pub uid: Option<u32>,
    pub gecos: Option<Gecos>,
    pub home_dir: Option<AccountPath>,
    pub shell: Option<AccountPath>,
    pub primary_group: Option<Account>,
    /// Memberships that Slipway did not add are kept.
    #[serde(default)]
    pub groups: Vec<Account>,
    pub password_hash: Option<PasswordHash>,
    #[serde(default)]
    pub lock_password: bool,
    /// Lines of `authorized_keys`. Those that Slipway did not add are kept.
    #[serde(default)]
    pub ssh_authorized_keys: Vec<String>,
    /// This and the rest matter only when the user is made.
    #[serde(default)]
    pub system: bool,
    #[serde(default)]
    pub no_create_home: bool,
    #[serde(default)]
    pub no_user_group: bool,
    #[serde(default)]
    pub no_log_init: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Group {
    pub name: AccountName,
    #[serde(default = "super::yes")]
    pub should_exist: bool,
    pub gid: Option<u32>,
    pub password_hash: Option<PasswordHash>,
    #[serde(default)]
    pub system: bool,
}

impl fmt::Display for User {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "user {}", self.name)
    }
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "group {}", self.name)
    }
}
