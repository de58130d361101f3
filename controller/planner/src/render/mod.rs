//! From a cluster's record to a member's commands.

pub mod assignment;
pub mod commands;
pub mod hardening;
pub mod keys;
pub mod kubeadm;
pub mod pod_network;
pub mod software;
pub mod stamps;
pub mod userdata;
pub mod vip;
