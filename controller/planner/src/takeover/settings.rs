//! The manifest's settings for a cluster whose nodes have been read.

use std::{collections::BTreeMap, path::Path};

use serde_json::{Value, json};
use slipway_messages::{
    cluster_network::nth_address,
    command::KubePart,
    inspection::{ControlPlane, File, Flags, Pod, flag, items},
    paths,
    values::{Name, Version},
};
use slipway_model::manifest::{Cidrs, is_always_owned};

use super::{
    agreement::{Held, RemarkList, Weight, agree_on_files},
    describe::{Found, Node},
    kubelets::Kubelet,
    pods,
};

/// For the files that a control plane was given in a directory where a manifest may put none.
const MOVED_FILES: &str = "/etc/kubernetes/imported";
/// Fields of kube-proxy's in which a zero is not the same as nothing.
const OPTIONAL_PROXY_FIELDS: [&str; 7] = [
    "maxPerCore",
    "min",
    "tcpEstablishedTimeout",
    "tcpCloseWaitTimeout",
    "masqueradeBit",
    "localhostNodePorts",
    "oomScoreAdj",
];

pub type Files = BTreeMap<String, File>;

/// All but the pools, and what the control plane's pool needs for that.
pub struct Shared {
    pub spec: Value,
    pub patches: Vec<Value>,
    pub files: Files,
}

pub struct ControlPlanes<'a> {
    pub name: &'a Name,
    pub found: &'a Found,
    /// There is at least one.
    pub nodes: &'a [(&'a Node<'a>, &'a ControlPlane)],
}

impl ControlPlanes<'_> {
    fn pod(&self, part: KubePart) -> Pod<'_> {
        Pod(self.nodes[0].1.pods.get(&part).map_or(&Value::Null, |written| &written.found))
    }

    pub fn shared(&self, version: &Version, remarks: &mut RemarkList) -> Shared {
        let given = &self.found.cluster_configuration;
        let held = self.nodes.iter().map(|(node, own)| Held {
            node: node.name,
            address: node.addresses[0].addr(),
            settings: files_of(node, &own.certificates_dir),
        });
        let mut files = agree_on_files(&Vec::from_iter(held), remarks);
        let (mut configuration, mut patches) = (json!({}), Vec::new());
        let sections = [
            (KubePart::Etcd, "/etcd/local"),
            (KubePart::KubeApiserver, "/apiServer"),
            (KubePart::KubeControllerManager, "/controllerManager"),
            (KubePart::KubeScheduler, "/scheduler"),
        ];
        let mut moved = Files::new();
        for (part, pointer) in sections {
            let mut own = pods::settings(part, given.pointer(pointer).unwrap_or(&Value::Null), self.nodes, remarks);
            if part == KubePart::KubeControllerManager {
                self.keep_controller_managers_flags(&mut own.flags);
            }
            if part != KubePart::Etcd {
                moved.extend(move_files(&mut own, &files, remarks));
            }
            pointer
                .split('/')
                .skip(1)
                .fold(&mut configuration, |value, key| &mut value[key])
                .clone_from(&own.component());
            let patch = own.patch.map(|patch| json!({"target": part.as_str(), "content": format!("{patch:#}\n")}));
            patches.extend(patch);
        }
        for (path, _) in files.extract_if(.., |path, _| is_always_owned(Path::new(path))) {
            if !moved.contains_key(&moved_path(&path)) {
                remarks.add(Weight::Note, format!("a manifest cannot hold {path}; copy it to each new control plane"));
            }
        }
        files.extend(moved);

        let network = self.network(remarks);
        self.images(&mut configuration, remarks);
        configuration["apiServer"]["certSANs"] = json!(self.extra_names(&network));
        configuration["featureGates"] = given.get("featureGates").cloned().unwrap_or(json!({}));
        configuration["proxy"] = json!({"disabled": self.found.kube_proxy.is_none()});
        configuration["dns"]["disabled"] = json!(!self.found.has_coredns);
        // kubeadm writes a year as 8760h0m0s.
        let life = given["certificateValidityPeriod"].as_str().filter(|life| *life != "8760h0m0s");
        let life = life.and_then(|life| life.parse::<jiff::SignedDuration>().ok());
        configuration["certificateValidityPeriod"] = json!(life.map(|life| format!("{}s", life.as_secs())));
        if ["serverCertSANs", "peerCertSANs"].iter().any(|list| !items(&given["etcd"]["local"][list]).is_empty()) {
            remarks.add(Weight::Note, "etcd's members keep their extra names, and a new one does not get them");
        }
        let proxy = self.found.kube_proxy.as_ref().map_or(json!({}), proxy_settings);
        let spec = json!({
            "kubernetesVersion": version,
            "endpoint": self.found.endpoint_host().map(|(host, port)| json!({"host": host, "port": port})),
            "network": network,
            "kubeadm": {"clusterConfiguration": configuration, "kubeProxyConfiguration": proxy},
        });
        Shared { spec, patches, files }
    }

    fn keep_controller_managers_flags(&self, own: &mut Flags) {
        let found = self.pod(KubePart::KubeControllerManager).flags();
        // A cloud's load balancers are named after it.
        let name = flag(&found, "cluster-name").unwrap_or("kubernetes");
        if name != self.name.as_str() {
            own.insert("cluster-name".into(), vec![name.into()]);
        }
        if flag(&found, "allocate-node-cidrs") != Some("true") {
            own.insert("allocate-node-cidrs".into(), vec!["false".into()]);
        }
    }

    /// From the flags, since those are what counts if somebody has edited them.
    fn network(&self, remarks: &mut RemarkList) -> Value {
        let given = &self.found.cluster_configuration["networking"];
        let (api_server, manager) =
            (self.pod(KubePart::KubeApiserver).flags(), self.pod(KubePart::KubeControllerManager).flags());
        let pods = flag(&manager, "cluster-cidr").or(given["podSubnet"].as_str()).filter(|pods| !pods.is_empty());
        let pods: Option<Cidrs> = pods.and_then(|pods| serde_json::from_value(pods.into()).ok());
        let pods = pods.or(self.found.given_pod_cidr.clone());
        let mut network = json!({
            "plugin": "none",
            "serviceCIDR": flag(&api_server, "service-cluster-ip-range").unwrap_or("10.0.0.0/24"),
            "dnsDomain": given["dnsDomain"].as_str().unwrap_or("cluster.local"),
        });
        let Some(pods) = pods else {
            remarks
                .add(Weight::Obstacle, "kubeadm was given no podSubnet; say with --pod-cidr which range the pods have");
            return network;
        };
        for range in pods.iter() {
            let (field, family) = if range.0.addr().is_ipv4() { ("nodeMaskSize", 4) } else { ("nodeMaskSizeIPv6", 6) };
            let size =
                flag(&manager, &format!("node-cidr-mask-size-ipv{family}")).or(flag(&manager, "node-cidr-mask-size"));
            if let Some(size) = size.and_then(|size| size.parse::<u8>().ok()) {
                network[field] = size.into();
            }
        }
        network["podCIDR"] = json!(pods);
        network
    }

    /// Those in the API servers' certificates that kubeadm would not put there by itself.
    fn extra_names(&self, network: &Value) -> Vec<String> {
        let services: Option<Cidrs> = serde_json::from_value(network["serviceCIDR"].clone()).ok();
        let mut implied = ["kubernetes", "kubernetes.default", "kubernetes.default.svc"].map(String::from).to_vec();
        implied.push(format!("kubernetes.default.svc.{}", network["dnsDomain"].as_str().unwrap_or_default()));
        implied.extend(services.map(|services| nth_address(services.first().0, 1).to_string()));
        implied.extend(self.found.endpoint_host().map(|(host, _)| host.into()));
        let given = items(&self.found.cluster_configuration["apiServer"]["certSANs"]).iter().filter_map(Value::as_str);
        let mut names: Vec<String> = given.map(Into::into).collect();
        for (node, own) in self.nodes {
            let is_own = |name: &String| name == node.name.as_str() || *name == node.addresses[0].addr().to_string();
            let extra = own.api_server_names.iter().filter(|name| !implied.contains(name) && !is_own(name));
            names.extend(Vec::from_iter(extra.filter(|name| !names.contains(name)).cloned()));
        }
        names
    }

    fn images(&self, configuration: &mut Value, remarks: &mut RemarkList) {
        let given = &self.found.cluster_configuration;
        configuration["imageRepository"] = json!(given.get("imageRepository").filter(|own| *own != "registry.k8s.io"));
        for field in ["imageRepository", "imageTag"] {
            configuration["etcd"]["local"][field] = given["etcd"]["local"][field].clone();
            configuration["dns"][field] =
                if self.found.has_coredns { given["dns"][field].clone() } else { Value::Null };
        }
        for (node, own) in self.nodes {
            for (part, written) in own.pods.iter().filter(|(_, written)| !written.rendered.is_null()) {
                let (found, rendered) = (Pod(&written.found).image(), Pod(&written.rendered).image());
                if found.0 != rendered.0 {
                    let text = format!("{}'s image is not the one that imageRepository gives", part.as_str());
                    remarks.on(node.name, Weight::Loss, text);
                }
                let is_pinned =
                    Pod(&written.found).container()["image"].as_str().is_some_and(|image| image.contains('@'));
                let is_release = node.versions.iter().any(|version| version.as_str() == found.1);
                if is_pinned || (*part != KubePart::Etcd && !is_release) {
                    let text = format!(
                        "{}'s image has a digest or a tag of its own, and kubeadm would write the release's",
                        part.as_str()
                    );
                    remarks.on(node.name, Weight::Loss, text);
                }
                // kubeadm's own may be older, and would not start on its data.
                if *part == KubePart::Etcd && found.1 != rendered.1 && !found.1.is_empty() {
                    configuration["etcd"]["local"]["imageTag"] = found.1.into();
                }
            }
        }
        if !configuration["etcd"]["local"]["imageTag"].is_null() {
            remarks.add(Weight::Note, "etcd's imageTag is pinned, so an upgrade of Kubernetes leaves etcd as it is");
        }
    }
}

pub fn files_of(node: &Node, certificates_dir: &str) -> Files {
    node.inspection.files.iter().map(|(path, file)| (in_pki_dir(path, certificates_dir), file.clone())).collect()
}

fn moved_path(path: &str) -> String {
    format!("{MOVED_FILES}/{}", path.trim_start_matches("/etc/").trim_start_matches("kubernetes/"))
}

/// Has each flag that names a file in a directory of Slipway's name a copy instead, and gives the copies.
fn move_files(own: &mut pods::Settings, files: &Files, remarks: &mut RemarkList) -> Files {
    let mut moved = Files::new();
    for value in own.flags.values_mut().flatten().filter(|value| is_always_owned(Path::new(value))) {
        let Some(file) = files.get(value) else { continue };
        remarks.add(Weight::Note, format!("a conversion puts a copy of {value} under {MOVED_FILES}, and uses that"));
        *value = moved_path(value);
        moved.insert(value.clone(), file.clone());
    }
    if !moved.is_empty() && own.volumes.iter().all(|volume| volume["mountPath"] != MOVED_FILES) {
        own.volumes
            .push(json!({"name": "imported", "hostPath": MOVED_FILES, "mountPath": MOVED_FILES, "readOnly": true}));
    }
    moved
}

/// Kubespray keeps its certificates in another directory, to which kubeadm's usual one is a link.
pub fn in_pki_dir(text: &str, certificates_dir: &str) -> String {
    text.replace(&format!("{certificates_dir}/"), &format!("{}/", paths::PKI_DIR))
}

/// As a map, unless a flag is repeated.
pub fn arguments(flags: &Flags) -> Value {
    if flags.values().all(|values| values.len() == 1) {
        return Value::from_iter(flags.iter().map(|(name, values)| (name.clone(), values[0].clone())));
    }
    flags
        .iter()
        .flat_map(|(name, values)| values.iter().map(move |value| json!({"name": name, "value": value})))
        .collect()
}

/// Without the fields for which this holds, and the maps that had nothing else.
pub fn pruned(value: &Value, is_dropped: &impl Fn(&str, &Value) -> bool) -> Value {
    let Value::Object(entries) = value else { return value.clone() };
    let kept = entries.iter().filter(|(key, value)| !is_dropped(key, value)).filter_map(|(key, value)| {
        let rest = pruned(value, is_dropped);
        (rest != json!({}) || rest == *value).then(|| (key.clone(), rest))
    });
    Value::from_iter(kept)
}

/// kubeadm stores every field, and those that it was not given as zeros.
fn proxy_settings(stored: &Value) -> Value {
    let mut settings = pruned(stored, &|key, value| match key {
        "apiVersion" | "kind" | "clusterCIDR" | "kubeconfig" => true,
        "bindAddress" => *value == "0.0.0.0" || *value == "::",
        _ if OPTIONAL_PROXY_FIELDS.contains(&key) => value.is_null(),
        _ => [json!(null), json!(false), json!(0), json!(""), json!("0"), json!("0s"), json!([]), json!({})]
            .contains(value),
    });
    if stored["featureGates"].as_object().is_some_and(|gates| !gates.is_empty()) {
        settings["featureGates"] = stored["featureGates"].clone();
    }
    settings
}

/// What all of these have alike. It is taken out of each.
pub fn take_common(kubelets: &mut [&mut Kubelet]) -> BTreeMap<String, Value> {
    let mut common = kubelets.first().map(|first| first.configuration.clone()).unwrap_or_default();
    common.retain(|name, value| kubelets.iter().all(|kubelet| kubelet.configuration.get(name) == Some(value)));
    kubelets.iter_mut().for_each(|kubelet| kubelet.configuration.retain(|name, _| !common.contains_key(name)));
    common
}
