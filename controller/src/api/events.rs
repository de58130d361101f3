//! Recent events.

use slipway_messages::values::Name;
use slipway_model::{
    api::events::{DEFAULT_LIMIT, List, Listed},
    events::RECENT,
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
