//! Huawei DCS, also called FusionCompute.

mod api;
mod config_drive;
mod ignition;
mod inventory;
mod lifecycle;
mod order;
mod spread;
mod vm;
mod volume;

use anyhow::Result;
use slipway_model::infrastructure::dcs::Dcs;

use crate::Driver;

pub fn connect(settings: &Dcs) -> Result<Box<dyn Driver>> {
    Ok(Box::new(lifecycle::Site {
        api: api::Api::new(settings)?,
        share: settings.iso_share.clone().map(config_drive::Share),
    }))
}
