//! Packages, through apt.

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, ensure};
use slipway_messages::command::Proxy;

use super::{Host, Program};

/// At a first boot, cloud-init or unattended-upgrades often holds the lock for minutes.
const OPTIONS: [&str; 5] = ["--yes", "--quiet", "--no-remove", "--no-install-recommends", "-oDPkg::Lock::Timeout=600"];

impl Host {
    fn apt(&self, arguments: &[&str], proxy: Option<&Proxy>) -> Result<()> {
        assert!(self.is_live(), "nothing is installed under a root directory");
        ensure!(self.has_program("apt-get"), "this machine has no apt, so install them yourself");
        let program =
            Program::new("apt-get", arguments).env("DEBIAN_FRONTEND", "noninteractive").env("NEEDRESTART_SUSPEND", "1");
        let program = proxy
            .iter()
            .flat_map(|proxy| proxy.variables())
            .fold(program, |program, (name, value)| program.env(name, value));
        program.timeout(Duration::from_secs(1800)).run().map(drop)
    }

    pub fn install_packages(&self, names: &[&str], proxy: Option<&Proxy>) -> Result<()> {
        // One broken source fails the update, though the install may not need it.
        let updated = self.apt(&["update", "--quiet"], proxy);
        let installed =
            self.apt(&[&["install"], &OPTIONS[..], names].concat(), proxy).or_else(|error| updated.and(Err(error)));
        // apt's update succeeds even if it has reached no source.
        let help = "if the node cannot reach its apt sources, set `proxy`, make a bundle with --packages, or install them yourself";
        installed.map_err(|error| anyhow::anyhow!("{error:#}\nhelp: {help}"))
    }

    /// Those that are newer than what is installed. apt checks their dependencies before it unpacks any.
    pub fn install_package_files(&self, files: &[PathBuf]) -> Result<()> {
        let mut wanted = Vec::new();
        for file in files.iter().filter_map(|file| file.to_str()) {
            let fields = Program::new("dpkg-deb", ["--show", "--showformat=${Package} ${Version}", file]).run()?;
            let (name, version) = fields.split_once(' ').unwrap_or_default();
            let query =
                Program::new("dpkg-query", ["--show", "--showformat=${db:Status-Status} ${Version}", "--", name]);
            let found = query.output()?.stdout;
            let installed = found.strip_prefix("installed ").unwrap_or_default();
            if Program::new("dpkg", ["--compare-versions", installed, "lt", version]).output()?.failure.is_none() {
                wanted.push(file);
            }
        }
        if wanted.is_empty() { Ok(()) } else { self.apt(&[&["install"], &OPTIONS[..], &wanted].concat(), None) }
    }
}
