//! Huawei Cloud Stack. docs/drivers.md says where each call is documented.

mod api;
mod balancer;
mod driver;
mod groups;
mod inventory;
mod order;
mod servers;
mod signature;
mod volumes;
mod zones;

use anyhow::Result;
use slipway_model::infrastructure::hcs::Hcs;

use crate::Driver;

pub fn connect(settings: &Hcs) -> Result<Box<dyn Driver>> {
    Ok(Box::new(api::Cloud::new(settings)?))
}
