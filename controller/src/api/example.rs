//! `slipway example`.

use slipway_messages::values::Name;
use slipway_model::api::example::{Example, Written};

use super::{Api, Failure, Handle, bad_request, not_now};

impl Handle for Example {
    async fn handle(self, api: &Api, _: &Name) -> Result<Written, Failure> {
        if self.vip.is_some() && self.endpoint.is_some() {
            return Err(bad_request("give a vip or an endpoint, and not both"));
        }
        let written = tokio::task::block_in_place(|| slipway_planner::example(&self, &api.fleet.observe_all()));
        Ok(Written { manifest: written.map_err(not_now)? })
    }
}
