//! Enrolled nodes.

use std::collections::HashMap;

use slipway_messages::{
    Problem,
    facts::Facts,
    query::{self, LogsRequest, Refusal},
    values::{Name, NodeName, UnitName},
};
use slipway_model::{
    api::nodes::{Approve, Label, List, Listed, Logged, Logs, Named, Names, Show, Shown, Summary},
    manifest::{self, Labels},
    records::Node,
};
use slipway_planner::{Observed, ObservedNode, Presence};

use super::{Api, Failure, Handle, bad_request, not_found, not_now};
use crate::{
    fleet::{self, Fleet},
    paging::page,
};

const MAX_LABELS: usize = 64;

/// Far more than a node may be given. One that has more from before that limit must not break the list.
const MAX_LISTED_LABELS: usize = 1000;

/// The nodes that have each machine id and product UUID.
type Ids<'a> = HashMap<&'a str, Vec<&'a NodeName>>;

fn ids_of(node: &ObservedNode) -> impl Iterator<Item = &str> {
    node.facts().into_iter().flat_map(|facts| facts.machine_id.iter().chain(&facts.product_uuid)).map(String::as_str)
}

fn ids(observed: &Observed) -> Ids<'_> {
    let mut ids = Ids::new();
    for (name, node) in &observed.nodes {
        ids_of(node).for_each(|id| ids.entry(id).or_default().push(name));
    }
    ids
}

pub(super) fn summary(observed: &Observed, name: &NodeName, node: &ObservedNode) -> Summary {
    summary_with(&ids(observed), observed, name, node)
}

/// Without a look at every node's records.
pub(super) fn summary_of(fleet: &Fleet, name: &NodeName) -> Result<Summary, Failure> {
    let ids = |facts: &Facts| [facts.machine_id.clone(), facts.product_uuid.clone()];
    let [machine_id, product_uuid] =
        fleet.store.reports.get(name).map(|reported| ids(&reported.facts)).unwrap_or_default();
    let alike = fleet.store.reports.matching(|_, other| {
        (machine_id.is_some() && other.facts.machine_id == machine_id)
            || (product_uuid.is_some() && other.facts.product_uuid == product_uuid)
    });
    let observed = fleet.observe(alike.keys().take(2).chain([name]));
    Ok(summary(&observed, name, find(&observed, name)?))
}

fn summary_with(ids: &Ids, observed: &Observed, name: &NodeName, node: &ObservedNode) -> Summary {
    let (cluster, unknown) = (observed.cluster_of(name), Facts::default());
    let (member, facts) = (cluster.map(|cluster| &cluster.members[name]), node.facts().unwrap_or(&unknown));
    Summary {
        name: name.clone(),
        online: node.presence == Presence::Online,
        approved: node.record.approved,
        made: node.record.machine.is_some(),
        duplicated: node.duplicated,
        shares_ids_with: ids_of(node)
            .flat_map(|id| &ids[id])
            .find(|other| **other != name)
            .map(|other| (*other).clone()),
        keeps_etcd: !facts.kept_etcd.is_empty(),
        public_key: node.record.public_key.clone(),
        labels: node
            .record
            .labels
            .iter()
            .take(MAX_LISTED_LABELS)
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect(),
        cluster: cluster.map(|cluster| cluster.name.clone()),
        pool: member.map(|member| member.pool.clone()),
        enrolled_at: node.record.enrolled_at,
        addresses: member.map_or_else(
            || facts.nics.iter().flat_map(|nic| nic.addresses.clone()).collect(),
            |member| member.addresses.clone(),
        ),
        os: facts.os.name.clone(),
        cpus: facts.cpus,
        memory_bytes: facts.memory_bytes,
        virtualization: facts.virtualization.verdict,
    }
}

/// For those of a node, or of a token.
pub(super) fn check_labels(labels: &Labels) -> Result<(), Failure> {
    match labels.len() {
        ..=MAX_LABELS => Ok(()),
        count => Err(bad_request(format!("{count} labels pass the limit of {MAX_LABELS}"))),
    }
}

pub(super) fn unknown_node(name: &NodeName) -> Failure {
    not_found(Problem::new(format!("no node {name} is enrolled")).help("see `slipway node list`"))
}

pub(super) fn find<'a>(observed: &'a Observed, name: &NodeName) -> Result<&'a ObservedNode, Failure> {
    observed.nodes.get(name).ok_or_else(|| unknown_node(name))
}

impl Handle for List {
    async fn handle(self, api: &Api, _: &Name) -> Result<Listed, Failure> {
        let observed = api.fleet.observe_all();
        let ids = ids(&observed);
        let selected = observed.nodes.iter().filter(|(_, node)| manifest::matches(&self.selector, &node.record.labels));
        let (nodes, next) =
            page(selected.map(|(name, node)| summary_with(&ids, &observed, name, node)), self.after.as_ref(), |node| {
                &node.name
            });
        Ok(Listed { nodes, next })
    }
}

impl Handle for Names {
    async fn handle(self, api: &Api, _: &Name) -> Result<Named, Failure> {
        let selected = api.store.nodes.matching(|_, node| manifest::matches(&self.selector, &node.labels));
        let (nodes, next) = page(selected.into_keys(), self.after.as_ref(), |name| name);
        Ok(Named { nodes, next })
    }
}

impl Handle for Show {
    async fn handle(self, api: &Api, _: &Name) -> Result<Shown, Failure> {
        api.store.nodes.get(&self.node).ok_or_else(|| unknown_node(&self.node))?;
        let survey = fleet::survey(&api.fleet, vec![self.node.clone()]).await;
        let observed = survey.lay_over(api.fleet.observe_all());
        let node = find(&observed, &self.node)?;
        let steps = node.reported.iter().flat_map(|reported| reported.progress.steps.clone()).collect();
        let last_seen = match (node.presence, node.last_heard) {
            (Presence::Online, _) => None,
            (_, None) => {
                api.fleet.events.offline_since(&self.node).await.filter(|time| *time > node.record.enrolled_at)
            }
            (_, heard) => heard,
        };
        Ok(Shown {
            last_seen,
            answered: Some(survey.has_all_of(&self.node)),
            summary: summary(&observed, &self.node, node),
            facts: node.facts().cloned(),
            steps,
            drift: node.drift.clone(),
        })
    }
}

impl Handle for Logs {
    async fn handle(self, api: &Api, _: &Name) -> Result<Logged, Failure> {
        let Self { node, unit, lines } = self;
        api.store.nodes.get(&node).ok_or_else(|| unknown_node(&node))?;
        let unit = unit.as_deref().map(UnitName::or_service).transpose().map_err(bad_request)?;
        let request = serde_json::json!(LogsRequest { unit, lines }).to_string();
        match fleet::query::<LogsAnswer>(&api.fleet, &node, "logs", request).await {
            Some(LogsAnswer::Given(logs)) => Ok(Logged { lines: logs.lines }),
            Some(LogsAnswer::Refused(refusal)) => Err(not_now(format!("{node}: {}", refusal.error))),
            None => Err(not_now(format!("{node} does not answer"))),
        }
    }
}

#[derive(serde::Deserialize)]
#[serde(untagged)]
enum LogsAnswer {
    Given(query::Logs),
    Refused(Refusal),
}

impl Handle for Label {
    async fn handle(self, api: &Api, _: &Name) -> Result<Summary, Failure> {
        let alone = api.store.lock_fleet().await?;
        let node = api.store.nodes.get(&self.node).ok_or_else(|| unknown_node(&self.node))?;
        let labels: Labels =
            node.labels.clone().into_iter().filter(|(key, _)| !self.remove.contains(key)).chain(self.set).collect();
        // A node that is over the limit can always be brought nearer to it.
        if labels.len() > node.labels.len() || manifest::spell(&labels).len() > manifest::spell(&node.labels).len() {
            check_labels(&labels)?;
        }
        api.store.nodes.put(&self.node, Node { labels, ..(*node).clone() }).await?;
        api.fleet.node_changed(&self.node);
        drop(alone);
        summary_of(&api.fleet, &self.node)
    }
}

impl Handle for Approve {
    async fn handle(self, api: &Api, _: &Name) -> Result<Summary, Failure> {
        let (alone, name) = (api.store.lock_fleet().await?, &self.node);
        let node = api.store.nodes.get(name).ok_or_else(|| unknown_node(name))?;
        if self.key.is_some_and(|key| key != node.public_key) {
            return Err(not_now(format!(
                "{name} was enrolled with another key, {}, so it is not approved",
                node.public_key
            )));
        }
        api.store.nodes.put(name, Node { approved: true, ..(*node).clone() }).await?;
        api.fleet.node_changed(name);
        drop(alone);
        summary_of(&api.fleet, name)
    }
}
