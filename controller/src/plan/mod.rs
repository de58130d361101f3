//! The planner. Nothing here does I/O, reads a clock or draws a random number, so its rules are tested in
//! milliseconds.
//!
//! [`propose`] turns a manifest into the next cluster record, pinning nodes and disks; [`advance`] turns that record
//! into the next actions; [`status`] says how far it has come.

mod addresses;
mod advance;
mod commands;
mod differences;
mod fitness;
mod kubeadm;
mod marks;
mod observed;
mod pod_network;
mod propose;
mod software;
mod status;
mod summary;
mod userdata;

pub use advance::{Action, advance};
pub use marks::Marks;
pub use observed::{ApiView, KubeNode, MarkError, Observed, ObservedNode, Presence};
pub use pod_network::routes;
pub use propose::{Origin, Refused, propose, propose_deletion};
pub use status::{ClusterPhase, ClusterStatus, NodePhase, NodeStatus, status};
pub use summary::Plan;

#[cfg(test)]
mod tests;
