//! Keeps the routes to other nodes' pods in place, and in the file that restores them at boot.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use slipway_messages::{
    assignment::RoutesState,
    paths,
    routes::{Route, RouteChanges, Routes},
    values::Mode,
};
use tokio::sync::watch;

use super::off_thread;
use crate::{commands::Context, host::Host, service::Agent};

/// A network manager drops routes that are not its own when it reconfigures an interface.
const RECHECK: Duration = Duration::from_secs(60);

/// Nothing is journalled: after a restart the report names no routes, and the controller sends them again.
pub async fn follow(agent: &Arc<Agent>, mut next: watch::Receiver<Option<Routes>>) -> Result<()> {
    loop {
        tokio::time::timeout(RECHECK, next.changed()).await.ok();
        let cluster = agent.reporter.current().progress.cluster.as_ref().map(|cluster| cluster.uid);
        let routes = next.borrow_and_update().clone().filter(|routes| Some(routes.cluster) == cluster);
        let state = match routes {
            None => RoutesState::default(),
            Some(routes) => {
                let digest = routes.digest();
                let result = off_thread(agent, move |context| converge(context, routes)).await;
                RoutesState { digest, error: result.err().map(|error| format!("{error:#}")) }
            }
        };
        if agent.reporter.current().routes != state {
            agent.reporter.update(|report| report.routes = state);
        }
    }
}

/// Changes to another list than the one held are dropped. The report names that one, and the controller sends what fits.
pub fn change(held: &watch::Sender<Option<Routes>>, changes: &RouteChanges) {
    let changed = held.borrow().as_ref().and_then(|routes| routes.changed(changes));
    if changed.is_some() {
        held.send_replace(changed);
    }
}

fn converge(context: &Context, Routes { mut routes, zoned, .. }: Routes) -> Result<()> {
    let host = &context.host;
    let _alone = context.lock_changes()?;
    // A reset has taken the pod network away.
    if !host.is_live() || !host.exists(paths::CNI_CONFIG) {
        return Ok(());
    }
    let own: Vec<_> = host.nics().into_iter().flat_map(|nic| nic.addresses).collect();
    routes.retain(|route| own.iter().all(|address| address.addr() != route.via));
    routes.retain(|route| !zoned || own.iter().any(|subnet| subnet.contains(&route.via)));

    let batch = Host::route_batch(&routes);
    if host.read(paths::POD_NETWORK_ROUTES)?.as_deref() != Some(batch.as_bytes()) {
        host.write(paths::POD_NETWORK_ROUTES, batch.as_bytes(), Mode::PUBLIC)?;
    }
    let (wanted, present): (std::collections::HashSet<Route>, _) = (routes.into_iter().collect(), host.pod_routes()?);
    let (kept, stale): (Vec<Route>, Vec<Route>) = present.into_iter().partition(|route| wanted.contains(route));
    stale.iter().try_for_each(|route| host.remove_pod_route(route))?;
    if kept.len() < wanted.len() { host.run_route_batch(paths::POD_NETWORK_ROUTES) } else { Ok(()) }
}
