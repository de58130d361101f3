//! The planner. Nothing here does I/O, reads a clock or draws a random number, so its rules are tested in
//! milliseconds.
//!
//! [`decide`] turns an order into actions; [`advance`] turns a stored record into the next ones; [`status`] says how far
//! that has come. A record changes only by a [`Change`].

mod advance;
mod change;
mod example;
mod machines;
mod membership;
mod observed;
mod operations;
mod orders;
mod proposal;
mod recovery;
mod render;
mod repair;
mod rollout;
mod status;
mod takeover;
mod words;
mod zones;

pub use advance::{Action, advance};
pub use change::Change;
pub use example::example;
pub use machines::{Answer, Done, Drivers, Failures, Job, machine_status, needs_inventory};
pub use membership::{
    claims::{claimed, ensure_still_free},
    etcd::{EtcdView, needs_view as needs_etcd_view},
    marks::Marks,
    volumes::{Departure, KubeVolume, Storage, losses as volume_losses},
};
pub use observed::{ApiView, Drain, KubeNode, MarkError, Observed, ObservedNode, Presence};
pub use operations::{
    Intent, Mode, admit, agents,
    ledger::{final_operations, operations},
};
pub use orders::{Cancellation, Decision, Order, Refused, decide, power::Switch};
pub use proposal::{
    Origin,
    consent::{ensure_consent, fill_omitted},
    history::History,
    may_choose_disks,
    network::{Trials, trials},
    workloads::{Budget, Capacity, Drains, KubePod, Resources, Workloads},
};
pub use recovery::snapshots::etcdutl_config;
pub use recovery::{authorities::activity as ca_activity, backup::has_lost_cas};
pub use render::pod_network::{cluster_network, routes};
pub use status::{status, status_with_steps};
pub use takeover::{
    describe::{Description, Found, FoundNode, describe},
    proposal::needs_description,
    release::duties,
};
pub use zones::{
    CANARY_PATIENCE, Edit as ZoneEdit, Request as ZoneRequest, Survey, canary_of, flavors, judge_node,
    life::{ZoneTask, zone_after},
    to_be_added,
};

#[cfg(test)]
mod tests;
