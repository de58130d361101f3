//! The one command that takes a shell string.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::values::{CommandId, Period, Secret};

/// A script for `/bin/sh`, run once. A node can forbid these in its own settings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Shell {
    pub id: CommandId,
    /// Shown in place of the script, which may hold secrets.
    pub name: String,
    pub script: Secret,
    pub timeout: Period,
}

impl fmt::Display for Shell {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.name)
    }
}
