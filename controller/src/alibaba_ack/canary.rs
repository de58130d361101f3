//! The canary of an ACK zone: a node pool of one, in that zone alone.

use std::{
    net::IpAddr,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Node;
use kube::{Api, ResourceExt, api::ListParams};
use slipway_messages::values::{HostName, digest};
use slipway_model::manifest::{CANARY_LABEL, ZONE_LABEL};
use slipway_planner as planner;

use super::steps::ZoneStep;
use crate::kubernetes::{self, Probe, soon};

fn name(step: &ZoneStep) -> String {
    format!("slipway-canary-{}", &digest(&(&step.owner, &step.own.zone.name))[..8])
}

/// What was shown, or what is wrong with the zone. The outer error says nothing of the zone.
pub async fn prove(step: &ZoneStep<'_>, dns_domain: &HostName) -> Result<Result<Vec<String>, String>> {
    let (zone, spec) = (&step.own.zone, &step.record.spec);
    let like = step.pools().await?.into_iter().next().context("none of its pools exists any more")?;
    let survey = step.drivers.survey(&spec.infrastructure(), vec![(zone.name.clone(), like.flavors)]).await?;
    let Some(stock) = survey.stock.into_values().flatten().find(|offer| offer.usable) else {
        return Ok(Err(format!("no instance type of {} has stock there", like.name)));
    };
    let (pool, vswitch) = (name(step), step.vswitch(zone.node_cidr).context("it has no vSwitch for nodes")?);
    let model = like.id.clone();
    let create = move |ack: &slipway_drivers::alibaba::Ack| {
        // It is found again by its name, so another try after a lost answer makes no second one.
        let attempt = || ack.create_canary(&pool, &like.id, &vswitch, &stock.flavor);
        attempt().or_else(|_| attempt())
    };
    if let Err(error) = step.ack(create).await {
        return Ok(Err(format!("the canary did not start: {error:#}")));
    }

    let Some(node) = await_node(step).await? else { return Ok(Err("the canary is not Ready after 15 min".into())) };
    let canary = node.name_any();
    let proofs = match inspect(step, &node, model).await? {
        Ok(proofs) => proofs,
        Err(why) => return Ok(Err(format!("the canary {canary}: {why}"))),
    };
    let canary = &canary.parse().map_err(anyhow::Error::msg)?;
    let probed = Probe { canary, record: step.own, settings: &spec.canary, dns_domain }.run(&step.client).await?;
    Ok(probed.map(|more| [proofs, more].concat()).map_err(|why| format!("a pod on the canary {canary}: {why}")))
}

/// The node itself, before a pod is tried on it. `model` is the id of the pool that it is made like.
async fn inspect(step: &ZoneStep<'_>, node: &Node, model: String) -> Result<Result<Vec<String>, String>> {
    let address = |kind: &str| {
        let mut all = node.status.iter().flat_map(|status| status.addresses.iter().flatten());
        all.find(|address| address.type_ == kind).and_then(|address| address.address.parse::<IpAddr>().ok())
    };
    let own = address("InternalIP").context("the canary's Node has no address")?;
    let placement = match (planner::judge_node(&step.own.zone, &node.labels()[ZONE_LABEL], own), address("ExternalIP"))
    {
        (Err(why), _) => return Ok(Err(why)),
        (Ok(_), Some(public)) => return Ok(Err(format!("it has the public address {public}"))),
        (Ok(proofs), None) => proofs,
    };
    let pool = name(step);
    let instance = match step.ack(move |ack| ack.inspect_canary(&pool, &model)).await? {
        Ok(proofs) => proofs,
        wrong => return Ok(wrong),
    };
    let daemon_sets = kubernetes::daemon_sets::await_ready(&step.client, &node.name_any()).await?;
    Ok(daemon_sets.map(|proof| [placement, instance, vec![proof]].concat()))
}

async fn await_node(step: &ZoneStep<'_>) -> Result<Option<Node>> {
    let (nodes, began) = (Api::<Node>::all(step.client.clone()), Instant::now());
    let own = ListParams::default().labels(&format!("{CANARY_LABEL}={},{ZONE_LABEL}", name(step)));
    while began.elapsed() < planner::CANARY_PATIENCE.unsigned_abs() {
        if let Some(node) = soon(nodes.list(&own)).await?.into_iter().find(kubernetes::is_ready) {
            return Ok(Some(node));
        }
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
    Ok(None)
}

/// Returns once it is seen to be gone.
pub async fn remove(step: &ZoneStep<'_>) -> Result<()> {
    let pool = name(step);
    step.ack(move |ack| ack.delete_canary(&pool)).await
}
