//! Orders for a running cluster, apart from its manifest.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::Context;
use futures::{StreamExt, future::join_all, stream};
use jiff::Timestamp;
use slipway_messages::{
    Problem,
    assignment::Assignment,
    link::verb,
    query::Checked,
    values::{Name, NodeName, Period},
};
use slipway_model::{
    api::rollouts::{self, Adopt, Adopted, Batches, DEFAULT_MAINTENANCE_TIMEOUT, Maintain, Maintaining, Ordered},
    manifest, pki,
    records::{Author, Cluster, Maintenance, Recurrence},
};
use slipway_planner::{Cancellation, Order};

use super::{Api, Failure, Handle, bad_request, clusters::find, not_found, not_now, orders::Ordering, runs};
use crate::fleet;

const SHORTEST_SCHEDULE: Period = Period::seconds(60);

impl Handle for Maintain {
    async fn handle(self, api: &Api, user: &Name) -> Result<Maintaining, Failure> {
        let mut nodes = runs::targets(api, &self.nodes, &self.selector, self.all)?;
        self.command.iter().try_for_each(runs::check_script)?;
        let (reboots, timeout) = (self.reboot != Some(false), self.timeout.unwrap_or(DEFAULT_MAINTENANCE_TIMEOUT));
        if self.command.is_none() && !reboots {
            return Err(bad_request("with no command and no reboot there is nothing to do"));
        } else if self.if_required && !reboots {
            return Err(bad_request("ifRequired is about the reboot, and there is none"));
        } else if self.every.is_some_and(|every| every < SHORTEST_SCHEDULE) {
            return Err(bad_request(format!("the least for every is {SHORTEST_SCHEDULE}")));
        }
        let of_node = self.nodes.first().and_then(|name| api.store.cluster_of(name));
        let old = find(api, self.cluster.as_ref().or(of_node.as_ref().map(|cluster| &cluster.name)))?;
        let is_staying = |name: &NodeName| old.members.get(name).is_some_and(|member| member.leaving.is_none());
        nodes.retain(|name| is_staying(name) || self.nodes.contains(name));
        if nodes.is_empty() {
            return Err(not_found(format!("no node of {} matches {}", old.name, manifest::spell(&self.selector))));
        }
        // A script may be what fixes a node, so after one only its agent can tell.
        let program = self.command.as_ref().and_then(|script| script.expose().split(' ').next()?.parse().ok());
        if let Some(name) = program.filter(|name: &NodeName| old.members.contains_key(name)) {
            let help = "put commas between nodes; if it is a program, give its path";
            return Err(bad_request(
                Problem::new(format!("the command begins with {name}, which is a node")).help(help),
            ));
        }
        let (id, author, Self { unchecked, if_required, .. }) = (uuid::Uuid::new_v4(), Some(Author::now(user)), &self);
        let (script, unchecked, if_required) = (self.command.clone(), *unchecked, *if_required);
        let mut work = Maintenance { id, script, timeout, reboots, unchecked, if_required, nodes, author };
        let is_released = |name: &&NodeName| api.store.reports.get(name).is_some_and(|own| own.agent.is_outdated());
        if work.is_new_to_agents()
            && let Some(name) = work.nodes.iter().find(is_released)
        {
            let flag = if unchecked { "--unchecked" } else { "--if-required" };
            return Err(not_now(format!("the agent of {name} knows no {flag}; run `slipway agent upgrade` first")));
        }
        let mut unanswered = Vec::new();
        if if_required && work.script.is_none() {
            let survey = fleet::survey_facts(&api.fleet, work.nodes.iter().cloned().collect()).await;
            let observed = survey.lay_over(api.fleet.observe(&work.nodes));
            let is_concerned = |name: &NodeName| {
                !is_staying(name)
                    || observed.nodes.get(name).and_then(|node| node.facts()).is_some_and(|facts| work.concerns(facts))
            };
            let (concerned, others): (BTreeSet<_>, _) = work.nodes.iter().cloned().partition(is_concerned);
            work.nodes = concerned;
            unanswered.extend(others.into_iter().filter(|name| !survey.has_facts_of(name)));
        }
        if reboots && work.script.is_none() && !unchecked {
            refuse_doomed_reboots(api, &work.nodes).await?;
        }

        let answer = Maintaining {
            cluster: old.name.clone(),
            pools: batches(&old, &work.nodes),
            window_opens: old.spec.maintenance_window.as_ref().and_then(|window| window.opens_after(Timestamp::now())),
            replaces: self.every.and(old.rollout.recurrence.as_ref()).map(ToString::to_string),
            unanswered,
        };
        let order = match self.every {
            Some(every) => {
                let work = Maintenance { nodes: self.nodes, ..work };
                Order::Schedule(Recurrence {
                    work,
                    selector: self.selector,
                    every,
                    next: Some(Timestamp::now()),
                    has_begun: false,
                })
            }
            None if work.nodes.is_empty() => return Ok(answer),
            None => Order::Maintain(work),
        };
        Ordering { dry_run: self.dry_run, ..Ordering::new(&old.name, user) }.give(api, order).await?;
        Ok(answer)
    }
}

fn batches(cluster: &Cluster, nodes: &BTreeSet<NodeName>) -> Vec<Batches> {
    let pools = cluster.spec.all_pools().map(|(_, pool)| Batches {
        pool: pool.name().into(),
        nodes: cluster.staying(pool.name()).map(|(name, _)| name.clone()).filter(|name| nodes.contains(name)).collect(),
        max_unavailable: pool.max_unavailable.of(pool.replicas()),
    });
    pools.filter(|batches| !batches.nodes.is_empty()).collect()
}

/// So that no node is drained for a reboot that its agent would then refuse.
async fn refuse_doomed_reboots(api: &Api, nodes: &BTreeSet<NodeName>) -> Result<(), Failure> {
    let examine = |name: NodeName| async move {
        let checked = fleet::query::<Checked>(&api.fleet, &name, "check", r#"{"check":"reboot"}"#.into()).await;
        let faults = checked.into_iter().flat_map(|checked| checked.checks).flat_map(|check| check.faults);
        fleet::limits::findings(faults.collect()).iter().map(|fault| format!("\n  {name}: {fault}")).collect::<String>()
    };
    match stream::iter(nodes.clone()).map(examine).buffered(512).collect::<String>().await {
        faults if faults.is_empty() => Ok(()),
        faults => Err(not_now(format!(
            "these would not come back from a reboot:{faults}\nhelp: fix that, or pass --unchecked"
        ))),
    }
}

async fn order(api: &Api, cluster: Option<Name>, order: Order, user: &Name) -> Result<Ordered, Failure> {
    let cluster = find(api, cluster.as_ref())?.name.clone();
    Ordering::new(&cluster, user).give(api, order).await?;
    Ok(Ordered { cluster })
}

impl Handle for rollouts::Pause {
    async fn handle(self, api: &Api, user: &Name) -> Result<Ordered, Failure> {
        order(api, self.cluster, Order::Pause, user).await
    }
}

impl Handle for rollouts::Resume {
    async fn handle(self, api: &Api, user: &Name) -> Result<Ordered, Failure> {
        order(api, self.cluster, Order::Resume, user).await
    }
}

impl Handle for rollouts::Retry {
    async fn handle(self, api: &Api, user: &Name) -> Result<Ordered, Failure> {
        order(api, self.cluster, Order::Retry, user).await
    }
}

impl Handle for rollouts::Now {
    async fn handle(self, api: &Api, user: &Name) -> Result<Ordered, Failure> {
        order(api, self.cluster, Order::IgnoreWindow, user).await
    }
}

impl Handle for rollouts::CancelMaintenance {
    async fn handle(self, api: &Api, user: &Name) -> Result<Ordered, Failure> {
        order(api, self.cluster, Order::Cancel(Cancellation::Maintenance), user).await
    }
}

impl Handle for rollouts::RotateKey {
    async fn handle(self, api: &Api, user: &Name) -> Result<Ordered, Failure> {
        order(api, self.cluster, Order::RotateKey(pki::random_key()), user).await
    }
}

impl Handle for rollouts::RotateCa {
    async fn handle(self, api: &Api, user: &Name) -> Result<Ordered, Failure> {
        let old = find(api, self.cluster.as_ref())?;
        let cluster = old.name.clone();
        let successors = tokio::task::spawn_blocking(move || old.keys.authorities.successors());
        let order = Order::RotateCa(successors.await.context("cannot make keys")??.into());
        Ordering { dry_run: self.dry_run, ..Ordering::new(&cluster, user) }.give(api, order).await?;
        Ok(Ordered { cluster })
    }
}

impl Handle for Adopt {
    async fn handle(self, api: &Api, user: &Name) -> Result<Adopted, Failure> {
        let old = find(api, Some(&self.cluster))?;
        let observed = api.fleet.observe([]);
        let ahead = observed.nodes.keys().filter(|name| old.members.contains_key(*name));
        let answers = join_all(ahead.map(async |name| {
            let held =
                fleet::ask::<Option<Assignment>>(&api.fleet, name, verb::RECALL, &(), Duration::from_secs(20)).await;
            Some((name.clone(), held.ok()??))
        }));
        let held: BTreeMap<_, _> = answers.await.into_iter().flatten().collect();
        let taken = held.keys().cloned().collect();
        let (decision, _) = Ordering::new(&old.name, user).give(api, Order::Adopt(held.clone())).await?;
        let adopted = decision.record().context("an adoption has a record")?;
        let dropped = old.members.keys().filter(|name| !adopted.members.contains_key(*name)).cloned().collect();
        let has_retired_cas = slipway_planner::has_lost_cas(adopted, held.values());
        Ok(Adopted { cluster: self.cluster, taken, dropped, has_retired_cas })
    }
}
