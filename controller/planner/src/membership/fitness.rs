//! Whether a node can be a member of a pool, and with which address and disks.

use std::{
    collections::{BTreeMap, HashMap},
    net::IpAddr,
    path::Path,
};

use ipnet::IpNet;
use slipway_messages::{
    command::{Command, DiskIdentity, DiskSelector, Source, Volume},
    disk_choice::{self, Choice},
    facts::{Facts, KeptEtcd, Mount},
    paths, preflight,
    values::{MountPath, NodeName},
};
use slipway_model::{
    manifest::{Pool, Requirement},
    plan::PlannedDisk,
    records::{Cluster, Member, Origin, Stage},
};

use super::{addresses, runtime};
use crate::{
    Observed, ObservedNode,
    render::{
        commands::{self, Subject},
        software, userdata,
    },
};

/// What must differ between the members of a cluster, and who has it.
#[derive(Default)]
pub struct Identities(HashMap<String, NodeName>);

impl Identities {
    fn of(addresses: &[IpNet], facts: Option<&Facts>) -> impl Iterator<Item = String> + use<> {
        let addresses: Vec<String> =
            addresses.iter().map(|address| format!("the address {}", address.addr())).collect();
        let machine = facts.and_then(|facts| facts.machine_id.as_ref()).map(|id| format!("the machine id {id}"));
        let product =
            facts.and_then(|facts| facts.product_uuid.as_ref()).map(|uuid| format!("the product UUID {uuid}"));
        addresses.into_iter().chain(machine).chain(product)
    }

    pub fn add(&mut self, name: &NodeName, member: &Member, observed: &Observed) {
        let facts = observed.nodes.get(name).and_then(ObservedNode::facts);
        self.0.extend(Self::of(&member.addresses, facts).map(|identity| (identity, name.clone())));
        // Its certificate would let it pose as a node that came with one of these.
        self.0.extend(member.other_addresses.iter().map(|address| (format!("the address {address}"), name.clone())));
    }

    fn has(&self, address: IpAddr) -> bool {
        self.0.contains_key(&format!("the address {address}"))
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
    if let Some(why) = node.blocked_reason(name) {
        return Err(vec![[why.cause].into_iter().chain(why.help).collect::<Vec<_>>().join("; ")]);
    }
    let facts = node.facts().ok_or_else(|| vec!["its agent has not reported yet".to_owned()])?;
    let (given, mut reasons) = (cluster.address_for(name, pool), Vec::<String>::new());
    let pool = &cluster.pool_for(name, pool, None);
    if node.is_ahead() {
        reasons.push("it has had an assignment that the store does not know; remove it and enrol it again".into());
    }
    if pool.require.contains(&Requirement::Virtualization) {
        reasons.extend(facts.virtualization.fault().map(|fault| fault.to_string()));
    }
    reasons.extend(reserved_name(cluster, pool, name));
    reasons.extend(keeps_secrets(cluster, pool, name, facts));

    let (addresses, nic) =
        addresses::choose(cluster, name, given, facts).map_err(|reason| reasons.push(reason)).unwrap_or_default();
    reasons.extend(if pool.is_control_plane() && !addresses.is_empty() {
        addresses::refuses_vip(&cluster.spec, name, facts, &nic)
    } else {
        None
    });
    let is_api_server =
        |address: &&IpNet| !pool.is_control_plane() && names_api_server(cluster, &address.addr().to_string());
    reasons.extend(
        addresses
            .iter()
            .find(is_api_server)
            .map(|address| format!("its address {} is the API server's", address.addr())),
    );
    for identity in Identities::of(&addresses, Some(facts)) {
        reasons.extend(
            others.0.get(&identity).map(|other| format!("it shares {identity} with {other}; a clone needs its own")),
        );
    }
    let named_disks = userdata::named_disks(&cluster.spec, pool, name, facts);
    let (disks, planned) =
        pin_disks(&commands::volumes(cluster, name, pool), facts, &Vec::from_iter(named_disks.values().cloned()))
            .map_err(|reason| reasons.push(reason))
            .unwrap_or_default();

    let (since, revision, architecture) = (cluster.revision, cluster.revision, facts.architecture.parse().ok());
    let mut member = Member {
        pool: pool.name().into(),
        since,
        revision,
        drift_to_fix: 0,
        addresses,
        mtu: nic.mtu,
        pod_ranges: Vec::new(),
        disks,
        named_disks,
        architecture,
        nic: nic.name,
        runtime: BTreeMap::new(),
        adapts_containerd: !node.has_outdated_agent(),
        other_addresses: Vec::new(),
        former_addresses: Vec::new(),
        origin: origin(cluster, pool, name, facts),
        found_with: None,
        leaving: None,
    };
    member.runtime = runtime::upgrades(cluster, &member, facts);
    member.other_addresses = addresses::others(cluster, pool, &member, facts, |address| others.has(address));
    reasons.extend(runtime::too_old(cluster, &member, facts).map(|fault| fault.to_string()));
    let install = software::install(cluster, &member, pool).map(|install| node.as_far_as_known(install));
    let mut needs = commands::preflight(&cluster.spec, pool, &member, install.is_some());
    needs.tools.retain(|tool| node.looks_for(tool));
    // The agent sets the time servers first, and then waits for the clock.
    let skew = if cluster.spec.ntp.is_none() { node.clock_skew } else { None };
    reasons.extend(preflight::faults(&needs, facts, skew).iter().map(ToString::to_string));
    reasons.extend(super::leftovers::faults(&cluster.spec, pool, facts).iter().map(ToString::to_string));
    if cluster.vxlan && node.has_outdated_agent() {
        reasons.push("its agent knows no VXLAN; run `slipway agent upgrade`".into());
    }
    if (cluster.ca_rotation.is_some() || cluster.keys.authorities.are_successors()) && node.has_outdated_agent() {
        reasons.push("its agent knows nothing of rotated CAs; run `slipway agent upgrade`".into());
    }
    match install.map(|install| (install.lacking_packages(&facts.software), install.source)) {
        None if cluster.bundles.is_some() => {
            reasons.push(format!("no bundle for {} has been imported", facts.architecture))
        }
        Some((lacking, Source::Bundle { packages, .. })) if packages.is_empty() && !lacking.is_empty() => {
            reasons.push(format!("it lacks {}, and the bundle was made without --packages", lacking.join(", ")))
        }
        _ => {}
    }
    if !reasons.is_empty() {
        return Err(reasons);
    }
    // The manifest's file stays on the node when the manifest drops it, and its pods rely on it.
    let own = userdata::lower(Subject { cluster, name, member: &member, stage: &Stage::default() }).0;
    let is_config =
        |command: &Command| matches!(command, Command::File(file) if file.path.as_str() == paths::CONTAINERD_CONFIG);
    member.adapts_containerd &= !own.iter().any(is_config);
    Ok((member, planned))
}

fn origin(cluster: &Cluster, pool: &Pool, name: &NodeName, facts: &Facts) -> Origin {
    let is_attached = |volume: &Volume| {
        volume.uuid.is_some_and(|uuid| facts.disks.iter().any(|disk| disk.uuid() == Some(&uuid.to_string())))
    };
    let brings_etcd = commands::volumes(cluster, name, pool)
        .iter()
        .any(|volume| volume.mount_path.overlaps(paths::ETCD_DIR) && is_attached(volume));
    match pool.is_control_plane() {
        true if !cluster.live && cluster.control_planes().next().is_none() => Origin::Founder,
        true if brings_etcd => Origin::Replacement,
        _ => Origin::Joiner,
    }
}

/// Whoever is root in this cluster could read them. Only a control plane of their own cluster has them anyway.
fn keeps_secrets(cluster: &Cluster, pool: &Pool, name: &NodeName, facts: &Facts) -> Option<String> {
    let is_at_home =
        |kept: &KeptEtcd| pool.is_control_plane() && kept.cluster.iter().any(|owner| owner.uid == cluster.uid);
    let kept = facts.kept_etcd.iter().find(|kept| !is_at_home(kept))?;
    Some(format!("it keeps etcd's data and the key to its Secrets in {kept}; `slipway node erase {name}` deletes that"))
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

pub fn names_api_server(cluster: &Cluster, host: &str) -> bool {
    let extra = &cluster.spec.kubeadm.cluster_configuration.api_server.cert_sans;
    cluster
        .spec
        .endpoint_name()
        .iter()
        .map(|name| name.as_str())
        .chain(extra.iter().chain(&cluster.former_hosts).map(String::as_str))
        .any(|name| name.eq_ignore_ascii_case(host))
}

pub type Pins = BTreeMap<MountPath, DiskIdentity>;

/// A disk for each volume, leaving alone those that are `kept` for others.
pub fn pin_disks(volumes: &[Volume], facts: &Facts, kept: &[DiskIdentity]) -> Result<(Pins, Vec<PlannedDisk>), String> {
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
        let is_hidden = |mount: &&Mount| {
            Path::new(&mount.path).starts_with(path.as_path()) && !disk.used_by.iter().any(|user| user == path.as_str())
        };
        if let Some(mount) = facts.mounts.iter().find(is_hidden) {
            return Err(format!("a volume at {path} would hide the mount at {}; unmount that first", mount.path));
        }
        taken.push(&disk.device);
        pins.insert(path.clone(), DiskIdentity::of(disk, disks, boot_id));
        planned.push(PlannedDisk {
            mount_path: path.clone(),
            format: volume.format,
            device: disk.device.clone(),
            serial: disk.serial.clone(),
            size_bytes: disk.size_bytes,
            encrypted: volume.luks.is_some(),
            will_format: matches!(choice, Choice::Format(_)),
        });
    }
    Ok((pins, planned))
}
