//! Finding and starting nats-server.

use std::{
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, anyhow, bail};

use crate::directory::Directory;

/// Where `slipway-controller setup` puts one. It goes before any on the PATH.
pub const OWN_SERVER: &str = "/usr/local/libexec/slipway/nats-server";

const HOW_TO_INSTALL: &str = "help: install nats-server 2.10 or later, in one of these ways:
  slipway-controller setup                                (as root; it also starts the services)
  apt install nats-server                                 (Debian 13 or later, Ubuntu 24.04 or later)
  go install github.com/nats-io/nats-server/v2@latest
  a download from https://github.com/nats-io/nats-server/releases";

fn numbers(version: &str) -> Vec<u32> {
    version.trim_start_matches('v').split(['.', '-']).map_while(|part| part.parse().ok()).collect()
}

/// `sync_interval`, without which acknowledged writes can be lost, came with 2.10.
pub fn ensure_recent(version: &str) -> Result<()> {
    if numbers(version)[..] < [2, 10][..] {
        bail!("nats-server {version} is too old\n{HOW_TO_INSTALL}");
    } else if matches!(numbers(version)[..], [2, 11, ..15, ..] | [2, 12, ..6, ..]) {
        bail!(
            "nats-server {version} lets any client have a trace published on any subject (GHSA-8m2x-3m6q-6w8j)\n\
             help: install 2.11.15, 2.12.6 or a later one"
        );
    }
    Ok(())
}

/// In these versions, `setSystemAccount` starts the goroutine that sends Raft's messages just before it stores the account that
/// the goroutine reads. If another thread runs the goroutine first, that server drops all its votes and acknowledgements until it
/// is restarted, and logs nothing.
fn can_start_mute(version: &str) -> bool {
    matches!(numbers(version)[..], [2, 10, (23..), ..])
}

/// The program and its version.
pub fn find_server() -> Result<(PathBuf, String)> {
    // Debian's is in /usr/sbin, which is not on an ordinary user's PATH.
    let path = std::env::var_os("PATH").unwrap_or_default();
    let others =
        std::env::split_paths(&path).chain(["/usr/sbin".into()]).map(|directory| directory.join("nats-server"));
    let program = std::iter::once(OWN_SERVER.into())
        .chain(others)
        .find(|program: &PathBuf| program.is_file())
        .ok_or_else(|| anyhow!("nats-server is not on the PATH\n{HOW_TO_INSTALL}"))?;
    let version = version_of(&program)?;
    Ok((program, version))
}

/// Refuses one that Slipway cannot use.
pub fn version_of(program: &Path) -> Result<String> {
    let output =
        Command::new(program).arg("--version").output().with_context(|| format!("cannot run {}", program.display()))?;
    let output = String::from_utf8_lossy(&output.stdout);
    let version = output.trim().strip_prefix("nats-server: ");
    let version = version.with_context(|| format!("{} is no nats-server\n{HOW_TO_INSTALL}", program.display()))?;
    ensure_recent(version)?;
    Ok(version.into())
}

/// Becomes nats-server. Returns only with an error.
pub fn exec_server(directory: &Directory, config: &Path) -> Result<()> {
    let (program, version) = find_server()?;
    let mut command = Command::new(&program);
    if can_start_mute(&version) && directory.broker_is_clustered()? {
        eprintln!(
            "warning: nats-server {version} is held to one core, or it could start unable to vote; 2.11.15 or later uses them all"
        );
        command.env("GOMAXPROCS", "1");
    }
    Err(command.arg("--config").arg(config).exec()).with_context(|| format!("cannot run {}", program.display()))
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

    #[test]
    fn refuses_the_versions_whose_traces_go_anywhere() {
        assert!(["v2.11.0", "v2.11.14", "v2.12.5"].iter().all(|version| ensure_recent(version).is_err()));
        assert!(["v2.11.15", "v2.12.6", "v2.14.0"].iter().all(|version| ensure_recent(version).is_ok()));
    }

    #[test]
    fn knows_the_versions_that_can_start_mute() {
        assert!(["v2.10.23", "v2.10.27", "v2.10.29-RC.1"].into_iter().all(can_start_mute));
        assert!(!["v2.10.7", "v2.10.22", "v2.11.0", "v2.12.27"].into_iter().any(can_start_mute));
    }
}
