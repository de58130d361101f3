//! Finding and starting nats-server.

use std::{os::unix::process::CommandExt, path::PathBuf, process::Command};

use anyhow::{Context, Result, anyhow, bail};
use nix::sys::{prctl, signal::Signal};

use crate::installation::Directory;

const HOW_TO_INSTALL: &str = "help: install nats-server 2.10 or later, in one of these ways:
  apt install nats-server                                 (Debian 13 or later, Ubuntu 24.04 or later)
  go install github.com/nats-io/nats-server/v2@latest
  a download from https://github.com/nats-io/nats-server/releases";

/// `sync_interval`, without which acknowledged writes can be lost, came with 2.10.
pub fn ensure_recent(version: &str) -> Result<()> {
    let numbers: Vec<u32> = version.trim_start_matches('v').split('.').map_while(|part| part.parse().ok()).collect();
    if numbers[..] < [2, 10][..] {
        bail!("nats-server {version} is too old\n{HOW_TO_INSTALL}");
    }
    Ok(())
}

pub fn find_server() -> Result<PathBuf> {
    // Debian's is in /usr/sbin, which is not on an ordinary user's PATH.
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut places =
        std::env::split_paths(&path).chain(["/usr/sbin".into()]).map(|directory| directory.join("nats-server"));
    let program = places
        .find(|program| program.is_file())
        .ok_or_else(|| anyhow!("nats-server is not on the PATH\n{HOW_TO_INSTALL}"))?;
    let output = Command::new(&program)
        .arg("--version")
        .output()
        .with_context(|| format!("cannot run {}", program.display()))?;
    ensure_recent(String::from_utf8_lossy(&output.stdout).split_whitespace().last().unwrap_or("of no known version"))?;
    Ok(program)
}

/// Becomes nats-server. Returns only with an error.
pub fn exec_server(directory: &Directory, with_parent: bool) -> Result<()> {
    let program = find_server()?;
    if with_parent {
        prctl::set_pdeathsig(Signal::SIGTERM)?;
    }
    Err(Command::new(&program).arg("--config").arg(directory.broker_config()).exec())
        .with_context(|| format!("cannot run {}", program.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compares_versions_as_numbers() {
        assert!(ensure_recent("v2.9.10").unwrap_err().to_string().contains("apt install nats-server"));
        assert!(
            ensure_recent("2.10.27").is_ok()
                && ensure_recent("v2.15.0-RC.1").is_ok()
                && ensure_recent("v3.0.0").is_ok()
        );
    }
}
