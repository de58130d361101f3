//! Taking nodes out.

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
    fleet,
    plan::{self, EtcdView, Observed},
    store::records::{Cluster, Leaving, Member},
};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Remove {
    pub node: NodeName,
    /// Says that the machine is gone for good, so that it is neither drained nor reset.
    #[serde(default)]
    pub dead: bool,
}

impl Verb for Remove {
    const NAME: &str = "node-remove";
    const ABOUT: &str = "Take a node out of its cluster, revoke its credentials and free its name: {node, dead?}";
    type Reply = Summary;

    fn audit(&self) -> Option<String> {
        Some(format!("remove {}node {}", if self.dead { "dead " } else { "" }, self.node))
    }

    async fn handle(self, controller: &Controller, _: &Name) -> Result<Summary, Failure> {
        take_out(controller, &self.node, if self.dead { Leaving::Dead } else { Leaving::Removed }).await
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Retain {
    pub node: NodeName,
}

impl Verb for Retain {
    const NAME: &str = "node-retain";
    const ABOUT: &str = "Take a node out of its cluster, and leave the machine as it is: {node}";
    type Reply = Summary;

    fn audit(&self) -> Option<String> {
        Some(format!("retain node {}", self.node))
    }

    async fn handle(self, controller: &Controller, _: &Name) -> Result<Summary, Failure> {
        take_out(controller, &self.node, Leaving::Retained).await
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Discard {
    /// Its host name, or the name of its VM.
    pub machine: NodeName,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Discarded {
    pub cluster: Name,
    /// What the infrastructure calls it.
    pub vm: String,
}

impl Verb for Discard {
    const NAME: &str = "machine-delete";
    const ABOUT: &str = "Delete a VM that was retained, or that has not become a node of its cluster: {machine}";
    type Reply = Discarded;

    fn audit(&self) -> Option<String> {
        Some(format!("delete machine {}", self.machine))
    }

    async fn handle(self, controller: &Controller, _: &Name) -> Result<Discarded, Failure> {
        let (_alone, given) = (controller.decide().await?, &self.machine);
        let observed = controller.observe();
        let (mut cluster, name) = machine_named(&observed, given)
            .ok_or_else(|| super::not_found(format!("Slipway has made no machine {given}")))?;
        if let Some(why) = observed.frozen(&cluster.name) {
            return Err(not_now(why));
        } else if cluster.members.contains_key(name) {
            return Err(not_now(format!("{name} is a node of {}\nhelp: `slipway node remove {name}`", cluster.name)));
        }
        plan::end_machine(&mut cluster, name);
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

/// Stores the tombstone. The reconciler does the rest.
async fn take_out(controller: &Controller, name: &NodeName, how: Leaving) -> Result<Summary, Failure> {
    let is_its_control_plane = |member: Option<&Member>| member.is_some_and(|member| member.is_control_plane());
    let etcd = match controller
        .store
        .clusters
        .matching(|_, cluster| cluster.live && is_its_control_plane(cluster.members.get(name)))
        .values()
        .next()
    {
        Some(cluster) => fleet::etcd::look(controller, cluster).await,
        None => EtcdView::default(),
    };
    let _alone = controller.decide().await?;
    let observed = controller.observe();
    let (node, cluster) = (find(&observed, name)?, observed.cluster_of(name));
    let must_leave = match (cluster, how) {
        (None, Leaving::Retained) => return Err(not_now(format!("{name} is in no cluster"))),
        (cluster, _) => {
            cluster.filter(|cluster| how == Leaving::Retained || !node.can_be_dropped(cluster, &cluster.members[name]))
        }
    };
    must_leave.map_or(Ok(()), |cluster| plan::may_leave(cluster, name, how, &observed, &etcd)).map_err(not_now)?;
    if let Some(cluster) = must_leave.filter(|_| how != Leaving::Dead) {
        controller.store.clusters.put(&cluster.name, plan::with_tombstone(cluster, name, how, &observed)).await?;
    } else {
        fleet::revoke_node(controller, name, &node.record).await?;
        fleet::finish_removals(controller).await?;
    }
    Ok(summary(&observed, name, node))
}
