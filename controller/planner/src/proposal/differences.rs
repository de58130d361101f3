//! Which fields of a manifest changed, and which of them may not.

use ipnet::IpNet;
use serde_json::{Value, json};
use slipway_messages::{
    document::{Fault, is_within},
    values::NodeName,
};
use slipway_model::{
    manifest::{InstallFrom, Plugin, Spec},
    records::{Cluster, Member, settings_in},
};

use crate::{
    Observed, ObservedNode,
    membership::{addresses, leftovers},
};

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
    let (changed, mut faults) = (changed_fields(&old.spec, new), Vec::new());
    let mut fix = |prefix: &str, cause: &str| {
        let within = changed.iter().filter(|field| is_within(field, prefix));
        faults.extend(within.map(|field| Fault::new(field, cause)));
    };

    let for_good = "this is fixed when a cluster is created";
    for field in ["podCIDR", "serviceCIDR", "nodeCIDRs", "nodeMaskSize", "nodeMaskSizeIPv6", "dnsDomain"] {
        fix(&format!("spec.network.{field}"), for_good);
    }
    if new.network.plugin == Plugin::Bridge {
        fix("spec.network.plugin", "a cluster cannot change over to the default pod network");
    } else if !old.provisioned.zones.is_empty() {
        fix("spec.network.plugin", "the infrastructure routes the pod network of a cluster with zones, so it stays");
    }
    faults.extend(refused_version(old, new, observed).map(|cause| Fault::new("spec.kubernetesVersion", cause)));

    faults.extend(crate::machines::refused_changes(old, new));
    for pool in old.spec.pools.iter().filter(|pool| new.pool(pool.name()).is_none() && !members(pool.name()).is_empty())
    {
        let help = match old.is_as_found() {
            true => "to rename it, `slipway release` the cluster, import it again, and edit the name before you apply",
            false => "apply `replicas: 0` for it first, which resets them",
        };
        faults.push(Fault::new("spec.pools", format!("the pool {} has nodes; {help}", pool.name())));
    }
    for (name, member) in old.members.iter().filter(|(_, member)| member.leaving.is_none()) {
        let Some(node) = observed.nodes.get(name) else { continue };
        let volumes = if node.has_begun(old) { refused_volumes(old, new, name) } else { Vec::new() };
        let is_upgrade = old.spec.kubernetes_version != new.kubernetes_version;
        let cgroups = new
            .pool(&member.pool)
            .zip(node.facts())
            .filter(|_| is_upgrade)
            .and_then(|(pool, facts)| leftovers::cgroup_v1(new, pool, facts));
        let cgroups = cgroups.map(|fault| Fault::new("spec.kubernetesVersion", format!("{name}: {fault}")));
        for fault in volumes.into_iter().chain(cgroups).chain(refused_address(old, new, name, member, node)) {
            if !faults.contains(&fault) {
                faults.push(fault);
            }
        }
    }
    faults
}

/// Until kubeadm has begun, any version will do.
fn refused_version(old: &Cluster, new: &Spec, observed: &Observed) -> Option<String> {
    let begun = old.members.iter().filter(|(_, member)| member.leaving.is_none()).filter_map(|(name, member)| {
        let node = observed.nodes.get(name).filter(|node| node.has_begun(old))?;
        Some((name, member, node.assigned_in(old)?.kubernetes_version()?))
    });
    let (begun, wanted): (Vec<_>, _) = (begun.collect(), &new.kubernetes_version);
    let (name, _, newest) = begun.iter().max_by_key(|(.., version)| version.numbers())?;
    // One that is being upgraded may yet be rolled back.
    let proven = begun.iter().filter_map(|(name, ..)| {
        Some(settings_in(&observed.nodes[*name].assigned_in(old)?.proven())?.kubernetes_version.clone())
    });
    let oldest = proven.chain([old.uploaded.kubernetes_version.clone()]);
    let oldest = oldest.min_by_key(|version| version.numbers())?;
    let cannot_install = |member: &Member| {
        [new, &old.spec].iter().any(|spec| spec.install.from == InstallFrom::Preinstalled)
            || member.architecture.is_none()
    };
    if wanted.numbers() < newest.numbers() {
        Some(format!("{name} has {newest}, and Kubernetes cannot be downgraded"))
    } else if wanted.minor() > oldest.minor() + 1 {
        let next = oldest.minor() + 1;
        Some(format!(
            "the cluster has {oldest}, and a minor version cannot be skipped; bring all of it to v1.{next} first"
        ))
    } else {
        let (name, ..) = begun.iter().find(|(_, member, version)| *version != wanted && cannot_install(member))?;
        Some(format!(
            "{name} must get its programs from Slipway to be upgraded; first set install.from to upstream or bundle, and apply that"
        ))
    }
}

fn refused_volumes(old: &Cluster, new: &Spec, name: &NodeName) -> Vec<Fault> {
    let member = &old.members[name];
    let Some((pool_field, pool)) = new.all_pools().find(|(_, pool)| pool.name() == member.pool) else {
        return Vec::new();
    };
    let (before, after) = (old.settings_of(name, member), new.pool_for(name, pool));
    let own = new.node(name).map(|(index, settings)| (format!("spec.nodes[{index}]"), &settings.volumes));
    let faults = after.volumes.iter().filter_map(|volume| {
        let (part, cause) = match before.volumes.iter().find(|known| known.mount_path == volume.mount_path) {
            Some(known) if known.format != volume.format => ("format", "a volume is never reformatted"),
            Some(known) if known.luks.is_some() != volume.luks.is_some() => ("luks", "a volume is never reformatted"),
            _ => return None,
        };
        let mut places = own.clone().into_iter().chain([(pool_field.clone(), &pool.volumes)]);
        places.find_map(|(field, volumes)| {
            let index = volumes.iter().position(|given| given == volume)?;
            Some(Fault::new(format!("{field}.volumes[{index}].{part}"), cause))
        })
    });
    faults.collect()
}

fn refused_address(old: &Cluster, new: &Spec, name: &NodeName, member: &Member, node: &ObservedNode) -> Option<Fault> {
    let field = new.node(name).map_or("spec.nodes".into(), |(index, _)| format!("spec.nodes[{index}]"));
    let statics = |spec: &Spec| -> Vec<IpNet> {
        spec.node(name)
            .iter()
            .flat_map(|(_, settings)| &settings.interfaces)
            .flat_map(|interface| &interface.addresses)
            .map(|address| address.0)
            .collect()
    };
    let given = new.node(name).and_then(|(_, settings)| settings.address);
    let is_moved = given.is_some_and(|given| member.plain_addresses().all(|address| address != given));
    let is_dropped =
        member.addresses.iter().any(|address| statics(&old.spec).contains(address) && !statics(new).contains(address));
    if is_dropped && !is_moved {
        let cause =
            format!("{name} uses the address {}; first give it another `address`, and apply that", member.address());
        return Some(Fault::new(field, cause));
    }
    let interfaces = |spec: &Spec| spec.node(name).map(|(_, settings)| settings.interfaces.clone()).unwrap_or_default();
    if interfaces(&old.spec) == interfaces(new) {
        return None;
    }
    let facts = node.facts()?;
    addresses::nics(new, name, facts).err().map(|cause| Fault::new(format!("{field}.interfaces"), cause))
}
