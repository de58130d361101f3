//! The node's own settings, in its directory. They are read at each use, so a change needs no restart.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use serde::Deserialize;
use slipway_messages::document::{self, Node};

use crate::{host::Host, journal::Journal};

const FILE: &str = "settings.yaml";

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    pub allow_shell: bool,
}

impl Settings {
    pub fn path(journal: &Journal) -> PathBuf {
        journal.directory().join(FILE)
    }

    pub fn read(journal: &Journal) -> Result<Self> {
        let path = Self::path(journal);
        let Some(bytes) = Host::new(None)?.read(&path)? else { return Ok(Self { allow_shell: true }) };
        let settings = document::decode(&bytes).and_then(|text| Node::parse(&text)?.read());
        settings.map_err(|fault| {
            anyhow!("{}\nhelp: write `allowShell: true` or `allowShell: false` there", fault.in_file(path.display()))
        })
    }

    pub fn forbid_shell(journal: &Journal) -> Result<()> {
        journal.put_file(FILE, b"allowShell: false\n").map(drop)
    }
}
