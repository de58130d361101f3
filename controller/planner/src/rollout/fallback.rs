//! The list that takes a member back to what it had, after a change that failed or for a restore.

use slipway_messages::{
    command::{Command, File, Health, KubeadmSettings, Runtime, TakeoverStage, Unit},
    paths::KUBELET_DEFAULTS,
    values::{Contents, Mode},
};
use slipway_model::records::{Assigned, Roll, takeover_in};

use super::disruption::restarted_by;
use crate::ObservedNode;

pub struct Fallback {
    /// What undoes the change.
    pub undoing: Vec<Command>,
    /// Kubernetes's settings, and the health check.
    pub proving: Vec<Command>,
    /// What the change left alone. It comes last, so that one which never worked holds nothing up.
    pub rest: Vec<Command>,
}

impl Fallback {
    pub fn of(old: &Assigned) -> Self {
        let (proven, tried) = (old.proven(), &old.assignment.commands);
        let mut list = Self { undoing: Vec::new(), proving: Vec::new(), rest: Vec::new() };
        if matches!(old.stage.roll, Roll::Changing { .. }) {
            list.undoing.extend(tried.iter().filter_map(|command| blank(command, &proven)));
        }
        for command in proven {
            let is_undoing = match old.stage.roll {
                Roll::Changing { .. } => !tried.contains(&command),
                Roll::RollingBack => list.proving.is_empty(),
                _ => false,
            };
            match command {
                Command::KubeadmSettings(settings) => {
                    list.proving = vec![KubeadmSettings { puts_back: true, ..settings }.into(), Health {}.into()]
                }
                Command::Unit(unit) if is_undoing => list.undoing.push(with_blank_dropins(unit, tried).into()),
                _ if is_undoing => list.undoing.push(command),
                _ => list.rest.push(command),
            }
        }
        list
    }
}

/// Empties what the change brought in for the kubelet or containerd to read. Merely left out, it would stay.
fn blank(command: &Command, proven: &[Command]) -> Option<Command> {
    let is_kubelets = restarted_by(command) == Some("kubelet")
        || matches!(command, Command::File(file) if file.path.as_str() == KUBELET_DEFAULTS);
    match command {
        _ if proven.iter().any(|known| known.has_same_target(command)) => None,
        // Its takeover puts back all of the kubelet's files, and these would undo that whenever the list is run again.
        _ if is_kubelets && takeover_in(proven) == Some(TakeoverStage::AsFound) => None,
        Command::Runtime(runtime) => {
            Some(Runtime { versions: Default::default(), artifacts: Default::default(), ..runtime.clone() }.into())
        }
        Command::File(file) if file.path.as_str() == KUBELET_DEFAULTS => {
            Some(File::new(file.path.clone(), "", Mode::PUBLIC).into())
        }
        Command::Unit(unit) if restarted_by(command).is_some() => {
            let dropins = unit.dropins.keys().map(|name| (name.clone(), Contents::default())).collect();
            Some(Unit { contents: None, dropins, enabled: None, mask: None, ..unit.clone() }.into())
        }
        _ => None,
    }
}

fn with_blank_dropins(mut unit: Unit, tried: &[Command]) -> Unit {
    for command in tried {
        if let Command::Unit(other) = command
            && other.name == unit.name
        {
            for name in other.dropins.keys() {
                unit.dropins.entry(name.clone()).or_default();
            }
        }
    }
    unit
}

impl ObservedNode {
    /// Whether it has done all of such a list that matters: all but [`Fallback::rest`].
    pub fn is_back(&self) -> bool {
        let commands = self.assigned.as_ref().map_or(&[][..], |assigned| &assigned.assignment.commands);
        let last = commands.iter().rposition(|command| !command.is_lasting());
        last.and_then(|last| self.progress()?.steps.get(last)).is_some_and(|step| step.state.succeeded())
    }
}
