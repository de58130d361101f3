//! The host's own users and groups.

use anyhow::{Context, Result};
use slipway_messages::command::Account;

use super::Host;

impl Host {
    pub fn uid(&self, user: &Account) -> Result<u32> {
        self.look_up("/etc/passwd", user).with_context(|| format!("there is no user {user} in /etc/passwd"))
    }

    pub fn gid(&self, group: &Account) -> Result<u32> {
        self.look_up("/etc/group", group).with_context(|| format!("there is no group {group} in /etc/group"))
    }

    fn look_up(&self, database: &str, account: &Account) -> Option<u32> {
        match account.as_str() {
            "root" => Some(0),
            name => name.parse().ok().or_else(|| {
                let text = self.text(database)?;
                let mut lines = text.lines().map(|line| line.split(':').collect::<Vec<_>>());
                lines.find(|fields| fields[0] == name)?.get(2)?.parse().ok()
            }),
        }
    }
}
