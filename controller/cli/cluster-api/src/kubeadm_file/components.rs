//! KubeletConfiguration and KubeProxyConfiguration, whose fields pass through for the node's kubeadm to check.

use serde_json::Value;
use slipway_messages::paths;

use crate::{
    field::Field,
    native::Native,
    registration::{OWN_PROVIDER_ID, check_runtime},
};

const OWN_CERTIFICATE: &str = "left out: Slipway issues each kubelet's certificate from the cluster's CA";
/// Neither kind has these. One lands there when it is added at the end of a file, and some hold secrets.
const KUBEADMS_FIELDS: [&str; 18] = [
    "apiServer",
    "bootstrapTokens",
    "certificateKey",
    "certificatesDir",
    "clusterName",
    "controlPlane",
    "controlPlaneEndpoint",
    "controllerManager",
    "discovery",
    "dns",
    "etcd",
    "imageRepository",
    "kubernetesVersion",
    "localAPIEndpoint",
    "networking",
    "nodeRegistration",
    "scheduler",
    "token",
];

pub fn kubelet(given: &Field) -> Native {
    for (key, own) in [("tlsCertFile", paths::KUBELET_CERTIFICATE), ("tlsPrivateKeyFile", paths::KUBELET_KEY)] {
        given.key(key).only(own, "Slipway issues the kubelet's certificate, and puts it there");
        given.key(key).leave(OWN_CERTIFICATE);
    }
    given.key("serverTLSBootstrap").leave(OWN_CERTIFICATE);
    given.key("providerID").leave(OWN_PROVIDER_ID);
    given.key("staticPodPath").only(paths::MANIFEST_DIR, "the control plane's pods are there");
    given
        .key("staticPodURLHeader")
        .refuse("this may hold a token, so it is not copied; add it to the printed manifest");
    check_runtime(&given.key("containerRuntimeEndpoint"));
    settings(given)
}

pub fn settings(given: &Field) -> Native {
    let mut entries = given.entries();
    for (_, value) in entries.iter().filter(|(key, _)| KUBEADMS_FIELDS.contains(key)) {
        value.refuse("this is a field of another of kubeadm's documents\nhelp: move it there; a line `---` ends each");
    }
    entries.retain(|(key, value)| !["apiVersion", "kind"].contains(key) && !value.is_left() && !value.is_faulty());
    given.gives(Native::map(entries.into_iter().map(|(key, value)| (key, value.copy_with(with_booleans)))))
}

/// kubeadm reads YAML 1.1, and no setting takes these words as text.
fn with_booleans(value: Value) -> Value {
    match value {
        Value::Object(entries) => entries.into_iter().map(|(key, value)| (key, with_booleans(value))).collect(),
        Value::String(word) if ["yes", "on"].contains(&word.to_lowercase().as_str()) => true.into(),
        Value::String(word) if ["no", "off"].contains(&word.to_lowercase().as_str()) => false.into(),
        other => other,
    }
}
