//! The agents of a history.

use super::*;

impl History {
    /// An agent takes its assignment, does what takes no time and one step of what does, and reports. Either message
    /// may be lost, and each is sent again and again.
    pub(super) fn work(&mut self, node: &NodeName) {
        let (is_delivered, is_reported) = (!self.fault(4), !self.fault(4));
        let (stored, machine) = (&self.world.0.nodes[node].assigned, self.truth.machines.get_mut(node).unwrap());
        if machine.is_dead {
            return;
        }
        let held = machine.assignment.as_ref().map_or(0, |assignment| assignment.generation);
        if let Some(new) = stored.as_ref().filter(|new| is_delivered && new.assignment.generation > held)
            && machine.state != Some(StepState::Running)
        {
            (machine.assignment, machine.done, machine.state) = (Some(new.assignment.clone()), 0, None);
        }
        let next = machine.assignment.as_ref().and_then(|assignment| assignment.commands.get(machine.done));
        // The agent tries that again by itself.
        if matches!(next, Some(Command::EtcdUnpack(_))) {
            machine.state = None;
        }
        loop {
            let machine = &self.truth.machines[node];
            let next = machine.assignment.as_ref().and_then(|assignment| assignment.commands.get(machine.done));
            if machine.state.is_some_and(StepState::halts) {
                break;
            }
            let Some(command) = next.cloned() else { break };
            let state = self.run(node, &command);
            let machine = self.truth.machines.get_mut(node).unwrap();
            machine.journal.extend(command.id().cloned().zip(state));
            machine.state = state.filter(|state| !state.succeeded());
            if !state.is_some_and(StepState::succeeded) {
                break;
            }
            machine.done += 1;
        }
        if is_reported {
            self.world.reported(node.as_str()).progress = self.truth.machines[node].progress();
        }
    }

    /// None if its grant is withheld.
    pub(super) fn run(&mut self, node: &NodeName, command: &Command) -> Option<StepState> {
        let (cluster, machine) = (self.world.cluster(), &self.truth.machines[node]);
        let known = command.id().and_then(|id| machine.journal.get(id)).copied();
        let generation = machine.assignment.as_ref()?.generation;
        if known.is_some_and(|state| state != StepState::Running) {
            return known;
        } else if let (Some(id), None) = (command.id(), known) {
            let decision =
                self.world.decide(Order::Grant { node: node.clone(), command: id.clone(), generation }).ok()?;
            decision.actions.into_iter().for_each(|action| self.world.carry_out(action));
        } else if matches!(command, Command::EtcdUnpack(_)) && self.fault(4) {
            return Some(StepState::Failed);
        }
        let fault =
            [StepState::Failed, StepState::Interrupted].into_iter().find(|_| command.id().is_some() && self.fault(16));
        let (is_cordoned, machine) = (self.truth.cordoned.contains(node), self.truth.machines.get_mut(node).unwrap());
        Some(match command {
            Command::Kubeadm(kubeadm) if known.is_none() => {
                assert!(!machine.is_node && !machine.runs_etcd, "kubeadm runs on {node}, which was not reset");
                (machine.stamps, machine.version) = (kubeadm.stamps.clone(), None);
                self.world.node(node.as_str()).kubeadm_granted = true;
                StepState::Running
            }
            Command::Kubeadm(kubeadm) => fault.unwrap_or_else(|| match self.truth.run_kubeadm(node, &kubeadm.action) {
                true => StepState::Done,
                false => StepState::Running,
            }),
            Command::KubeadmReset(_) => {
                assert!(
                    !machine.is_node || cluster.members[node].leaving.is_some(),
                    "{node} is reset with no tombstone"
                );
                let is_member = self.truth.etcd.iter().any(|member| member.address == machine.address);
                assert!(!is_member, "{node} is reset while it is a member of etcd");
                (machine.is_node, machine.runs_etcd, machine.is_broken) = (false, false, false);
                self.truth.lose_volumes_of(node);
                // The planner relies on its watch to show a new Node before a whole reset is over.
                if self.truth.kube_nodes.contains_key(node) && self.world.0.kube_node(&cluster, node).is_none() {
                    self.observe();
                }
                StepState::Done
            }
            Command::KubeadmSettings(settings) => self.truth.apply_settings(node, settings, is_cordoned),
            Command::Reboot(_) => {
                assert!(is_cordoned || machine.is_broken, "{node} reboots with its pods on it");
                machine.is_restarting = known.is_none();
                if machine.is_restarting { StepState::Running } else { StepState::Done }
            }
            Command::EtcdRestore(restore) => {
                assert!(
                    !self.truth.failed_restores.contains(&restore.token),
                    "a restore that has failed is carried out"
                );
                machine.keys = machine.key_file.clone();
                StepState::Done
            }
            Command::Volume(volume) => {
                let content =
                    DiskContent::Signature { format: "xfs".into(), uuid: volume.uuid.map(Into::into), label: None };
                self.hypervisor.as_mut()?.disks.insert(node.clone(), content);
                StepState::Done
            }
            Command::Shell(_) => fault.unwrap_or(StepState::Done),
            Command::File(file) if file.path.as_str() == slipway_messages::paths::CA_CERTIFICATE => {
                machine.ca_file = render::keys::pem_blocks(&String::from_utf8_lossy(file.contents.as_ref()?.bytes()));
                StepState::Done
            }
            Command::KubeletCertificate(wanted)
                if wanted.only_first_ca && machine.kubelet_issuer != machine.ca_file[0] =>
            {
                machine.kubelet_issuer = cluster.keys.authorities.ca.certificate.clone();
                StepState::Done
            }
            Command::File(file) => {
                let keys = rotation::keys_in(file).map(|keys| keys.iter().map(|key| key.number).collect());
                machine.key_file = keys.unwrap_or(std::mem::take(&mut machine.key_file));
                StepState::Done
            }
            _ => StepState::Done,
        })
    }
}
