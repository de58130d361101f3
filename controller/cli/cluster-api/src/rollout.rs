//! How a pool's nodes are replaced and removed.

use crate::{field::Field, native::Native, pool::Pool};

const NO_REMEDIATION: &str =
    "has no effect: Slipway repairs one node at a time, where a MachineHealthCheck asks for it";
const OWN_PACE: &str = "has no effect: a rollout goes on when a node is Ready";
const OWN_NAMES: &str = "has no effect: a node has its slot's name, or the one that it enrolled with";
const OWN_ORDER: &str = "has no effect: Slipway chooses which nodes leave, and the plan names them";
const OWN_REMOVAL: &str = "has no effect: once a node is drained, its removal is tried until it is done";

/// Fields of the spec, and then of a Machine's, by their names in either version.
const OF_POOL: [(&[&str], &str); 6] = [
    (&["remediationStrategy", "remediation", "strategy.remediation"], NO_REMEDIATION),
    (&["minReadySeconds", "progressDeadlineSeconds", "revisionHistoryLimit"], OWN_PACE),
    (&["machineNamingStrategy", "machineNaming"], OWN_NAMES),
    (&["strategy.rollingUpdate.deletePolicy", "deletion.order"], OWN_ORDER),
    (&["rolloutAfter", "rollout.after"], "has no effect: a rollout begins when a setting changes"),
    (&["rolloutBefore", "rollout.before"], "has no effect: Slipway renews certificates in place"),
];
const OF_MACHINE: [(&[&str], &str); 3] = [
    (&["minReadySeconds", "readinessGates"], OWN_PACE),
    (&["nodeDeletionTimeout", "deletion.nodeDeletionTimeoutSeconds"], OWN_REMOVAL),
    (&["nodeVolumeDetachTimeout", "deletion.nodeVolumeDetachTimeoutSeconds"], OWN_REMOVAL),
];

pub struct Rollout {
    pub surge: Native,
    pub unavailable: Native,
    pub drain_timeout: Native,
}

pub fn read(pool: &Pool, has_machines: bool) -> Rollout {
    let spec = pool.object.spec();
    for (place, fields) in [(&spec, &OF_POOL[..]), (&pool.machine, &OF_MACHINE)] {
        fields.iter().for_each(|(paths, why)| paths.iter().for_each(|path| place.get(path).leave(*why)));
    }
    let strategy = spec.either(if pool.is_control_plane { "rolloutStrategy" } else { "strategy" }, "rollout.strategy");
    strategy.key("type").only("RollingUpdate", "Slipway rolls a change out by itself");
    let (surge, replicas) = (strategy.get("rollingUpdate.maxSurge"), pool.replicas.unwrap_or(1));
    // Cluster API rounds a surge up, and what may be unavailable down.
    let count = share(&surge, |percent| (percent * u64::from(replicas)).div_ceil(100));
    if !has_machines {
        surge.leave("has no effect: enrolled nodes are changed in place");
    } else if pool.is_control_plane && count.is_some_and(|count| count > 1) {
        surge.fault("expected 0 or 1: control planes are replaced one at a time");
    }
    let unavailable = if pool.is_control_plane { spec.nothing() } else { strategy.get("rollingUpdate.maxUnavailable") };
    let most = share(&unavailable, |percent| percent * u64::from(replicas) / 100);
    if most == Some(0) {
        unavailable.note("a change that is made in place still takes one node at a time");
    }
    let default = (!surge.is_given()).then_some(1);
    Rollout {
        surge: surge.gives(count.or(default)).unless(0),
        unavailable: unavailable.gives(most.filter(|most| *most > 1)),
        drain_timeout: drain_timeout(&pool.machine),
    }
}

fn share(field: &Field, resolve: impl Fn(u64) -> u64) -> Option<u32> {
    let text = field.text()?;
    let count = match text.strip_suffix('%') {
        Some(percent) => percent.parse::<u32>().ok().and_then(|percent| resolve(percent.into()).try_into().ok()),
        None => text.parse().ok(),
    };
    if count.is_none() {
        field.fault("expected a number of nodes, or a part of them such as 25%");
    }
    count
}

/// Zero is no limit.
fn drain_timeout(machine: &Field) -> Native {
    let (old, new) = (machine.key("nodeDrainTimeout"), machine.get("deletion.nodeDrainTimeoutSeconds"));
    match old.is_given() {
        true => old.gives(old.text().filter(|text| !text.chars().all(|c| "0hms".contains(c)))),
        false => new.gives(new.number().filter(|seconds| *seconds > 0).map(|seconds| format!("{seconds}s"))),
    }
}
