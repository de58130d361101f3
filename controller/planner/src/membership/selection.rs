//! Which enrolled nodes a pool may take. Only labels count, since they alone come from an operator: a node chooses its
//! own name, and reports its own addresses.

use slipway_messages::values::NodeName;
use slipway_model::manifest::{self, CONTROL_PLANE, Labels, Pool, Spec};

fn role(value: &str) -> Labels {
    [("role".parse().expect("a key"), value.parse().expect("a value"))].into()
}

/// Why the pool may not take a node with these labels, if it may not.
pub fn refusal(spec: &Spec, pool: &Pool, name: &NodeName, labels: &Labels) -> Option<String> {
    let own = if labels.is_empty() { "none".into() } else { manifest::spell(labels) };
    if !manifest::matches(&pool.selector, labels) {
        Some(format!("its labels ({own}) do not match {}", manifest::spell(&pool.selector)))
    } else if !pool.is_control_plane() {
        None
    } else if pool.selector.is_empty() {
        (!manifest::matches(&role(CONTROL_PLANE), labels)).then(|| {
            format!(
                "its labels ({own}) lack role={CONTROL_PLANE}, so it is not given the CA keys; \
                 if this machine is to have them, `slipway node label {name} role={CONTROL_PLANE}`"
            )
        })
    } else {
        is_meant_as_worker(spec, &pool.selector, labels).then(|| {
            format!("its labels ({own}) are those of a worker, so it is not given the CA keys; narrow the selector, or relabel it")
        })
    }
}

/// The control plane takes such a node only when there is no other, whatever their names.
pub fn is_last_choice(spec: &Spec, pool: &Pool, labels: &Labels) -> bool {
    let selects = |other: &Pool| !other.selector.is_empty() && manifest::matches(&other.selector, labels);
    pool.is_control_plane() && spec.pools.iter().any(selects)
}

/// A wide selector, such as `site=a`, also matches the workers there, and their names would then decide.
fn is_meant_as_worker(spec: &Spec, selector: &Labels, labels: &Labels) -> bool {
    let is_narrower = |other: &Labels| other.len() > selector.len() && manifest::matches(selector, other);
    let says_so = manifest::matches(&role("worker"), labels) && !manifest::matches(&role("worker"), selector);
    says_so || spec.pools.iter().any(|pool| is_narrower(&pool.selector) && manifest::matches(&pool.selector, labels))
}
