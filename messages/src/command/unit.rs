//! systemd units.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

use crate::{
    checked_string, paths,
    values::{AbsolutePath, Contents, UnitName},
};

checked_string!(
    /// The file name of a drop-in: `10-proxy.conf`.
    DropinName,
    |text| match text.len() <= 255 && text.ends_with(".conf") && !text.contains(|c: char| c == '/' || c.is_control()) {
        true => Ok(text.into()),
        false => Err(format!("{text:?} is not a drop-in name, such as \"10-proxy.conf\"")),
    }
);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Unit {
    pub name: UnitName,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub contents: Option<Contents>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub dropins: BTreeMap<DropinName, Contents>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub enabled: Option<bool>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mask: Option<bool>,
    /// Whether a change takes effect at once, as it would at boot: an enabled unit is started or restarted, a
    /// disabled or masked one is stopped, and any other is restarted if it is running.
    #[serde(default = "super::yes")]
    pub now: bool,
}

impl Unit {
    pub fn path(&self) -> AbsolutePath {
        AbsolutePath::known(format!("{}/{}", paths::UNIT_DIR, self.name))
    }

    /// The unit file and the drop-ins.
    pub fn files(&self) -> Vec<(AbsolutePath, &Contents)> {
        let dropins =
            self.dropins.iter().map(|(name, text)| (AbsolutePath::known(format!("{}.d/{name}", self.path())), text));
        self.contents.iter().map(|text| (self.path(), text)).chain(dropins).collect()
    }
}

impl fmt::Display for Unit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "unit {}", self.name)
    }
}
