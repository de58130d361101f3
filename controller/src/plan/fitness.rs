//! Whether a node can be a member of a pool, and with which address and disks.

use std::collections::{BTreeMap, HashMap};

use ipnet::IpNet;
use slipway_messages::{
    command::{DiskIdentity, DiskSelector, Volume},
    disk_choice::{self, Choice},
    facts::Facts,
    preflight,
    values::{MountPath, NodeName},
};

use super::{Observed, ObservedNode, commands, summary::PlannedDisk};
use crate::{
    manifest::{Plugin, Pool, Requirement},
    store::records::{Cluster, Member},
};

/// Interfaces that container and VM software makes for itself.
const PRIVATE_INTERFACES: [&str; 8] = ["docker", "br-", "virbr", "cni", "flannel", "cilium", "kube-", "slipway"];

/// What must differ between the members of a cluster, and who has it.
#[derive(Default)]
pub struct Identities(HashMap<String, NodeName>);

impl Identities {
    fn of(address: Option<IpNet>, facts: Option<&Facts>) -> impl Iterator<Item = String> + use<> {
        let address = address.map(|address| format!("the address {}", address.addr()));
        let machine = facts.and_then(|facts| facts.machine_id.as_ref()).map(|id| format!("the machine id {id}"));
        let product =
            facts.and_then(|facts| facts.product_uuid.as_ref()).map(|uuid| format!("the product UUID {uuid}"));
        [address, machine, product].into_iter().flatten()
    }

    pub fn add(&mut self, name: &NodeName, member: &Member, observed: &Observed) {
        let facts = observed.nodes.get(name).and_then(ObservedNode::facts);
        self.0.extend(Self::of(Some(member.address), facts).map(|identity| (identity, name.clone())));
    }
}

/// The member that `node` would be, but for its pod range; or every reason why it cannot be one.
pub fn assess(
    cluster: &Cluster,
    pool: &Pool,
    name: &NodeName,
    node: &ObservedNode,
    others: &Identities,
) -> Result<(Member, Vec<PlannedDisk>), Vec<String>> {
    let facts = node.facts().ok_or_else(|| vec!["its agent has not reported yet".to_owned()])?;
    let mut reasons: Vec<String> = Vec::new();
    if node.is_ahead() {
        reasons.push("it has had an assignment that the store does not know; remove it and enrol it again".into());
    }
    if pool.require.contains(&Requirement::Virtualization) {
        reasons.extend(facts.virtualization.fault().map(|fault| fault.to_string()));
    }
    reasons.extend(
        preflight::faults(&commands::preflight(&cluster.spec, pool), facts, node.clock_skew)
            .iter()
            .map(ToString::to_string),
    );
    reasons.extend(reserved_name(cluster, pool, name));

    let address = address(cluster, pool, facts).map_err(|reason| reasons.push(reason)).ok();
    for identity in Identities::of(address.map(|(address, _)| address), Some(facts)) {
        reasons.extend(
            others.0.get(&identity).map(|other| format!("it shares {identity} with {other}; a clone needs its own")),
        );
    }
    let disks =
        pin_disks(&commands::volumes(cluster, name, pool), facts, &[]).map_err(|reason| reasons.push(reason)).ok();

    match (address, disks) {
        (Some((address, mtu)), Some((disks, planned))) if reasons.is_empty() => {
            let (since, revision) = (cluster.revision, cluster.revision);
            Ok((Member { pool: pool.name().into(), since, revision, address, mtu, pod_range: None, disks }, planned))
        }
        _ => Err(reasons),
    }
}

/// A member's name and address go into a certificate from the cluster's CA, with which it could pose as whatever
/// else goes by them.
fn reserved_name(cluster: &Cluster, pool: &Pool, name: &NodeName) -> Option<String> {
    let (name, spec) = (name.as_str(), &cluster.spec);
    let is_service = ["localhost", "kubernetes", "kubernetes.default"].contains(&name)
        || [".svc".into(), format!(".{}", spec.network.dns_domain)].iter().any(|suffix| name.ends_with(suffix));
    (is_service || (!pool.is_control_plane() && names_api_server(cluster, name)))
        .then(|| "its name is that of the API server or of a Service; enrol it under another".into())
}

fn names_api_server(cluster: &Cluster, host: &str) -> bool {
    let extra = &cluster.spec.kubeadm.cluster_configuration.api_server.cert_sans;
    cluster
        .spec
        .endpoint
        .iter()
        .map(|endpoint| endpoint.host.as_str())
        .chain(extra.iter().map(String::as_str))
        .any(|name| name.eq_ignore_ascii_case(host))
}

/// The node's one address, and the MTU that goes with it.
fn address(cluster: &Cluster, pool: &Pool, facts: &Facts) -> Result<(IpNet, u32), String> {
    let network = &cluster.spec.network;
    let nics =
        facts.nics.iter().filter(|nic| nic.up && !PRIVATE_INTERFACES.iter().any(|prefix| nic.name.starts_with(prefix)));
    let all: Vec<(IpNet, u32)> = nics
        .flat_map(|nic| nic.addresses.iter().map(|address| (*address, nic.mtu)))
        .filter(|(address, _)| {
            address.addr().is_ipv4() && !address.addr().is_loopback() && !address.addr().is_unspecified()
        })
        .collect();
    let is_wanted = |address: &IpNet| {
        network.node_cidrs.is_empty() || network.node_cidrs.iter().any(|range| range.0.contains(&address.addr()))
    };
    let spell = |addresses: &[(IpNet, u32)]| {
        addresses.iter().map(|(address, _)| address.to_string()).collect::<Vec<_>>().join(", ")
    };
    let (address, mtu) = match &all.iter().copied().filter(|(address, _)| is_wanted(address)).collect::<Vec<_>>()[..] {
        [one] => *one,
        [] if all.is_empty() => return Err("it has no IPv4 address".into()),
        [] => return Err(format!("none of its addresses ({}) is in network.nodeCIDRs", spell(&all))),
        several => {
            return Err(format!("it has several addresses ({}); pick one with network.nodeCIDRs", spell(several)));
        }
    };

    for (field, range) in [("podCIDR", network.pod_cidr), ("serviceCIDR", network.service_cidr)] {
        if let Some((own, _)) = all.iter().find(|(own, _)| range.overlaps(*own)) {
            return Err(format!("its network {} overlaps {field} {range}", own.trunc()));
        }
    }
    if !pool.is_control_plane() && names_api_server(cluster, &address.addr().to_string()) {
        return Err(format!("its address {} is the API server's", address.addr()));
    }
    match cluster.control_plane() {
        Some((first, member)) if network.plugin == Plugin::Bridge && member.address.trunc() != address.trunc() => {
            Err(format!(
                "the default pod network needs one subnet, and {address} is not on {first}'s {}; or set network.plugin: none",
                member.address.trunc()
            ))
        }
        _ => Ok((address, mtu)),
    }
}

pub type Pins = BTreeMap<MountPath, DiskIdentity>;

/// A disk for each volume, leaving alone those that are `kept` for others.
pub fn pin_disks(
    volumes: &[Volume],
    facts: &Facts,
    kept: &[&DiskIdentity],
) -> Result<(Pins, Vec<PlannedDisk>), String> {
    let (disks, boot_id) = (&facts.disks, &facts.boot_id);
    let is_kept = |disk: &&_| kept.iter().any(|identity| identity.is(disk, boot_id));
    let mut taken: Vec<&str> = disks.iter().filter(is_kept).map(|disk| disk.device.as_str()).collect();
    // Named disks first, so that a size does not take one of them.
    let mut volumes: Vec<&Volume> = volumes.iter().collect();
    volumes.sort_by_key(|volume| matches!(volume.disk, DiskSelector::Size(_)));

    let (mut pins, mut planned) = (Pins::new(), Vec::new());
    for volume in volumes {
        let choice = disk_choice::choose(volume, disks, boot_id, &taken)?;
        let (disk, path) = (choice.disk(), &volume.mount_path);
        if let Some(mount) =
            facts.mounts.iter().find(|mount| mount.path == path.as_str() && !disk.used_by.contains(&mount.path))
        {
            return Err(format!(
                "{} is already mounted at {path}; name that disk to keep it, or unmount it",
                mount.source
            ));
        }
        taken.push(&disk.device);
        pins.insert(path.clone(), DiskIdentity::of(disk, disks, boot_id));
        planned.push(PlannedDisk {
            mount_path: path.clone(),
            format: volume.format,
            device: disk.device.clone(),
            serial: disk.serial.clone(),
            size_bytes: disk.size_bytes,
            will_format: matches!(choice, Choice::Format(_)),
        });
    }
    Ok((pins, planned))
}
