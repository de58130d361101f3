//! An existing ACK cluster's node pools. Each call blocks, looks first at what is there, and can be made again.

use std::{net::IpAddr, time::Duration};

use anyhow::{Context, Result, ensure};
use ipnet::IpNet;
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};
use slipway_messages::{Problem, values::printable};
use slipway_model::infrastructure::alibaba::{Product, is_id};

use super::client::{Call, Client, part};
use crate::http::{self, Task, counted_pages, wait_for};

pub(super) const PATIENCE: Duration = Duration::from_secs(1200);
const MAX_VSWITCHES: usize = 8;

pub struct Ack {
    pub(super) client: Client,
    pub(super) cluster_id: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct AckCluster {
    pub vpc_id: String,
    pub service_cidr: Vec<IpNet>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodePool {
    pub id: String,
    pub name: String,
    /// Instance types, in order of preference.
    pub flavors: Vec<String>,
    pub vswitches: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PoolNode {
    /// As Kubernetes calls it.
    pub name: String,
    pub address: Option<IpAddr>,
    /// If so, ACK does not release it.
    pub is_subscription: bool,
}

/// ACK writes null for what a node has not got yet.
#[derive(Deserialize)]
pub(super) struct Node {
    pub instance_id: Option<String>,
    node_name: Option<String>,
    ip_address: Option<Vec<String>>,
    instance_charge_type: Option<String>,
    pub state: Option<String>,
    pub error_message: Option<String>,
}

impl NodePool {
    pub(super) fn read(pool: &Value) -> Result<Self> {
        let list = |at| part::<Option<_>>(pool, at).map(Option::unwrap_or_default);
        Ok(Self {
            id: part(pool, "/nodepool_info/nodepool_id")?,
            name: part(pool, "/nodepool_info/name")?,
            flavors: list("/scaling_group/instance_types")?,
            vswitches: list("/scaling_group/vswitch_ids")?,
        })
    }
}

fn segment<'a>(id: &'a str, of: &str) -> Result<&'a str> {
    ensure!(is_id(id), "{id:?} is not the id of {of}");
    Ok(id)
}

/// Why a task failed, if it has.
pub(super) fn failure(task: &Value) -> Option<String> {
    let reason = ["code", "message"].iter().filter_map(|field| task["error"][field].as_str()).collect::<Vec<_>>();
    let reason = if reason.is_empty() { "ACK gives no reason".into() } else { printable(&reason.join(": ")) };
    matches!(task["state"].as_str(), Some("fail" | "failed")).then_some(reason)
}

impl Ack {
    pub(super) fn new(client: Client, cluster_id: &str) -> Result<Self> {
        Ok(Self { client, cluster_id: segment(cluster_id, "an ACK cluster")?.into() })
    }

    pub fn cluster(&self) -> Result<AckCluster> {
        let cluster = self.get("DescribeClusterDetail", "", json!({}))?;
        let ranges: String = part(&cluster, "/service_cidr")?;
        let service_cidr = ranges.split(',').map(|range| range.trim().parse()).collect::<Result<_, _>>();
        let service_cidr = service_cidr.with_context(|| format!("ACK gives {ranges:?} as the Service range"))?;
        Ok(AckCluster { vpc_id: part(&cluster, "/vpc_id")?, service_cidr })
    }

    /// All of them, a canary's too.
    pub fn pools(&self) -> Result<Vec<NodePool>> {
        self.listed_pools()?.iter().map(NodePool::read).collect()
    }

    /// Those that have a name yet.
    pub fn nodes(&self, pool_id: &str) -> Result<Vec<PoolNode>> {
        let named = |node: Node| {
            let address = node.ip_address.iter().flatten().find_map(|address| address.parse().ok());
            let is_subscription = node.instance_charge_type.as_deref() == Some("PrePaid");
            Some(PoolNode { name: node.node_name.filter(|name| !name.is_empty())?, address, is_subscription })
        };
        Ok(self.listed_nodes(pool_id)?.into_iter().filter_map(named).collect())
    }

    pub fn add_vswitch(&self, pool_id: &str, vswitch_id: &str) -> Result<()> {
        self.set_vswitch(pool_id, vswitch_id, true)
    }

    /// The pool's nodes in that vSwitch stay.
    pub fn remove_vswitch(&self, pool_id: &str, vswitch_id: &str) -> Result<()> {
        self.set_vswitch(pool_id, vswitch_id, false)
    }

    fn set_vswitch(&self, pool_id: &str, vswitch: &str, is_wanted: bool) -> Result<()> {
        let NodePool { name, mut vswitches, .. } = self.settled_pool(pool_id)?;
        let is_done = |listed: &[String]| listed.iter().any(|id| id == vswitch) == is_wanted;
        if is_done(&vswitches) {
            return Ok(());
        }
        // If its list cannot be read, what was written would replace it.
        ensure!(!vswitches.is_empty(), "the node pool {name} lists no vSwitch, so none can be added to it");
        ensure!(
            !is_wanted || vswitches.len() < MAX_VSWITCHES,
            Problem::new(format!("the node pool {name} has {MAX_VSWITCHES} vSwitches, and ACK allows no more"))
                .help("take one out of it")
        );
        vswitches.retain(|id| id != vswitch);
        vswitches.extend(is_wanted.then(|| vswitch.into()));
        let help = "help: give the pool another zone first, or delete it";
        ensure!(!vswitches.is_empty(), "{vswitch} is the only vSwitch of the node pool {name}\n{help}");

        let body = json!({"scaling_group": {"vswitch_ids": vswitches}});
        let answer = self.send("ModifyClusterNodePool", Method::PUT, &pool_path(pool_id)?, json!({}), Some(&body))?;
        self.await_task(&answer, &format!("change the node pool {name}"))?;
        ensure!(is_done(&self.settled_pool(pool_id)?.vswitches), "ACK took the change of {name}, but did not keep it");
        Ok(())
    }

    /// Releases nodes that are drained already. A name that the pool does not have is taken to be gone.
    pub fn remove_nodes(&self, pool_id: &str, node_names: &[String]) -> Result<()> {
        let pool = self.settled_pool(pool_id)?.name;
        let left = || {
            let mut nodes = self.listed_nodes(pool_id)?;
            nodes.retain(|node| node.node_name.as_ref().is_some_and(|name| node_names.contains(name)));
            anyhow::Ok(nodes)
        };
        let nodes = left()?;
        let prepaid = nodes.iter().filter(|node| node.instance_charge_type.as_deref() == Some("PrePaid"));
        let prepaid: Vec<_> = prepaid.filter_map(|node| node.node_name.as_deref()).collect();
        let help = "help: convert them to pay-as-you-go in the ECS console, or remove them yourself";
        ensure!(prepaid.is_empty(), "ACK does not release subscription nodes: {}\n{help}", prepaid.join(", "));

        let staying = nodes.iter().filter(|node| node.state.as_deref() != Some("removing"));
        let ids: Vec<_> = staying.filter_map(|node| node.instance_id.as_ref()).collect();
        if !ids.is_empty() {
            let query = json!({"instance_ids": json!(ids).to_string(), "release_node": true, "drain_node": false});
            let path = format!("{}/nodes", pool_path(pool_id)?);
            let answer = self.send("RemoveNodePoolNodes", Method::DELETE, &path, query, None)?;
            self.await_task(&answer, &format!("remove nodes from {pool}"))?;
        }
        wait_for(&format!("the nodes to leave {pool}"), PATIENCE, || Ok(left()?.is_empty().then_some(())))
    }

    /// `path` is below the cluster's.
    pub(super) fn send(
        &self,
        action: &str,
        method: Method,
        path: &str,
        query: Value,
        body: Option<&Value>,
    ) -> Result<Value> {
        let path = &format!("/clusters/{}{path}", self.cluster_id);
        self.client.call(&Call { product: Product::Cs, action, method, path, query: &query, body })
    }

    pub(super) fn get(&self, action: &str, path: &str, query: Value) -> Result<Value> {
        self.send(action, Method::GET, path, query, None)
    }

    pub(super) fn listed_pools(&self) -> Result<Vec<Value>> {
        part(&self.get("DescribeClusterNodePools", "/nodepools", json!({}))?, "/nodepools")
    }

    pub(super) fn pool(&self, id: &str) -> Result<Value> {
        self.get("DescribeClusterNodePoolDetail", &pool_path(id)?, json!({}))
    }

    /// Once no task is at work on it, such as one that an earlier process began.
    fn settled_pool(&self, id: &str) -> Result<NodePool> {
        wait_for(&format!("ACK to finish with the node pool {id}"), PATIENCE, || {
            let pool = self.pool(id)?;
            (!is_busy(&pool)).then(|| NodePool::read(&pool)).transpose()
        })
    }

    pub(super) fn listed_nodes(&self, pool_id: &str) -> Result<Vec<Node>> {
        // With an empty id, ACK would list every pool's.
        let pool_id = segment(pool_id, "a node pool")?;
        counted_pages("ACK's list of nodes", |page| {
            let query = json!({"nodepool_id": pool_id, "pageSize": 100, "pageNumber": page.number});
            let answer = self.get("DescribeClusterNodes", "/nodes", query)?;
            let total = part::<Option<_>>(&answer, "/page/total_count")?;
            let nodes = part::<Option<Vec<_>>>(&answer, "/nodes")?.unwrap_or_default();
            Ok((nodes, total.unwrap_or_default()))
        })
    }

    pub(super) fn task(&self, id: &str) -> Result<Value> {
        let (action, path) = ("DescribeTaskInfo", &format!("/tasks/{}", segment(id, "a task")?));
        self.client.call(&Call {
            product: Product::Cs,
            action,
            method: Method::GET,
            path,
            query: &json!({}),
            body: None,
        })
    }

    /// That which `answer` names, if any. The caller then looks at the result for itself.
    pub(super) fn await_task(&self, answer: &Value, aim: &str) -> Result<()> {
        let Some(id) = answer["task_id"].as_str().filter(|id| !id.is_empty()) else { return Ok(()) };
        let look = || {
            let task = self.task(id)?;
            Ok(failure(&task).map_or(if task["state"] == "success" { Task::Done } else { Task::Running }, Task::Failed))
        };
        http::await_task(&format!("the task {id}"), PATIENCE, look).with_context(|| format!("ACK failed to {aim}"))
    }
}

pub(super) fn pool_path(id: &str) -> Result<String> {
    Ok(format!("/nodepools/{}", segment(id, "a node pool")?))
}

pub(super) fn is_busy(pool: &Value) -> bool {
    matches!(pool["status"]["state"].as_str(), Some("scaling" | "removing" | "updating" | "deleting"))
}
