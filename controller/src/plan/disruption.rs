//! What a joined member has, and what going from that to another list would restart or drain.

use slipway_messages::{
    command::{Command, KubePart, KubeadmSettings, Volume},
    paths,
    values::Version,
};

use crate::store::{
    records::{Assigned, Stage},
    upkeep::Roll,
};

#[derive(Default)]
pub struct Disruption {
    pub restarts: Vec<&'static str>,
    pub renews: bool,
    pub upgrades: bool,
    pub drains: bool,
}

impl Disruption {
    pub fn between(before: &[Command], after: &[Command], stage: &Stage) -> Self {
        let mut found = Self::default();
        for command in after.iter().filter(|command| !before.contains(command)) {
            found.restarts.extend(restarted_by(command));
            match (command, settings_in(before)) {
                (Command::KubeadmSettings(new), Some(old)) => {
                    for (part, _) in new.stamps.iter().filter(|(part, stamp)| old.stamps.get(part) != Some(stamp)) {
                        match part {
                            KubePart::Certificates => found.renews = true,
                            _ => found.restarts.push(part.as_str()),
                        }
                    }
                    found.upgrades = new.kubernetes_version != old.kubernetes_version;
                    found.drains |= found.upgrades;
                }
                (Command::Volume(volume), _) if is_in_use(volume) && !stage.mounted.contains(&volume.mount_path) => {
                    found.restarts.push("every pod");
                    found.drains = true;
                }
                _ => {}
            }
        }
        found.restarts.sort();
        found.restarts.dedup();
        found
    }

    pub fn is_none(&self) -> bool {
        self.restarts.is_empty() && !self.renews
    }
}

/// The service of Kubernetes that restarts whenever this command changes anything.
pub fn restarted_by(command: &Command) -> Option<&'static str> {
    match command {
        Command::Containerd(_) => Some("containerd"),
        Command::Unit(unit) => {
            ["kubelet", "containerd"].into_iter().find(|name| unit.name.as_str().strip_suffix(".service") == Some(name))
        }
        _ => None,
    }
}

fn is_in_use(volume: &Volume) -> bool {
    [paths::ETCD_DIR, paths::KUBELET_DIR, paths::CONTAINERD_DIR].iter().any(|dir| volume.mount_path.overlaps(dir))
}

pub fn settings_in(commands: &[Command]) -> Option<&KubeadmSettings> {
    commands.iter().find_map(|command| if let Command::KubeadmSettings(found) = command { Some(found) } else { None })
}

impl Assigned {
    /// The lasting commands that the member had before any change that is under way.
    pub fn proven(&self) -> Vec<Command> {
        let commands = match &self.stage.roll {
            Roll::Changing { fallback, .. } => fallback,
            _ => &self.assignment.commands,
        };
        let lasting = commands.iter().filter(|command| command.is_lasting()).cloned();
        let as_now = lasting.map(|command| match command {
            Command::Volume(volume) => {
                Volume { bound: volume.bound || self.stage.mounted.contains(&volume.mount_path), ..volume }.into()
            }
            Command::KubeadmSettings(settings) => KubeadmSettings { puts_back: false, ..settings }.into(),
            other => other,
        });
        as_now.collect()
    }

    /// The version that it runs, or is being brought to.
    pub fn kubernetes_version(&self) -> Option<&Version> {
        settings_in(&self.assignment.commands).map(|settings| &settings.kubernetes_version)
    }
}
