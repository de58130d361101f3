//! What operators can ask of the controller: on `slipway.api.USER.VERB`, or by `POST /api/v1/VERB`.
//!
//! Handlers know nothing of NATS or HTTP. Each request type is its own verb, and names its reply.

pub mod addons;
mod admission;
pub mod agents;
pub mod brokers;
pub mod bundles;
pub mod clusters;
pub mod diagnosis;
pub mod disks;
pub mod events;
pub mod kept_etcd;
pub mod leaving;
pub mod nodes;
pub mod registered;
pub mod rollouts;
pub mod runs;
mod service;
pub mod sessions;
pub mod snapshots;
pub mod tokens;
pub mod users;
mod verbs;
pub mod zones;

pub use admission::Admission;
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};
pub use service::{listen, refuse_all};
use slipway_messages::{
    query::Error,
    values::{CommandId, Name},
};
pub use verbs::VERBS;

use crate::controller::Controller;

/// Leaves room in a message for the rest of a reply.
const PAGE_BYTES: usize = 512 << 10;
/// For what an event or an entry of the audit trail says.
const MAX_TEXT: usize = 1000;

pub trait Verb: Serialize + DeserializeOwned + JsonSchema + Send + 'static {
    const NAME: &str;
    /// For `nats service info`.
    const ABOUT: &str;
    /// False for what makes bearer tokens, so that one cannot renew itself.
    const OVER_HTTP: bool = true;
    type Reply: Serialize + DeserializeOwned + JsonSchema + Send;

    /// What the audit trail says of this request. It is none only if the request changes and hands out nothing.
    fn audit(&self) -> Option<String> {
        None
    }

    /// The run that a reply is of, so that the audit trail can say how that ended.
    fn run_of(_: &Self::Reply) -> Option<CommandId> {
        None
    }

    fn handle(self, controller: &Controller, user: &Name) -> impl Future<Output = Result<Self::Reply, Failure>> + Send;
}

/// A refusal with a code of its own, or any other error, as 500.
pub struct Failure(pub Error);

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self(Error::new(500, format!("{error:#}")))
    }
}

fn bad_request(message: impl Into<String>) -> Failure {
    Failure(Error::new(400, message))
}

fn not_found(message: impl Into<String>) -> Failure {
    Failure(Error::new(404, message))
}

fn not_now(message: impl Into<String>) -> Failure {
    Failure(Error::new(409, message))
}

/// As many items as fit in a message, and the `after` with which to ask for the rest.
fn page<T: Serialize, K: Clone + PartialOrd>(
    items: impl Iterator<Item = T>,
    after: Option<&K>,
    name: fn(&T) -> &K,
) -> (Vec<T>, Option<K>) {
    let (mut page, mut bytes) = (Vec::new(), 0);
    for item in items.filter(|item| Some(name(item)) > after) {
        bytes += serde_json::to_vec(&item).map_or(0, |json| json.len());
        if bytes > PAGE_BYTES && !page.is_empty() {
            let next = page.last().map(name).cloned();
            return (page, next);
        }
        page.push(item);
    }
    (page, None)
}

/// Of items that come newest first, as many as fit in a message, oldest first.
pub fn newest_that_fit<T: Serialize>(items: impl Iterator<Item = T>) -> Vec<T> {
    let (mut items, _) = page(items, None, |_| &());
    items.reverse();
    items
}

pub fn abridge(text: String) -> String {
    match text.len() > MAX_TEXT {
        true => format!("{}…", &text[..text.floor_char_boundary(MAX_TEXT - '…'.len_utf8())]),
        false => text,
    }
}

#[cfg(test)]
mod tests {
    use slipway_messages::values::NodeName;

    use super::*;

    #[test]
    fn pages_hold_every_item_once() {
        let items: Vec<(NodeName, String)> =
            (10..20).map(|n| (format!("n{n}").parse().unwrap(), "x".repeat(PAGE_BYTES / 4))).collect();
        let (mut seen, mut after) = (Vec::new(), None);
        for size in [3, 3, 3, 1] {
            let (items, next) = page(items.iter().cloned(), after.as_ref(), |item| &item.0);
            assert_eq!(items.len(), size);
            seen.extend(items);
            after = next;
        }
        assert_eq!((seen, after), (items, None));
    }
}
