//! Orders for a running cluster, apart from its manifest.

use std::{collections::BTreeSet, time::Duration};

use futures::future::join_all;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::{
    assignment::Assignment,
    link::verb,
    values::{Name, NodeName, Period, Secret},
};

use super::{Failure, Verb, bad_request, clusters::find, not_found, not_now, runs};
use crate::{
    controller::Controller,
    fleet,
    manifest::{self, Labels},
    pki,
    plan::{self, Adoption, Observed},
    store::{records::Cluster, upkeep::Maintenance},
};

pub const DEFAULT_MAINTENANCE_TIMEOUT: Period = Period::seconds(1800);

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Ordered {
    pub cluster: Name,
}

/// Stores what `order` makes of the cluster's record. The reconciler does the rest.
async fn order(
    controller: &Controller,
    cluster: Option<&Name>,
    order: impl FnOnce(&Cluster, &Observed) -> Result<Cluster, String>,
) -> Result<Ordered, Failure> {
    let _alone = controller.decide().await?;
    let (old, observed) = (find(controller, cluster)?, controller.observe());
    let mut cluster = plan::may_order(&old, &observed).and_then(|()| order(&old, &observed)).map_err(not_now)?;
    cluster.rollout.called_off = None;
    controller.store.clusters.put(&old.name, cluster).await?;
    Ok(Ordered { cluster: old.name.clone() })
}

pub(super) fn spell(cluster: &Option<Name>) -> &str {
    cluster.as_ref().map_or("the only cluster", Name::as_str)
}

/// A verb that takes nothing but a cluster.
macro_rules! orders {
    ($($request:ident, $name:literal, $about:literal, $order:expr;)*) => {$(
        #[derive(Serialize, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub struct $request {
            pub cluster: Option<Name>,
        }

        impl Verb for $request {
            const NAME: &str = $name;
            const ABOUT: &str = concat!($about, ": {cluster?}");
            type Reply = Ordered;

            fn audit(&self) -> Option<String> {
                Some(format!("{} for {}", $name, spell(&self.cluster)))
            }

            async fn handle(self, controller: &Controller, _: &Name) -> Result<Ordered, Failure> {
                order(controller, self.cluster.as_ref(), $order).await
            }
        }
    )*};
}

orders! {
    Pause, "rollout-pause", "Begin no more turns of the rollout, and let no node leave", |old, _| Ok(plan::paused(old, true));
    Resume, "rollout-resume", "Let a paused rollout go on", |old, _| Ok(plan::paused(old, false));
    Retry, "rollout-retry", "Try again what has stopped", |old, observed| Ok(plan::retry(old, observed));
    CancelMaintenance, "node-maintain-cancel", "Maintain no more nodes", |old, _| plan::cancel_maintenance(old);
    RotateKey, "rotate-encryption-key", "Bring the Secrets under a new key", |old, _| plan::rotate(old, pki::random_key());
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Maintain {
    pub cluster: Option<Name>,
    #[serde(default)]
    pub nodes: BTreeSet<NodeName>,
    #[serde(default)]
    pub selector: Labels,
    #[serde(default)]
    pub all: bool,
    /// A script for /bin/sh.
    pub command: Option<Secret>,
    pub timeout: Option<Period>,
    pub reboot: Option<bool>,
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Maintaining {
    pub cluster: Name,
    pub pools: Vec<Batches>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Batches {
    pub pool: String,
    pub nodes: Vec<NodeName>,
    pub max_unavailable: usize,
}

impl Verb for Maintain {
    const NAME: &str = "node-maintain";
    const ABOUT: &str = "Drain nodes in turn, run a script, reboot and uncordon: \
                         {cluster?, nodes | selector | all, command?, timeout?, reboot?, dryRun?}";
    type Reply = Maintaining;

    fn audit(&self) -> Option<String> {
        (!self.dry_run).then(|| format!("maintain {}", runs::spell_targets(&self.nodes, &self.selector, self.all)))
    }

    async fn handle(self, controller: &Controller, user: &Name) -> Result<Maintaining, Failure> {
        let mut nodes = runs::targets(controller, &self.nodes, &self.selector, self.all)?;
        self.command.iter().try_for_each(runs::check_script)?;
        let (reboots, timeout) = (self.reboot != Some(false), self.timeout.unwrap_or(DEFAULT_MAINTENANCE_TIMEOUT));
        if self.command.is_none() && !reboots {
            return Err(bad_request("with no command and no reboot there is nothing to do"));
        }
        let _alone = controller.decide().await?;
        let observed = controller.observe();
        let of_node = self.nodes.first().and_then(|name| observed.cluster_of(name)).map(|cluster| &cluster.name);
        let old = find(controller, self.cluster.as_ref().or(of_node))?;
        let is_staying = |name: &NodeName| old.members.get(name).is_some_and(|member| member.leaving.is_none());
        nodes.retain(|name| is_staying(name) || self.nodes.contains(name));
        if nodes.is_empty() {
            return Err(not_found(format!("no node of {} matches {}", old.name, manifest::spell(&self.selector))));
        }
        let pools = old.spec.all_pools().map(|(_, pool)| Batches {
            pool: pool.name().into(),
            nodes: old.staying(pool.name()).map(|(name, _)| name.clone()).filter(|name| nodes.contains(name)).collect(),
            max_unavailable: pool.max_unavailable.of(pool.replicas()),
        });
        let pools = pools.filter(|batches| !batches.nodes.is_empty()).collect();
        let (id, author) = (uuid::Uuid::new_v4(), Some(crate::store::records::Author::now(user)));
        let maintenance = Maintenance { id, script: self.command, timeout, reboots, nodes, author };
        let cluster = plan::may_order(&old, &observed)
            .and_then(|()| plan::maintain(&old, maintenance, &observed))
            .map_err(not_now)?;
        if !self.dry_run {
            controller.store.clusters.put(&old.name, cluster).await?;
        }
        Ok(Maintaining { cluster: old.name.clone(), pools })
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Adopt {
    pub cluster: Name,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Adopted {
    pub cluster: Name,
    /// The nodes whose own assignment the store now has.
    pub taken: Vec<NodeName>,
    /// Those that have left the cluster since the backup.
    pub dropped: Vec<NodeName>,
}

impl Verb for Adopt {
    const NAME: &str = "adopt";
    const ABOUT: &str = "Make a frozen cluster's record agree with its nodes, changing none of them: {cluster}";
    type Reply = Adopted;

    fn audit(&self) -> Option<String> {
        Some(format!("adopt cluster {}", self.cluster))
    }

    async fn handle(self, controller: &Controller, _: &Name) -> Result<Adopted, Failure> {
        let (members, observed) = (find(controller, Some(&self.cluster))?, controller.observe());
        let ahead = members.members.keys().filter(|name| observed.nodes.get(*name).is_some_and(|node| node.is_ahead()));
        let answers = join_all(ahead.map(async |name| {
            let held =
                fleet::ask::<Option<Assignment>>(controller, name, verb::RECALL, &(), Duration::from_secs(20)).await;
            Some((name.clone(), held.ok()??))
        }));
        let held: std::collections::BTreeMap<_, _> = answers.await.into_iter().flatten().collect();

        let _alone = controller.decide().await?;
        let (old, observed) = (find(controller, Some(&self.cluster))?, controller.observe());
        if observed.frozen(&old.name).is_none() {
            return Err(not_now(format!("cluster {} is not frozen", old.name)));
        }
        let taken = held.keys().cloned().collect();
        let Adoption { cluster, assignments, dropped } = plan::adopt(&old, held, &observed).map_err(not_now)?;
        // First, since it has the keys. Until each assignment is stored too, that node keeps the cluster frozen.
        controller.store.clusters.put(&old.name, cluster).await?;
        for (name, assigned) in assignments {
            controller.store.assignments.put(&name, assigned).await?;
        }
        Ok(Adopted { cluster: self.cluster, taken, dropped })
    }
}
