//! Events.

use slipway_messages::values::Name;
use slipway_model::{
    api::events::{DEFAULT_LIMIT, List, Listed, Since, Stored},
    events::{Event, RECENT},
};

use super::{Api, Failure, Handle, bad_request};

impl Handle for List {
    async fn handle(self, api: &Api, _: &Name) -> Result<Listed, Failure> {
        match self.limit.unwrap_or(DEFAULT_LIMIT) {
            limit if limit > RECENT => Err(bad_request(format!("the limit is at most {RECENT}"))),
            limit => Ok(Listed { events: api.fleet.events.last(limit, |event| self.wants(event)) }),
        }
    }
}

impl Handle for Since {
    async fn handle(self, api: &Api, _: &Name) -> Result<Stored, Failure> {
        let wanted = |event: &Event| self.cluster.is_none() || self.cluster == event.cluster;
        Ok(api.fleet.events.since(self.time, self.after, wanted).await?)
    }
}
