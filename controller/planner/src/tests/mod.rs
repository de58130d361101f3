//! A small world for the planner: records change as the reconciler would change them, and nodes report what a test
//! tells them to.

mod ailing;
mod choosing;
mod cloud;
mod describing;
mod driven;
mod examples;
mod forecasting;
mod joining;
mod lapsing;
mod losing;
mod machines;
mod moving;
mod offering;
mod operating;
mod preparing;
mod progressing;
mod released;
mod repairing;
mod rolling;
mod rotating;
mod saving;
mod scheduling;
mod simulation;
mod switching;
mod taking_over;
mod used_hosts;
mod versions;

use std::{collections::BTreeSet, sync::Arc};

use slipway_messages::{
    assignment::{Progress, Step, StepState},
    command::Command,
    document,
    facts::{Disk, DiskContent, Facts, Nic, Software},
    values::NodeName,
};
use slipway_model::{
    manifest::{Manifest, validate},
    pki::{Authorities, Authority, ClusterKeys, EncryptionKey},
    plan::{Plan, volume_refusal},
    records::{Cluster, Node, Reported},
    role::UserRole,
    status::{ClusterPhase, ClusterStatus},
};
use uuid::Uuid;

use crate::{
    membership::{departures, marks},
    orders::{
        leaving::{may_delete, may_leave, propose_deletion, with_tombstone},
        rollout::{maintain, paused},
    },
    proposal::{consent::weigh, propose},
    recovery::{
        backup::{Adoption, adopt},
        restore::{is_unpacked, restore},
        rotation, snapshots,
    },
    render::{commands, stamps},
    *,
};

const SPEC: &str = "controlPlane: {selector: {role: cp}}\npools: [{name: w, selector: {role: w}}]";

const HOSTNAME: &str = "kubernetes.io/hostname";

pub struct World(Observed);

fn name(text: &str) -> NodeName {
    text.parse().unwrap()
}

fn spell(refused: Refused) -> String {
    match refused {
        Refused::State(why) | Refused::Unknown(why) | Refused::Forbidden(why) => why.to_string(),
        Refused::Edit(faults) => faults.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"),
    }
}

fn disk(device: &str, gibibytes: u64) -> Disk {
    let (serial, content) = (Some(format!("s-{device}")), DiskContent::Blank);
    let (device, size_bytes) = (format!("/dev/{device}"), gibibytes << 30);
    Disk {
        device,
        links: vec![],
        size_bytes,
        serial,
        wwn: None,
        sequence: None,
        read_only: false,
        content,
        used_by: vec![],
    }
}

/// With an affinity for the nodes that have this label.
fn kube_volume(name: &str, path: Option<&str>, (key, value): (&str, &str)) -> KubeVolume {
    let terms = serde_json::json!([{"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}]);
    KubeVolume {
        name: name.into(),
        uid: format!("uid-{name}"),
        claim: format!("default/{name}"),
        path: path.map(Into::into),
        terms: serde_json::from_value(terms).unwrap(),
        ..KubeVolume::default()
    }
}

/// As the default StorageClass makes one.
fn local_volume(name: &str, node: &str) -> KubeVolume {
    kube_volume(name, Some("/opt/local-path-provisioner/a"), (HOSTNAME, node))
}

/// Texts in the place of keys, each with this number in it.
fn authorities(number: u32, earlier: &[String]) -> Authorities {
    let pem = |what: &str| format!("-----BEGIN {what} {number}\n");
    let authority = |name: &str| Authority { certificate: pem(name), key: format!("THE {name} KEY {number}").into() };
    Authorities {
        ca: authority("CA"),
        front_proxy_ca: authority("PROXY"),
        etcd_ca: authority("ETCD"),
        service_account_key: format!("THE TOKENS' KEY {number}").into(),
        service_account_public_key: pem("TOKENS"),
        cross_signed: (number > 0).then(|| pem("LINK")).into_iter().chain(earlier.iter().cloned()).collect(),
    }
}

fn kube_node(name: &str) -> KubeNode {
    KubeNode { ready: true, labels: [(HOSTNAME.into(), name.into())].into(), ..KubeNode::default() }
}

impl World {
    /// Each node has the label `role`, which is its name without the digits.
    fn new(nodes: &[&str]) -> Self {
        let mut world = Self(Observed::default());
        nodes.iter().for_each(|node| world.enrol(node, node.trim_end_matches(char::is_numeric)));
        world
    }

    fn enrol(&mut self, node: &str, role: &str) {
        let (address, version) = (format!("192.0.2.{}/24", self.0.nodes.len() + 1), Some("v1.34.3".to_owned()));
        let (tools, cni_plugins) =
            (Software::TOOLS.map(|(tool, _)| tool.into()).into(), Software::CNI_PLUGINS.map(Into::into).into());
        let facts = Facts {
            architecture: "x86_64".into(),
            systemd: true,
            cgroup_version: Some(2),
            cpus: 2,
            memory_bytes: 4 << 30,
            nics: vec![Nic {
                name: "eth0".into(),
                up: true,
                mtu: 1500,
                addresses: vec![address.parse().unwrap()],
                ..Nic::default()
            }],
            disks: vec![disk("vdb", 10), disk("vdc", 10)],
            software: Software {
                kubelet: version.clone(),
                kubeadm: version.clone(),
                containerd: Some("v2.3.7".into()),
                runc: version,
                tools,
                cni_plugins,
                ..Software::default()
            },
            ..Facts::default()
        };
        let labels = [("role".parse().unwrap(), role.parse().unwrap())].into();
        let observed = ObservedNode {
            record: Arc::new(Node {
                public_key: node.into(),
                curve_key: String::new(),
                labels,
                enrolled_at: self.0.now,
                approved: true,
                machine: None,
                generation: 1,
                legacy: false,
            }),
            reported: Some(Arc::new(Reported::only(facts, self.0.now))),
            assigned: None,
            presence: Presence::Online,
            last_heard: None,
            revoked: false,
            duplicated: false,
            kubeadm_granted: false,
            clock_skew: None,
            drift: Vec::new(),
        };
        self.0.nodes.insert(name(node), observed);
    }

    fn node(&mut self, node: &str) -> &mut ObservedNode {
        self.0.nodes.get_mut(&name(node)).unwrap()
    }

    fn reported(&mut self, node: &str) -> &mut Reported {
        Arc::make_mut(self.node(node).reported.as_mut().unwrap())
    }

    fn cluster(&self) -> Arc<Cluster> {
        self.0.clusters.values().next().unwrap().clone()
    }

    /// As an order would leave it.
    fn store(&mut self, cluster: Cluster) {
        self.record(Change::Ordered { cluster: cluster.into(), author: None, is_manifest: false, overtaken: "" });
    }

    fn record(&mut self, change: Change) {
        let cluster = change.record(self.0.clusters.values().next().map(Arc::as_ref), self.0.now).unwrap();
        self.0.clusters.insert(cluster.name.clone(), Arc::new(cluster));
    }

    fn decide(&self, order: Order) -> Result<Decision, String> {
        decide(&"c".parse().unwrap(), order, Some(&"op".parse().unwrap()), &self.0).map_err(spell)
    }

    /// Carries out the order itself, and nothing that follows from it.
    fn order(&mut self, order: Order) -> Result<(), String> {
        self.decide(order)?.actions.into_iter().for_each(|action| self.carry_out(action));
        Ok(())
    }

    /// Grants the command with which a control plane stops its etcd.
    fn begin_restore(&mut self) {
        self.record(Change::BeginRestore);
    }

    /// Stores the plan, if there is one, and takes the actions that follow.
    fn apply(&mut self, spec: &str) -> Result<Plan, String> {
        self.store_plan(spec).inspect(|_| self.settle())
    }

    fn store_plan(&mut self, spec: &str) -> Result<Plan, String> {
        self.store_plan_of("v1.34.3", spec)
    }

    fn store_plan_of(&mut self, version: &str, spec: &str) -> Result<Plan, String> {
        self.store_plan_giving_up(version, spec, &BTreeSet::new())
    }

    fn store_plan_giving_up(&mut self, version: &str, spec: &str, named: &BTreeSet<String>) -> Result<Plan, String> {
        let mut manifest = manifest(spec);
        manifest.spec.kubernetes_version = version.parse().unwrap();
        let encryption_keys = vec![EncryptionKey { number: 1, secret: Default::default() }];
        let keys = ClusterKeys { authorities: authorities(0, &[]), encryption_keys, ..ClusterKeys::default() };
        let origin = Origin { uid: Uuid::max(), keys, ..Origin::default() }.into();
        let decision = self.decide(Order::Apply { manifest: manifest.into(), origin, given_up: named.clone() })?;
        let plan = decision.plan.unwrap();
        ensure_consent(&plan, Some(&plan.digest), UserRole::Admin).map_err(spell)?;
        decision.actions.into_iter().for_each(|action| self.carry_out(action));
        Ok(plan)
    }

    fn settle(&mut self) {
        for _ in 0..20 {
            let Some(cluster) = self.0.clusters.values().next().cloned() else { return };
            let actions = advance(&cluster, &self.0);
            if !actions.iter().any(|action| matches!(action, Action::Assign(..) | Action::Record(_) | Action::Forget)) {
                return;
            }
            actions.into_iter().for_each(|action| self.carry_out(action));
        }
        panic!("the planner does not come to rest");
    }

    fn carry_out(&mut self, action: Action) {
        match action {
            Action::Assign(node, assigned) => {
                let node = self.node(node.as_str());
                node.kubeadm_granted &=
                    node.assigned.as_ref().and_then(|old| old.kubeadm_id()) == assigned.kubeadm_id();
                node.assigned = Some(Arc::new(assigned));
            }
            Action::Record(change) => self.record(change),
            Action::Forget => self.0.clusters.clear(),
            _ => {}
        }
    }

    fn commands(&self, node: &str) -> Vec<Command> {
        self.0.nodes[&name(node)].assigned.iter().flat_map(|assigned| assigned.assignment.commands.clone()).collect()
    }

    fn steps(&self, node: &str) -> Vec<String> {
        self.commands(node).iter().map(Command::to_string).collect()
    }

    fn generation(&mut self, node: &str) -> u64 {
        self.node(node).assigned.as_ref().unwrap().assignment.generation
    }

    /// The node does its commands up to the one called `last`, which it leaves in `state`.
    fn work_until(&mut self, node: &str, last: &str, state: StepState) {
        let assignment = self.node(node).assigned.as_ref().unwrap().assignment.clone();
        let stop = self.steps(node).iter().position(|step| step == last).unwrap_or(usize::MAX);
        let steps = assignment.commands.iter().enumerate().map(|(index, command)| Step {
            name: command.to_string(),
            state: [StepState::Done, state, StepState::Pending][usize::from(index >= stop) + usize::from(index > stop)],
            id: if index <= stop { command.id().cloned() } else { None },
            detail: String::new(),
        });
        let progress = Progress {
            generation: assignment.generation,
            digest: assignment.digest,
            cluster: assignment.cluster,
            steps: steps.collect(),
        };
        self.reported(node).progress = progress;
        self.node(node).kubeadm_granted = self.node(node).kubeadm_state().is_some();
        self.settle();
    }

    fn finish(&mut self, node: &str) {
        self.work_until(node, "", StepState::Done);
    }

    fn api(&mut self) -> &mut ApiView {
        Arc::make_mut(self.0.apis.entry(Uuid::max()).or_default())
    }

    /// The API server has just listed these.
    fn list_volumes(&mut self, volumes: Vec<KubeVolume>) {
        self.api().storage = Some(Storage { at: self.0.now, volumes, ..Storage::default() }.into());
    }

    /// A control plane `cp1` and a worker `w1`, both joined.
    fn running(spec: &str) -> Self {
        let mut world = Self::new(&["cp1", "w1"]);
        world.apply(spec).unwrap();
        world.finish("cp1");
        world.finish("w1");
        world
    }
}

/// A valid manifest whose `spec` holds these lines.
fn manifest(spec: &str) -> Manifest {
    let spec: String = spec.lines().map(|line| format!("  {line}\n")).collect();
    let head = "apiVersion: slipway.dev/v1\nkind: Cluster\nmetadata: {name: c}\nspec:\n  kubernetesVersion: v1.34.3";
    let manifest = document::Node::parse(&format!("{head}\n{spec}")).unwrap().read().unwrap();
    assert_eq!(validate(&manifest).faults, []);
    manifest
}
