//! KubeletConfiguration and KubeProxyConfiguration, whose fields pass through for the node's kubeadm to check.

use slipway_messages::paths;

use crate::{
    field::Field,
    native::Native,
    registration::{OWN_PROVIDER_ID, check_runtime},
};

const OWN_CERTIFICATE: &str = "left out: Slipway issues each kubelet's certificate from the cluster's CA";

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
    entries.retain(|(key, value)| !["apiVersion", "kind"].contains(key) && !value.is_left() && !value.is_faulty());
    given.gives(Native::map(entries.into_iter().map(|(key, value)| (key, value.copy_whole()))))
}
