//! Which fields of a manifest changed, and which of them may not.

use serde_json::{Value, json};
use slipway_messages::{document::Fault, paths};

use super::Observed;
use crate::{manifest::Spec, store::records::Cluster};

/// Fields only, never values, which may be secret. Pools are matched by name.
pub fn changed_fields(old: &Spec, new: &Spec) -> Vec<String> {
    let mut fields = Vec::new();
    let without_pools = |spec: &Spec| json!(Spec { pools: Vec::new(), ..spec.clone() });
    compare("spec", &without_pools(old), &without_pools(new), &mut fields);
    for (field, pool) in new.all_pools().skip(1) {
        compare(&field, &json!(old.pool(pool.name())), &json!(pool), &mut fields);
    }
    if old.pools.iter().any(|pool| new.pool(pool.name()).is_none()) {
        fields.push("spec.pools".into());
    }
    fields
}

fn compare(field: &str, old: &Value, new: &Value, fields: &mut Vec<String>) {
    match (old, new) {
        _ if old == new => {}
        (Value::Object(before), Value::Object(after)) => {
            for key in after.keys().chain(before.keys().filter(|key| !after.contains_key(*key))) {
                compare(&format!("{field}.{key}"), &old[key], &new[key], fields);
            }
        }
        _ => fields.push(field.into()),
    }
}

/// The edits that cannot be carried out on the cluster as it stands.
pub fn refused_changes(old: &Cluster, new: &Spec, observed: &Observed) -> Vec<Fault> {
    let members = |pool: &str| {
        old.members.iter().filter(|(_, member)| member.pool == pool).map(|(name, _)| name).collect::<Vec<_>>()
    };
    let has_begun =
        |pool: &str| members(pool).iter().any(|name| observed.nodes.get(*name).is_some_and(|node| node.has_begun(old)));
    let (changed, mut faults) = (changed_fields(&old.spec, new), Vec::new());
    let mut fix = |prefix: &str, cause: &str| {
        let within =
            |field: &&String| field.strip_prefix(prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
        faults.extend(changed.iter().filter(within).map(|field| Fault::new(field, cause)));
    };

    let for_good = "this is fixed when a cluster is created";
    ["endpoint", "network"].iter().for_each(|field| fix(&format!("spec.{field}"), for_good));
    if has_begun(crate::manifest::CONTROL_PLANE) {
        fix("spec.kubernetesVersion", "upgrades are not supported");
        for field in ["clusterConfiguration", "kubeletConfiguration", "kubeProxyConfiguration"] {
            fix(&format!("spec.kubeadm.{field}"), "this cannot change once `kubeadm init` has run");
        }
    }
    for (field, _) in new.all_pools().filter(|(_, pool)| has_begun(pool.name())) {
        for setting in ["kubeletExtraArgs", "kubeletConfiguration", "patches"] {
            fix(&format!("{field}.{setting}"), "this cannot change once a node of the pool has joined");
        }
    }

    for pool in old.spec.pools.iter().filter(|pool| new.pool(pool.name()).is_none() && !members(pool.name()).is_empty())
    {
        faults.push(Fault::new("spec.pools", format!("the pool {} has nodes, so it cannot be left out", pool.name())));
    }
    for (field, pool) in new.all_pools() {
        let count = members(pool.name()).len();
        if usize::from(pool.replicas) < count {
            faults.push(Fault::new(
                format!("{field}.replicas"),
                format!("the pool has {count} nodes, and scaling down is not supported"),
            ));
        }
        let Some(before) = old.spec.pool(pool.name()).filter(|_| has_begun(pool.name())) else { continue };
        for (index, volume) in pool.volumes.iter().enumerate() {
            let (part, cause) = match before.volumes.iter().find(|known| known.mount_path == volume.mount_path) {
                Some(known) if known.format != volume.format => ("format", "a volume is never reformatted"),
                None if [paths::ETCD_DIR, paths::KUBELET_DIR, paths::CONTAINERD_DIR]
                    .iter()
                    .any(|dir| volume.mount_path.overlaps(dir)) =>
                {
                    ("mountPath", "running nodes use this directory, so it cannot be moved onto a volume now")
                }
                _ => continue,
            };
            faults.push(Fault::new(format!("{field}.volumes[{index}].{part}"), cause));
        }
    }
    faults
}
