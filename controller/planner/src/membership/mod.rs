//! Who is in a cluster: how a node is chosen, how it joins etcd, and how it leaves.

pub mod addresses;
pub mod claims;
pub mod departures;
pub mod endpoint;
pub mod etcd;
pub mod fitness;
pub mod joining;
pub mod leaving;
pub mod leftovers;
pub mod marks;
pub mod readdressing;
pub mod runtime;
pub mod selection;
pub mod volumes;
