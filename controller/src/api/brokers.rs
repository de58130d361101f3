//! The addresses at which nodes look for a broker.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::values::{HostName, Name, NodeName};

use super::{Failure, Verb, bad_request};
use crate::{controller::Controller, store::ANNOUNCED};

const MAX_BROKERS: usize = 16;
const MAX_NAMED: usize = 100;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct List {}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Listed {
    pub brokers: Vec<String>,
    pub nodes: usize,
    /// How many have yet to take the list.
    pub behind: usize,
    /// The first hundred of those, each with why.
    pub reasons: BTreeMap<NodeName, String>,
}

fn listed(controller: &Controller) -> Listed {
    let (brokers, nodes) = (controller.brokers(), controller.store.nodes.all());
    let behind = nodes.keys().filter_map(|name| {
        let state = controller.store.reports.get(name).map(|reported| reported.agent.clone()).unwrap_or_default();
        let why = state.brokers_error.map_or("it has not answered yet".into(), |why| why.chars().take(300).collect());
        (state.brokers != brokers).then(|| (name.clone(), why))
    });
    let behind: Vec<_> = behind.collect();
    Listed { brokers, nodes: nodes.len(), behind: behind.len(), reasons: behind.into_iter().take(MAX_NAMED).collect() }
}

impl Verb for List {
    const NAME: &str = "broker-list";
    const ABOUT: &str = "List the brokers that nodes are to use, and the nodes that lack that list";
    type Reply = Listed;

    async fn handle(self, controller: &Controller, _: &Name) -> Result<Listed, Failure> {
        Ok(listed(controller))
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Announce {
    /// Each is `HOST` or `HOST:PORT`. With none, nodes use the installation's own.
    pub brokers: Vec<String>,
}

fn url(text: &str, default_port: u16) -> Result<String, Failure> {
    let bare = text.strip_prefix("tls://").unwrap_or(text);
    let with_port = || {
        let (host, port) = bare.rsplit_once(':')?;
        Some((host.parse::<HostName>().ok()?, port.parse().ok().filter(|port| *port != 0)?))
    };
    let (host, port) = (bare.parse().ok().map(|host| (host, default_port)).or_else(with_port))
        .ok_or_else(|| bad_request(format!("{text:?} is neither HOST nor HOST:PORT")))?;
    Ok(format!("tls://{}", host.with_port(port)))
}

impl Verb for Announce {
    const NAME: &str = "broker-announce";
    const ABOUT: &str = "Have nodes use these brokers: {brokers}";
    type Reply = Listed;

    fn audit(&self) -> Option<String> {
        let sound: Vec<_> =
            self.brokers.iter().take(MAX_BROKERS).filter(|text| url(text, 1).is_ok()).cloned().collect();
        Some(format!("announce the brokers [{}]", sound.join(", ")))
    }

    async fn handle(self, controller: &Controller, _: &Name) -> Result<Listed, Failure> {
        if self.brokers.len() > MAX_BROKERS {
            return Err(bad_request(format!("the limit is {MAX_BROKERS} brokers")));
        }
        let urls =
            self.brokers.iter().map(|text| url(text, controller.keys.site.port)).collect::<Result<Vec<_>, _>>()?;
        let (_alone, table) = (controller.decide().await?, &controller.store.brokers);
        match urls.is_empty() {
            true => table.remove(&ANNOUNCED.into()).await?,
            false => table.put(&ANNOUNCED.into(), urls).await?,
        }
        Ok(listed(controller))
    }
}
