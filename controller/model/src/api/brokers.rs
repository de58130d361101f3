//! The addresses at which nodes look for a broker.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::{
    query::Error,
    values::{HostName, NodeName},
};

use super::{Verb, bad_request};
use crate::role::UserRole;

pub const MAX_BROKERS: usize = 16;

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

impl Verb for List {
    const NAME: &str = "broker-list";
    const ABOUT: &str = "List the brokers that nodes are to use, and the nodes that lack that list";
    const ROLE: UserRole = UserRole::Viewer;
    type Reply = Listed;
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Announce {
    /// Each is `HOST` or `HOST:PORT`. With none, nodes use the installation's own.
    pub brokers: Vec<String>,
}

pub fn url(text: &str, default_port: u16) -> Result<String, Error> {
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
    const ROLE: UserRole = UserRole::Admin;
    type Reply = Listed;

    fn audit(&self) -> Option<String> {
        let sound: Vec<_> =
            self.brokers.iter().take(MAX_BROKERS).filter(|text| url(text, 1).is_ok()).cloned().collect();
        Some(format!("announce the brokers [{}]", sound.join(", ")))
    }
}
