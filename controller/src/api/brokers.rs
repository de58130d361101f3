//! The addresses at which nodes look for a broker.

use slipway_installation::store::ANNOUNCED;
use slipway_messages::values::{Name, shorten};
use slipway_model::api::brokers::{Announce, List, Listed, MAX_BROKERS, url};

use super::{Api, Failure, Handle, bad_request};

const MAX_NAMED: usize = 100;

fn listed(api: &Api) -> Listed {
    let (brokers, nodes) = (api.fleet.brokers(), api.store.nodes.all());
    let behind = nodes.keys().filter_map(|name| {
        let state = api.store.reports.get(name).map(|reported| reported.agent.clone()).unwrap_or_default();
        let why = state.brokers_error.map_or("it has not answered yet".into(), |why| shorten(&why, 300));
        (state.brokers != brokers).then(|| (name.clone(), why))
    });
    let behind: Vec<_> = behind.collect();
    Listed { brokers, nodes: nodes.len(), behind: behind.len(), reasons: behind.into_iter().take(MAX_NAMED).collect() }
}

impl Handle for List {
    async fn handle(self, api: &Api, _: &Name) -> Result<Listed, Failure> {
        Ok(listed(api))
    }
}

impl Handle for Announce {
    async fn handle(self, api: &Api, _: &Name) -> Result<Listed, Failure> {
        if self.brokers.len() > MAX_BROKERS {
            return Err(bad_request(format!("the limit is {MAX_BROKERS} brokers")));
        }
        let urls =
            self.brokers.iter().map(|text| url(text, api.fleet.keys.site.port)).collect::<Result<Vec<_>, _>>()?;
        let (_alone, table) = (api.store.lock_fleet().await?, &api.store.brokers);
        match urls.is_empty() {
            true => table.remove(&ANNOUNCED.into()).await?,
            false => table.put(&ANNOUNCED.into(), urls).await?,
        }
        Ok(listed(api))
    }
}
