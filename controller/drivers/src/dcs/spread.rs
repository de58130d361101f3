//! Keeps a pool's VMs on different hosts, by one DRS rule in each compute cluster.

use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, ensure};
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};
use slipway_messages::Problem;
use slipway_model::infrastructure::{Machine, Owner, Spread};

use super::{
    api::Api,
    inventory::{self, Named},
    vm::Vm,
};

const KEEP_APART: u8 = 2;
const DELETE: u8 = 0;
const MODIFY: u8 = 1;
const CREATE: u8 = 2;

/// A rule's members are written whole, so two writers would lose one another's.
static WRITING: Mutex<()> = Mutex::new(());

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Scheduling {
    is_enable_drs: bool,
    drs_setting: Rules,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rules {
    drs_rules: Vec<Rule>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Rule {
    rule_index: u64,
    rule_name: String,
    #[serde(default)]
    vms: Vec<Member>,
}

#[derive(Deserialize)]
struct Member {
    urn: String,
}

/// The name of the pool's rule, and the mark by which its VMs are found.
pub fn group(machine: &Machine) -> String {
    format!("{}{}", prefix(&machine.owner), machine.pool)
}

/// No name has a dot, so no other owner's rules begin like this.
fn prefix(owner: &Owner) -> String {
    format!("{owner}.")
}

fn members(api: &Api, machine: &Machine, cluster_urn: &str) -> Result<Vec<Vm>> {
    let group = group(machine);
    let mut vms = Vm::list(api, false, ("group", &group))?;
    vms.retain(|vm| vm.group.as_ref() == Some(&group) && vm.cluster_urn.as_deref() == Some(cluster_urn));
    Ok(vms)
}

fn count_hosts(api: &Api, cluster: &Named) -> Result<usize> {
    Ok(inventory::hosts(api, ("scope", &cluster.urn))?.len())
}

/// Whether one more machine can be kept apart from the others, if it must be.
pub fn check(api: &Api, machine: &Machine, cluster_urn: Option<&str>) -> Result<()> {
    if machine.template.spread != Some(Spread::Required) {
        return Ok(());
    }
    let cluster = inventory::clusters(api)?.into_iter().find(|cluster| Some(cluster.urn.as_str()) == cluster_urn);
    let cluster =
        cluster.context(Problem::new("the machine would be in no compute cluster").help("name one in `placement`"))?;
    let name = &cluster.name;
    ensure!(
        api.get::<Scheduling>(&cluster.uri)?.is_enable_drs,
        Problem::new(format!("DRS is off in the compute cluster {name}")).help("turn it on, or write `preferred`")
    );
    let (hosts, vms) = (count_hosts(api, &cluster)?, members(api, machine, &cluster.urn)?.len());
    ensure!(
        vms < hosts,
        Problem::new(format!("the compute cluster {name} has {hosts} hosts, and the pool has {vms} VMs there already"))
            .help("add a host, roll with `maxSurge: 0`, or write `preferred`")
    );
    Ok(())
}

/// Makes the pool's rules list the VMs that it has now.
pub fn update(api: &Api, machine: &Machine) -> Result<()> {
    let Some(spread) = machine.template.spread else { return Ok(()) };
    let (_alone, name) = (WRITING.lock().unwrap_or_else(PoisonError::into_inner), group(machine));
    for cluster in inventory::clusters(api)? {
        let scheduling: Scheduling = api.get(&cluster.uri)?;
        let rule = scheduling.drs_setting.drs_rules.iter().find(|rule| rule.rule_name == name);
        let mut vms = members(api, machine, &cluster.urn)?;
        // Each of these updates the rule itself, once DCS has finished with it.
        vms.retain(|vm| !["creating", "shutting-down"].contains(&vm.status.as_str()));
        if vms.len() < 2 {
            rule.map(|rule| delete(api, &cluster, rule)).transpose()?;
            continue;
        }
        let is_listed = |rule: &Rule, vm: &Vm| rule.vms.iter().any(|member| member.urn == vm.urn);
        let is_current =
            rule.is_some_and(|rule| rule.vms.len() == vms.len() && vms.iter().all(|vm| is_listed(rule, vm)));
        // DCS has no rule that it may break, so a preference is only stated while it can be met.
        if is_current
            || !scheduling.is_enable_drs
            || (spread == Spread::Preferred && vms.len() > count_hosts(api, &cluster)?)
        {
            continue;
        }
        let vms: Vec<_> = vms.iter().map(|vm| json!({"urn": vm.urn, "name": vm.name})).collect();
        let mut change = json!({"operationType": CREATE, "ruleName": name, "ruleType": KEEP_APART, "vms": vms});
        if let Some(rule) = rule {
            (change["operationType"], change["ruleIndex"]) = (MODIFY.into(), rule.rule_index.into());
        }
        write(api, &cluster, change)?;
    }
    Ok(())
}

pub fn clear(api: &Api, owner: &Owner) -> Result<()> {
    for cluster in inventory::clusters(api)? {
        let rules = api.get::<Scheduling>(&cluster.uri)?.drs_setting.drs_rules;
        for rule in rules.iter().filter(|rule| rule.rule_name.starts_with(&prefix(owner))) {
            delete(api, &cluster, rule)?;
        }
    }
    Ok(())
}

fn delete(api: &Api, cluster: &Named, rule: &Rule) -> Result<()> {
    write(api, cluster, json!({"operationType": DELETE, "ruleIndex": rule.rule_index}))
}

fn write(api: &Api, cluster: &Named, change: Value) -> Result<()> {
    api.change(Method::PUT, &cluster.uri, Some(&json!({"drsSetting": {"drsRules": [change]}})))
        .with_context(|| format!("cannot change the DRS rules of the compute cluster {}", cluster.name))
}
