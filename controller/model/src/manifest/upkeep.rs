//! What Slipway or a program may do to a pool with no edit of the manifest.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::values::Period;

use super::{Findings, Pool, Spec, values::Share};

/// A kubelet that restarts is back sooner.
const SOONEST: Period = Period::seconds(30);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct RepairPolicy {
    /// For how long a Node must not have been Ready.
    pub after: Period,
    /// While more of the pool than this is unhealthy, none of it is repaired.
    #[serde(default = "two_fifths")]
    pub max_unhealthy: Share,
}

fn two_fifths() -> Share {
    Share::Percent(40)
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Autoscale {
    pub min: u16,
    pub max: u16,
}

impl Autoscale {
    pub fn allows(self, replicas: u16) -> bool {
        (self.min..=self.max).contains(&replicas)
    }

    fn nearest(self, replicas: u16) -> u16 {
        replicas.min(self.max).max(self.min)
    }
}

impl Pool {
    /// The most that it may have with this manifest.
    pub fn most_replicas(&self) -> u16 {
        self.autoscale.map_or(self.replicas(), |range| range.max)
    }
}

impl Spec {
    pub fn set_replicas(&mut self, pool: &str, replicas: u16) {
        let all = std::iter::once(&mut self.control_plane).chain(&mut self.pools);
        all.filter(|own| own.name() == pool).for_each(|own| own.replicas = Some(replicas));
    }

    /// A pool that a program sizes keeps the size that it has in `old`. Its `replicas` is only what it begins with.
    pub fn keep_scaled_sizes(&mut self, old: Option<&Spec>) {
        for pool in &mut self.pools {
            let (Some(range), had) = (pool.autoscale, old.and_then(|old| old.pool(pool.name()))) else { continue };
            pool.replicas = match had {
                Some(had) if had.autoscale.is_some() || pool.replicas.is_none() => Some(range.nearest(had.replicas())),
                _ => pool.replicas.or(Some(range.min)),
            };
        }
    }
}

pub(super) fn check(pool: &Pool, findings: &mut Findings) {
    if pool.repair.is_some_and(|repair| repair.after < SOONEST) {
        findings.fault(
            "repair.after",
            format!("give at least {SOONEST}, or a kubelet that restarts would be taken for dead"),
        );
    }
    match pool.autoscale {
        Some(_) if pool.is_control_plane() => {
            findings.fault("autoscale", "only a pool of workers is scaled by a program")
        }
        Some(Autoscale { min, max }) if min > max => {
            findings.fault("autoscale.min", format!("this is more than max, {max}"))
        }
        Some(range @ Autoscale { min, max }) if pool.replicas.is_some_and(|replicas| !range.allows(replicas)) => {
            findings.fault("replicas", format!("autoscale allows from {min} to {max}"))
        }
        _ => {}
    }
}
