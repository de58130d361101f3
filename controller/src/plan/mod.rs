//! The planner. Nothing here does I/O, reads a clock or draws a random number, so its rules are tested in
//! milliseconds.
//!
//! [`propose`] turns a manifest into the next cluster record, pinning nodes and disks; [`advance`] turns that record
//! into the next actions; [`status`] says how far it has come.

mod addresses;
mod advance;
mod builtin_addons;
mod change;
mod commands;
mod consent;
mod departures;
mod differences;
mod disruption;
mod etcd;
mod fallback;
mod fitness;
mod judge;
mod kubeadm;
mod lapses;
mod leaving;
mod machines;
mod marks;
mod node_plan;
mod observed;
mod orders;
mod pod_network;
mod propose;
mod recovery;
mod restore;
mod rollout;
mod rotation;
mod selection;
mod snapshots;
mod software;
mod stamps;
mod status;
mod summary;
mod turns;
mod userdata;
mod vip;
mod volumes;
mod zones;

pub use advance::Action;
pub use change::Change;
pub use consent::{keep_sizes, weigh};
pub use departures::{give_up as give_up_volumes, of_deletion as volumes_of_deletion};
pub use etcd::EtcdView;
pub use lapses::{advance, status};
pub use leaving::{cancel as cancel_removal, may_delete, may_leave, with_tombstone};
pub use machines::{Answer, Done, Drivers, Failures, Job, MachineStatus, end as end_machine};
pub use marks::Marks;
pub use observed::{ApiView, Drain, KubeNode, MarkError, Observed, ObservedNode, Presence};
pub use orders::{cancel_maintenance, maintain, may_order, paused, retry, without_maintenance};
pub use pod_network::routes;
pub use propose::{Origin, Refused, propose, propose_deletion};
pub use recovery::{Adoption, adopt};
pub use restore::{begun_by as restore_begun_by, cancel as cancel_restore, is_unpacked, restore};
pub use rotation::rotate;
pub use status::{ClusterPhase, ClusterStatus, NodePhase, NodeStatus};
pub use summary::Plan;
pub use volumes::{
    Departure, KubeVolume, MAX_NAMED as MAX_VOLUMES, Storage, VolumeLoss, losses as volume_losses,
    refusal as volume_refusal,
};
pub use zones::{
    CANARY_PATIENCE, Edit as ZoneEdit, Request as ZoneRequest, Survey, ZoneAction, ZoneStatus, canary_of, flavors,
    judge_node, to_be_added,
};

#[cfg(test)]
mod tests;
