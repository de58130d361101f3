//! Writes a first manifest for the nodes that are free. It goes by their label `role`, and has no disk formatted.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use serde_json::json;
use slipway_messages::{
    Problem,
    facts::{DiskContent, Facts},
    values::{Name, NodeName, Size, Version},
};
use slipway_model::{
    api::example::Example,
    manifest::{CONTROL_PLANE, Minor},
};

use crate::{Observed, Presence, words::some_of};

/// The newest that is tested, and the newest that starts on cgroup v1 and with containerd 1.6.
const VERSIONS: [&str; 2] = ["v1.37.2", "v1.34.3"];
/// Each begins with the default.
const POD_RANGES: [&str; 3] = ["10.244.0.0/16", "172.20.0.0/16", "100.64.0.0/16"];
const SERVICE_RANGES: [&str; 3] = ["10.96.0.0/12", "172.21.0.0/16", "100.65.0.0/16"];

type Nodes<'a> = BTreeMap<&'a NodeName, &'a Facts>;

pub fn example(wish: &Example, observed: &Observed) -> Result<String, Problem> {
    let name = cluster_name(wish, observed)?;
    let (mut roles, left_out) = free_nodes(observed);
    let Some(control_planes) = roles.remove(CONTROL_PLANE) else {
        let reasons: String = left_out.iter().map(|line| format!("\n  {line}")).collect();
        let approve = match observed.nodes.values().any(|node| !node.record.approved) {
            true => "`slipway node approve` one, ",
            false => "",
        };
        return Err(Problem::new(format!("no free node has the label role={CONTROL_PLANE}{reasons}")).help(format!(
            "{approve}enrol one with `slipway token create --label role={CONTROL_PLANE}`, or `slipway node label NODE role={CONTROL_PLANE}`"
        )));
    };
    let all = Vec::from_iter(roles.values().chain([&control_planes]).flat_map(|nodes| nodes.values().copied()));
    let version = wish.kubernetes_version.clone().unwrap_or_else(|| version_for(&all));

    let mut lines = Vec::from_iter(left_out.iter().map(|line| format!("# Left out: {line}.")));
    lines.push(format!(
        "apiVersion: slipway.dev/v1\nkind: Cluster\nmetadata:\n  name: {}\nspec:\n  kubernetesVersion: {version}",
        json!(name)
    ));
    lines.extend(wish.vip.map(|vip| format!("  endpoint: {{vip: {}}}", json!(vip))));
    lines.extend(wish.endpoint.as_ref().map(|host| format!("  endpoint: {{host: {}}}", json!(host))));
    lines.extend(network(&all));

    // One more than an odd number adds nothing to what etcd outlives.
    let most = [5, 3].into_iter().find(|count| *count <= control_planes.len()).unwrap_or(1);
    let replicas = if wish.vip.is_some() || wish.endpoint.is_some() { most } else { 1 };
    lines.push("  controlPlane:".into());
    if replicas < most {
        lines.push(format!("    # {most} would outlive a failure, and need a vip or an endpoint in front of them."));
    }
    lines.push(format!(
        "    replicas: {replicas}\n    selector: {{role: {CONTROL_PLANE}}} # {}",
        some_of(control_planes.keys())
    ));

    lines.extend((!roles.is_empty()).then(|| "  pools:".into()));
    for (role, nodes) in &roles {
        if ["master", "controlplane"].contains(role) {
            lines.push(format!("    # These would be workers: a control plane has role={CONTROL_PLANE}."));
        }
        let name = if *role == "worker" && !roles.contains_key("workers") { "workers" } else { role };
        lines.push(format!("    - name: {}\n      replicas: {}", json!(name), nodes.len()));
        lines.push(format!("      selector: {{role: {}}} # {}", json!(role), some_of(nodes.keys())));
        lines.extend(common_blank_disk(nodes).map(|size| {
            format!(
                "      # Each has a blank disk of {size}. This would format it:\n      #volumes:\n      \
                 #  - {{mountPath: /var/lib/containerd, format: xfs, disk: {{size: {size}}}}}"
            )
        }));
    }
    Ok(lines.join("\n") + "\n")
}

/// To apply one with the name of a cluster would replace that cluster's manifest.
fn cluster_name(wish: &Example, observed: &Observed) -> Result<String, Problem> {
    let is_taken = |name: &str| observed.clusters.keys().any(|other| other.as_str() == name);
    match &wish.name {
        Some(name) if is_taken(name.as_str()) => Err(Problem::new(format!("there is a cluster {name} already"))
            .help(format!("`slipway get {name}` prints its manifest"))),
        Some(name) => Ok(name.to_string()),
        None => Ok((1..).map(|number| format!("cluster-{number}")).find(|name| !is_taken(name)).unwrap_or_default()),
    }
}

/// By role, and a line for each reason that others are left out for.
fn free_nodes(observed: &Observed) -> (BTreeMap<&str, Nodes<'_>>, Vec<String>) {
    let (mut roles, mut left_out) = (BTreeMap::<_, Nodes>::new(), BTreeMap::<_, Vec<_>>::new());
    let free = observed
        .nodes
        .iter()
        .filter(|(name, node)| observed.cluster_of(name).is_none() && node.record.machine.is_none());
    for (name, node) in free {
        let role = node.record.labels.iter().find(|(key, _)| key.as_str() == "role").map(|(_, role)| role.as_str());
        let why = match (role, node.facts()) {
            _ if !node.record.approved => "awaiting approval",
            _ if node.duplicated => "with a duplicate",
            (Some(role), _) if role.parse::<Name>().is_err() => "with a role that cannot be a pool's name",
            (Some(role), Some(facts)) if node.presence == Presence::Online => {
                roles.entry(role).or_default().insert(name, facts);
                continue;
            }
            (Some(_), _) => "offline",
            (None, _) => "with no label `role`",
        };
        left_out.entry(why).or_default().push(name);
    }
    (roles, left_out.iter().map(|(why, names)| format!("{}, {why}", some_of(names))).collect())
}

/// That of the nodes' kubeadm if they agree, since then nothing is downloaded.
fn version_for(nodes: &[&Facts]) -> Version {
    let installed = BTreeSet::from_iter(nodes.iter().map(|facts| facts.software.kubeadm.as_deref()));
    let agreed =
        installed.first().filter(|_| installed.len() == 1).and_then(|version| (*version)?.parse::<Version>().ok());
    let runs_on = |version: &Version, facts: &Facts| {
        let minor = Minor::of(version);
        let series = facts.software.containerd.as_ref().and_then(|containerd| {
            let mut numbers = containerd.trim_start_matches('v').split('.').map(|number| number.parse::<u16>().ok());
            Some((numbers.next()??, numbers.next()??))
        });
        (minor.starts_on_cgroup_v1 || facts.cgroup_version != Some(1))
            && series.is_none_or(|series| series >= minor.least_containerd)
    };
    let [newest, lenient] = VERSIONS.map(|version| version.parse::<Version>().expect("a version"));
    agreed
        .filter(|version| version.minor() >= Minor::OLDEST)
        .unwrap_or(if nodes.iter().all(|facts| runs_on(&newest, facts)) { newest } else { lenient })
}

/// Only what differs from the defaults.
fn network(nodes: &[&Facts]) -> Option<String> {
    let addresses = |facts: &Facts, is_default: bool| {
        let nics = facts.nics.iter().filter(|nic| nic.up && (nic.default_route || !is_default));
        Vec::from_iter(nics.flat_map(|nic| &nic.addresses).filter(|net| net.addr().is_ipv4()).map(IpNet::trunc))
    };
    let mut lines = String::new();
    let subnets = BTreeSet::from_iter(
        nodes.iter().flat_map(|facts| addresses(facts, true).into_iter().chain(addresses(facts, false)).next()),
    );
    if nodes.iter().any(|facts| addresses(facts, false).len() > 1) {
        lines += &format!("\n    nodeCIDRs: {} # Some nodes have several addresses.", json!(subnets));
    }
    let used = BTreeSet::from_iter(
        nodes.iter().flat_map(|facts| [addresses(facts, false), facts.leftovers.routes.clone()].concat()),
    );
    for (field, ranges) in [("podCIDR", POD_RANGES), ("serviceCIDR", SERVICE_RANGES)] {
        let is_free = |range: &&str| {
            range
                .parse::<IpNet>()
                .is_ok_and(|range| used.iter().all(|net| !range.contains(net) && !net.contains(&range)))
        };
        if let Some(range) = ranges.into_iter().find(is_free).filter(|range| *range != ranges[0]) {
            lines += &format!("\n    {field}: {range} # The nodes use a part of {}.", ranges[0]);
        }
    }
    (!lines.is_empty()).then(|| format!("  network:{lines}"))
}

/// The largest size that every node has a blank disk of.
fn common_blank_disk(nodes: &Nodes) -> Option<String> {
    let blank = |facts: &&Facts| {
        let disks = facts.disks.iter().filter(|disk| disk.content == DiskContent::Blank && !disk.read_only);
        BTreeSet::from_iter(disks.map(|disk| disk.size_bytes))
    };
    nodes.values().map(blank).reduce(|all, own| &all & &own)?.last().map(|size| Size(*size).rounded().to_string())
}
