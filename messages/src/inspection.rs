//! What an agent finds of a Kubernetes node that kubeadm has set up. It holds keys, so it travels only in a box, and none
//! of it can be printed.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    command::KubePart,
    values::{Contents, Mode, Secret, Version},
};

/// Under the directory of certificates: all that signs for a cluster.
pub const KEY_FILES: [&str; 8] =
    ["ca.crt", "ca.key", "front-proxy-ca.crt", "front-proxy-ca.key", "etcd/ca.crt", "etcd/ca.key", "sa.pub", "sa.key"];

/// In the environment of a static pod that Slipway has restarted.
pub const RESTART_VARIABLE: &str = "SLIPWAY_RESTART";

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    /// As the cluster holds it. With it, the agent also says what kubeadm would write for this node.
    pub cluster_configuration: Option<Value>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Inspection {
    /// That of its Node.
    pub name: String,
    /// In PEM.
    pub ca: String,
    pub kubeadm_version: Option<Version>,
    /// Those that the kubelet runs with.
    pub kubelet_flags: Flags,
    pub kubelet_configuration: Written,
    /// The names of what its unit sets, and Slipway's unit would not.
    pub kubelet_unit_settings: BTreeSet<String>,
    pub control_plane: Option<ControlPlane>,
    /// By their paths on the node: the static pods that are not kubeadm's, and the files that any static pod was given.
    pub files: BTreeMap<String, File>,
    /// Those that would be among them, but are too large or too many.
    pub skipped_files: BTreeSet<String>,
    pub runs_keepalived: bool,
}

/// A file of kubeadm's.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Written {
    pub found: Value,
    /// What kubeadm would write now. The difference is what somebody has changed.
    pub rendered: Value,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ControlPlane {
    /// Those of [`KEY_FILES`] that it has.
    pub keys: BTreeMap<String, Secret>,
    /// Where /etc/kubernetes/pki leads.
    pub certificates_dir: String,
    pub pods: BTreeMap<KubePart, Written>,
    /// Null if the API server is given none.
    pub encryption_configuration: Value,
    /// The names and addresses in the API server's certificate.
    pub api_server_names: BTreeSet<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct File {
    pub contents: Contents,
    pub mode: Mode,
}

/// Each flag's values, by its name without dashes.
pub type Flags = BTreeMap<String, Vec<String>>;

/// Of a command line, without the program. Kubernetes's programs take no other words, so one that follows a flag is its value.
pub fn flags<'a>(words: impl IntoIterator<Item = &'a str>) -> Flags {
    let (mut all, mut words) = (Flags::new(), words.into_iter().peekable());
    while let Some(word) = words.next() {
        let Some(flag) = word.strip_prefix('-').map(|flag| flag.trim_start_matches('-')) else { continue };
        let (name, value) = flag
            .split_once('=')
            .unwrap_or_else(|| (flag, words.next_if(|next| !next.starts_with('-')).unwrap_or("true")));
        all.entry(name.into()).or_default().push(value.into());
    }
    all
}

/// The value that counts.
pub fn flag<'a>(flags: &'a Flags, name: &str) -> Option<&'a str> {
    flags.get(name)?.last().map(String::as_str)
}

/// None unless it is a list.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// A static pod, of which the first container is the one that counts.
#[derive(Clone, Copy)]
pub struct Pod<'a>(pub &'a Value);

impl<'a> Pod<'a> {
    pub fn container(self) -> &'a Value {
        &self.0["spec"]["containers"][0]
    }

    pub fn flags(self) -> Flags {
        flags(["command", "args"].iter().flat_map(|list| items(&self.container()[list])).filter_map(Value::as_str))
    }

    /// The image's name, and its tag.
    pub fn image(self) -> (&'a str, &'a str) {
        let image = self.container()["image"].as_str().unwrap_or_default();
        let image = image.split_once('@').map_or(image, |(image, _)| image);
        image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((image, ""))
    }

    pub fn volume(self, mount: &Value) -> &'a Value {
        items(&self.0["spec"]["volumes"]).iter().find(|volume| volume["name"] == mount["name"]).unwrap_or(&Value::Null)
    }

    /// The mount through which the container sees this path, and the rest of the path.
    pub fn mount_of<'p>(self, path: &'p str) -> Option<(&'a Value, &'p str)> {
        let within = items(&self.container()["volumeMounts"]).iter().filter_map(|mount| {
            let rest = path.strip_prefix(mount["mountPath"].as_str()?.trim_end_matches('/'))?;
            (rest.is_empty() || rest.starts_with('/')).then_some((mount, rest))
        });
        within.min_by_key(|(_, rest)| rest.len())
    }

    /// Where the node has what the container sees at this path.
    pub fn host_path(self, path: &str) -> Option<String> {
        let (mount, rest) = self.mount_of(path)?;
        let root = self.volume(mount)["hostPath"]["path"].as_str()?.trim_end_matches('/');
        let within = mount["subPath"].as_str().map(|within| format!("/{within}")).unwrap_or_default();
        Some(format!("{root}{within}{rest}"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn reads_flags_however_they_are_spelled() {
        let read = flags(["kubelet", "--a=1=2", "--b", "3", "--c", "-v", "4", "--a=5"]);
        assert_eq!(json!(read), json!({"a": ["1=2", "5"], "b": ["3"], "c": ["true"], "v": ["4"]}));
    }

    #[test]
    fn a_path_is_found_through_the_innermost_mount() {
        let mounts = json!([{"name": "a", "mountPath": "/etc/k"}, {"name": "b", "mountPath": "/etc/k/ssl/"}]);
        let volumes = json!([{"name": "a", "hostPath": {"path": "/one"}}, {"name": "b", "hostPath": {"path": "/two"}}]);
        let pod = json!({"spec": {"containers": [{"volumeMounts": mounts}], "volumes": volumes}});
        let found = ["/etc/k/ssl/x", "/etc/k/sslx", "/etc/kx"].map(|path| Pod(&pod).host_path(path));
        assert_eq!(found, [Some("/two/x".into()), Some("/one/sslx".into()), None]);
    }
}
