//! A machine that has enrolled becomes a member, by the same rules as any other node.

use slipway_messages::{Problem, values::NodeName};
use slipway_model::{
    infrastructure::Disk,
    records::{Cluster, Member, Vm},
};

use super::Pass;
use crate::{
    Observed,
    membership::fitness::{self, Identities},
};

/// Why a machine is no member yet.
pub enum Outside {
    Enrolling,
    /// It may yet become fit.
    Unfit(Problem),
    /// It never will.
    Wrong(Problem),
}

pub fn try_to_admit(pass: &mut Pass, name: &NodeName) {
    if let Ok(mut member) = admit(&pass.cluster, name, pass.observed) {
        pass.cluster.revision += 1;
        (member.since, member.revision) = (pass.cluster.revision, pass.cluster.revision);
        pass.note(Some(name), format!("it is a member of {}", member.pool));
        pass.cluster.members.insert(name.clone(), member);
    }
}

pub fn admit(cluster: &Cluster, name: &NodeName, observed: &Observed) -> Result<Member, Outside> {
    let vm = &cluster.provisioned.machines[name];
    if let Some(why) = misplaced(vm).map(Problem::from).or_else(|| mistakable(vm)) {
        return Err(Outside::Wrong(why));
    }
    let node = observed.nodes.get(name).filter(|node| node.record.machine == Some(vm.order.id));
    let node = node.filter(|node| node.reported.is_some()).ok_or(Outside::Enrolling)?;
    let pool = cluster.spec.pool(&vm.order.pool).ok_or_else(|| Outside::Wrong("its pool is gone".into()))?;
    let mut others = Identities::default();
    cluster.members.iter().for_each(|(name, member)| others.add(name, member, observed));
    let (member, disks) = fitness::assess(cluster, pool, name, node, &others)
        .map_err(|reasons| Outside::Unfit(reasons.join("\n").into()))?;

    let was_used = |path| cluster.provisioned.disks.get(name).is_some_and(|disk| disk.used.contains(path));
    if let Some(disk) = disks.iter().find(|disk| disk.will_format && was_used(&disk.mount_path)) {
        return Err(Outside::Unfit(Problem::new(format!("its persistent disk for {} has held a volume, and the one that it has now is blank", disk.mount_path)).help("attach the old disk again; or, to begin with an empty one, remove the disk from `persistentDisks` and apply, and then add it back")));
    }
    Ok(Member { pod_ranges: vm.order.pod_ranges.clone(), ..member })
}

fn misplaced(vm: &Vm) -> Option<String> {
    let (asked, found) = (vm.order.zone.as_ref()?, vm.found.as_ref()?);
    match (&found.zone, vm.order.subnet.zip(found.address)) {
        (Some(zone), _) if zone != asked => Some(format!("it was asked for in zone {asked}, and is in zone {zone}")),
        (None, _) if vm.order.subnet.is_some() => Some("the driver does not say which zone it is in".into()),
        (_, Some((subnet, address))) if !subnet.contains(&address) => {
            Some(format!("its address {address} is not in {subnet}, the range of zone {asked}"))
        }
        _ => None,
    }
}

/// A persistent volume on a disk that is deleted with the machine would be lost.
fn mistakable(vm: &Vm) -> Option<Problem> {
    let is_unnamed = |disk: &&Disk| vm.found.as_ref().is_none_or(|found| !found.disks.contains_key(&disk.mount_path));
    let (persistent, own) = (&vm.order.slot.persistent_disks, &vm.order.template.disks);
    persistent.iter().filter(is_unnamed).find_map(|disk| {
        let is_alike = |other: &&Disk| {
            other.mount_path != disk.mount_path && other.size.0.abs_diff(disk.size.0) <= other.size.max(disk.size).0 / 5
        };
        let other = own.iter().chain(persistent).filter(is_unnamed).find(is_alike)?;
        Some(
            Problem::new(format!(
                "the driver cannot tell the disks for {} and {} apart",
                disk.mount_path, other.mount_path
            ))
            .help("make their sizes differ by over 20%"),
        )
    })
}
