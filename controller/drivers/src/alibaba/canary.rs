//! A temporary ACK node pool of one node, by which a new zone is proved.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use reqwest::Method;
use serde_json::{Value, json};
use slipway_messages::{Problem, values::printable};
use slipway_model::infrastructure::Power;
use uuid::Uuid;

use super::{
    ack::{Ack, NodePool, PATIENCE, failure, is_busy, pool_path},
    calls::at_most_one,
    client::part,
    disks::CloudDisk,
    instances::unless_in_another_state,
};
use crate::http::{counted_pages, wait_for};

/// The key of the node's label and taint, and of its instance's tag.
const MARK: &str = "slipway.dev/canary";

/// What a canary takes from its model. The rest is about billing, scaling, placement, or access to databases.
const MACHINE: [&str; 21] = [
    "data_disks",
    "disk_init",
    "image_id",
    "image_type",
    "instance_metadata_options",
    "key_pair",
    "login_as_non_root",
    "platform",
    "ram_role_name",
    "security_group_id",
    "security_group_ids",
    "security_hardening_os",
    "soc_enabled",
    "system_disk_categories",
    "system_disk_category",
    "system_disk_encrypt_algorithm",
    "system_disk_encrypted",
    "system_disk_kms_key_id",
    "system_disk_performance_level",
    "system_disk_provisioned_iops",
    "system_disk_size",
];
const KUBELET: [&str; 7] =
    ["cms_enabled", "cpu_policy", "node_name_mode", "pre_user_data", "runtime", "runtime_version", "user_data"];
/// How the tags begin that the cloud and its autoscalers set themselves.
const CLOUDS_TAGS: [&str; 5] = ["ack.", "acs:", "aliyun", "k8s.aliyun.com", "k8s.io/"];

impl Ack {
    /// Returns once ACK says that its node runs. After a failure the pool stays, for [`Ack::delete_canary`].
    pub fn create_canary(&self, name: &str, like_pool_id: &str, vswitch_id: &str, flavor: &str) -> Result<()> {
        let mut found = at_most_one(self.canaries(name)?, &format!("the node pool {name}"))?;
        if found.take_if(|pool| pool["status"]["state"] == "deleting").is_some() {
            self.delete_canary(name)?;
        }
        let id = if let Some(pool) = found {
            let NodePool { id, vswitches, .. } = NodePool::read(&pool)?;
            ensure!(vswitches == [vswitch_id], "the canary {name} is in {}, not {vswitch_id}", vswitches.join(", "));
            id
        } else {
            let order = order(name, &self.pool(like_pool_id)?, vswitch_id, flavor, &self.tag(name));
            let answer = self.send("CreateClusterNodePool", Method::POST, "/nodepools", json!({}), Some(&order))?;
            self.await_task(&answer, &format!("start the canary {name}"))?;
            part(&answer, "/nodepool_id")?
        };
        self.await_node(name, &id)
    }

    /// What ECS shows of the canary's instance, or what is wrong with it. The outer error says nothing of the zone.
    pub fn inspect_canary(&self, name: &str, like_pool_id: &str) -> Result<Result<Vec<String>, String>> {
        let pool = at_most_one(self.canaries(name)?, &format!("the node pool {name}"))?;
        let pool = NodePool::read(&pool.with_context(|| format!("the node pool {name} is gone"))?)?;
        let id = self.listed_nodes(&pool.id)?.into_iter().find_map(|node| node.instance_id);
        let id = id.with_context(|| format!("the node pool {name} has no node"))?;
        let instances = self.client.instances(json!({"InstanceIds": json!([id]).to_string()}))?;
        let instance = instances.iter().find(|instance| instance.instance_id == id);
        let instance = instance.with_context(|| format!("ECS does not list the instance {}", printable(&id)))?;
        if let Some(address) = instance.public_address() {
            return Ok(Err(format!("it has the public address {}", printable(address))));
        }
        let encryption = judge_encryption(&self.client.system_disk_of(instance)?, &self.pool(like_pool_id)?);
        Ok(encryption.map(|proof| vec!["it has no public address".into(), proof]))
    }

    /// Returns once neither the pool nor its instance is listed.
    pub fn delete_canary(&self, name: &str) -> Result<()> {
        let mut asked = BTreeSet::new();
        wait_for(&format!("the node pool {name} to go"), PATIENCE, || {
            let pools = self.canaries(name)?;
            for pool in pools.iter().filter(|pool| !is_busy(pool)) {
                let id = NodePool::read(pool)?.id;
                if asked.insert(id.clone()) {
                    let query = json!({"force": true});
                    let answer = self.send("DeleteClusterNodepool", Method::DELETE, &pool_path(&id)?, query, None)?;
                    self.await_task(&answer, &format!("delete the canary {name}"))?;
                }
            }
            Ok(pools.is_empty().then_some(()))
        })?;

        // With the pool gone, only its tag leads to an instance that ACK has left behind.
        let tag = self.tag(name);
        wait_for(&format!("the instance of {name} to go"), PATIENCE, || {
            let mut left = self.client.instances(json!({"Tag": [{"Key": MARK, "Value": tag}]}))?;
            left.retain(|instance| instance.has_tag(MARK, &tag));
            for instance in left.iter().filter(|instance| instance.power() != Power::Changing) {
                unless_in_another_state(self.client.release(instance, true))?;
            }
            Ok(left.is_empty().then_some(()))
        })
    }

    fn tag(&self, name: &str) -> String {
        format!("{}/{name}", self.cluster_id)
    }

    /// The pools of that name, which must all be canaries.
    fn canaries(&self, name: &str) -> Result<Vec<Value>> {
        let mut pools = self.listed_pools()?;
        pools.retain(|pool| pool["nodepool_info"]["name"] == name);
        for pool in &pools {
            let mut labels = pool["kubernetes_config"]["labels"].as_array().into_iter().flatten();
            let is_marked = labels.any(|label| label["key"] == MARK && label["value"] == name);
            ensure!(
                is_marked,
                Problem::new(format!("the node pool {name} is not a canary of Slipway's")).help("rename that pool")
            );
        }
        Ok(pools)
    }

    /// The process that was told the task's id may be dead, so a failure is sought among all of the cluster's tasks.
    fn await_node(&self, name: &str, pool_id: &str) -> Result<()> {
        let mut read = BTreeSet::new();
        wait_for(&format!("the node of the canary {name}"), PATIENCE, || {
            for node in self.listed_nodes(pool_id)? {
                match node.state.as_deref() {
                    Some("running") => return Ok(Some(())),
                    Some("failed") => {
                        bail!("the canary {name} failed: {}", printable(&node.error_message.unwrap_or_default()))
                    }
                    _ => {}
                }
            }
            for listed in self.tasks()? {
                let (Some(id), Some(reason)) = (listed["task_id"].as_str(), failure(&listed)) else { continue };
                if read.insert(id.to_owned()) && self.task(id)?["target"]["id"] == pool_id {
                    bail!("ACK failed to start the canary {name}, in the task {id}: {reason}");
                }
            }
            Ok(None)
        })
    }

    fn tasks(&self) -> Result<Vec<Value>> {
        counted_pages("ACK's list of tasks", |page| {
            let answer =
                self.get("DescribeClusterTasks", "/tasks", json!({"page_size": 50, "page_number": page.number}))?;
            let total = part::<Option<_>>(&answer, "/page_info/total_count")?;
            Ok((part::<Option<_>>(&answer, "/tasks")?.unwrap_or_default(), total.unwrap_or_default()))
        })
    }
}

/// An account may encrypt every disk, so one that is encrypted where its model asks for nothing is no fault.
fn judge_encryption(disk: &CloudDisk, model: &Value) -> Result<String, String> {
    let group = &model["scaling_group"];
    let pool = printable(model["nodepool_info"]["name"].as_str().unwrap_or_default());
    let wanted = group["system_disk_kms_key_id"].as_str().filter(|key| !key.is_empty()).map(printable);
    let key = if disk.kms_key_id.is_empty() { "the default key".into() } else { printable(&disk.kms_key_id) };
    match (group["system_disk_encrypted"] == true, disk.encrypted, wanted) {
        (true, false, _) => Err(format!("its system disk is not encrypted, and those of {pool} are")),
        (true, true, Some(wanted)) if wanted != key => {
            Err(format!("its system disk is encrypted with {key}, and those of {pool} with {wanted}"))
        }
        (_, true, _) => Ok(format!("its system disk is encrypted with {key}")),
        (false, false, _) => Ok(format!("its system disk is not encrypted, and {pool} does not ask for that")),
    }
}

/// Those of the fields that are set. ACK describes the others with empty values, which it need not accept.
fn copy(from: &Value, fields: &[&str]) -> Value {
    let unset = [json!(null), json!(""), json!(0), json!([]), json!({})];
    fields.iter().map(|field| (*field, from[field].clone())).filter(|(_, value)| !unset.contains(value)).collect()
}

/// A list of keys and values, less those that `is_left_out`, and with the canary's mark.
fn marked(list: &Value, value: &str, is_left_out: impl Fn(&str) -> bool) -> Value {
    let is_kept = |pair: &&Value| pair["key"].as_str().is_some_and(|key| key != MARK && !is_left_out(key));
    let kept = list.as_array().into_iter().flatten().filter(is_kept).cloned();
    kept.chain([json!({"key": MARK, "value": value})]).collect()
}

fn order(name: &str, model: &Value, vswitch: &str, flavor: &str, tag: &str) -> Value {
    let mut group = copy(&model["scaling_group"], &MACHINE);
    group["vswitch_ids"] = json!([vswitch]);
    group["instance_types"] = json!([flavor]);
    group["desired_size"] = json!(1);
    group["instance_charge_type"] = json!("PostPaid");
    group["spot_strategy"] = json!("NoSpot");
    group["tags"] =
        marked(&model["scaling_group"]["tags"], tag, |key| CLOUDS_TAGS.iter().any(|start| key.starts_with(start)));
    let takes_password = !model["scaling_group"]["image_type"].as_str().is_some_and(|os| os.contains("ContainerOS"));
    if group.get("key_pair").is_none() && takes_password {
        // ACK wants one or the other, and does not give the model's password back. Nobody needs this one.
        group["login_password"] = json!(format!("Aa1{}", &Uuid::new_v4().simple().to_string()[..27]));
    }

    let mut kubelet = copy(&model["kubernetes_config"], &KUBELET);
    kubelet["labels"] = marked(&model["kubernetes_config"]["labels"], name, |_| false);
    kubelet["taints"] = json!([{"key": MARK, "value": name, "effect": "NoSchedule"}]);

    let mut info = copy(&model["nodepool_info"], &["resource_group_id"]);
    info["name"] = json!(name);
    json!({
        "nodepool_info": info, "scaling_group": group, "kubernetes_config": kubelet, "auto_scaling": {"enable": false},
        "node_config": copy(&model["node_config"], &["kubelet_configuration"]),
    })
}
