//! What a manifest would do to an ACK cluster's zones.

use anyhow::{Context, Result};
use slipway_installation::store::Store;
use slipway_messages::{
    document::Fault,
    values::{HostName, digest},
};
use slipway_model::{
    alibaba_ack::{Manifest, Record, Spec},
    infrastructure::Provider,
    plan::Plan,
    records::ZonePhase,
};
use slipway_planner::{self as planner, ZoneEdit, ZoneRequest};

use super::steps::with_ack;
use crate::drivers::Drivers;

/// The record to store in the place of `old`, and its plan; or what is wrong with the manifest.
pub async fn propose(
    store: &Store,
    drivers: &Drivers,
    Manifest { metadata, spec, .. }: Manifest,
    old: Option<&Record>,
    removes: Option<HostName>,
) -> Result<Result<(Record, Plan), Vec<Fault>>> {
    let asked = with_ack(store, drivers, &spec, |ack| Ok((ack.cluster()?, ack.pools()?))).await;
    let ((cluster, pools), mut faults) = (asked.context("cannot read the ACK cluster")?, Vec::new());
    if cluster.vpc_id != spec.alibaba.vpc_id {
        faults.push(Fault::new("spec.alibaba.vpcID", format!("the cluster is in {}", cluster.vpc_id)));
    }
    let place = |spec: &Spec| (spec.cluster_id.clone(), spec.alibaba.place());
    if let Some(old) = old.filter(|old| !old.zones.is_empty() && place(&old.spec) != place(&spec)) {
        faults.push(Fault::new(
            "spec.clusterID",
            format!("its zones are those of {} in {}", old.spec.cluster_id, old.spec.alibaba.place()),
        ));
    }
    for (index, pool) in
        spec.pools.iter().enumerate().filter(|(_, other)| pools.iter().all(|pool| pool.name != other.name))
    {
        let names = Vec::from_iter(pools.iter().map(|pool| pool.name.as_str())).join(", ");
        faults.push(Fault::new(
            format!("spec.pools[{index}].name"),
            format!("there is no node pool {}, only {names}", pool.name),
        ));
    }
    faults.extend(slipway_model::manifest::zone_faults(&spec.zones, &cluster.service_cidr));
    if !faults.is_empty() {
        return Ok(Err(faults));
    }

    let (revision, zones, given) =
        old.map(|old| (old.revision, old.zones.clone(), old.pools.clone())).unwrap_or_default();
    let mut record = Record {
        name: metadata.name,
        spec,
        revision: revision + 1,
        zones,
        pools: given,
        trouble: None,
        from_backup: false,
        forfeited: old.map(|old| old.forfeited.clone()).unwrap_or_default(),
    };
    let spec = &record.spec;
    let asked = planner::to_be_added(&spec.zones, Some(&record.zones)).into_iter().map(|(_, zone)| {
        let own = pools.iter().filter(|pool| spec.pools_of(&zone.name).contains(&pool.name));
        let flavors: std::collections::BTreeSet<_> = own.flat_map(|pool| pool.flavors.clone()).collect();
        (zone.name.clone(), flavors.into_iter().collect())
    });
    let request = ZoneRequest { survey: drivers.survey(&spec.infrastructure(), asked.collect()).await?, removes };
    let edit = ZoneEdit {
        zones: &spec.zones,
        request: &request,
        services: cluster.service_cidr,
        pods: None,
        needs_canary: true,
        order: record.revision,
    };
    let zones = match edit.apply(&mut record.zones) {
        Ok(zones) => zones,
        Err(faults) => return Ok(Err(faults)),
    };

    let mut changed_fields = Vec::new();
    for (zone, own) in record.zones.iter_mut().filter(|(name, _)| spec.zones.iter().any(|zone| zone.name == **name)) {
        let (wanted, given) = (spec.pools_of(zone), record.pools.entry(zone.clone()).or_default());
        if let Some(pool) = given.iter().find(|pool| !wanted.contains(pool) && own.phase == ZonePhase::Open) {
            faults.push(Fault::new(
                "spec.pools",
                format!("{pool} has {zone}, and gives it up only when the zone is removed"),
            ));
        }
        let new: Vec<_> = wanted.iter().filter(|pool| !given.contains(pool)).collect();
        for (index, pool) in spec.pools.iter().enumerate().filter(|(_, pool)| new.contains(&&pool.name)) {
            let field = format!("spec.pools[{index}].zones");
            // The zone's removal would release the nodes that the pool had there before.
            let mut used = pools.iter().filter(|other| other.name == pool.name).flat_map(|pool| &pool.vswitches);
            let subnets = || request.survey.vpc.iter().flat_map(|vpc| &vpc.subnets);
            if used.any(|id| subnets().any(|subnet| subnet.id == *id && subnet.range == own.zone.node_cidr)) {
                faults.push(Fault::new(&field, format!("{} has {} of {zone} already", pool.name, own.zone.node_cidr)));
            }
            changed_fields.push(field);
        }
        if wanted != *given {
            // A step that began with the old list is not stored.
            own.order = record.revision;
            own.phase = if own.phase == ZonePhase::Open { ZonePhase::Clearing } else { own.phase };
        }
        *given = wanted;
    }
    changed_fields.dedup();
    let is_same = |old: &Record| old.spec == *spec && !old.from_backup;
    if changed_fields.is_empty() && zones.is_empty() && !old.is_some_and(is_same) {
        changed_fields.push("spec".into());
    }
    let digest = digest(&(spec, record.revision, &request.removes));
    let plan = Plan {
        empty: changed_fields.is_empty() && zones.is_empty(),
        changed_fields,
        zones,
        digest,
        ..Plan::nothing(&record.name)
    };
    Ok(if faults.is_empty() { Ok((record, plan)) } else { Err(faults) })
}
