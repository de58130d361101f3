//! The planner. Nothing here does I/O, reads a clock or draws a random number, so its rules are tested in
//! milliseconds.
//!
//! [`propose`] turns a manifest into the next cluster record, pinning nodes and disks; [`advance`] turns that record
//! into the next actions; [`status`] says how far it has come.

mod addresses;
mod advance;
mod commands;
mod differences;
mod etcd;
mod fitness;
mod judge;
mod kubeadm;
mod leaving;
mod marks;
mod observed;
mod pod_network;
mod propose;
mod software;
mod status;
mod summary;
mod userdata;
mod vip;

pub use advance::{Action, Change, advance};
pub use etcd::EtcdView;
pub use leaving::{may_leave, with_tombstone};
pub use marks::Marks;
pub use observed::{ApiView, Drain, KubeNode, MarkError, Observed, ObservedNode, Presence};
pub use pod_network::routes;
pub use propose::{Origin, Refused, propose, propose_deletion};
pub use status::{ClusterPhase, ClusterStatus, NodePhase, NodeStatus, status};
pub use summary::Plan;

#[cfg(test)]
mod tests;
