//! The shape of an Ignition 3 config. Sections that Slipway refuses are read only far enough to name them.

use serde::{Deserialize, de::IgnoredAny};

use crate::values::Secret;

/// Ignition treats `null` and an absent key alike.
type List<T> = Option<Vec<T>>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Config {
    pub ignition: Meta,
    pub storage: Option<Storage>,
    pub systemd: Option<Systemd>,
    pub passwd: Option<Passwd>,
    pub kernel_arguments: Option<KernelArguments>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Meta {
    pub version: String,
    pub config: Option<Includes>,
    // These govern only remote sources, which are refused where they stand.
    #[serde(rename = "timeouts")]
    _timeouts: Option<serde_json::Value>,
    #[serde(rename = "security")]
    _security: Option<serde_json::Value>,
    #[serde(rename = "proxy")]
    _proxy: Option<serde_json::Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Includes {
    pub merge: List<IgnoredAny>,
    pub replace: Option<Resource>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Storage {
    pub files: List<File>,
    pub directories: List<Directory>,
    pub links: List<Link>,
    pub disks: List<IgnoredAny>,
    pub raid: List<IgnoredAny>,
    pub luks: List<IgnoredAny>,
    pub filesystems: List<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Passwd {
    pub users: List<IgnoredAny>,
    pub groups: List<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct KernelArguments {
    pub should_exist: List<IgnoredAny>,
    pub should_not_exist: List<IgnoredAny>,
}

#[derive(Deserialize)]
pub struct File {
    pub path: String,
    pub overwrite: Option<bool>,
    pub contents: Option<Resource>,
    pub append: List<Resource>,
    pub mode: Option<u32>,
    pub user: Option<Owner>,
    pub group: Option<Owner>,
}

#[derive(Deserialize)]
pub struct Directory {
    pub path: String,
    pub overwrite: Option<bool>,
    pub mode: Option<u32>,
    pub user: Option<Owner>,
    pub group: Option<Owner>,
}

#[derive(Deserialize)]
pub struct Link {
    pub path: String,
    pub overwrite: Option<bool>,
    pub target: String,
    pub hard: Option<bool>,
    pub user: Option<Owner>,
    pub group: Option<Owner>,
}

#[derive(Deserialize)]
pub struct Owner {
    pub id: Option<u32>,
    pub name: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Resource {
    pub source: Option<Secret>,
    pub compression: Option<String>,
    pub verification: Option<Verification>,
    pub http_headers: List<IgnoredAny>,
}

#[derive(Deserialize)]
pub struct Verification {
    pub hash: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Systemd {
    pub units: List<Unit>,
}

#[derive(Deserialize)]
pub struct Unit {
    pub name: String,
    pub enabled: Option<bool>,
    pub mask: Option<bool>,
    pub contents: Option<String>,
    pub dropins: List<Dropin>,
}

#[derive(Deserialize)]
pub struct Dropin {
    pub name: String,
    pub contents: Option<String>,
}
