//! Gathers the commands and faults of one file, whatever its format, and puts the commands in order.

use std::{
    collections::{BTreeSet, HashSet},
    str::FromStr,
};

use super::{Lowered, ScriptStage, encoding::Budget};
use crate::{
    command::{Command, File, Part},
    document::{Fault, Node},
    values::{AbsolutePath, MountPath},
};

/// Of faults, and of warnings. Nobody reads more, and finding a line takes time.
const MOST_SHOWN: usize = 100;
/// The agent holds a file open for each while it checks.
const MOST_DOWNLOADS: usize = 256;

pub struct Lowering {
    pub budget: Budget,
    commands: Vec<Command>,
    faults: Vec<Fault>,
    warnings: Vec<Fault>,
    claimed: HashSet<String>,
    downloads: usize,
}

pub fn parse<T: FromStr<Err = String>>(field: &str, text: &str) -> Result<T, Fault> {
    text.parse().map_err(|cause| Fault::new(field, cause))
}

/// Keeps one more than is shown, by which [`located`] knows that there are more.
fn keep(faults: &mut Vec<Fault>, fault: Fault) {
    if faults.len() <= MOST_SHOWN {
        faults.push(fault);
    }
}

/// The first faults, with their positions.
pub fn located(root: &Node, mut faults: Vec<Fault>) -> Vec<Fault> {
    if faults.len() > MOST_SHOWN {
        faults.truncate(MOST_SHOWN);
        faults.push(Fault::new("", "and there are more"));
    }
    faults.into_iter().map(|fault| root.locate(fault)).collect()
}

impl Lowering {
    pub fn new() -> Self {
        Self {
            budget: Budget::of_files(),
            commands: Vec::new(),
            faults: Vec::new(),
            warnings: Vec::new(),
            claimed: HashSet::new(),
            downloads: 0,
        }
    }

    pub fn refuse(&mut self, field: impl Into<String>, cause: impl Into<String>) {
        keep(&mut self.faults, Fault::new(field, cause));
    }

    pub fn warn(&mut self, field: impl Into<String>, cause: impl Into<String>) {
        keep(&mut self.warnings, Fault::new(field, cause));
    }

    /// Takes the commands of the entry at `field`. Whatever `lower` finds is relative to that field.
    pub fn entry(&mut self, field: &str, lower: impl FnOnce(&mut Self) -> Result<Vec<Command>, Fault>) {
        let before = (self.faults.len(), self.warnings.len());
        let lowered = lower(self).and_then(|commands| {
            commands.into_iter().try_for_each(|command| self.add(command)).map_err(|cause| Fault::new("", cause))
        });
        lowered.unwrap_or_else(|fault| keep(&mut self.faults, fault));
        for fault in self.faults[before.0..].iter_mut().chain(&mut self.warnings[before.1..]) {
            *fault = fault.clone().under(field);
        }
    }

    fn add(&mut self, command: Command) -> Result<(), String> {
        let mut claims: Vec<String> = command.paths().iter().map(ToString::to_string).collect();
        let mount_point = |path: &MountPath| format!("the mount point {path}");
        match &command {
            Command::Partitions(disk) => drop(disk.numbered()?),
            Command::Filesystem(filesystem) => filesystem.check()?,
            Command::Mount(mount) => claims.push(mount_point(&mount.path)),
            Command::Volume(volume) => claims.push(mount_point(&volume.mount_path)),
            Command::User(user) if !user.ssh_authorized_keys.is_empty() => {
                let usual = if user.name.as_str() == "root" { "/root".into() } else { format!("/home/{}", user.name) };
                claims.push(format!(
                    "{}/.ssh/authorized_keys",
                    user.home_dir.as_ref().map_or(usual, ToString::to_string)
                ));
            }
            Command::File(file) if file.contents.is_some() && file.source.is_some() => {
                return Err("give contents or a source, not both".into());
            }
            Command::File(file) => {
                self.downloads += file.append_parts.iter().filter(|part| matches!(part, Part::Source(_))).count();
                self.downloads += usize::from(file.source.is_some());
                if self.downloads > MOST_DOWNLOADS {
                    return Err(format!("the files pass the limit of {MOST_DOWNLOADS} remote sources"));
                }
            }
            _ => {}
        }
        // Two commands for one thing would undo each other at every run.
        if let Some(claim) =
            claims.into_iter().chain([command.to_string()]).find(|claim| !self.claimed.insert(claim.clone()))
        {
            return Err(format!("{claim} is given twice"));
        }
        self.commands.push(command);
        Ok(())
    }

    /// The command that an earlier entry has given for this file.
    pub fn file_mut(&mut self, path: &str) -> Option<&mut File> {
        self.commands.iter_mut().find_map(|command| match command {
            Command::File(file) if file.path.as_str() == path => Some(file),
            _ => None,
        })
    }

    /// Moves these files behind all that has been taken so far.
    pub fn put_last(&mut self, paths: &BTreeSet<AbsolutePath>) {
        self.commands.sort_by_key(|command| matches!(command, Command::File(file) if paths.contains(&file.path)));
    }

    /// Fields are looked up in `root`.
    pub fn finish(mut self, root: &Node) -> Result<Lowered, Vec<Fault>> {
        // Even an addition is made to what the file held at first, which would drop the line of a later mount.
        let is_fstab = |command: &Command| command.paths().iter().any(|path| path.as_str() == "/etc/fstab");
        let mounts = |command: &Command| matches!(command, Command::Mount(_) | Command::Volume(_));
        if self.commands.iter().any(is_fstab) && self.commands.iter().any(mounts) {
            self.refuse("", "/etc/fstab cannot be written beside a mount, whose line is in it\nhelp: use a mount unit");
        }
        if !self.faults.is_empty() {
            return Err(located(root, self.faults));
        }
        self.commands.sort_by_key(rank);
        Ok(Lowered { commands: self.commands, warnings: located(root, self.warnings), ..Lowered::default() })
    }
}

/// A mount hides what was written before it, so mounts go early, and parents before children. Equals keep their order.
fn rank(command: &Command) -> (u8, usize) {
    let depth = |path: &MountPath| path.as_path().components().count();
    match command {
        Command::Shell(shell) if ScriptStage::of(shell) == Some(ScriptStage::Early) => (0, 0),
        Command::Partitions(_) => (1, 0),
        Command::Filesystem(_) => (2, 0),
        Command::Volume(volume) => (3, depth(&volume.mount_path)),
        Command::Mount(mount) => (3, depth(&mount.path)),
        // An id that is left open must not turn out to be one that a later entry asks for.
        Command::Group(group) if group.should_exist => (4, group.gid.is_none().into()),
        Command::User(user) if !user.should_exist => (5, 0),
        Command::User(user) => (5, 1 + usize::from(user.uid.is_none())),
        Command::Group(_) => (6, 0),
        Command::Shell(shell) if ScriptStage::of(shell) == Some(ScriptStage::Late) => (8, 0),
        _ => (7, 0),
    }
}
