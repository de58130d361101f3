//! Taking nodes out.

use std::collections::BTreeSet;

use slipway_messages::values::{Name, NodeName};
use slipway_model::{
    api::{
        leaving::{Discard, Discarded, Remove, Retain},
        nodes::Summary,
    },
    records::Leaving,
    role::UserRole,
};
use slipway_planner::{Cancellation, EtcdView, Order};

use super::{
    Api, Failure, Handle, bad_request, nodes, not_found, not_now,
    orders::{Ordering, Volumes},
};
use crate::fleet;

impl Handle for Remove {
    async fn handle(self, api: &Api, user: &Name) -> Result<Summary, Failure> {
        match (self.cancel, self.dead) {
            (true, false) if self.give_up_volumes.is_empty() => call_back(api, &self.node, user).await,
            (true, _) => Err(bad_request("with cancel, give only the node")),
            (false, true)
                if is_whole_control_plane(api, &self.node) && api.store.role_of(user) != Some(UserRole::Admin) =>
            {
                let why = format!(
                    "{} is the only control plane. Only a restore could follow, so that is for an administrator",
                    self.node
                );
                Err(Failure(slipway_messages::query::Error::new(403, why)))
            }
            (false, true) => take_out(api, &self.node, Leaving::Dead, self.give_up_volumes, user).await,
            (false, false) => take_out(api, &self.node, Leaving::Removed, self.give_up_volumes, user).await,
        }
    }
}

impl Handle for Retain {
    async fn handle(self, api: &Api, user: &Name) -> Result<Summary, Failure> {
        take_out(api, &self.node, Leaving::Retained, self.give_up_volumes, user).await
    }
}

impl Handle for Discard {
    async fn handle(self, api: &Api, user: &Name) -> Result<Discarded, Failure> {
        let given = &self.machine;
        let found = api.store.clusters.all().into_values().find_map(|cluster| {
            let (name, vm) = cluster
                .provisioned
                .machines
                .iter()
                .find(|(name, vm)| *name == given || vm.order.name() == given.as_str())?;
            Some((name.clone(), Discarded { cluster: cluster.name.clone(), vm: vm.order.name() }))
        });
        let (machine, discarded) = found.ok_or_else(|| not_found(format!("Slipway has made no machine {given}")))?;
        let ordering =
            Ordering { volumes: Volumes::of(api, &discarded.cluster).await, ..Ordering::new(&discarded.cluster, user) };
        ordering.give(api, Order::DeleteMachine { machine, given_up: self.give_up_volumes }).await?;
        Ok(discarded)
    }
}

fn is_whole_control_plane(api: &Api, node: &NodeName) -> bool {
    api.store
        .cluster_of(node)
        .is_some_and(|cluster| cluster.live && !cluster.deleting && cluster.is_only_control_plane(node))
}

fn in_no_cluster(name: &NodeName) -> Failure {
    not_now(format!("{name} is in no cluster"))
}

async fn call_back(api: &Api, name: &NodeName, user: &Name) -> Result<Summary, Failure> {
    let summary = nodes::summary_of(&api.fleet, name)?;
    let cluster = summary.cluster.as_ref().ok_or_else(|| in_no_cluster(name))?;
    Ordering::new(cluster, user).give(api, Order::Cancel(Cancellation::Removal(name.clone()))).await?;
    Ok(summary)
}

async fn take_out(
    api: &Api,
    name: &NodeName,
    how: Leaving,
    given_up: BTreeSet<String>,
    user: &Name,
) -> Result<Summary, Failure> {
    // Under this lock, no cluster can take a node that is free.
    let alone = api.store.lock_fleet().await?;
    let summary = nodes::summary_of(&api.fleet, name)?;
    let Some(cluster) = api.store.cluster_of(name) else {
        if how == Leaving::Retained {
            return Err(in_no_cluster(name));
        }
        let node = api.store.nodes.get(name).ok_or_else(|| nodes::unknown_node(name))?;
        fleet::revoke_node(&api.fleet, name, &node).await?;
        fleet::finish_removals(&api.fleet).await?;
        return Ok(summary);
    };
    drop(alone);

    let etcd = match cluster.live && cluster.members[name].is_control_plane() {
        true => fleet::etcd::look(&api.fleet, &cluster).await,
        false => EtcdView::default(),
    };
    let ordering = Ordering { volumes: Volumes::of(api, &cluster.name).await, ..Ordering::new(&cluster.name, user) };
    ordering.give(api, Order::Remove { node: name.clone(), how, given_up, etcd }).await?;
    Ok(summary)
}
