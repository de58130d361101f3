//! What Slipway's controller, agent and operators say to each other, and the rules that both sides must
//! apply alike. Nothing here does I/O.

pub mod assignment;
pub mod cluster_network;
pub mod command;
pub mod credentials;
pub mod disk_choice;
pub mod document;
pub mod enrolment;
pub mod etcd;
pub mod facts;
pub mod first_boot;
pub mod health;
pub mod inspection;
pub mod link;
pub mod paths;
pub mod preflight;
mod problem;
pub mod query;
#[cfg(test)]
mod released;
pub mod repair;
pub mod routes;
pub mod sealed;
pub mod subject;
pub mod userdata;
pub mod values;

pub use problem::Problem;
