//! A MachineHealthCheck, as the `repair` of the pools whose Machines it selects.

use slipway_messages::values::Period;

use crate::{
    field::Field,
    native::{Native, map},
    objects::{Object, Objects},
    pool::Pool,
};

const PAUSED: &str = "cluster.x-k8s.io/paused";
const ONLY_READY: &str = "has no effect: Slipway repairs a node whose Node is not Ready";

/// One for each pool, absent where no check selects it.
pub fn read(objects: &Objects, cluster: &Object, pools: &[Pool]) -> Vec<Native> {
    let mut repairs: Vec<Option<Native>> = pools.iter().map(|_| None).collect();
    for check in objects.of_kind("MachineHealthCheck") {
        let spec = check.take().spec();
        spec.key("clusterName").required().only(cluster.name, "the file has no other Cluster");
        spec.get("selector.matchExpressions").refuse("only matchLabels is read");
        let wanted = spec.get("selector.matchLabels").entries();
        let wanted = Vec::from_iter(wanted.iter().map(|(key, value)| (*key, value.text().unwrap_or_default())));
        let is_selected = |pool: &Pool| wanted.iter().all(|(key, value)| label(pool, cluster, key) == Some(value));
        let Some(repair) = repair(&spec) else { continue };
        if let Some((_, paused)) =
            check.root.get("metadata.annotations").entries().into_iter().find(|(key, _)| *key == PAUSED)
        {
            paused.leave("the check is paused, so no pool gets a repair from it");
            continue;
        }
        if !pools.iter().any(is_selected) {
            spec.key("selector").note("selects no Machine of this file, so the check has no effect");
        }
        for (_, place) in pools.iter().zip(&mut repairs).filter(|(pool, _)| is_selected(pool)) {
            if place.replace(repair.clone()).is_some() {
                spec.key("selector")
                    .fault("another MachineHealthCheck selects these Machines too, and a pool has one repair");
            }
        }
    }
    repairs.into_iter().map(|repair| map! {"repair": repair}).collect()
}

/// As the pool's Machines would have it.
fn label<'a>(pool: &Pool<'a, '_>, cluster: &Object<'a>, key: &str) -> Option<&'a str> {
    match (key.strip_prefix("cluster.x-k8s.io/"), pool.is_control_plane) {
        (Some("cluster-name"), _) => Some(cluster.name),
        (Some("control-plane"), true) => Some(""),
        (Some("control-plane-name"), true) | (Some("deployment-name"), false) => Some(pool.object.name),
        _ => pool
            .metadata
            .key("labels")
            .children()
            .into_iter()
            .find(|(own, _)| *own == key)
            .map(|(_, value)| value.peek()),
    }
}

fn repair(spec: &Field) -> Option<Native> {
    spec.either("nodeStartupTimeout", "checks.nodeStartupTimeoutSeconds")
        .leave("has no effect: a machine that never joins is named by `slipway status`, and is not made again");
    spec.get("checks.unhealthyMachineConditions").leave(ONLY_READY);
    spec.key("unhealthyMachineConditions").leave(ONLY_READY);
    // Without these it would do more than its author has allowed.
    spec.either("remediationTemplate", "remediation.templateRef")
        .refuse("Slipway runs no remediation of another's; remove this");
    spec.either("unhealthyRange", "remediation.triggerIf.unhealthyInRange")
        .refuse("give only the most that may be unhealthy");
    let most = spec.either("maxUnhealthy", "remediation.triggerIf.unhealthyLessThanOrEqualTo");
    let limit = most.copy();

    let conditions = spec.either("unhealthyConditions", "checks.unhealthyNodeConditions");
    let timeouts = conditions.items().into_iter().filter_map(|condition| {
        if condition.key("type").peek() != "Ready" {
            condition.leave(ONLY_READY);
            return None;
        }
        condition.key("type").settle();
        condition.key("status").one_of(&["False", "Unknown"]);
        let timeout = condition.either("timeout", "timeoutSeconds").required();
        let text = timeout.text()?;
        let period = text.parse().map(Period::seconds).or_else(|_| text.parse::<Period>());
        period.map_err(|cause| timeout.fault(cause)).ok().map(|period| (period, timeout))
    });
    // One time holds for both of Ready's states, and the longer repairs no node sooner than was asked.
    let after = timeouts.max_by(|a, b| a.0.duration().cmp(&b.0.duration()));
    let Some((after, field)) = after.filter(|_| !["0", "0%"].contains(&most.peek())) else {
        spec.note("has no effect: it lets no node be repaired for not being Ready");
        return None;
    };
    spec.note("a node is restarted and rebooted before it is replaced");
    Some(spec.gives(map! {"after": field.gives(after.to_string()), "maxUnhealthy": limit}))
}
