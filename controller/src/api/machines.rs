//! A cluster's VMs and its platform's inventory, through its driver.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use slipway_messages::{
    Problem,
    query::Error,
    values::{Name, NodeName, first_line},
};
use slipway_model::{
    api::machines::{List, Listed, Offers, Summary},
    infrastructure::{Found, Infrastructure, Inventory},
    manifest::Manifest,
    records::{Cluster, Vm},
    role::UserRole,
};
use slipway_planner as planner;
use tokio::task::block_in_place;

use super::{Api, Failure, Handle, clusters::find, not_found, not_now};
use crate::{clusters::Scope, errors::problem_of};

/// Each machine of a page costs a call to the platform.
const PAGE: usize = 50;
/// These leave a request less than the minute that a command line waits.
const QUESTION_PATIENCE: Duration = Duration::from_secs(40);
const PLAN_PATIENCE: Duration = Duration::from_secs(20);

pub(super) fn infrastructure_of(cluster: &Cluster) -> Result<&Infrastructure, Failure> {
    let infrastructure = cluster.spec.infrastructure.as_ref();
    infrastructure.ok_or_else(|| not_now(format!("cluster {} has no driver", cluster.name)))
}

pub(super) fn driver_failed(why: impl Into<String>) -> Failure {
    Failure(Error::new(502, why))
}

fn is_called(name: &NodeName, vm: &Vm, given: &NodeName) -> bool {
    name == given || vm.order.name() == given.as_str()
}

/// Only a cluster's record leads to a VM, so no other VM of the platform can be named.
pub(super) fn locate(api: &Api, cluster: Option<&Name>, given: &NodeName) -> Result<(Arc<Cluster>, NodeName), Failure> {
    let clusters = match cluster {
        Some(_) => vec![find(api, cluster)?],
        None => api.store.clusters.all().into_values().collect(),
    };
    let found = clusters.into_iter().find_map(|cluster| {
        let name = cluster.provisioned.machines.iter().find(|(name, vm)| is_called(name, vm, given))?.0.clone();
        Some((cluster, name))
    });
    let place = cluster.map(|name| format!(" for cluster {name}")).unwrap_or_default();
    found.ok_or_else(|| not_found(format!("Slipway has made no machine {given}{place}")))
}

async fn look(api: &Api, infrastructure: &Infrastructure, vm: &Vm) -> Result<Option<Found>, Problem> {
    let machine = vm.order.clone();
    let asking = api.clusters.drivers.ask(infrastructure, QUESTION_PATIENCE, move |driver| driver.find(&machine));
    asking.await.map_err(|error| problem_of(&error))
}

impl Handle for List {
    async fn handle(self, api: &Api, _: &Name) -> Result<Listed, Failure> {
        let (cluster, only) = match &self.machine {
            Some(given) => locate(api, self.cluster.as_ref(), given).map(|(cluster, name)| (cluster, Some(name)))?,
            None => (find(api, self.cluster.as_ref())?, None),
        };
        let infrastructure = infrastructure_of(&cluster)?;
        let is_listed = |name: &NodeName| Some(name) > self.after.as_ref() && only.iter().all(|only| only == name);
        let mut page = Vec::from_iter(cluster.provisioned.machines.iter().filter(|(name, _)| is_listed(name)));
        let next = (page.len() > PAGE).then(|| page[PAGE - 1].0.clone());
        page.truncate(PAGE);

        let looks = join_all(page.iter().map(|(_, vm)| look(api, infrastructure, vm))).await;
        let observed = block_in_place(|| api.clusters.observe(&cluster.name, Scope::Members));
        let machines = page.into_iter().zip(looks).map(|((name, vm), look)| {
            let status = planner::machine_status(&cluster, name, vm, &observed);
            let (found, problem) = look.map_or_else(|why| (None, Some(why)), |found| (found, None));
            let is_node = vm.is_wanted() && cluster.members.contains_key(name);
            Summary {
                name: status.name,
                pool: status.pool,
                vm: status.vm,
                zone: found.as_ref().and_then(|found| found.zone.clone()).or(status.zone),
                address: found.iter().chain(&vm.found).find_map(|found| found.address),
                phase: (!is_node).then_some(status.phase),
                power: found.map(|found| found.power),
                stopped: vm.is_stopped,
                problem,
            }
        });
        Ok(Listed { cluster: cluster.name.clone(), machines: machines.collect(), next })
    }
}

impl Handle for Offers {
    async fn handle(self, api: &Api, user: &Name) -> Result<Inventory, Failure> {
        let cluster = find(api, self.cluster.as_ref())?;
        let asking =
            api.clusters.drivers.ask(infrastructure_of(&cluster)?, QUESTION_PATIENCE, |driver| driver.inventory());
        asking.await.map_err(|error| match api.store.role_of(user) {
            // The rest is what a program has printed.
            Some(UserRole::Viewer) | None => driver_failed(first_line(&problem_of(&error).cause)),
            Some(_) => driver_failed(problem_of(&error)),
        })
    }
}

/// An error is no reason to refuse a plan, since an account may lack the right to list.
pub(super) async fn inventory_for(api: &Api, manifest: &Manifest, role: UserRole) -> Result<Inventory, String> {
    let Manifest { metadata, spec, .. } = manifest;
    let known = api.store.clusters.get(&metadata.name);
    let old = known.as_ref().map(|cluster| &cluster.spec);
    // The controller would run a program, or call a server, of the viewer's choice.
    let may_ask = role != UserRole::Viewer || old.is_some_and(|old| old.infrastructure == spec.infrastructure);
    let Some(infrastructure) = spec.infrastructure.as_ref().filter(|_| may_ask && planner::needs_inventory(old, spec))
    else {
        return Ok(Inventory::default());
    };
    match api.clusters.drivers.ask(infrastructure, PLAN_PATIENCE, |driver| driver.inventory()).await {
        // A program need not know the verb.
        Err(_) if matches!(infrastructure, Infrastructure::Exec(_)) => Ok(Inventory::default()),
        asked => asked.map_err(|error| problem_of(&error).cause),
    }
}
