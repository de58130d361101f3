//! Calls the drivers.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use jiff::Timestamp;
use slipway_drivers::Driver;
use slipway_messages::values::HostName;
use slipway_model::infrastructure::Infrastructure;
use slipway_planner::Survey;

use crate::scrub::Scrubber;

/// Less than a command line waits for its plan.
const SURVEY_PATIENCE: Duration = Duration::from_secs(45);

pub struct Drivers {
    /// Where the programs of `exec` are.
    programs: PathBuf,
    /// When this controller began.
    pub since: Timestamp,
}

impl Drivers {
    pub fn new(programs: PathBuf) -> Self {
        Self { programs, since: Timestamp::now() }
    }

    /// Off the async threads. The error has none of the settings' secrets.
    pub async fn call<T: Send + 'static>(
        &self,
        infrastructure: &Infrastructure,
        work: impl FnOnce(&dyn Driver) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (settings, programs) = (infrastructure.clone(), self.programs.clone());
        let result =
            tokio::task::spawn_blocking(move || work(&*slipway_drivers::connect(&settings, &programs)?)).await?;
        result.map_err(|error| Scrubber::of_json(&serde_json::json!(infrastructure)).problem(&error).into())
    }

    /// Asks about the VPC, and about the stock of these flavours in these zones.
    pub async fn survey(&self, infrastructure: &Infrastructure, zones: Vec<(HostName, Vec<String>)>) -> Result<Survey> {
        if zones.is_empty() {
            return Ok(Survey::default());
        }
        let advised_flavors = if matches!(infrastructure, Infrastructure::Alibaba(_)) { 4 } else { 0 };
        let asking = self.call(infrastructure, move |driver| {
            let stock =
                zones.into_iter().map(|(zone, flavors)| Ok((zone.clone(), driver.stock(zone.as_str(), &flavors)?)));
            Ok(Survey { stock: stock.collect::<Result<_>>()?, vpc: driver.vpc()?, advised_flavors })
        });
        tokio::time::timeout(SURVEY_PATIENCE, asking).await.context("the driver does not answer")?
    }
}
