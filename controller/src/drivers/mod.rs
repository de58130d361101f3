//! Calls the drivers.

mod accounts;

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use jiff::Timestamp;
use slipway_drivers::{Denied, Driver};
use slipway_messages::{Problem, values::HostName};
use slipway_model::infrastructure::Infrastructure;
use slipway_planner::Survey;

use self::accounts::Accounts;
use crate::scrub::Scrubber;

/// Less than a command line waits for its plan.
const SURVEY_PATIENCE: Duration = Duration::from_secs(45);

pub struct Drivers {
    /// Where the programs of `exec` are.
    programs: PathBuf,
    /// When this controller began.
    pub since: Timestamp,
    accounts: Accounts,
}

impl Drivers {
    pub fn new(programs: PathBuf) -> Self {
        Self { programs, since: Timestamp::now(), accounts: Accounts::default() }
    }

    /// Off the async threads. The error has none of the settings' secrets.
    pub async fn call<T: Send + 'static>(
        &self,
        infrastructure: &Infrastructure,
        work: impl FnOnce(&dyn Driver) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (settings, programs) = (infrastructure.clone(), self.programs.clone());
        let account = self.accounts.of(infrastructure);
        let calling = move || {
            let explain = |error: anyhow::Error| {
                let why = Scrubber::of_json(&serde_json::json!(settings)).problem(&error);
                if error.is::<Denied>() { account.note_refusal(why, Timestamp::now()) } else { why }
            };
            let driver = slipway_drivers::connect(&settings, &programs).map_err(explain)?;
            account.log_in(|| driver.log_in().map_err(explain))?;
            work(&*driver).map_err(explain)
        };
        Ok(tokio::task::spawn_blocking(calling).await??)
    }

    /// A call that a user waits for. Only a few of an account's run at once, counting those that are given up on.
    pub async fn ask<T: Send + 'static>(
        &self,
        infrastructure: &Infrastructure,
        patience: Duration,
        question: impl FnOnce(&dyn Driver) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let account = self.accounts.of(infrastructure);
        let asking = async {
            let turn = account.questions.clone().acquire_owned().await?;
            let work = move |driver: &dyn Driver| {
                let _turn = turn;
                question(driver)
            };
            self.call(infrastructure, work).await
        };
        tokio::time::timeout(patience, asking).await.ok().context("the driver does not answer")?
    }

    /// Whether the driver can be set up. It is asked nothing.
    pub fn check(&self, infrastructure: &Infrastructure) -> Result<()> {
        slipway_drivers::connect(infrastructure, &self.programs).map(drop)
    }

    /// Why it is not called for now, if it is not.
    pub fn refusal(&self, infrastructure: &Infrastructure) -> Option<Problem> {
        self.accounts.of(infrastructure).refusal(Timestamp::now())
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
