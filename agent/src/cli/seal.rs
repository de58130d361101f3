//! `slipway-agent seal`.

use std::path::Path;

use anyhow::{Result, ensure};
use clap::Args;
use slipway_messages::{first_boot, paths, values::Mode};

use super::{
    Root,
    join::{UNIT, install_program, read_token},
    say,
};
use crate::{
    facts,
    host::{Host, Program},
};

/// The journal's entries that say who this machine is and what it was told. The rest describes its files, which
/// every copy has too.
const IDENTITY: [&str; 5] = ["identity.", "broker-ca.", "revocations.", "assignment.", "progress."];
const SEEDS: [&str; 3] =
    ["/var/lib/dbus/machine-id", "/var/lib/systemd/random-seed", "/var/lib/systemd/credential.secret"];
/// Only cloud-init makes new host keys by itself. The first line drops Debian's check, which fails without them.
const SSH_DROPIN: &str = "[Service]\nExecStartPre=\nExecStartPre=ssh-keygen -A\nExecStartPre=sshd -t\n";

#[derive(Args)]
pub struct Seal {
    /// Have each copy join at its first boot, with this token; `-` reads it from standard input
    #[arg(long, value_name = "TOKEN")]
    join: Option<String>,
    #[command(flatten)]
    root: Root,
}

impl Seal {
    pub fn run(self) -> Result<()> {
        let (token, context) = (self.join.as_deref().map(read_token).transpose()?, self.root.context()?);
        let (host, directory) = (&context.host, Path::new(paths::AGENT_DIR));
        let help = "help: seal a machine that has never been given anything to do";
        let has_keys = facts::traces(host).configured || host.exists(paths::CA_CERTIFICATE);
        ensure!(!has_keys, "this machine is in a cluster, and its copies would have its keys\n{help}");
        ensure!(
            context.journal.keys("volumes")?.is_empty(),
            "this machine has volumes, which its copies would claim\n{help}"
        );
        ensure!(
            crate::commands::kept_etcd::list(host, &context.journal).is_empty(),
            "this machine keeps etcd's data of an earlier cluster, and its copies would too\nhelp: `slipway node erase` deletes it"
        );
        let has_settings = ["network.json", "containerd.json"].iter().any(|record| host.exists(directory.join(record)));
        ensure!(
            !has_settings,
            "this machine was given addresses or registry settings, which its copies would share\n{help}"
        );
        let moved = format!("{}/{UNIT}.d/10-dir.conf", paths::UNIT_DIR);
        ensure!(
            !host.exists(&moved),
            "this machine joined with --dir, so its keys are elsewhere\nhelp: remove that directory and {moved}"
        );

        for unit in [paths::JOIN_UNIT, UNIT] {
            if host.is_running(unit)? {
                host.systemctl("stop", unit)?;
            }
            host.remove(format!("{}/multi-user.target.wants/{unit}", paths::UNIT_DIR))?;
        }
        host.remove(paths::JOIN_SCRIPT)?;
        // By how their names begin, so that spare and damaged copies go too.
        let is_identity = |name: &String| IDENTITY.iter().any(|start| name.starts_with(start));
        host.list(directory)?.into_iter().filter(is_identity).try_for_each(|name| host.remove(directory.join(name)))?;
        host.empty_directory(&directory.join("once"))?;
        forget_machine(host)?;
        install_program(host)?;
        if let Some(token) = &token {
            first_boot::commands(&first_boot::join_line(token, None))
                .iter()
                .try_for_each(|command| context.apply(command).map(drop))?;
        }
        let then = token.map_or("Each copy is enrolled with `slipway-agent join`.".into(), |token| {
            format!("Each copy joins at its first boot under its own host name, until {:.0}.", token.expires)
        });
        say(&format!("Sealed. Power this machine off now, and make the image from it.\n{then}"));
        Ok(())
    }
}

fn forget_machine(host: &Host) -> Result<()> {
    if host.is_live() && host.has_program("cloud-init") {
        Program::new("cloud-init", ["clean"]).run()?;
    }
    // Empty rather than absent: systemd then makes a new one without also applying presets to every unit.
    host.write("/etc/machine-id", b"", Mode::from_bits(0o444))?;
    if host.runs_systemd() && host.is_running("systemd-random-seed.service")? {
        // It would save another seed at the shutdown.
        host.systemctl("stop", "systemd-random-seed.service")?;
    }
    SEEDS.iter().try_for_each(|path| host.remove(path))?;
    let keys: Vec<String> = host.list("/etc/ssh")?.into_iter().filter(|name| name.starts_with("ssh_host_")).collect();
    if !keys.is_empty() {
        host.write(
            format!("{}/ssh.service.d/10-slipway-host-keys.conf", paths::UNIT_DIR),
            SSH_DROPIN.as_bytes(),
            Mode::PUBLIC,
        )?;
    }
    keys.iter().try_for_each(|name| host.remove(format!("/etc/ssh/{name}")))
}
