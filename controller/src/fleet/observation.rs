//! What the planner may know of nodes.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use slipway_installation::store::OnNode;
use slipway_messages::values::NodeName;
use slipway_model::records::{Cluster, Node};
use slipway_planner::{Observed, ObservedNode, Presence};

use super::Fleet;

impl Fleet {
    pub fn observe_all(&self) -> Observed {
        self.observe_among(self.store.nodes.all())
    }

    /// These nodes, and any that is ahead of the store, since that freezes its cluster.
    pub fn observe<'a>(&self, names: impl IntoIterator<Item = &'a NodeName>) -> Observed {
        let record = |name: &NodeName| Some((name.clone(), self.store.nodes.get(name)?));
        let mut nodes: BTreeMap<_, _> = names.into_iter().filter_map(record).collect();
        let mut ahead = self.ahead.lock().expect("nothing panics with this lock");
        ahead.retain(|name| self.is_ahead(name));
        nodes.extend(ahead.iter().filter_map(record));
        drop(ahead);
        self.observe_among(nodes)
    }

    fn is_ahead(&self, name: &NodeName) -> bool {
        let reported = self.store.reports.get(name);
        reported.is_some_and(|reported| reported.is_ahead_of(self.store.assignments.get(name).as_deref()))
    }

    /// Only a report can put a node ahead, since a new assignment's generation is past any that it has reported.
    pub fn note_if_ahead(&self, name: &NodeName) {
        if self.is_ahead(name) {
            self.ahead.lock().expect("nothing panics with this lock").insert(name.clone());
        }
    }

    pub fn note_report(&self, name: &NodeName) {
        self.note_if_ahead(name);
        self.node_changed(name);
    }

    /// For each heartbeat, so it looks no further than it must: after an old backup, every node may be ahead.
    pub fn is_frozen(&self, cluster: &Cluster) -> bool {
        let is_frozen_by = |name: Option<&NodeName>| {
            let node = name.and_then(|name| Some((name.clone(), self.store.nodes.get(name)?)));
            self.observe_among(node.into_iter().collect()).is_frozen(cluster)
        };
        is_frozen_by(None)
            || self.ahead.lock().expect("nothing panics with this lock").iter().any(|name| is_frozen_by(Some(name)))
    }

    fn observe_among(&self, nodes: BTreeMap<NodeName, Arc<Node>>) -> Observed {
        let nodes = nodes.into_iter().map(|(name, record)| {
            let node = self.observe_node(&name, record);
            (name, node)
        });
        Observed {
            now: Timestamp::now(),
            nodes: nodes.collect(),
            clusters: self.store.clusters.all(),
            ..Observed::default()
        }
    }

    pub fn observe_node(&self, name: &NodeName, record: Arc<Node>) -> ObservedNode {
        // In this order: a report that is newer than the assignment beside it would look ahead of the store.
        let (reported, assigned) = (self.store.reports.get(name), self.store.assignments.get(name));
        let kubeadm = assigned.as_ref().and_then(|assigned| assigned.kubeadm_id());
        let presence = self.roster.presence(name);
        ObservedNode {
            revoked: self.store.revoked.get(&record.public_key).is_some(),
            record,
            reported,
            kubeadm_granted: kubeadm
                .is_some_and(|id| self.store.executions.get(&OnNode(id.clone(), name.clone())).is_some()),
            assigned,
            presence,
            last_heard: if presence == Presence::Offline { self.roster.last_heard(name) } else { None },
            duplicated: self.duplicates.are_known(name),
            clock_skew: None,
            drift: Vec::new(),
        }
    }
}
