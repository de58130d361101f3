//! A pool's own files, Ignition and cloud-config, as commands.

use std::collections::HashSet;

use slipway_messages::{
    command::{Command, File},
    document::{self, Fault},
    paths,
    userdata::{HostVariables, Lowered, ScriptStage, lower_cloud_config, lower_ignition},
    values::{Mode, Source},
};

use super::{Pool, Spec, ownership, validate::Findings};

/// When a command runs among the others. Those of one part keep their order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    EarlyScripts,
    Disks,
    Accounts,
    Files,
    Units,
    LateScripts,
}

impl Part {
    pub fn of(command: &Command) -> Self {
        match command {
            Command::Shell(shell) if ScriptStage::of(shell) == Some(ScriptStage::Early) => Self::EarlyScripts,
            Command::Shell(_) => Self::LateScripts,
            Command::Partitions(_) | Command::Filesystem(_) | Command::Mount(_) => Self::Disks,
            Command::Group(_) | Command::User(_) => Self::Accounts,
            Command::Unit(_) => Self::Units,
            _ => Self::Files,
        }
    }
}

/// In the order to run. The fields of the findings are relative to the pool.
pub fn lower(spec: &Spec, pool: &Pool, host: &HostVariables) -> (Vec<Command>, Findings) {
    let mut findings = Findings::default();
    let files = pool.files.iter().enumerate().map(|(index, file)| {
        let (user, group) = file.owner.as_ref().map(|owner| owner.accounts()).unwrap_or_default();
        let plain = File::new(
            file.path.clone(),
            file.content.clone().unwrap_or_default(),
            file.permissions.unwrap_or(Mode::PUBLIC),
        );
        (format!("files[{index}].path"), Command::File(File { user, group, ..plain }))
    });
    let mut commands: Vec<(String, Command)> = files.collect();
    commands.extend(lower_source("ignition", &pool.ignition, lower_ignition, &mut findings));
    commands.extend(lower_source(
        "cloudConfig",
        &pool.cloud_config,
        |text| lower_cloud_config(text, host),
        &mut findings,
    ));

    let mut seen = HashSet::new();
    for (field, command) in &commands {
        let owned = command
            .paths()
            .into_iter()
            .find_map(|path| Some(format!("{path}: {}", ownership::owner_of(spec, path.as_path())?)));
        let mut claims = command.paths().into_iter().map(|path| path.to_string()).chain([command.to_string()]);
        let repeated = claims.find(|claim| !seen.insert(claim.clone())).map(|claim| format!("{claim} is given twice"));
        findings
            .faults
            .extend(owned.or(repeated).or_else(|| conflict(pool, command)).map(|cause| Fault::new(field, cause)));
    }
    commands.sort_by_key(|(_, command)| Part::of(command));
    (commands.into_iter().map(|(_, command)| command).collect(), findings)
}

fn conflict(pool: &Pool, command: &Command) -> Option<String> {
    let is_plain = |file: &File| file.contents.is_some() && file.append.is_none() && file.append_parts.is_empty();
    match command {
        Command::Unit(unit) if ["kubelet.service", "containerd.service"].contains(&unit.name.as_str()) => {
            (unit.enabled == Some(false) || unit.mask == Some(true))
                .then(|| format!("{} cannot be disabled or masked", unit.name))
        }
        Command::Mount(mount) => {
            let hidden =
                pool.volumes.iter().find(|volume| volume.mount_path.as_path().starts_with(mount.path.as_path()))?;
            Some(format!("a mount at {} would hide the volume {}; make it a volume too", mount.path, hidden.mount_path))
        }
        Command::File(file) if is_plain(file) => None,
        _ => command.paths().iter().any(|path| path.as_str() == paths::CONTAINERD_CONFIG).then(|| {
            format!("Slipway lays its settings over {}, so give all of its contents in place", paths::CONTAINERD_CONFIG)
        }),
    }
}

fn lower_source(
    field: &str,
    source: &Option<Source>,
    lower: impl FnOnce(&str) -> Result<Lowered, Vec<Fault>>,
    findings: &mut Findings,
) -> Vec<(String, Command)> {
    let Some((source, content)) = source.as_ref().and_then(|source| Some((source, source.content.as_ref()?))) else {
        return Vec::new();
    };
    let within = |fault: &Fault| Fault::new(field, fault.in_file(source.origin()));
    match document::decode(content.bytes()).map_err(|fault| vec![fault]).and_then(|text| lower(&text)) {
        Ok(lowered) => {
            findings.warnings.extend(lowered.warnings.iter().map(within));
            lowered.commands.into_iter().map(|command| (field.into(), command)).collect()
        }
        Err(faults) => {
            findings.faults.extend(faults.iter().map(within));
            Vec::new()
        }
    }
}
