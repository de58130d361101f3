//! From the static pods of the control planes to the settings and patches that would have kubeadm write them.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use slipway_messages::{
    command::KubePart,
    inspection::{ControlPlane, Flags, Pod, RESTART_VARIABLE, flag, items},
    paths,
};

use super::{
    agreement::{Held, RemarkList, Weight, agree, difference},
    describe::Node,
    settings::{arguments, in_pki_dir},
};

/// Slipway sets these from the manifest's own fields, or they matter only as a member of etcd first starts.
fn is_accounted_for(part: KubePart, name: &str) -> bool {
    match part {
        KubePart::KubeApiserver => {
            ["encryption-provider-config", "advertise-address", "secure-port", "service-cluster-ip-range"]
                .contains(&name)
        }
        KubePart::KubeControllerManager => {
            name.starts_with("node-cidr-mask-size")
                || ["allocate-node-cidrs", "cluster-cidr", "cluster-name", "service-cluster-ip-range"].contains(&name)
        }
        KubePart::Etcd => ["data-dir", "name", "initial-cluster", "initial-cluster-state"].contains(&name),
        _ => false,
    }
}

/// For one part of the control plane.
pub struct Settings {
    pub flags: Flags,
    pub volumes: Vec<Value>,
    pub variables: Vec<Value>,
    /// A strategic one, for all else.
    pub patch: Option<Value>,
}

impl Settings {
    pub fn component(&self) -> Value {
        let mut component = json!({"extraArgs": arguments(&self.flags), "extraEnvs": self.variables});
        if !self.volumes.is_empty() {
            component["extraVolumes"] = json!(self.volumes);
        }
        component
    }
}

/// `given` is this part's section of the ClusterConfiguration that the cluster holds.
pub fn settings(part: KubePart, given: &Value, nodes: &[(&Node, &ControlPlane)], remarks: &mut RemarkList) -> Settings {
    let (mut flags, mut volumes, mut variables, mut patches) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for (node, own) in nodes {
        let Some(written) = own.pods.get(&part).filter(|written| !written.rendered.is_null()) else { continue };
        let pod = NodePod { part, given, node, own, found: Pod(&written.found), rendered: Pod(&written.rendered) };
        let (mounts, envs) = (pod.mounts(), pod.variables());
        pod.name_missing_mounts(remarks);
        let patch = pod.patch(&mounts, &envs);
        let (node_name, address) = (node.name, node.addresses[0].addr());
        let held = |settings| Held { node: node_name, address, settings };
        flags.push(Held { node: node_name, address, settings: pod.flags(remarks) });
        volumes.push(held(mounts.plain));
        variables.push(held(envs.plain));
        patches.push(held(patch.map(|patch| (String::new(), patch)).into_iter().collect()));
    }
    let name = part.as_str();
    Settings {
        flags: agree(&flags, |flag| format!("{name}'s --{flag}"), remarks),
        volumes: agree(&volumes, |volume| format!("{name}'s volume {volume}"), remarks).into_values().collect(),
        variables: agree(&variables, |variable| format!("{name}'s {variable}"), remarks).into_values().collect(),
        patch: agree(&patches, |_| format!("an edit of {name}'s pod"), remarks).into_values().next(),
    }
}

/// One node's pod.
struct NodePod<'a> {
    part: KubePart,
    given: &'a Value,
    node: &'a Node<'a>,
    own: &'a ControlPlane,
    found: Pod<'a>,
    rendered: Pod<'a>,
}

/// Mounts or variables that kubeadm would not add by itself.
#[derive(Default)]
struct Extras<'a> {
    /// By name, as kubeadm's settings take them.
    plain: BTreeMap<String, Value>,
    /// As the pod has them. Only a patch can say these.
    others: Vec<&'a Value>,
}

impl<'a> NodePod<'a> {
    fn given_names(&self, list: &str) -> BTreeSet<&str> {
        items(&self.given[list]).iter().filter_map(|item| item["name"].as_str()).collect()
    }

    fn flags(&self, remarks: &mut RemarkList) -> Flags {
        let (found, rendered, given) = (self.found.flags(), self.rendered.flags(), self.given_names("extraArgs"));
        let (part, mut flags) = (self.part.as_str(), Flags::new());
        for (name, values) in found.iter().filter(|(name, _)| !is_accounted_for(self.part, name)) {
            let is_edited = rendered.get(name) != Some(values);
            if is_edited {
                remarks.on(self.node.name, Weight::Note, format!("{part}'s --{name} was edited by hand"));
            }
            if is_edited || given.contains(name.as_str()) {
                flags.insert(
                    name.clone(),
                    values.iter().map(|value| in_pki_dir(value, &self.own.certificates_dir)).collect(),
                );
            }
        }
        for name in rendered.keys().filter(|name| !found.contains_key(*name) && !is_accounted_for(self.part, name)) {
            // kubeadm leaves the one out if it is given the other.
            let is_replaced = name == "authorization-mode" && found.contains_key("authorization-config");
            if !given.contains(name.as_str()) && !is_replaced {
                let text = format!("{part}'s --{name} was taken out by hand, and kubeadm would write it again");
                remarks.on(self.node.name, Weight::Loss, text);
            }
        }
        flags
    }

    /// Slipway mounts its own file of keys, and a new control plane would lack the cluster's.
    fn is_only_for_keys(&self, mount: &Value) -> bool {
        let flags = self.found.flags();
        let serves = |path: &str| self.found.mount_of(path).is_some_and(|(other, _)| other == mount);
        let mut others = flags.iter().filter(|(name, _)| *name != "encryption-provider-config");
        flag(&flags, "encryption-provider-config").is_some_and(serves)
            && (mount["mountPath"] == paths::ENCRYPTION_DIR
                || !others.any(|(_, values)| values.iter().any(|value| serves(value))))
    }

    fn mounts(&self) -> Extras<'a> {
        let (given, mut extras) = (self.given_names("extraVolumes"), Extras::default());
        for mount in items(&self.found.container()["volumeMounts"]) {
            let (name, volume) = (mount["name"].as_str().unwrap_or_default(), self.found.volume(mount));
            let is_rendered = items(&self.rendered.container()["volumeMounts"]).contains(mount)
                && self.rendered.volume(mount) == volume;
            let is_plain = self.part != KubePart::Etcd
                && volume.get("hostPath").is_some()
                && mount
                    .as_object()
                    .into_iter()
                    .flatten()
                    .all(|(key, _)| ["name", "mountPath", "readOnly"].contains(&&**key));
            if (is_rendered && !given.contains(name)) || self.is_only_for_keys(mount) {
                continue;
            } else if !is_plain {
                extras.others.push(mount);
                continue;
            }
            let path_type = volume["hostPath"]["type"].as_str().filter(|kind| !kind.is_empty());
            let extra = json!({
                "name": name,
                "hostPath": volume["hostPath"]["path"],
                "mountPath": mount["mountPath"],
                "readOnly": mount["readOnly"] == true,
                "pathType": path_type,
            });
            extras.plain.insert(name.into(), extra);
        }
        extras
    }

    fn name_missing_mounts(&self, remarks: &mut RemarkList) {
        let (given, found) = (self.given_names("extraVolumes"), items(&self.found.container()["volumeMounts"]));
        for name in items(&self.rendered.container()["volumeMounts"]).iter().filter_map(|mount| mount["name"].as_str())
        {
            if !given.contains(name) && found.iter().all(|mount| mount["name"] != name) {
                let text = format!("{} has no volume {name}, and kubeadm would write it", self.part.as_str());
                remarks.on(self.node.name, Weight::Loss, text);
            }
        }
    }

    fn variables(&self) -> Extras<'a> {
        let mut extras = Extras::default();
        for variable in items(&self.found.container()["env"]).iter().filter(|one| one["name"] != RESTART_VARIABLE) {
            match (variable["name"].as_str(), variable["value"].is_string()) {
                (Some(name), true) => drop(extras.plain.insert(name.into(), variable.clone())),
                _ => extras.others.push(variable),
            }
        }
        extras
    }

    fn patch(&self, mounts: &Extras, variables: &Extras) -> Option<Value> {
        let ((rendered, rendered_container), (mut found, found_container)) =
            (remainder(self.rendered), remainder(self.found));
        let mut container = difference(&rendered_container, &found_container).unwrap_or(json!({}));
        let sidecars = items(&self.found.0["spec"]["containers"]).get(1..).unwrap_or_default();
        let others = sidecars.iter().chain(items(&self.found.0["spec"]["initContainers"]));
        let used = others.flat_map(|other| items(&other["volumeMounts"])).chain(mounts.others.iter().copied());
        let volumes: BTreeMap<_, _> = used.map(|mount| (mount["name"].as_str(), self.found.volume(mount))).collect();
        for (field, list) in [("volumeMounts", &mounts.others), ("env", &variables.others)] {
            if !list.is_empty() {
                container[field] = json!(list);
            }
        }
        if container != json!({}) || !sidecars.is_empty() {
            container["name"] = self.part.as_str().into();
            found["spec"]["containers"] = json!([&[container], sidecars].concat());
        }
        if !volumes.is_empty() {
            found["spec"]["volumes"] = json!(Vec::from_iter(volumes.into_values()));
        }
        difference(&rendered, &found)
    }
}

/// The pod and its first container, without what kubeadm's settings say.
fn remainder(pod: Pod) -> (Value, Value) {
    let without = |value: &Value, keys: &[&str]| {
        let entries = value.as_object().into_iter().flatten().filter(|(key, _)| !keys.contains(&key.as_str()));
        Value::from_iter(entries.map(|(key, value)| (key.clone(), value.clone())))
    };
    let mut rest = json!({"metadata": without(&pod.0["metadata"], &["creationTimestamp"])});
    rest["spec"] = without(&pod.0["spec"], &["containers", "volumes"]);
    (rest, without(pod.container(), &["name", "command", "args", "image", "env", "volumeMounts"]))
}
