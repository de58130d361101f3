//! Copies off the site.

use slipway_messages::{Problem, values::Name};
use slipway_model::api::offsite::{CopyNow, Set, Summary, Unset};

use super::{Api, Failure, Handle, bad_request, not_now};

fn summary(api: &Api) -> Result<Summary, Failure> {
    api.clusters.offsite.summary().ok_or_else(|| not_now(Problem::new("no place is set").help("`slipway offsite set`")))
}

impl Handle for Set {
    async fn handle(self, api: &Api, _: &Name) -> Result<Summary, Failure> {
        self.place.check().map_err(bad_request)?;
        api.clusters.offsite.set(self.place, self.wrapped_key).await?;
        summary(api)
    }
}

impl Handle for Unset {
    async fn handle(self, api: &Api, _: &Name) -> Result<Summary, Failure> {
        let last = summary(api)?;
        api.clusters.offsite.unset().await?;
        Ok(last)
    }
}

impl Handle for CopyNow {
    async fn handle(self, api: &Api, _: &Name) -> Result<Summary, Failure> {
        summary(api)?;
        api.clusters.offsite.copy().await?;
        summary(api)
    }
}
