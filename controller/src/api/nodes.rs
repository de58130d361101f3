//! Enrolled nodes.

use std::collections::{BTreeSet, HashMap};

use ipnet::IpNet;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::{
    assignment::Step,
    facts::{Facts, Verdict},
    query::Finding,
    values::{Name, NodeName},
};

use super::{Failure, Verb, bad_request, not_found, not_now, page};
use crate::{
    controller::Controller,
    fleet,
    manifest::{self, Key, Labels},
    plan::{Observed, ObservedNode, Presence},
    store::records::Node,
};

const MAX_LABELS: usize = 64;
/// Far more than a node may be given. One that has more from before that limit must not break the list.
const MAX_LISTED_LABELS: usize = 1000;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub name: NodeName,
    pub online: bool,
    pub approved: bool,
    /// Whether a driver made it.
    pub made: bool,
    /// Whether two live machines hold its key.
    pub twinned: bool,
    /// Another node with the same machine id or product UUID.
    pub shares_ids_with: Option<NodeName>,
    /// Whether it holds etcd's data that a reset or a restore has moved aside.
    #[serde(default)]
    pub keeps_etcd: bool,
    pub public_key: String,
    pub labels: Labels,
    pub cluster: Option<Name>,
    pub pool: Option<String>,
    pub enrolled_at: Timestamp,
    pub addresses: Vec<IpNet>,
    pub os: String,
    pub cpus: u32,
    pub memory_bytes: u64,
    pub virtualization: Verdict,
}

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

fn summary_with(ids: &Ids, observed: &Observed, name: &NodeName, node: &ObservedNode) -> Summary {
    let (cluster, unknown) = (observed.cluster_of(name), Facts::default());
    let (member, facts) = (cluster.map(|cluster| &cluster.members[name]), node.facts().unwrap_or(&unknown));
    Summary {
        name: name.clone(),
        online: node.presence == Presence::Online,
        approved: node.record.approved,
        made: node.record.machine.is_some(),
        twinned: node.twinned,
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
    not_found(format!("no node {name} is enrolled\nhelp: see `slipway node list`"))
}

pub(super) fn find<'a>(observed: &'a Observed, name: &NodeName) -> Result<&'a ObservedNode, Failure> {
    observed.nodes.get(name).ok_or_else(|| unknown_node(name))
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct List {
    #[serde(default)]
    pub selector: Labels,
    pub after: Option<NodeName>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Listed {
    pub nodes: Vec<Summary>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<NodeName>,
}

impl Verb for List {
    const NAME: &str = "node-list";
    const ABOUT: &str = "List enrolled nodes: {selector?, after?}";
    type Reply = Listed;

    async fn handle(self, controller: &Controller, _: &Name) -> Result<Listed, Failure> {
        let observed = controller.observe();
        let ids = ids(&observed);
        let selected = observed.nodes.iter().filter(|(_, node)| manifest::matches(&self.selector, &node.record.labels));
        let (nodes, next) =
            page(selected.map(|(name, node)| summary_with(&ids, &observed, name, node)), self.after.as_ref(), |node| {
                &node.name
            });
        Ok(Listed { nodes, next })
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Names {
    #[serde(default)]
    pub selector: Labels,
    pub after: Option<NodeName>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Named {
    pub nodes: Vec<NodeName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<NodeName>,
}

impl Verb for Names {
    const NAME: &str = "node-names";
    const ABOUT: &str = "Name enrolled nodes, which is quicker than to list them: {selector?, after?}";
    type Reply = Named;

    async fn handle(self, controller: &Controller, _: &Name) -> Result<Named, Failure> {
        let selected = controller.store.nodes.matching(|_, node| manifest::matches(&self.selector, &node.labels));
        let (nodes, next) = page(selected.into_keys(), self.after.as_ref(), |name| name);
        Ok(Named { nodes, next })
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Show {
    pub node: NodeName,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Shown {
    #[serde(flatten)]
    pub summary: Summary,
    /// Fresh if the node is online, and otherwise as it last reported them.
    pub facts: Option<Facts>,
    pub steps: Vec<Step>,
    pub drift: Vec<Finding>,
}

impl Verb for Show {
    const NAME: &str = "node-show";
    const ABOUT: &str = "Show a node's facts, commands and drift: {node}";
    type Reply = Shown;

    async fn handle(self, controller: &Controller, _: &Name) -> Result<Shown, Failure> {
        controller.store.nodes.get(&self.node).ok_or_else(|| unknown_node(&self.node))?;
        let observed = fleet::survey(controller, vec![self.node.clone()]).await.lay_over(controller.observe());
        let node = find(&observed, &self.node)?;
        let steps = node.reported.iter().flat_map(|reported| reported.progress.steps.clone()).collect();
        Ok(Shown {
            summary: summary(&observed, &self.node, node),
            facts: node.facts().cloned(),
            steps,
            drift: node.drift.clone(),
        })
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Label {
    pub node: NodeName,
    #[serde(default)]
    pub set: Labels,
    #[serde(default)]
    pub remove: BTreeSet<Key>,
}

impl Verb for Label {
    const NAME: &str = "node-label";
    const ABOUT: &str = "Change the labels that selectors match: {node, set?, remove?}";
    type Reply = Summary;

    fn audit(&self) -> Option<String> {
        let removed: String = self.remove.iter().map(|key| format!(" {key}-")).collect();
        Some(format!("label {} {}{removed}", self.node, manifest::spell(&self.set)))
    }

    async fn handle(self, controller: &Controller, _: &Name) -> Result<Summary, Failure> {
        let _alone = controller.decide().await?;
        let node = controller.store.nodes.get(&self.node).ok_or_else(|| unknown_node(&self.node))?;
        let labels: Labels =
            node.labels.clone().into_iter().filter(|(key, _)| !self.remove.contains(key)).chain(self.set).collect();
        // A node that is over the limit can always be brought nearer to it.
        if labels.len() > node.labels.len() || manifest::spell(&labels).len() > manifest::spell(&node.labels).len() {
            check_labels(&labels)?;
        }
        controller.store.nodes.put(&self.node, Node { labels, ..(*node).clone() }).await?;
        let observed = controller.observe();
        Ok(summary(&observed, &self.node, find(&observed, &self.node)?))
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Approve {
    pub node: NodeName,
    /// The key that the machine printed when it joined. If given, no other is approved.
    pub key: Option<String>,
}

impl Verb for Approve {
    const NAME: &str = "node-approve";
    const ABOUT: &str = "Let a node whose token required approval be given work: {node, key?}";
    type Reply = Summary;

    fn audit(&self) -> Option<String> {
        Some(format!("approve node {}", self.node))
    }

    async fn handle(self, controller: &Controller, _: &Name) -> Result<Summary, Failure> {
        let (_alone, name) = (controller.decide().await?, &self.node);
        let node = controller.store.nodes.get(name).ok_or_else(|| unknown_node(name))?;
        if self.key.is_some_and(|key| key != node.public_key) {
            return Err(not_now(format!(
                "{name} was enrolled with another key, {}, so it is not approved",
                node.public_key
            )));
        }
        controller.store.nodes.put(name, Node { approved: true, ..(*node).clone() }).await?;
        let observed = controller.observe();
        Ok(summary(&observed, name, find(&observed, name)?))
    }
}
