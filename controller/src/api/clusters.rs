//! Clusters.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Context;
use slipway_messages::{
    Problem,
    query::Error,
    values::{Name, NodeName},
};
use slipway_model::{
    api::{
        clusters::{DEFAULT_KUBECONFIG_TTL, Delete, Deleting, Issued, Kubeconfig, List, Listed, Status, StatusPage},
        registered::Summary,
    },
    records::{Cluster, PersistentDisks, VmPhase},
    role::UserRole,
    status::ClusterStatus,
};
use slipway_planner::{self as planner, Action, Intent, Observed, Order};
use tokio::task::block_in_place;

use super::{
    Api, Failure, Handle, bad_request, not_found, not_now,
    orders::{Ordering, Volumes},
};
use crate::{clusters::Scope, fleet, kubernetes, paging::page};

const MAX_NAMED: usize = 1000;

/// The cluster of that name, or the only one there is.
pub(super) fn pick<T>(mut clusters: BTreeMap<Name, T>, name: Option<&Name>) -> Result<T, Failure> {
    match name {
        Some(name) => clusters.remove(name).ok_or_else(|| not_found(format!("there is no cluster {name}"))),
        None if clusters.len() > 1 => Err(bad_request(format!(
            "name a cluster: {}",
            clusters.keys().map(Name::as_str).collect::<Vec<_>>().join(", ")
        ))),
        None => clusters.into_values().next().ok_or_else(|| {
            not_found(Problem::new("there is no cluster").help("make one with `slipway apply -f FILE`"))
        }),
    }
}

/// Of those that Slipway built.
pub(super) fn find(api: &Api, name: Option<&Name>) -> Result<Arc<Cluster>, Failure> {
    match name.filter(|name| api.store.registered.get(name).is_some()) {
        Some(name) => Err(not_now(format!("{name} is only registered, and Slipway manages nothing of it but add-ons"))),
        None => pick(api.store.clusters.all(), name),
    }
}

impl Handle for List {
    async fn handle(self, api: &Api, _: &Name) -> Result<Listed, Failure> {
        let registered =
            api.store.registered.all().into_iter().map(|(name, registered)| Summary::of(name, &registered));
        Ok(Listed {
            clusters: api.store.clusters.all().into_keys().collect(),
            registered: registered.collect(),
            legacy_credentials: fleet::credentials::legacy_holders(&api.fleet).into_iter().take(MAX_NAMED).collect(),
            awaited_nodes: api.store.signers().awaited.iter().cloned().collect(),
            disk_shortage: api.disk.shortage(),
            offsite: api.clusters.offsite.summary(),
        })
    }
}

impl Handle for Status {
    async fn handle(self, api: &Api, _: &Name) -> Result<StatusPage, Failure> {
        let cluster = find(api, self.cluster.as_ref())?;
        // One that is on its way out may be shut down before it answers.
        let staying = cluster.members.iter().filter(|(_, member)| member.leaving.is_none() && !cluster.deleting);
        let asked = staying.map(|(name, _)| name).filter(|name| self.drift && Some(*name) > self.after.as_ref());
        let survey = fleet::survey_drift(&api.fleet, asked.cloned().collect()).await;
        let status = block_in_place(|| {
            let observed = survey.lay_over(api.clusters.observe(&cluster.name, Scope::Members));
            let status = if self.brief { planner::status } else { planner::status_with_steps };
            pick(observed.clusters.clone(), Some(&cluster.name)).map(|cluster| ClusterStatus {
                uncompared: survey.uncompared(&cluster, &observed),
                ..status(&cluster, &observed)
            })
        })?;
        let infrastructure = cluster.spec.infrastructure.as_ref();
        let driver_error = infrastructure.and_then(|settings| api.clusters.drivers.refusal(settings));
        let status = ClusterStatus { driver_error, ..status };
        if self.whole {
            return Ok(StatusPage { status, next: None });
        }
        let (nodes, next) = page(status.nodes.into_iter(), self.after.as_ref(), |node| &node.name);
        Ok(StatusPage { status: ClusterStatus { nodes, ..status }, next })
    }
}

impl Handle for Kubeconfig {
    async fn handle(self, api: &Api, user: &Name) -> Result<Issued, Failure> {
        if self.ttl > Some(DEFAULT_KUBECONFIG_TTL) {
            return Err(bad_request(
                Problem::new("a kubeconfig cannot be revoked, so the limit of its ttl is 30d")
                    .help("fetch a new one when it is needed"),
            ));
        }
        let own = api.store.role_of(user).unwrap_or(UserRole::Viewer);
        let role = self.role.unwrap_or(own);
        if role == UserRole::Scaler {
            return Err(bad_request("a scaler has no rights in Kubernetes"));
        } else if role > own {
            return Err(Failure(Error::new(
                403,
                format!("{user} has the role {}, and can get no higher one", own.as_str()),
            )));
        }
        let cluster = find(api, self.cluster.as_ref())?;
        planner::admit(&cluster, Intent::Kubeconfig, &Observed::default()).map_err(not_now)?;
        kubernetes::bind_role(api.clusters.client(&cluster.name), role).await?;
        let kubeconfig = kubernetes::kubeconfig(
            &cluster,
            user.as_str(),
            role,
            self.ttl.unwrap_or(DEFAULT_KUBECONFIG_TTL).duration(),
        )?;
        Ok(Issued { cluster: cluster.name.clone(), kubeconfig })
    }
}

impl Handle for Delete {
    async fn handle(self, api: &Api, user: &Name) -> Result<Deleting, Failure> {
        let known = find(api, Some(&self.cluster))?;
        if self.dead {
            // One that has died within the last half minute would still count as online.
            fleet::survey_facts(&api.fleet, known.members.keys().cloned().collect()).await;
        }
        let has_vms = !known.provisioned.machines.is_empty();
        let volumes = if has_vms { Volumes::of(api, &self.cluster).await } else { Volumes::default() };
        let order =
            Order::Delete { deletes_disks: self.persistent_disks, dead: self.dead, given_up: self.give_up_volumes };
        let ordering = Ordering { volumes, dry_run: self.dry_run, ..Ordering::new(&self.cluster, user) };
        let (decision, _) = ordering.give(api, order).await?;

        let cluster = decision.record().context("a deletion has a record")?;
        let made = &cluster.provisioned;
        let is_dead = |name: &NodeName| {
            decision.actions.iter().any(|action| matches!(action, Action::Revoke(dead) if dead == name))
        };
        let nodes = cluster
            .members
            .keys()
            .filter(|name| !made.machines.contains_key(*name) && !is_dead(name))
            .cloned()
            .collect();
        let vms = |phase| made.machines.values().filter(move |vm| vm.phase == phase).map(|vm| vm.order.name());
        let is_held = |name| made.machines.get(name).is_some_and(|vm| vm.phase == VmPhase::Retained);
        let holders =
            made.disks.iter().filter(|(name, _)| !made.deletes_disks || is_held(*name)).map(|(_, disks)| disks);
        let disks = holders.flat_map(|PersistentDisks { holder, unmade, .. }| {
            let doubt = |path| if unmade.contains(path) { " (if it was made)" } else { "" };
            holder.slot.persistent_disks.iter().map(move |disk| holder.disk_name(disk) + doubt(&disk.mount_path))
        });
        let disks = std::collections::BTreeSet::from_iter(disks);
        let (vms, kept) = (vms(VmPhase::Ending).collect(), vms(VmPhase::Retained).chain(disks).collect());
        Ok(Deleting { cluster: self.cluster, nodes, vms, kept, volumes: decision.volumes })
    }
}
