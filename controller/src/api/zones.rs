//! Zones. They are changed by `plan` and `apply`.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::{
    document::Node,
    values::{HostName, Name},
};

use super::{
    Failure, Verb,
    clusters::{ensure_consent, pick, wrong_manifest},
    not_found, not_now,
};
use crate::{
    ack,
    controller::Controller,
    events::Event,
    plan::{Plan, ZoneStatus},
};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct List {
    pub cluster: Option<Name>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Listed {
    pub cluster: Name,
    pub zones: Vec<ZoneStatus>,
    /// Why the zones of an ACK cluster do not get on. For any other cluster, `status` says that.
    pub problem: Option<String>,
}

impl Verb for List {
    const NAME: &str = "zone-list";
    const ABOUT: &str = "Show a cluster's zones: {cluster?}";
    type Reply = Listed;

    async fn handle(self, controller: &Controller, _: &Name) -> Result<Listed, Failure> {
        let own = controller.store.clusters.all().into_iter().map(|(name, cluster)| {
            (
                name.clone(),
                Listed { cluster: name, zones: cluster.made.zones.values().map(Into::into).collect(), problem: None },
            )
        });
        let registered = controller.store.registered.all().into_iter().map(|(name, own)| {
            let record = controller.store.ack.get(&own.uid);
            let zones = record.iter().flat_map(|record| record.zones.values().map(Into::into)).collect();
            (name.clone(), Listed { cluster: name, zones, problem: record.and_then(|record| record.problem()) })
        });
        pick(own.chain(registered).collect(), self.cluster.as_ref())
    }
}

/// `plan` and `apply` of an ACK cluster's manifest. With `stores`, the digest that the plan must have, if any.
pub(super) async fn of_ack(
    controller: &Controller,
    manifest: &serde_json::Value,
    removes: Option<HostName>,
    given_up: &BTreeSet<String>,
    stores: Option<Option<String>>,
) -> Result<Plan, Failure> {
    let read = Node::parse(&manifest.to_string()).and_then(|tree| tree.read());
    let manifest: ack::Manifest = read.map_err(|fault| wrong_manifest(vec![fault]))?;
    if let faults @ [_, ..] = &manifest.faults()[..] {
        return Err(wrong_manifest(faults.to_vec()));
    }
    let (store, name) = (&controller.store, &manifest.metadata.name);
    let unknown = || not_found(format!("no cluster {name} is registered\nhelp: `slipway cluster register {name}`"));
    let uid = store.registered.get(name).ok_or_else(unknown)?.uid;
    let old = store.ack.get(&uid);
    let proposal = ack::propose(controller, manifest, old.as_deref(), removes).await;
    let (mut record, mut plan) = proposal.map_err(|error| not_now(format!("{error:#}")))?.map_err(wrong_manifest)?;
    ack::weigh(controller, &mut record, &mut plan, given_up).await.map_err(|error| not_now(format!("{error:#}")))?;
    if let Some(digest) = stores.filter(|_| !plan.empty) {
        ensure_consent(&plan, digest.as_ref())?;
        let _alone = controller.decide().await?;
        if store.ack.get(&uid) != old || digest.is_some_and(|digest| digest != plan.digest) {
            return Err(not_now("the zones changed after the plan was made, so nothing was done\nhelp: plan again"));
        }
        store.ack.put(&uid, record).await?;
        controller.events.emit(Event::new("applied", "it has a new manifest").cluster(&plan.cluster));
    }
    Ok(plan)
}
