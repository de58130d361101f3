//! What is really so in a simulated history: the machines, etcd and the Nodes. It panics when a rule is broken.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use slipway_messages::{assignment::Assignment, command::KubeadmAction, etcd, values::CommandId};

use super::*;

pub struct Machine {
    pub address: IpAddr,
    pub is_dead: bool,
    pub assignment: Option<Assignment>,
    pub journal: BTreeMap<CommandId, StepState>,
    /// The kubeadm that is under way. It outlives a change of assignment.
    pub running: Option<(CommandId, KubeadmAction)>,
    pub runs_etcd: bool,
    pub is_node: bool,
}

impl Machine {
    pub fn new(address: IpAddr) -> Self {
        let (assignment, journal, running) = Default::default();
        Self { address, is_dead: false, assignment, journal, running, runs_etcd: false, is_node: false }
    }

    pub fn progress(&self) -> Progress {
        let Some(assignment) = &self.assignment else { return Progress::default() };
        let mut is_reached = true;
        let steps = assignment.commands.iter().map(|command| {
            let known = command.id().map_or(Some(StepState::Done), |id| self.journal.get(id).copied());
            let state = known.filter(|_| is_reached).unwrap_or(StepState::Pending);
            is_reached = state.succeeded();
            Step { name: String::new(), state, id: command.id().cloned(), detail: String::new() }
        });
        Progress {
            generation: assignment.generation,
            digest: assignment.digest.clone(),
            cluster: assignment.cluster.clone(),
            steps: steps.collect(),
        }
    }

    pub fn next_command(&self) -> Option<&Command> {
        let mut commands = self.assignment.iter().flat_map(|assignment| &assignment.commands);
        let next =
            commands.find(|command| command.id().is_some_and(|id| self.journal.get(id) != Some(&StepState::Done)));
        next.filter(|command| command.id().is_some_and(|id| !self.journal.contains_key(id)))
    }
}

#[derive(Default)]
pub struct Truth {
    pub machines: BTreeMap<NodeName, Machine>,
    pub etcd: Vec<etcd::Member>,
    pub kube_nodes: BTreeSet<NodeName>,
    pub is_initialized: bool,
    last_member_id: u64,
}

impl Truth {
    pub fn is_healthy(&self, machine: &Machine) -> bool {
        let is_voter = |member: &etcd::Member| member.address == Some(machine.address) && !member.is_learner;
        machine.runs_etcd && !machine.is_dead && self.etcd.iter().any(is_voter)
    }

    pub fn has_quorum_without(&self, lost: Option<&NodeName>) -> bool {
        let healthy = self.machines.iter().filter(|(name, machine)| Some(*name) != lost && self.is_healthy(machine));
        healthy.count() > self.etcd.iter().filter(|member| !member.is_learner).count() / 2
    }

    pub fn check(&self) {
        assert!(!self.is_initialized || self.has_quorum_without(None), "etcd has lost its quorum");
        assert!(self.etcd.iter().filter(|member| member.is_learner).count() <= 1, "two members join at once");
    }

    /// Takes the node's kubeadm one phase further, or ends it in `fault`.
    pub fn run_kubeadm(&mut self, name: &NodeName, fault: Option<StepState>) {
        let machine = self.machines.get_mut(name).unwrap();
        let Some((id, action)) = machine.running.clone() else { return };
        let own = self.etcd.iter_mut().find(|member| member.address == Some(machine.address));
        let new = etcd::Member { id: self.last_member_id + 1, address: Some(machine.address), is_learner: true };
        self.last_member_id += 1;
        match (fault, action, own) {
            (Some(_), ..) => {}
            (None, KubeadmAction::Init, _) => {
                assert!(!std::mem::replace(&mut self.is_initialized, true), "init runs a second time");
                (self.etcd, machine.runs_etcd) = (vec![etcd::Member { is_learner: false, ..new }], true);
            }
            (None, KubeadmAction::JoinControlPlane { .. }, None) => return self.etcd.push(new),
            (None, KubeadmAction::JoinControlPlane { .. }, Some(own)) if own.is_learner => {
                (own.is_learner, machine.runs_etcd) = (false, true);
                self.kube_nodes.insert(name.clone());
                return;
            }
            (None, ..) => assert!(self.is_initialized, "a node joins before init"),
        }
        machine.journal.insert(id, fault.unwrap_or(StepState::Done));
        (machine.running, machine.is_node) = (None, fault.is_none());
        self.kube_nodes.extend(machine.is_node.then(|| name.clone()));
    }
}
