//! Zones. They are changed by `plan` and `apply`.

use std::collections::BTreeSet;

use slipway_messages::{
    Problem,
    document::Node,
    values::{HostName, Name},
};
use slipway_model::{
    api::zones::{List, Listed},
    events::Event,
    plan::Plan,
    role::UserRole,
};
use slipway_planner as planner;

use super::{Api, Failure, Handle, clusters::pick, not_found, not_now, wrong_manifest};
use crate::alibaba_ack;

impl Handle for List {
    async fn handle(self, api: &Api, _: &Name) -> Result<Listed, Failure> {
        let own = api.store.clusters.all().into_iter().map(|(name, cluster)| {
            (
                name.clone(),
                Listed {
                    cluster: name,
                    zones: cluster.provisioned.zones.values().map(Into::into).collect(),
                    problem: None,
                },
            )
        });
        let registered = api.store.registered.all().into_iter().map(|(name, registered)| {
            let record = api.store.ack.get(&registered.uid);
            let zones = record.iter().flat_map(|record| record.zones.values().map(Into::into)).collect();
            (name.clone(), Listed { cluster: name, zones, problem: record.and_then(|record| record.problem()) })
        });
        pick(own.chain(registered).collect(), self.cluster.as_ref())
    }
}

/// `plan` and `apply` of an ACK cluster's manifest. With `stores`, the digest that the plan must have, if any.
pub(super) async fn of_ack(
    api: &Api,
    manifest: &serde_json::Value,
    removes: Option<HostName>,
    given_up: &BTreeSet<String>,
    stores: Option<Option<String>>,
) -> Result<Plan, Failure> {
    let read = Node::parse(&manifest.to_string()).and_then(|tree| tree.read());
    let manifest: slipway_model::alibaba_ack::Manifest = read.map_err(|fault| wrong_manifest(vec![fault]))?;
    if let faults @ [_, ..] = &manifest.faults()[..] {
        return Err(wrong_manifest(faults.to_vec()));
    }
    let (store, name) = (&api.store, &manifest.metadata.name);
    let unknown = || {
        not_found(
            Problem::new(format!("no cluster {name} is registered")).help(format!("`slipway cluster register {name}`")),
        )
    };
    let uid = store.registered.get(name).ok_or_else(unknown)?.uid;
    let old = store.ack.get(&uid);
    let proposal = alibaba_ack::propose(store, &api.clusters.drivers, manifest, old.as_deref(), removes).await;
    let (mut record, mut plan) = proposal.map_err(|error| not_now(format!("{error:#}")))?.map_err(wrong_manifest)?;
    alibaba_ack::weigh(store, &mut record, &mut plan, given_up).await.map_err(|error| not_now(format!("{error:#}")))?;
    if let Some(digest) = stores
        && !plan.empty
    {
        planner::ensure_consent(&plan, digest.as_deref(), UserRole::Operator)?;
        let _lock = store.lock_cluster(&plan.cluster).await?;
        if store.ack.get(&uid) != old || store.registered.get(&plan.cluster).is_none() {
            return Err(not_now(
                Problem::new("the zones changed after the plan was made, so nothing was done").help("plan again"),
            ));
        }
        store.ack.put(&uid, record).await?;
        api.fleet.events.emit(Event::new("applied", "it has a new manifest").cluster(&plan.cluster));
    }
    Ok(plan)
}
