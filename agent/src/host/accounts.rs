//! The host's own users and groups: read from its files, and changed by the shadow tools.

use std::{ffi::OsString, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use nix::fcntl::OFlag;
use slipway_messages::{command::Account, values::Mode};

use super::{Host, Program};

/// What a root directory is given where it has no such file.
const FIRST_LINES: [(&str, &str, Mode); 4] = [
    ("/etc/passwd", "root:x:0:0:root:/root:/bin/sh\n", Mode::PUBLIC),
    ("/etc/group", "root:x:0:\n", Mode::PUBLIC),
    ("/etc/shadow", "root:*:::::::\n", Mode::PRIVATE),
    ("/etc/gshadow", "root:*::\n", Mode::PRIVATE),
];

impl Host {
    pub fn uid(&self, user: &Account) -> Result<u32> {
        self.look_up("/etc/passwd", user)?.with_context(|| format!("there is no user {user} in /etc/passwd"))
    }

    pub fn gid(&self, group: &Account) -> Result<u32> {
        self.look_up("/etc/group", group)?.with_context(|| format!("there is no group {group} in /etc/group"))
    }

    fn look_up(&self, database: &str, account: &Account) -> Result<Option<u32>> {
        match account.as_str().parse() {
            Ok(id) => Ok(Some(id)),
            Err(_) if account.as_str() == "root" => Ok(Some(0)),
            Err(_) => Ok(self.account(database, account.as_str())?.and_then(|fields| fields[2].parse().ok())),
        }
    }

    /// The lines of /etc/passwd, /etc/group or their shadows, each filled up to the seven fields of the first.
    pub fn accounts(&self, database: &str) -> Result<Vec<[String; 7]>> {
        let first = FIRST_LINES.iter().find(|(path, ..)| *path == database).map_or("", |(_, line, _)| line);
        let bytes = self.read(database)?.unwrap_or(first.into());
        let fields = |line: &str| {
            let mut fields = line.split(':');
            std::array::from_fn(|_| fields.next().unwrap_or_default().to_owned())
        };
        Ok(String::from_utf8_lossy(&bytes).lines().map(fields).collect())
    }

    pub fn account(&self, database: &str, name: &str) -> Result<Option<[String; 7]>> {
        Ok(self.accounts(database)?.into_iter().find(|fields| fields[0] == name))
    }

    /// Runs `useradd` or one of its kin. Under a root directory it chroots, so no link leads it out.
    pub fn change_accounts(&self, tool: &str, arguments: &[String], input: &str) -> Result<()> {
        let mut all = Vec::<OsString>::new();
        if let Some(prefix) = &self.prefix {
            for (path, line, mode) in FIRST_LINES.iter().filter(|(path, ..)| !self.exists(path)) {
                self.write(path, line.as_bytes(), *mode)?;
            }
            all.extend(["--root".into(), prefix.into()]);
        }
        all.extend(arguments.iter().map(Into::into));
        // A new uid is given to every file in the home directory.
        Program::new(tool, all).input(input).timeout(Duration::from_secs(600)).run().map(drop)
    }

    pub fn require_account_tool(&self, tool: &str) -> Result<()> {
        ensure!(Host::new(None)?.has_program(tool), "{tool} is not installed\nhelp: install passwd or shadow-utils");
        Ok(())
    }

    /// A directory as a root of its own. A user can put links in a home directory, and none leads out of this.
    pub fn confined_to(&self, directory: &Path) -> Result<Self> {
        let root =
            self.open(directory, OFlag::O_DIRECTORY).with_context(|| format!("cannot open {}", directory.display()))?;
        Ok(Self { root: Arc::new(root), prefix: Some(directory.into()) })
    }
}
