//! From what was read of a running cluster to the manifest that describes it.

use std::{collections::BTreeMap, net::IpAddr};

use ipnet::IpNet;
use serde_json::{Value, json};
use slipway_messages::{
    Problem,
    command::{KubePart, Takeover},
    document,
    facts::{Facts, Nic},
    inspection::{ControlPlane, Inspection, Pod, flag},
    paths,
    values::{HostName, Name, NodeName, Version},
};
use slipway_model::{
    manifest::{self, API_PORT, CONTROL_PLANE, Cidrs, Manifest, Spec},
    pki::{Authorities, EncryptionKey},
    records::Cluster,
};

pub use super::agreement::Remarks;
use super::{
    agreement::{Held, RemarkList, Weight, agree, agree_on_files},
    kubelets::{self, Kubelet},
    settings::{ControlPlanes, Files, Shared, arguments, files_of, take_common},
};
use crate::{Observed, membership::marks::CONTROL_PLANE_LABEL};

/// What the API server and the agents have said.
#[derive(Default)]
pub struct Found {
    /// Those of the control plane that was asked first.
    pub authorities: Authorities,
    pub cluster_configuration: Value,
    /// Its configuration. Unset if the cluster has no kube-proxy of kubeadm's.
    pub kube_proxy: Option<Value>,
    pub has_coredns: bool,
    pub nodes: BTreeMap<String, FoundNode>,
    /// Of the Nodes that are enrolled.
    pub inspections: BTreeMap<NodeName, Result<Inspection, String>>,
    /// Why the controller cannot use the cluster's own endpoint, if it cannot.
    pub endpoint_error: Option<String>,
    /// The operator's word, which counts only if the cluster does not say.
    pub given_pod_cidr: Option<Cidrs>,
}

impl Found {
    /// Unset if kubeadm was given no controlPlaneEndpoint.
    pub(super) fn endpoint_host(&self) -> Option<(&str, u16)> {
        let given = self.cluster_configuration["controlPlaneEndpoint"].as_str().filter(|text| !text.is_empty())?;
        let with_port = if given.parse::<IpAddr>().is_ok() { None } else { given.rsplit_once(':') };
        let (host, port) =
            with_port.and_then(|(host, port)| Some((host, port.parse().ok()?))).unwrap_or((given, API_PORT));
        Some((host.trim_matches(['[', ']']), port))
    }

    /// `HOST:PORT`.
    pub fn endpoint(&self) -> Option<String> {
        let (host, port) = self.endpoint_host()?;
        Some(host.parse::<HostName>().ok()?.with_port(port))
    }
}

#[derive(Clone, Default)]
pub struct FoundNode {
    /// The internal ones.
    pub addresses: Vec<IpAddr>,
    pub kubelet_version: String,
    /// Such as `containerd://2.1.4`.
    pub runtime: String,
    pub machine_id: String,
    pub labels: Vec<String>,
    pub taints: Vec<String>,
}

#[derive(Clone, Default)]
pub struct Description {
    /// Unset if the obstacles leave too little to describe.
    pub spec: Option<Spec>,
    pub members: BTreeMap<NodeName, FoundMember>,
    pub authorities: Authorities,
    pub encryption: Option<EncryptionKey>,
    pub remarks: Remarks,
}

impl Description {
    pub fn ensure_no_obstacles(&self) -> Result<(), Problem> {
        let lines: String = self.remarks.obstacles.iter().map(|why| format!("\n  {why}")).collect();
        if lines.is_empty() { Ok(()) } else { Err(format!("the cluster cannot be managed as it is:{lines}").into()) }
    }
}

#[derive(Clone)]
pub struct FoundMember {
    pub pool: String,
    pub addresses: Vec<IpNet>,
    pub nic: Nic,
    /// The older of its kubelet's and its API server's.
    pub version: Version,
}

/// A Node whose agent has shown that it is of this cluster.
pub struct Node<'a> {
    pub name: &'a NodeName,
    pub kube: &'a FoundNode,
    pub inspection: &'a Inspection,
    pub facts: &'a Facts,
    /// There is at least one. That of the control plane comes first.
    pub addresses: Vec<IpNet>,
    /// Its kubelet's, and its API server's if it has one.
    pub versions: Vec<Version>,
}

struct Pool<'a> {
    name: String,
    nodes: Vec<(&'a Node<'a>, Kubelet)>,
}

/// `through` is the control plane that was asked first. `pool_names` are those to give the workers' pools, in order.
pub fn describe(
    name: &Name,
    through: &NodeName,
    pool_names: &[Name],
    found: &Found,
    observed: &Observed,
) -> Description {
    let (mut remarks, known) = (RemarkList::default(), observed.clusters.get(name).map(|known| &**known));
    let nodes = found.nodes.iter().filter_map(|(kube_name, kube)| {
        let node = identify(name, kube_name, kube, found, observed);
        node.map_err(|why| remarks.on(kube_name, Weight::Obstacle, why)).ok()
    });
    let nodes: Vec<Node> = nodes.collect();
    let control_planes: Vec<_> =
        nodes.iter().filter_map(|node| Some((node, node.inspection.control_plane.as_ref()?))).collect();
    let encryption = check_control_planes(&control_planes, found, &mut remarks);
    let mut description = Description { authorities: found.authorities.clone(), encryption, ..Description::default() };
    let (Some(version), Some((_, first))) = (check_versions(&nodes, &mut remarks), control_planes.first()) else {
        remarks.add(Weight::Obstacle, "no control plane could be read");
        return Description { remarks: remarks.into_remarks(), ..description };
    };
    nodes.iter().for_each(|node| remark_on(node, &mut remarks));

    let shared = ControlPlanes { name, found, nodes: &control_planes }.shared(&version, &mut remarks);
    let pools = group(&nodes, &first.certificates_dir, pool_names, known, &mut remarks);
    let mut spec = with_pools(shared, &pools, &first.certificates_dir, known, &mut remarks);
    spec["asFound"] = json!({"node": through});
    description.spec = checked(name, spec, &mut remarks);
    for (pool, (node, _)) in pools.iter().flat_map(|pool| pool.nodes.iter().map(move |node| (pool, node))) {
        let Some(spec) = &description.spec else { break };
        match member(node, &pool.name, spec) {
            Ok(member) => drop(description.members.insert(node.name.clone(), member)),
            Err(why) => remarks.on(node.name, Weight::Obstacle, why),
        }
    }
    if !remarks.has_obstacles() {
        let what = "its pod network's files and containerd's registries and proxy are not read";
        remarks.add(Weight::Note, format!("a new node gets only what the manifest says; {what}"));
    }
    Description { remarks: remarks.into_remarks(), ..description }
}

fn identify<'a>(
    cluster: &Name,
    kube_name: &str,
    kube: &'a FoundNode,
    found: &'a Found,
    observed: &'a Observed,
) -> Result<Node<'a>, String> {
    let own_name: NodeName = kube_name.parse().map_err(|why| format!("Slipway cannot take its name: {why}"))?;
    let Some((name, node)) = observed.nodes.get_key_value(&own_name).filter(|(_, node)| !node.revoked) else {
        let is_it = |facts: &Facts| {
            facts.machine_id.as_ref() == Some(&kube.machine_id) && !own_addresses(facts, &kube.addresses).is_empty()
        };
        return Err(match observed.nodes.iter().find(|(_, node)| !node.revoked && node.facts().is_some_and(is_it)) {
            Some((other, _)) => format!(
                "it is enrolled as {other}; run `slipway node remove {other}`, and enrol it again with --name {kube_name}"
            ),
            None => "no agent is enrolled there; `slipway token create` prints the line to run".into(),
        });
    };
    if let Some(why) = node.stale_reason(name) {
        return Err([why.cause].into_iter().chain(why.help).collect::<Vec<_>>().join("; "));
    } else if let Some(other) = observed.cluster_of(name).filter(|other| other.name != *cluster) {
        return Err(format!("Slipway manages it already, in cluster {}", other.name));
    } else if node.has_outdated_agent() {
        return Err("its agent is too old for a takeover; run `slipway agent upgrade`".into());
    }
    let facts = node.facts().ok_or("its agent has not reported yet")?;
    let inspection = found.inspections.get(name).ok_or("it was enrolled only just now; try again")?.as_ref()?;
    if Takeover::fingerprint(&inspection.ca) != Takeover::fingerprint(&found.authorities.ca.certificate) {
        return Err("the machine that is enrolled under this name trusts other CAs than the control plane".into());
    } else if inspection.name != kube_name {
        return Err(format!("the machine that is enrolled under this name runs the kubelet of {}", inspection.name));
    }
    let version = |text: &str| Version::of_program(text).ok_or_else(|| format!("{text} is no release of Kubernetes"));
    let (mut addresses, mut versions) = (kube.addresses.clone(), vec![version(&kube.kubelet_version)?]);
    match &inspection.control_plane {
        // Only a node that has shown the keys is ever sent them. One that lacks any is an obstacle too, further on.
        Some(own) if Authorities::from_files(&own.keys).is_ok_and(|own| own != found.authorities) => {
            return Err("its CAs or its service-account key are not those of the other control planes".into());
        }
        Some(own) => {
            let pod = Pod(&own.pods.get(&KubePart::KubeApiserver).ok_or("it has no API server")?.found);
            let advertised = flag(&pod.flags(), "advertise-address").and_then(|address| address.parse().ok());
            addresses.insert(0, advertised.ok_or("its API server advertises no address")?);
            versions.push(version(pod.image().1)?);
        }
        None if kube.labels.iter().any(|label| label == CONTROL_PLANE_LABEL) => {
            return Err(format!("it is labelled as a control plane, and has no API server in {}", paths::MANIFEST_DIR));
        }
        None => {}
    }
    let own = own_addresses(facts, &addresses);
    if own.is_empty() || (inspection.control_plane.is_some() && own[0].addr() != addresses[0]) {
        return Err("none of its interfaces has the address that Kubernetes knows it by".into());
    }
    Ok(Node { name, kube, inspection, facts, addresses: own, versions })
}

/// Those of these that it has, with their prefix lengths.
fn own_addresses(facts: &Facts, addresses: &[IpAddr]) -> Vec<IpNet> {
    let all = || facts.nics.iter().flat_map(|nic| &nic.addresses);
    addresses.iter().filter_map(|address| all().find(|own| own.addr() == *address)).copied().collect()
}

/// Gives what the Secrets are under.
fn check_control_planes(
    nodes: &[(&Node, &ControlPlane)],
    found: &Found,
    remarks: &mut RemarkList,
) -> Option<EncryptionKey> {
    let given = &found.cluster_configuration;
    if let Some(error) = &found.endpoint_error {
        remarks.add(Weight::Obstacle, format!("the controller must reach the cluster's endpoint: {error}"));
    }
    let mut keys = Vec::new();
    for (node, own) in nodes {
        let mut refuse = |text: String| remarks.on(node.name, Weight::Obstacle, text);
        let pod = |part| own.pods.get(&part).map(|written| Pod(&written.found));
        if pod(KubePart::Etcd).is_none() || !given["etcd"]["external"].is_null() {
            refuse("its etcd is external, and Slipway manages only one that kubeadm runs on the control planes".into());
        } else if let Err(why) = Authorities::from_files(&own.keys) {
            refuse(format!("Slipway cannot sign for this cluster: in {}, {why}", paths::PKI_DIR));
        }
        for part in KubePart::STATIC_PODS.into_iter().filter(|part| *part != KubePart::Etcd && pod(*part).is_none()) {
            refuse(format!("{} is not a static pod of kubeadm's", part.as_str()));
        }
        let directory = given["certificatesDir"].as_str().unwrap_or(paths::PKI_DIR).trim_end_matches('/');
        if ![paths::PKI_DIR, &own.certificates_dir].contains(&directory) {
            refuse(format!("{} does not lead to kubeadm's certificatesDir", paths::PKI_DIR));
        }
        let flags = pod(KubePart::KubeApiserver).map(Pod::flags).unwrap_or_default();
        if flag(&flags, "secure-port").is_some_and(|port| port != API_PORT.to_string()) {
            refuse(format!("its API server listens on another port than {API_PORT}"));
        }
        // A reset and a restore move that directory aside, and nothing else.
        let data =
            pod(KubePart::Etcd).map(|etcd| flag(&etcd.flags(), "data-dir").and_then(|path| etcd.host_path(path)));
        if data.is_some_and(|data| data.as_deref().map(|path| path.trim_end_matches('/')) != Some(paths::ETCD_DIR)) {
            refuse(format!("etcd keeps its data elsewhere than {}", paths::ETCD_DIR));
        }
        if pod(KubePart::Etcd)
            .is_some_and(|etcd| flag(&etcd.flags(), "force-new-cluster").is_some_and(|on| on != "false"))
        {
            refuse("etcd still has --force-new-cluster, and would drop the other members as it restarts".into());
        }
        if flags.contains_key("etcd-servers-overrides") {
            refuse("its API server keeps some objects in another etcd, which no snapshot would hold".into());
        }
        keys.extend(EncryptionKey::found_in(&own.encryption_configuration).map_err(refuse));
        if found.endpoint_host().is_some_and(|(host, _)| host.parse() == Ok(node.addresses[0].addr())) {
            let text = "the endpoint is this node's own address; move to an endpoint.vip before you replace it";
            remarks.on(node.name, Weight::Note, text);
        }
    }
    if keys.iter().any(|key| *key != keys[0]) {
        remarks.add(Weight::Obstacle, "the API servers have different keys for Secrets; finish that rotation first");
    }
    keys.into_iter().next()
}

/// Gives the newest that runs anywhere, since nothing is ever downgraded.
fn check_versions(nodes: &[Node], remarks: &mut RemarkList) -> Option<Version> {
    let newest = nodes.iter().flat_map(|node| &node.versions).max_by_key(|version| version.numbers())?;
    for node in nodes {
        let is_control_plane = node.inspection.control_plane.is_some();
        let oldest = node.versions.iter().min_by_key(|version| version.numbers())?;
        let kubeadm = node.inspection.kubeadm_version.as_ref().map(Version::minor);
        if oldest.minor() + u16::from(!is_control_plane) < newest.minor() {
            remarks.on(
                node.name,
                Weight::Obstacle,
                format!("it has {oldest}, and others {newest}; finish that upgrade first"),
            );
        } else if is_control_plane && kubeadm != Some(oldest.minor()) {
            let text =
                "its kubeadm is of another minor version than its API server, so edits cannot be told from defaults";
            remarks.on(node.name, Weight::Obstacle, text);
        } else if oldest != newest {
            remarks.on(
                node.name,
                Weight::Note,
                format!("it has {oldest}; a conversion drains it, and brings it to {newest}"),
            );
        }
    }
    Some(newest.clone())
}

fn remark_on(node: &Node, remarks: &mut RemarkList) {
    let mut note = |text: String| remarks.on(node.name, Weight::Note, text);
    let directories = [paths::ETCD_DIR, paths::KUBELET_DIR, paths::CONTAINERD_DIR];
    for mount in node.facts.mounts.iter().filter(|mount| directories.contains(&mount.path.as_str())) {
        note(format!("the disk at {} stays mounted, and is no volume of the manifest's", mount.path));
    }
    for path in &node.inspection.skipped_files {
        note(format!("{path} is too large for the manifest; copy it to each new node"));
    }
    if node.inspection.runs_keepalived {
        note("keepalived stays yours; set it up on each new control plane, or move to an endpoint.vip".into());
    }
    for name in &node.inspection.kubelet_unit_settings {
        remarks.on(
            node.name,
            Weight::Loss,
            format!("the kubelet's unit has {name}=; move that into a drop-in of its own"),
        );
    }
    if node.facts.swap_bytes > 0 {
        remarks.on(node.name, Weight::Loss, "it has swap, which Slipway turns off");
    }
    if node.kube.addresses.first().is_some_and(|first| *first != node.addresses[0].addr()) {
        let text = "its Node has another address than its API server, and a conversion gives it that one";
        remarks.on(node.name, Weight::Loss, text);
    }
}

/// Workers share a pool if their kubelets are set up alike. One that Slipway knows stays in its own.
fn group<'a>(
    nodes: &'a [Node<'a>],
    certificates_dir: &str,
    names: &[Name],
    known: Option<&Cluster>,
    remarks: &mut RemarkList,
) -> Vec<Pool<'a>> {
    let had = known.iter().flat_map(|known| &known.spec.pools).map(|pool| pool.name());
    let mut pools: Vec<Pool> =
        [CONTROL_PLANE].into_iter().chain(had).map(|name| Pool { name: name.into(), nodes: Vec::new() }).collect();
    let pool_of = |node: &Node| match node.inspection.control_plane {
        Some(_) => Some(CONTROL_PLANE),
        None => Some(known?.members.get(node.name)?.pool.as_str()),
    };
    let (placed, new): (Vec<_>, Vec<_>) = nodes.iter().partition(|node| pool_of(node).is_some());
    for node in placed.into_iter().chain(new) {
        let kubelet = kubelets::read(node, certificates_dir, remarks);
        let fits = |pool: &Pool| match (pool_of(node), pool.nodes.first()) {
            (Some(name), _) => pool.name == name,
            (None, Some((other, own))) => {
                pool.name != CONTROL_PLANE && *own == kubelet && other.inspection.files == node.inspection.files
            }
            (None, None) => false,
        };
        let place = pools.iter().position(fits).unwrap_or_else(|| {
            let numbered = ["workers".into()].into_iter().chain((2..).map(|number| format!("workers-{number}")));
            let mut all = names.iter().map(Name::to_string).chain(numbered);
            let name = all.find(|name| pools.iter().all(|pool| pool.name != *name)).expect("the numbers do not end");
            pools.push(Pool { name, nodes: Vec::new() });
            pools.len() - 1
        });
        pools[place].nodes.push((node, kubelet));
    }
    pools.retain(|pool| !pool.nodes.is_empty());
    pools
}

impl<'a> Pool<'a> {
    fn held<V>(&self, settings: impl Fn(&Node, &Kubelet) -> BTreeMap<String, V>) -> Vec<Held<'a, V>> {
        let each = self.nodes.iter().map(|(node, kubelet)| Held {
            node: node.name,
            address: node.addresses[0].addr(),
            settings: settings(node, kubelet),
        });
        each.collect()
    }

    fn kubelet(&self, remarks: &mut RemarkList) -> Kubelet {
        let (flags, settings) = (self.held(|_, own| own.flags.clone()), self.held(|_, own| own.configuration.clone()));
        Kubelet {
            flags: agree(&flags, |name| format!("the kubelet's --{name}"), remarks),
            configuration: agree(&settings, |name| format!("the kubelet's {name}"), remarks),
        }
    }
}

fn with_pools(
    Shared { mut spec, patches, files }: Shared,
    pools: &[Pool],
    certificates_dir: &str,
    known: Option<&Cluster>,
    remarks: &mut RemarkList,
) -> Value {
    let mut kubelets: Vec<Kubelet> = pools.iter().map(|pool| pool.kubelet(remarks)).collect();
    spec["kubeadm"]["kubeletConfiguration"] = json!(take_common(&mut Vec::from_iter(&mut kubelets)));
    let listed = |files: &Files| {
        let all =
            files.iter().map(|(path, file)| json!({"path": path, "content": file.contents, "permissions": file.mode}));
        Value::from_iter(all)
    };
    let mut workers = Vec::new();
    for (pool, kubelet) in pools.iter().zip(kubelets) {
        // One that has lost a node is to be filled again.
        let had = known.and_then(|known| known.spec.pool(&pool.name)).map_or(0, |had| had.replicas());
        let mut own = json!({
            "replicas": pool.nodes.len().max(had.into()),
            "kubeletConfiguration": kubelet.configuration,
            "kubeletExtraArgs": arguments(&kubelet.flags),
        });
        if pool.name != CONTROL_PLANE {
            let files = agree_on_files(&pool.held(|node, _| files_of(node, certificates_dir)), remarks);
            (own["name"], own["files"]) = (json!(pool.name), listed(&files));
            workers.push(own);
            continue;
        }
        (own["patches"], own["files"]) = (json!(patches), listed(&files));
        // Otherwise Slipway would add the taint.
        if !pool.nodes.iter().all(|(node, _)| node.kube.taints.contains(&format!("{CONTROL_PLANE_LABEL}:NoSchedule"))) {
            own["taints"] = json!([]);
        }
        spec["controlPlane"] = own;
    }
    spec["pools"] = workers.into();
    spec
}

/// By the rules of any manifest.
fn checked(name: &Name, spec: Value, remarks: &mut RemarkList) -> Option<Spec> {
    let manifest = json!({"apiVersion": "slipway.dev/v1", "kind": "Cluster", "metadata": {"name": name}, "spec": spec});
    let (spec, faults) = match document::Node::parse(&manifest.to_string()).and_then(|tree| tree.read::<Manifest>()) {
        Ok(manifest) => (Some(manifest.spec.clone()), manifest::validate(&manifest).faults),
        Err(fault) => (None, vec![fault]),
    };
    // While nodes are missing, the pools are not what they will be.
    let is_partial = remarks.has_obstacles();
    for fault in faults.iter().filter(|fault| !(is_partial && fault.field.ends_with(".replicas"))) {
        remarks.add(Weight::Obstacle, format!("unsupported value for {}: {}", fault.field, fault.cause));
    }
    spec
}

fn member(node: &Node, pool: &str, spec: &Spec) -> Result<FoundMember, String> {
    let nic =
        node.facts.nics.iter().find(|nic| nic.addresses.contains(&node.addresses[0])).cloned().unwrap_or_default();
    let addresses = spec.network.pod_cidr.iter().map(|pods| {
        let mut all = node.addresses.iter().chain(&nic.addresses);
        let own = all.find(|own| own.addr().is_ipv4() == pods.0.addr().is_ipv4());
        own.copied().ok_or_else(|| format!("it has no address of the family of {pods}"))
    });
    let addresses = addresses.collect::<Result<Vec<_>, _>>()?;
    if node.inspection.control_plane.is_some() && addresses[0] != node.addresses[0] {
        return Err("its API server's address is of another family than the first range of pods".into());
    }
    let version = node.versions.iter().min_by_key(|version| version.numbers()).expect("it has a kubelet").clone();
    Ok(FoundMember { pool: pool.into(), addresses, nic, version })
}
