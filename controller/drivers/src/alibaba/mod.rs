//! Alibaba Cloud.

mod ack;
mod calls;
mod canary;
mod client;
mod disks;
mod driver;
mod egress;
mod instances;
mod launch;
mod sign;
mod stock;
pub mod terway;
mod vswitches;
mod zones;

use anyhow::Result;
use slipway_model::infrastructure::alibaba::Alibaba;

pub use self::ack::{Ack, AckCluster, NodePool, PoolNode};
use self::client::Client;
use crate::Driver;

pub fn connect(settings: &Alibaba) -> Result<Box<dyn Driver>> {
    Ok(Box::new(Client::new(settings)?))
}

/// Sends nothing yet.
pub fn connect_ack(settings: &Alibaba, cluster_id: &str) -> Result<Ack> {
    Ack::new(Client::new(settings)?, cluster_id)
}
