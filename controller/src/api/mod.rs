//! The handlers of operators' requests. They know nothing of NATS or HTTP.

mod addons;
mod admission;
mod agents;
mod brokers;
mod bundles;
mod clusters;
mod diagnosis;
mod disks;
mod events;
mod example;
mod history;
mod kept_etcd;
mod leaving;
mod machines;
mod manifest_text;
mod manifests;
mod network_policy;
mod nodes;
mod offsite;
mod operations;
mod orders;
mod power;
mod registered;
mod rollouts;
mod runs;
mod scaling;
mod service;
pub mod sessions;
mod snapshots;
mod takeover;
mod tokens;
pub mod users;
mod verbs;
mod zones;

use std::sync::Arc;

pub use admission::Admission;
pub use service::{listen, refuse_all};
use slipway_installation::{blobs::BlobStore, disk::Disk, store::Store};
use slipway_messages::{document::Fault, query::Error, values::Name};
use slipway_model::api::Verb;
use slipway_planner::Refused;
pub use verbs::VERBS;

use crate::{
    audit::Audit,
    clusters::{Clusters, Conflict},
    fleet::Fleet,
    metrics::Metrics,
};

/// What the handlers work with.
pub struct Api {
    pub store: Arc<Store>,
    pub fleet: Arc<Fleet>,
    pub clusters: Arc<Clusters>,
    pub audit: Audit,
    pub admission: Admission,
    /// A plan holds its cluster's lock, so viewers make one at a time, and an order waits for no more than that.
    pub viewers_plan: tokio::sync::Mutex<()>,
    pub disk: Disk,
    /// The files of bundles and add-ons.
    pub blobs: BlobStore,
    pub metrics: Metrics,
}

pub trait Handle: Verb {
    fn handle(self, api: &Api, user: &Name) -> impl Future<Output = Result<Self::Reply, Failure>> + Send;
}

/// A refusal with a code of its own, or any other error, as 500.
pub struct Failure(pub Error);

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self(Error::new(if error.is::<Conflict>() { 409 } else { 500 }, format!("{error:#}")))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error)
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

fn wrong_manifest(faults: Vec<Fault>) -> Failure {
    let faults: Vec<Fault> = faults.into_iter().map(|fault| Fault { position: None, ..fault }).collect();
    let message = faults.iter().map(Fault::to_string).collect::<Vec<_>>().join("\n");
    Failure(Error { faults, ..Error::new(400, message) })
}

impl From<Refused> for Failure {
    fn from(refused: Refused) -> Self {
        match refused {
            Refused::Edit(faults) => wrong_manifest(faults),
            Refused::State(why) => not_now(why),
            Refused::Unknown(why) => not_found(why),
            Refused::Forbidden(why) => Self(Error::new(403, why)),
        }
    }
}
