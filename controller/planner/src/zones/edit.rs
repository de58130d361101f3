//! What a manifest does to a cluster's zones.

use std::collections::BTreeMap;

use slipway_messages::{document::Fault, values::HostName};
use slipway_model::{
    infrastructure::Zone,
    manifest::{Plugin, Spec},
    plan::{PlannedZone, ZoneAction},
    records::{Cluster, ZonePhase, ZoneRecord},
};

use super::{Survey, model};

pub type Records = BTreeMap<HostName, ZoneRecord>;

#[derive(Clone, Default)]
pub struct Request {
    pub survey: Survey,
    /// The zone that an operator has said to remove. To be missing from the manifest is no such order.
    pub removes: Option<HostName>,
}

/// With their places in the list. One that has failed is tried again.
pub fn to_be_added<'a>(zones: &'a [Zone], known: Option<&Records>) -> Vec<(usize, &'a Zone)> {
    let phase = |zone: &Zone| Some(known?.get(&zone.name)?.phase);
    zones
        .iter()
        .enumerate()
        .filter(|(_, zone)| matches!(phase(zone), None | Some(ZonePhase::Failed | ZonePhase::Closed)))
        .collect()
}

/// Those that the pools which list this zone may ask for, and its canary.
pub fn flavors(spec: &Spec, zone: &HostName) -> Vec<String> {
    let pools =
        spec.all_pools().map(|(_, pool)| pool).filter(|pool| pool.zones.contains(zone)).chain(model(spec, zone));
    let mut all = Vec::new();
    for flavor in pools.flat_map(|pool| &pool.machines).flat_map(|machines| &machines.template.flavors) {
        if !all.contains(flavor) {
            all.push(flavor.clone());
        }
    }
    all
}

/// The rules that hold for any cluster. `order` tells this edit from earlier ones.
pub struct Edit<'a> {
    pub zones: &'a [Zone],
    pub request: &'a Request,
    pub services: Vec<ipnet::IpNet>,
    /// The range that all pods are in, where there is one.
    pub pods: Option<ipnet::IpNet>,
    pub needs_canary: bool,
    pub order: u64,
}

impl Edit<'_> {
    pub fn apply(&self, records: &mut Records) -> Result<Vec<PlannedZone>, Vec<Fault>> {
        let (Request { survey, removes }, mut faults, mut planned) = (self.request, Vec::new(), Vec::new());
        let added = to_be_added(self.zones, Some(records));
        for (name, own) in records.iter_mut() {
            let is_leaving = matches!(own.phase, ZonePhase::Closing | ZonePhase::Closed);
            let (field, cause) = match self.zones.iter().position(|zone| zone.name == *name) {
                None if removes.as_ref() == Some(name) && own.phase != ZonePhase::Closing => {
                    (own.phase, own.order) = (ZonePhase::Closing, self.order);
                    planned.push(survey.planned(&own.zone, ZoneAction::Remove, false));
                    continue;
                }
                None if is_leaving => continue,
                None => (
                    "spec.zones".into(),
                    format!(
                        "the cluster has the zone {name}\nhelp: `slipway zone remove {name} -f FILE`, with this file"
                    ),
                ),
                Some(index) if own.phase == ZonePhase::Closing => {
                    (format!("spec.zones[{index}]"), "it is being removed".into())
                }
                Some(index) if self.zones[index] != own.zone => {
                    let cause =
                        format!("it has {} and {}\nhelp: remove the zone first", own.zone.node_cidr, own.zone.pod_cidr);
                    (format!("spec.zones[{index}]"), cause)
                }
                Some(_) => continue,
            };
            faults.push(Fault::new(field, cause));
        }
        if let Some((index, zone)) =
            self.zones.iter().enumerate().find(|(_, zone)| Some(&zone.name) == removes.as_ref())
        {
            faults
                .push(Fault::new(format!("spec.zones[{index}]"), format!("take {} out of the file first", zone.name)));
        }
        let own = self.zones.iter().flat_map(|zone| [zone.node_cidr, zone.pod_cidr]);
        let taken: Vec<_> = own.chain(self.services.clone()).collect();
        for (index, zone) in added {
            let found = survey.faults(zone, &taken, self.pods);
            faults.extend(found.into_iter().map(|fault| fault.under(&format!("spec.zones[{index}]"))));
            planned.push(survey.planned(zone, ZoneAction::Add, self.needs_canary));
            records.insert(zone.name.clone(), ZoneRecord::new(zone.clone(), self.order, self.needs_canary));
        }
        if faults.is_empty() { Ok(planned) } else { Err(faults) }
    }
}

pub fn edit(cluster: &mut Cluster, request: &Request) -> Result<Vec<PlannedZone>, Vec<Fault>> {
    let (spec, network) = (&cluster.spec, &cluster.spec.network);
    let edit = Edit {
        zones: &spec.zones,
        request,
        services: network.service_cidr.iter().map(|range| range.0).collect(),
        pods: (network.plugin == Plugin::Bridge).then_some(network.pod_cidr.first().0),
        needs_canary: cluster.live,
        order: cluster.revision,
    };
    let (planned, mut faults) = (edit.apply(&mut cluster.provisioned.zones)?, Vec::new());
    for PlannedZone { zone, action, canary, .. } in &planned {
        let is_there = |name: &_| zone.node_cidr.contains(&cluster.members[name].address());
        let enrolled =
            cluster.members.keys().find(|name| is_there(*name) && !cluster.provisioned.machines.contains_key(*name));
        let pinned = spec.all_pools().find(|(_, pool)| {
            pool.machines.as_ref().is_some_and(|vm| vm.template.zone.as_deref() == Some(zone.name.as_str()))
        });
        if let Some((field, _)) = pinned
            && *action == ZoneAction::Remove
        {
            faults
                .push(Fault::new(format!("{field}.machines.template.zone"), format!("{} is to be removed", zone.name)));
        } else if let Some(name) = enrolled
            && *action == ZoneAction::Remove
        {
            faults.push(Fault::new(
                "spec.zones",
                format!("{name} is in {}, and Slipway did not make it; remove that node first", zone.name),
            ));
        } else if *canary && spec.canary.is_none() {
            faults.push(Fault::new("spec.zones", format!("to prove {}, give spec.canary.echoURL", zone.name)));
        } else if *canary && model(spec, &zone.name).is_none() {
            faults.push(Fault::new(
                "spec.pools",
                "a canary is made like a worker; add a pool with machines, if only with replicas: 0",
            ));
        }
    }
    if faults.is_empty() { Ok(planned) } else { Err(faults) }
}
