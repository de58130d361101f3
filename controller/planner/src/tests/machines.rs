//! What is really so in a simulated history: the machines, etcd and the Nodes. It panics when a rule is broken.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use slipway_messages::{
    assignment::Assignment,
    command::{KubePart, KubeadmAction, KubeadmSettings, Stamps},
    etcd,
    values::{CommandId, Version},
};

use super::*;

/// A flag with which etcd or the kubelet does not start.
pub const BAD_FLAG: &str = "bad-flag";

#[derive(Default)]
pub struct Machine {
    pub address: Option<IpAddr>,
    pub is_dead: bool,
    pub assignment: Option<Assignment>,
    /// How many of its commands have succeeded.
    pub done: usize,
    /// The state of the next one, if that has begun.
    pub state: Option<StepState>,
    pub journal: BTreeMap<CommandId, StepState>,
    pub runs_etcd: bool,
    pub is_node: bool,
    pub stamps: Stamps,
    pub version: Option<Version>,
    pub is_restarting: bool,
    pub is_broken: bool,
    /// The numbers of the encryption keys in its file, and of those that its API server has read.
    pub key_file: Vec<u32>,
    pub keys: Vec<u32>,
    /// Likewise the CAs, of which the first signs.
    pub ca_file: Vec<String>,
    pub cas: Vec<String>,
    /// The CA that its kubelet's certificates are from.
    pub kubelet_issuer: String,
}

impl Machine {
    pub fn progress(&self) -> Progress {
        let Some(assignment) = &self.assignment else { return Progress::default() };
        let steps = assignment.commands.iter().enumerate().map(|(index, command)| {
            let state = if index < self.done {
                Some(StepState::Done)
            } else if index == self.done {
                self.state
            } else {
                None
            };
            let id = if state.is_some() { command.id().cloned() } else { None };
            Step { name: String::new(), state: state.unwrap_or(StepState::Pending), id, detail: String::new() }
        });
        Progress {
            generation: assignment.generation,
            digest: assignment.digest.clone(),
            cluster: assignment.cluster.clone(),
            steps: steps.collect(),
        }
    }

    pub fn is_up(&self) -> bool {
        !self.is_dead && !self.is_restarting && !self.is_broken
    }
}

#[derive(Default)]
pub struct Truth {
    pub machines: BTreeMap<NodeName, Machine>,
    pub etcd: Vec<etcd::Member>,
    /// Each with its UID.
    pub kube_nodes: BTreeMap<NodeName, u64>,
    pub cordoned: BTreeSet<NodeName>,
    pub is_initialized: bool,
    /// The keys that Secrets in etcd are under.
    pub keys_in_use: BTreeSet<u32>,
    /// The PersistentVolumes, each with the node whose disk it is on.
    pub volumes: BTreeMap<String, NodeName>,
    /// Those that an operator has named.
    pub given_up: BTreeSet<String>,
    /// The restores whose command has ended with an error.
    pub failed_restores: BTreeSet<Uuid>,
    pub has_snapshot: bool,
    pub max_unavailable: usize,
    last_id: u64,
}

impl Truth {
    pub fn is_healthy(&self, machine: &Machine) -> bool {
        let is_voter = |member: &etcd::Member| member.address == machine.address && !member.is_learner;
        machine.runs_etcd && machine.is_up() && self.etcd.iter().any(is_voter)
    }

    pub fn has_quorum_without(&self, lost: Option<&NodeName>) -> bool {
        let healthy = self.machines.iter().filter(|(name, machine)| Some(*name) != lost && self.is_healthy(machine));
        healthy.count() > self.etcd.iter().filter(|member| !member.is_learner).count() / 2
    }

    pub fn check(&mut self) {
        // A lone member cannot restart without an outage.
        assert!(self.etcd.len() <= 1 || self.has_quorum_without(None), "etcd has lost its quorum");
        assert!(self.etcd.iter().filter(|member| member.is_learner).count() <= 1, "two members join at once");
        let servers: Vec<_> = self.machines.values().filter(|machine| self.is_healthy(machine)).collect();
        self.keys_in_use.extend(servers.iter().map(|machine| machine.keys[0]));
        let reads_all = |machine: &&Machine| self.keys_in_use.iter().all(|key| machine.keys.contains(key));
        assert!(servers.iter().all(reads_all), "an API server cannot read a Secret");

        let down = |pool: &str| {
            let own =
                self.machines.iter().filter(|(name, machine)| name.as_str().starts_with(pool) && !machine.is_dead);
            own.filter(|(_, machine)| machine.is_restarting).count()
        };
        assert!(down("cp") <= 1 && down("w") <= self.max_unavailable, "too many nodes of a pool are down");
    }

    /// Among these machines, each trusts the CA of every API server, and each API server that of every kubelet.
    pub fn check_trust<'a>(&'a self, members: impl Iterator<Item = &'a NodeName>) {
        let nodes = Vec::from_iter(
            members.map(|name| (name, &self.machines[name])).filter(|(_, own)| own.is_node && !own.is_dead),
        );
        for (server, own) in nodes.iter().filter(|(_, machine)| self.is_healthy(machine)) {
            for (name, other) in &nodes {
                let is_trusted = other.cas.contains(&own.cas[0]) && own.cas.contains(&other.kubelet_issuer);
                assert!(is_trusted, "a CA is not trusted between {server} and {name}");
            }
        }
    }

    pub fn lose_volumes_of(&mut self, node: &NodeName) {
        for (volume, _) in self.volumes.extract_if(.., |_, holder| holder == node) {
            assert!(self.given_up.contains(&volume), "a volume is lost that nobody gave up: {volume} on {node}");
        }
    }

    /// Takes the node's kubeadm one phase further. It is true once that is the last.
    pub fn run_kubeadm(&mut self, name: &NodeName, action: &KubeadmAction) -> bool {
        let machine = self.machines.get_mut(name).unwrap();
        let own = self.etcd.iter_mut().find(|member| member.address == machine.address);
        self.last_id += 1;
        let new = etcd::Member { id: self.last_id, address: machine.address, is_learner: true };
        (machine.keys, machine.cas) = (machine.key_file.clone(), machine.ca_file.clone());
        machine.kubelet_issuer = machine.cas[0].clone();
        match (action, own) {
            (KubeadmAction::Init, _) => {
                assert!(!std::mem::replace(&mut self.is_initialized, true), "init runs a second time");
                (self.etcd, machine.runs_etcd) = (vec![etcd::Member { is_learner: false, ..new }], true);
            }
            (KubeadmAction::InitOnSnapshot { .. }, _) => {
                assert!(self.etcd.is_empty(), "a second etcd is founded beside one that runs");
                (self.etcd, machine.runs_etcd) = (vec![etcd::Member { is_learner: false, ..new }], true);
            }
            (KubeadmAction::JoinControlPlane { .. }, None) => {
                self.etcd.push(new);
                return false;
            }
            (KubeadmAction::JoinControlPlane { .. }, Some(own)) if own.is_learner => {
                (own.is_learner, machine.runs_etcd) = (false, true);
                self.kube_nodes.insert(name.clone(), self.last_id);
                return false;
            }
            _ => assert!(self.is_initialized, "a node joins before init"),
        }
        machine.is_node = true;
        self.kube_nodes.entry(name.clone()).or_insert(self.last_id);
        true
    }

    /// A change takes two steps, between which the node is down.
    pub fn apply_settings(&mut self, name: &NodeName, settings: &KubeadmSettings, is_draining: bool) -> StepState {
        let servers = self.machines.values().filter(|machine| self.is_healthy(machine));
        let oldest = servers.filter_map(|machine| Some(machine.version.as_ref()?.numbers())).min();
        let machine = self.machines.get_mut(name).unwrap();
        let version = settings.kubernetes_version.clone();
        if machine.version.as_ref().is_some_and(|old| old.numbers() < version.numbers()) {
            assert!(self.has_snapshot, "{name} is upgraded with no snapshot");
            assert!(is_draining || machine.is_broken, "{name} is upgraded with its pods on it");
            assert!(
                machine.runs_etcd || oldest.is_none_or(|oldest| oldest >= version.numbers()),
                "{name} is ahead of an API server"
            );
        }
        machine.version = Some(version);
        if machine.stamps == settings.stamps {
            return StepState::Unchanged;
        } else if !std::mem::replace(&mut machine.is_restarting, true) {
            return StepState::Running;
        }
        if machine.stamps.get(&KubePart::KubeApiserver) != settings.stamps.get(&KubePart::KubeApiserver) {
            machine.keys = machine.key_file.clone();
        }
        if machine.runs_etcd || machine.stamps.get(&KubePart::Kubelet) != settings.stamps.get(&KubePart::Kubelet) {
            machine.cas = machine.ca_file.clone();
        }
        let is_bad = String::from_utf8_lossy(settings.input.config.bytes()).contains(BAD_FLAG);
        (machine.stamps, machine.is_restarting, machine.is_broken) = (settings.stamps.clone(), false, is_bad);
        if is_bad { StepState::Failed } else { StepState::Done }
    }
}
