//! The planner. Nothing here does I/O, reads a clock or draws a random number, so its rules are tested in
//! milliseconds.
//!
//! [`propose`] turns a manifest into the next cluster record, pinning nodes and disks; [`advance`] turns that record
//! into the next actions; [`status`] says how far it has come.

mod addresses;
mod advance;
mod change;
mod commands;
mod differences;
mod disruption;
mod etcd;
mod fallback;
mod fitness;
mod judge;
mod kubeadm;
mod leaving;
mod machines;
mod marks;
mod node_plan;
mod observed;
mod orders;
mod pod_network;
mod propose;
mod recovery;
mod rollout;
mod rotation;
mod snapshots;
mod software;
mod stamps;
mod status;
mod summary;
mod turns;
mod userdata;
mod vip;
mod zones;

pub use advance::{Action, advance};
pub use change::Change;
pub use etcd::EtcdView;
pub use leaving::{may_leave, with_tombstone};
pub use machines::{Answer, Done, Drivers, Failures, Job, MachineStatus, end as end_machine};
pub use marks::Marks;
pub use observed::{ApiView, Drain, KubeNode, MarkError, Observed, ObservedNode, Presence};
pub use orders::{cancel_maintenance, maintain, may_order, paused, retry, without_maintenance};
pub use pod_network::routes;
pub use propose::{Origin, Refused, propose, propose_deletion};
pub use recovery::{Adoption, adopt};
pub use rotation::rotate;
pub use snapshots::{is_unpacked, restore};
pub use status::{ClusterPhase, ClusterStatus, NodePhase, NodeStatus, status};
pub use summary::Plan;
pub use zones::{
    CANARY_PATIENCE, Edit as ZoneEdit, Request as ZoneRequest, Survey, ZoneAction, ZoneStatus, canary_of, flavors,
    judge_node, to_be_added,
};

#[cfg(test)]
mod tests;
