//! Taking nodes out.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::values::{Name, NodeName};

use super::{
    Failure, Verb,
    nodes::{Summary, find, summary},
    not_now,
};
use crate::{
    controller::Controller,
    fleet, kubernetes,
    plan::{self, EtcdView, Observed, Storage},
    reconcile,
    store::{
        made::VmPhase,
        records::{Cluster, Leaving},
    },
};

/// A request waits no longer than this for a cluster's volumes.
const PATIENCE: Duration = Duration::from_secs(15);

/// A fresh list of a cluster's volumes, which is asked for before a request takes the lock.
pub(super) struct Volumes(Option<(uuid::Uuid, anyhow::Result<Storage>)>);

impl Volumes {
    pub async fn of(controller: &Controller, cluster: Option<Arc<Cluster>>) -> Self {
        let answers = |uid: &_| controller.watches.views().0.get(uid).is_some_and(|view| view.error.is_none());
        let uid = cluster.map(|cluster| cluster.uid).filter(answers);
        let Some((uid, client)) = uid.and_then(|uid| Some((uid, controller.watches.client(uid)?))) else {
            return Self(None);
        };
        let listed = tokio::time::timeout(PATIENCE, kubernetes::storage::list(&client)).await;
        controller.watches.forget_volumes(uid);
        Self(Some((uid, listed.unwrap_or_else(|_| Err(anyhow::anyhow!("the API server does not answer"))))))
    }

    pub fn lay_over(self, mut observed: Observed) -> Observed {
        if let Some((uid, listed)) = self.0
            && let Some(view) = observed.apis.get_mut(&uid)
        {
            Arc::make_mut(view).note_storage(listed);
        }
        observed
    }
}

/// For the audit trail.
pub(super) fn spell_given_up(volumes: &BTreeSet<String>) -> String {
    let names = Vec::from_iter(volumes.iter().map(String::as_str)).join(", ");
    if volumes.is_empty() { names } else { format!(", giving up {} volume(s): {names:.500}", volumes.len()) }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Remove {
    pub node: NodeName,
    /// Says that the machine is gone for good, so that it is neither drained nor reset.
    #[serde(default)]
    pub dead: bool,
    /// The PersistentVolumes that may be lost or stranded.
    #[serde(default, rename = "giveUpVolumes")]
    pub give_up_volumes: BTreeSet<String>,
    /// Calls back a node that is leaving, instead.
    #[serde(default)]
    pub cancel: bool,
}

impl Verb for Remove {
    const NAME: &str = "node-remove";
    const ABOUT: &str = "Take a node out of its cluster, revoke its credentials and free its name: {node, dead?, giveUpVolumes?, cancel?}";
    type Reply = Summary;

    fn audit(&self) -> Option<String> {
        let (node, dead) = (&self.node, if self.dead { "dead " } else { "" });
        Some(match self.cancel {
            true => format!("call off the removal of node {node}"),
            false => format!("remove {dead}node {node}{}", spell_given_up(&self.give_up_volumes)),
        })
    }

    async fn handle(self, controller: &Controller, _: &Name) -> Result<Summary, Failure> {
        match (self.cancel, self.dead) {
            (true, false) if self.give_up_volumes.is_empty() => call_back(controller, &self.node).await,
            (true, _) => Err(super::bad_request("with cancel, give only the node")),
            (false, true) => take_out(controller, &self.node, Leaving::Dead, &self.give_up_volumes).await,
            (false, false) => take_out(controller, &self.node, Leaving::Removed, &self.give_up_volumes).await,
        }
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Retain {
    pub node: NodeName,
    /// The PersistentVolumes that may be lost or stranded.
    #[serde(default, rename = "giveUpVolumes")]
    pub give_up_volumes: BTreeSet<String>,
}

impl Verb for Retain {
    const NAME: &str = "node-retain";
    const ABOUT: &str = "Take a node out of its cluster, and leave the machine as it is: {node, giveUpVolumes?}";
    type Reply = Summary;

    fn audit(&self) -> Option<String> {
        Some(format!("retain node {}{}", self.node, spell_given_up(&self.give_up_volumes)))
    }

    async fn handle(self, controller: &Controller, _: &Name) -> Result<Summary, Failure> {
        take_out(controller, &self.node, Leaving::Retained, &self.give_up_volumes).await
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Discard {
    /// Its host name, or the name of its VM.
    pub machine: NodeName,
    /// The PersistentVolumes that may be lost or stranded.
    #[serde(default, rename = "giveUpVolumes")]
    pub give_up_volumes: BTreeSet<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Discarded {
    pub cluster: Name,
    /// What the infrastructure calls it.
    pub vm: String,
}

impl Verb for Discard {
    const NAME: &str = "machine-delete";
    const ABOUT: &str =
        "Delete a VM that was retained, or that has not become a node of its cluster: {machine, giveUpVolumes?}";
    type Reply = Discarded;

    fn audit(&self) -> Option<String> {
        Some(format!("delete machine {}{}", self.machine, spell_given_up(&self.give_up_volumes)))
    }

    async fn handle(self, controller: &Controller, _: &Name) -> Result<Discarded, Failure> {
        let given = &self.machine;
        let owner = machine_named(&controller.observe(), given).map(|(cluster, _)| cluster.into());
        let volumes = Volumes::of(controller, owner).await;
        let _alone = controller.decide().await?;
        let observed = volumes.lay_over(controller.observe());
        let (mut cluster, name) = machine_named(&observed, given)
            .ok_or_else(|| super::not_found(format!("Slipway has made no machine {given}")))?;
        if let Some(why) = observed.frozen(&cluster.name) {
            return Err(not_now(why));
        } else if cluster.members.contains_key(name) {
            return Err(not_now(format!("{name} is a node of {}\nhelp: `slipway node remove {name}`", cluster.name)));
        }
        let was_a_node = cluster.made.machines[name].phase == VmPhase::Retained;
        plan::end_machine(&mut cluster, name);
        if was_a_node {
            // No more are made on it, so nothing need be kept of what is given up.
            let losses = plan::give_up_volumes(&mut cluster.clone(), &[name].into(), &self.give_up_volumes, &observed);
            plan::volume_refusal(&losses.map_err(not_now)?).map_or(Ok(()), |why| Err(not_now(why)))?;
        }
        let discarded = Discarded { cluster: cluster.name.clone(), vm: cluster.made.machines[name].order.name() };
        controller.store.clusters.put(&discarded.cluster, cluster).await?;
        Ok(discarded)
    }
}

fn machine_named<'a>(observed: &'a Observed, given: &NodeName) -> Option<(Cluster, &'a NodeName)> {
    observed.clusters.values().find_map(|cluster| {
        let (name, _) =
            cluster.made.machines.iter().find(|(name, vm)| *name == given || vm.order.name() == given.as_str())?;
        Some(((**cluster).clone(), name))
    })
}

async fn call_back(controller: &Controller, name: &NodeName) -> Result<Summary, Failure> {
    let _alone = controller.decide().await?;
    let observed = controller.observe();
    let node = find(&observed, name)?;
    let cluster = observed.cluster_of(name).ok_or_else(|| not_now(format!("{name} is in no cluster")))?;
    let change = plan::cancel_removal(cluster, name, &observed).map_err(not_now)?;
    reconcile::record(controller, cluster, &observed, change).await?;
    Ok(summary(&observed, name, node))
}

/// Stores the tombstone. The reconciler does the rest.
async fn take_out(
    controller: &Controller,
    name: &NodeName,
    how: Leaving,
    given_up: &BTreeSet<String>,
) -> Result<Summary, Failure> {
    let own = controller.store.clusters.all().into_values().find(|cluster| cluster.members.contains_key(name));
    let etcd = match own.as_ref().filter(|cluster| cluster.live && cluster.members[name].is_control_plane()) {
        Some(cluster) => fleet::etcd::look(controller, cluster).await,
        None => EtcdView::default(),
    };
    let volumes = Volumes::of(controller, own).await;
    let _alone = controller.decide().await?;
    let observed = volumes.lay_over(controller.observe());
    let node = find(&observed, name)?;
    match observed.cluster_of(name) {
        None if how == Leaving::Retained => return Err(not_now(format!("{name} is in no cluster"))),
        None => {}
        Some(cluster) => {
            let must_leave = how == Leaving::Retained || !node.can_be_dropped(cluster, &cluster.members[name]);
            if must_leave {
                plan::may_leave(cluster, name, how, &observed, &etcd).map_err(not_now)?;
            }
            let (is_drained, mut next) =
                (must_leave && how != Leaving::Dead, plan::with_tombstone(cluster, name, how, &observed));
            match plan::give_up_volumes(&mut next, &[name].into(), given_up, &observed) {
                Ok(losses) => plan::volume_refusal(&losses).map_or(Ok(()), |why| Err(not_now(why)))?,
                // A key can be revoked with no API server. A dead node then waits for its volumes to be listed.
                Err(_) if !is_drained => {}
                Err(why) => return Err(not_now(why)),
            }
            if is_drained {
                controller.store.clusters.put(&cluster.name, next).await?;
                return Ok(summary(&observed, name, node));
            }
            // Its tombstone follows from the revocation.
            if next.rollout != cluster.rollout {
                controller
                    .store
                    .clusters
                    .put(&cluster.name, Cluster { rollout: next.rollout, ..cluster.clone() })
                    .await?;
            }
        }
    }
    fleet::revoke_node(controller, name, &node.record).await?;
    fleet::finish_removals(controller).await?;
    Ok(summary(&observed, name, node))
}
