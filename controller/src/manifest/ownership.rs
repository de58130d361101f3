//! A pool's own files and units, as commands. Each path on a node has one owner, which is checked here.

use std::{collections::HashSet, path::Path};

use slipway_messages::{
    command::{Command, File},
    document::{self, Fault},
    paths,
    userdata::lower_ignition,
    values::Mode,
};

use super::{Pool, validate::Findings};

const KUBEADM: &str = "kubeadm writes this; use kubeadm's settings or a patch";
const SLIPWAY: &str = "Slipway writes this";

/// A path that ends in `/` stands for all that is under it.
const OWNED: &[(&str, &str)] = &[
    ("/etc/kubernetes/admin.conf", KUBEADM),
    ("/etc/kubernetes/super-admin.conf", KUBEADM),
    ("/etc/kubernetes/kubelet.conf", KUBEADM),
    ("/etc/kubernetes/controller-manager.conf", KUBEADM),
    ("/etc/kubernetes/scheduler.conf", KUBEADM),
    ("/etc/kubernetes/manifests/etcd.yaml", KUBEADM),
    ("/etc/kubernetes/manifests/kube-apiserver.yaml", KUBEADM),
    ("/etc/kubernetes/manifests/kube-controller-manager.yaml", KUBEADM),
    ("/etc/kubernetes/manifests/kube-scheduler.yaml", KUBEADM),
    ("/etc/kubernetes/pki/", "the cluster's keys are kept there; use another directory"),
    ("/var/lib/kubelet/config.yaml", "kubeadm writes this; use kubeletConfiguration"),
    ("/var/lib/kubelet/kubeadm-flags.env", "kubeadm writes this; use kubeletExtraArgs"),
    ("/var/lib/kubelet/pki/", "the kubelet's keys are kept there"),
    ("/var/lib/etcd/", "etcd's directory must be empty at first"),
    ("/var/lib/slipway-agent/", "the agent's keys and journal are kept there"),
    ("/etc/kubernetes/encryption/", SLIPWAY),
    ("/etc/slipway/", SLIPWAY),
    ("/etc/fstab", "Slipway edits this for volumes and swap; use volumes, or a .mount unit"),
    (paths::SYSCTL_CONFIG, "Slipway writes this; use sysctls"),
    (paths::MODULES_CONFIG, "Slipway writes this; use kernelModules"),
    (paths::CNI_CONFIG, SLIPWAY),
    ("/etc/systemd/system/kubelet.service", "Slipway writes this unit; add a drop-in to it"),
    ("/etc/systemd/system/slipway-agent.service", SLIPWAY),
    ("/etc/systemd/system/slipway-pod-network.service", SLIPWAY),
    ("/etc/systemd/system/swap.target", SLIPWAY),
    ("/etc/crypttab", "Slipway edits this for encrypted volumes"),
    ("/usr/local/share/ca-certificates/slipway/", "Slipway writes this; use trustedCAs"),
    ("/proc/", "this is not a filesystem for files; use sysctls"),
    ("/sys/", "this is not a filesystem for files"),
    ("/dev/", "this is not a filesystem for files"),
    ("/etc/systemd/system/slipway-agent.service.d/10-dir.conf", SLIPWAY),
    ("/etc/kubernetes/bootstrap-kubelet.conf", KUBEADM),
    ("/var/lib/kubelet/instance-config.yaml", KUBEADM),
];

fn owner_of(path: &Path) -> Option<&'static str> {
    let covers = |owned: &str| {
        if owned.ends_with('/') {
            path.starts_with(owned) && path != Path::new(owned)
        } else {
            path == Path::new(owned)
        }
    };
    OWNED.iter().find(|(owned, _)| covers(owned)).map(|(_, why)| *why)
}

/// For a pool that has been validated.
pub fn user_commands(pool: &Pool) -> Vec<Command> {
    lower(pool, &mut Findings::default())
}

/// Files, then Ignition's commands, whose units come last and so can rely on both. Fields are relative to the pool.
pub fn lower(pool: &Pool, findings: &mut Findings) -> Vec<Command> {
    let files = pool.files.iter().enumerate().map(|(index, file)| {
        let (user, group) = file.owner.as_ref().map(|owner| owner.accounts()).unwrap_or_default();
        let plain = File::new(
            file.path.clone(),
            file.content.clone().unwrap_or_default(),
            file.permissions.unwrap_or(Mode::PUBLIC),
        );
        (format!("files[{index}].path"), Command::File(File { user, group, ..plain }))
    });
    let commands: Vec<(String, Command)> =
        files.chain(ignition(pool, findings).into_iter().map(|command| ("ignition".into(), command))).collect();

    let mut seen = HashSet::new();
    for (field, command) in &commands {
        if matches!(command, Command::Unit(unit) if unit.name.as_str() == "kubelet.service" && (unit.enabled == Some(false) || unit.mask == Some(true)))
        {
            findings.fault(field, "kubelet.service cannot be disabled or masked");
        }
        for path in command.paths() {
            if let Some(why) = owner_of(path.as_path()) {
                findings.fault(field, format!("{path}: {why}"));
            } else if !seen.insert(path.clone()) {
                findings.fault(field, format!("{path} is given twice"));
            }
        }
    }
    commands.into_iter().map(|(_, command)| command).collect()
}

fn ignition(pool: &Pool, findings: &mut Findings) -> Vec<Command> {
    let Some((source, content)) = pool.ignition.as_ref().and_then(|source| Some((source, source.content.as_ref()?)))
    else {
        return Vec::new();
    };
    let within = |fault: &Fault| Fault::new("ignition", fault.in_file(source.origin()));
    match document::decode(content.bytes()).map_err(|fault| vec![fault]).and_then(|text| lower_ignition(&text)) {
        Ok(lowered) => {
            findings.warnings.extend(lowered.warnings.iter().map(within));
            lowered.commands
        }
        Err(faults) => {
            findings.faults.extend(faults.iter().map(within));
            Vec::new()
        }
    }
}
