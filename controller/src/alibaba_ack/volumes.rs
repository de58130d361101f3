//! The PersistentVolumes that go with the nodes of an ACK zone.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use kube::Client;
use slipway_installation::store::Store;
use slipway_messages::values::HostName;
use slipway_model::{
    alibaba_ack::Record,
    manifest::ZONE_LABEL,
    plan::{MAX_VOLUMES, Plan, VolumeLoss, ZoneAction},
    records::ZonePhase,
};
use slipway_planner::{self as planner, Departure};

use crate::kubernetes;

pub async fn losses(client: &Client, record: &Record, zone: &HostName) -> Result<Vec<VolumeLoss>> {
    let listed = tokio::try_join!(kubernetes::storage::list(client), kubernetes::storage::nodes(client));
    let (storage, nodes) = listed.context("cannot list the PersistentVolumes")?;
    let there =
        nodes.iter().filter(|(_, node)| node.labels.get(ZONE_LABEL).is_some_and(|label| label == zone.as_str()));
    let departure =
        |node| Departure { node, deletes_vm: true, known: BTreeSet::new(), disks: Vec::new(), successor: None };
    let departures: Vec<_> = there.filter_map(|(name, _)| name.parse().ok()).map(departure).collect();
    let losses = planner::volume_losses(&storage, &nodes, &departures).into_iter();
    Ok(losses.map(|loss| VolumeLoss { given_up: record.forfeited.contains(&loss.uid), ..loss }).collect())
}

/// Completes what `propose` gave. `named` are the PersistentVolumes that the operator gives up.
pub async fn weigh(store: &Store, record: &mut Record, plan: &mut Plan, named: &BTreeSet<String>) -> Result<()> {
    let closing: Vec<_> = record
        .zones
        .iter()
        .filter(|(_, zone)| zone.phase == ZonePhase::Closing)
        .map(|(name, _)| name.clone())
        .collect();
    if closing.is_empty() {
        record.forfeited.clear();
    }
    for zone in closing {
        let is_planned = plan.zones.iter().any(|other| other.zone.name == zone && other.action == ZoneAction::Remove);
        if !is_planned && named.is_empty() {
            continue;
        }
        let registered = store.registered.get(&record.name).context("the cluster is no longer registered")?;
        let client = kubernetes::connect(&registered.access.kubeconfig()).await?;
        for mut loss in losses(&client, record, &zone).await? {
            if named.contains(&loss.volume) {
                plan.empty &= !record.forfeited.insert(loss.uid.clone());
                loss.given_up = true;
            }
            plan.volumes.extend((is_planned || loss.given_up).then_some(loss));
        }
        plan.destroys |= is_planned || !plan.volumes.is_empty();
    }
    plan.volumes.sort_by_key(|loss| loss.given_up);
    plan.volumes.truncate(MAX_VOLUMES);
    Ok(())
}
