//! From a running kubelet to the settings that would have kubeadm set it up the same.

use std::collections::BTreeMap;

use serde_json::Value;
use slipway_messages::{
    inspection::{Flags, flag},
    paths,
};

use super::{
    agreement::{RemarkList, Weight, difference},
    describe::Node,
    settings::{in_pki_dir, pruned},
};

const SOCKETS: [&str; 2] = ["/run/containerd/containerd.sock", "/var/run/containerd/containerd.sock"];
/// Slipway's unit or kubeadm gives these.
const OWN_FLAGS: [&str; 8] = [
    "config",
    "kubeconfig",
    "bootstrap-kubeconfig",
    "node-ip",
    "hostname-override",
    "root-dir",
    "container-runtime-endpoint",
    "pod-infra-container-image",
];
/// They act only as a Node is registered, and the Node keeps what they gave it.
const REGISTRATION_FLAGS: [&str; 3] = ["node-labels", "register-with-taints", "provider-id"];
const CERTIFICATE_FLAGS: [&str; 3] = ["tls-cert-file", "tls-private-key-file", "rotate-server-certificates"];
const OWN_SETTINGS: [&str; 5] = ["apiVersion", "kind", "containerRuntimeEndpoint", "providerID", "registerWithTaints"];
const CERTIFICATE_SETTINGS: [&str; 3] = ["tlsCertFile", "tlsPrivateKeyFile", "serverTLSBootstrap"];
/// What kubeadm sets to something else than the kubelet's default, and the flag that would say the same.
const KUBEADMS_SETTINGS: [(&str, &str); 6] = [
    ("/clusterDNS", "cluster-dns"),
    ("/clusterDomain", "cluster-domain"),
    ("/rotateCertificates", "rotate-certificates"),
    ("/staticPodPath", "pod-manifest-path"),
    ("/resolvConf", "resolv-conf"),
    ("/authentication/x509/clientCAFile", "client-ca-file"),
];

#[derive(Clone, PartialEq)]
pub struct Kubelet {
    pub flags: Flags,
    pub configuration: BTreeMap<String, Value>,
}

/// `certificates_dir` is where the control planes keep theirs.
pub fn read(node: &Node, certificates_dir: &str, remarks: &mut RemarkList) -> Kubelet {
    let (mut flags, written) = (node.inspection.kubelet_flags.clone(), &node.inspection.kubelet_configuration);
    let found = &written.found;
    let mut refuse = |text: String| remarks.on(node.name, Weight::Obstacle, text);
    if flag(&flags, "root-dir").is_some_and(|root| root.trim_end_matches('/') != paths::KUBELET_DIR) {
        refuse(format!("its kubelet keeps its files elsewhere than {}", paths::KUBELET_DIR));
    }
    let pods = flag(&flags, "pod-manifest-path").or(found["staticPodPath"].as_str());
    if pods.is_some_and(|pods| pods.trim_end_matches('/') != paths::MANIFEST_DIR) {
        refuse(format!("its static pods are elsewhere than {}", paths::MANIFEST_DIR));
    }
    let socket = flag(&flags, "container-runtime-endpoint").or(found["containerRuntimeEndpoint"].as_str());
    if !node.kube.runtime.starts_with("containerd://") {
        refuse(format!("its runtime is {}, and Slipway works only with containerd", node.kube.runtime));
    } else if socket
        .is_some_and(|socket| !socket.is_empty() && !SOCKETS.contains(&socket.trim_start_matches("unix://")))
    {
        refuse(format!("its containerd listens elsewhere than {}", SOCKETS[0]));
    }

    for (pointer, flag) in KUBEADMS_SETTINGS {
        if written.rendered.pointer(pointer).is_some() && found.pointer(pointer).is_none() && !flags.contains_key(flag)
        {
            let name = pointer[1..].replace('/', ".");
            remarks.on(node.name, Weight::Loss, format!("the kubelet has no {name}, and kubeadm would write it"));
        }
    }
    let changed = difference(&written.rendered, found).unwrap_or_default();
    let changed = pruned(&changed, &|_, value| value.is_null());
    let changed: Value = serde_json::from_str(&in_pki_dir(&changed.to_string(), certificates_dir)).unwrap_or_default();
    // kubeadm's rendering for a worker has another place for the CA.
    let changed = pruned(&changed, &|key, value| key == "clientCAFile" && value == paths::CA_CERTIFICATE);
    let mut configuration: BTreeMap<String, Value> = serde_json::from_value(changed).unwrap_or_default();
    // Left to containerd's, it might change, and every pod be started anew.
    configuration.insert("cgroupDriver".into(), found["cgroupDriver"].as_str().unwrap_or("cgroupfs").into());

    let has_own_certificate = CERTIFICATE_FLAGS.iter().any(|name| flags.contains_key(*name))
        || CERTIFICATE_SETTINGS.iter().any(|name| configuration.contains_key(*name));
    if has_own_certificate {
        remarks.on(node.name, Weight::Note, "a conversion replaces the kubelet's certificate with one from Slipway");
    }
    for name in REGISTRATION_FLAGS.iter().filter(|name| flags.contains_key(**name)) {
        remarks.on(node.name, Weight::Note, format!("the kubelet's --{name} is left out; the Node keeps what it gave"));
    }
    for name in ["address", "healthzBindAddress"] {
        let is_own = |value: &Value| node.addresses.iter().any(|own| *value == own.addr().to_string());
        if configuration.get(name).is_some_and(is_own) {
            configuration.remove(name);
            remarks.on(node.name, Weight::Loss, format!("the kubelet's {name} is the node's own address"));
        }
    }
    let dropped_flags = [&OWN_FLAGS[..], &REGISTRATION_FLAGS, &CERTIFICATE_FLAGS].concat();
    flags.retain(|name, _| !dropped_flags.contains(&name.as_str()));
    configuration.retain(|name, _| ![&OWN_SETTINGS[..], &CERTIFICATE_SETTINGS].concat().contains(&name.as_str()));
    Kubelet { flags, configuration }
}
