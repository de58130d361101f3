//! A pool's own files, Ignition and cloud-config, for one member.

use std::collections::BTreeMap;

use slipway_messages::{
    command::{self, Command, Part, Proxy, Shell},
    document::Fault,
    facts::Facts,
    userdata::{HostVariables, ScriptStage, quote},
    values::{NodeName, digest},
};
use slipway_model::{
    manifest::{Pool, Spec, userdata},
    records::Stage,
};

use super::{commands::Subject, software};

fn variables(spec: &Spec, name: &NodeName, address: std::net::IpAddr) -> HostVariables {
    let hostname = spec.node(name).and_then(|(_, settings)| settings.hostname.as_ref()).unwrap_or(name);
    HostVariables { hostname: hostname.to_string(), address: Some(address), instance_id: name.to_string() }
}

/// The commands, and what is wrong with them for this member. Fields are relative to the pool.
pub fn lower(subject: Subject) -> (Vec<Command>, Vec<Fault>) {
    let spec = &subject.cluster.spec;
    let (mut commands, findings) =
        userdata::lower(spec, &subject.pool(), &variables(spec, subject.name, subject.member.address()));
    commands.retain(|command| is_safe_at(subject.stage, command));
    if let Some(proxy) = software::proxy(subject.cluster, subject.member) {
        commands.iter_mut().for_each(|command| send_through(&proxy, command));
    }
    for command in &mut commands {
        if let Command::Partitions(command::Partitions { device, planned, .. })
        | Command::Filesystem(command::Filesystem { device, planned, .. }) = command
        {
            *planned = subject.member.named_disks.get(device.as_str()).cloned();
        }
    }
    (commands, findings.faults)
}

/// A pool's user data reaches all its nodes at once, and an upgrade of their packages may restart anything.
fn is_safe_at(stage: &Stage, command: &Command) -> bool {
    !stage.joined || stage_of(command) != Some(ScriptStage::Upgrade)
}

/// A script runs once for each text. One that stands for a setting must run again if that goes back to an earlier value.
pub fn edition(stage: &Stage, shell: &Shell) -> u32 {
    stage.editions.get(&shell.name).map_or(0, |(last, count)| count + u32::from(*last != digest(&shell.script)))
}

pub fn note_editions(stage: &mut Stage, commands: &[Command]) {
    for command in commands {
        if let Some(ScriptStage::Settings | ScriptStage::Packages) = stage_of(command)
            && let Command::Shell(shell) = command
        {
            stage.editions.insert(shell.name.clone(), (digest(&shell.script), edition(stage, shell)));
        }
    }
}

fn stage_of(command: &Command) -> Option<ScriptStage> {
    if let Command::Shell(shell) = command { ScriptStage::of(shell) } else { None }
}

/// A config's own proxy comes before the cluster's, as apt's settings come before its environment.
fn send_through(proxy: &Proxy, command: &mut Command) {
    if let Some(ScriptStage::Packages | ScriptStage::Upgrade) = stage_of(command)
        && let Command::Shell(shell) = command
    {
        let exports = proxy.variables().into_iter().map(|(name, value)| format!("export {name}={}\n", quote(&value)));
        shell.script = (String::from_iter(exports) + shell.script.expose()).into();
    }
    let Command::File(file) = command else { return };
    let appended = file
        .append_parts
        .iter_mut()
        .filter_map(|part| if let Part::Source(remote) = part { Some(&mut remote.access) } else { None });
    for access in file.source.iter_mut().map(|remote| &mut remote.access).chain(appended) {
        if access.http_proxy.is_none() && access.https_proxy.is_none() {
            (access.http_proxy, access.https_proxy, access.no_proxy) =
                (proxy.http.clone(), proxy.https.clone(), proxy.no_proxy.clone());
        }
    }
}

/// The disks that user data names, which no volume may then take.
pub fn named_disks(
    spec: &Spec,
    pool: &Pool,
    name: &NodeName,
    facts: &Facts,
) -> BTreeMap<String, command::DiskIdentity> {
    let (commands, _) = userdata::lower(spec, pool, &variables(spec, name, spec.network.pod_cidr.first().0.addr()));
    let devices = commands.iter().filter_map(|command| match command {
        Command::Partitions(command::Partitions { device, .. })
        | Command::Filesystem(command::Filesystem { device, .. })
        | Command::Mount(command::Mount { device, .. }) => Some(device),
        _ => None,
    });
    let disks = devices.filter_map(|device| {
        Some((device.to_string(), facts.disks.iter().find(|disk| disk.is_called(device.as_str()))?))
    });
    disks.map(|(device, disk)| (device, command::DiskIdentity::of(disk, &facts.disks, &facts.boot_id))).collect()
}

#[cfg(test)]
mod tests {
    use slipway_messages::userdata::lower_cloud_config;

    use super::*;

    fn scripts() -> Vec<Command> {
        let config = "package_upgrade: true\npackages: [jq]\nruncmd: [date]";
        lower_cloud_config(config, &HostVariables::default()).unwrap().commands
    }

    #[test]
    fn only_a_node_that_has_yet_to_join_upgrades_its_packages() {
        let names = |joined| {
            let stage = Stage { joined, ..Stage::default() };
            Vec::from_iter(scripts().iter().filter(|command| is_safe_at(&stage, command)).map(Command::to_string))
        };
        assert_eq!(names(false), ["package_upgrade", "packages", "runcmd"]);
        assert_eq!(names(true), ["packages", "runcmd"]);
    }

    #[test]
    fn apt_goes_through_the_proxy_and_the_users_own_script_is_left_alone() {
        let proxy = Proxy { http: Some(String::from("http://it's:3128").into()), https: None, no_proxy: Vec::new() };
        let is_sent = |mut command: Command| {
            send_through(&proxy, &mut command);
            let export = r"export http_proxy='http://it'\''s:3128'";
            matches!(command, Command::Shell(shell) if shell.script.expose().starts_with(export))
        };
        assert_eq!(Vec::from_iter(scripts().into_iter().map(is_sent)), [true, true, false]);
    }
}
