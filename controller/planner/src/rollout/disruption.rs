//! What a joined member has, and what going from that to another list would restart or drain.

use slipway_messages::{
    command::{Command, KubePart, Volume},
    paths,
};
use slipway_model::records::{Stage, runtime_in, settings_in};

#[derive(Default)]
pub struct Disruption {
    pub restarts: Vec<&'static str>,
    pub renews: bool,
    pub upgrades: bool,
    pub replaces_runtime: bool,
    pub drains: bool,
}

impl Disruption {
    pub fn between(before: &[Command], after: &[Command], stage: &Stage) -> Self {
        let mut found = Self::default();
        for command in after.iter().filter(|command| !before.contains(command)) {
            if let Command::Runtime(runtime) = command {
                // Where they would come from may change with nothing else.
                found.replaces_runtime = runtime.versions != runtime_in(before);
                if !found.replaces_runtime {
                    continue;
                }
                // Pods would outlive it, but on the old shim and runc, and with no proof that the new ones work.
                found.drains = true;
            }
            found.restarts.extend(restarted_by(command));
            match (command, settings_in(before)) {
                (Command::KubeadmSettings(new), Some(old)) => {
                    for (part, _) in new.stamps.iter().filter(|(part, stamp)| old.stamps.get(part) != Some(stamp)) {
                        match part {
                            KubePart::Certificates => found.renews = true,
                            _ => found.restarts.push(part.as_str()),
                        }
                    }
                    // With the same stamps, it is only being noted that somebody has upgraded it by hand.
                    found.upgrades = new.kubernetes_version != old.kubernetes_version && new.stamps != old.stamps;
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
        Command::Containerd(_) | Command::Runtime(_) => Some("containerd"),
        // Only once its configuration can change. Were it to restart on all at once, none would hold the address.
        Command::Unit(unit) if unit.name.as_str() == paths::VIP_UNIT && !unit.dropins.is_empty() => Some("keepalived"),
        Command::Unit(unit) => {
            ["kubelet", "containerd"].into_iter().find(|name| unit.name.as_str().strip_suffix(".service") == Some(name))
        }
        _ => None,
    }
}

fn is_in_use(volume: &Volume) -> bool {
    [paths::ETCD_DIR, paths::KUBELET_DIR, paths::CONTAINERD_DIR].iter().any(|dir| volume.mount_path.overlaps(dir))
}
