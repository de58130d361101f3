//! Other projects' manifests.

use std::{fs, io::Write, path::PathBuf};

use crate::{digest, slipway};

/// The variables that the Kubernetes half depends on. Each other one that has no default is given a word.
const SETTINGS: [(&str, &str); 20] = [
    ("CLUSTER_NAME", "trial"),
    ("NAMESPACE", "default"),
    ("KUBERNETES_VERSION", "v1.34.3"),
    ("CONTROL_PLANE_MACHINE_COUNT", "1"),
    ("WORKER_MACHINE_COUNT", "2"),
    ("CONTROL_PLANE_ENDPOINT_IP", "10.0.0.5"),
    ("CONTROL_PLANE_VIP", "10.0.0.5"),
    ("CONTROL_PLANE_ENDPOINT_HOST", "10.0.0.5"),
    ("CONTROLPLANE_HOST", "10.0.0.5"),
    ("CLUSTER_ENDPOINT_IP", "10.0.0.5"),
    ("CLUSTER_ENDPOINT_PORT", "6443"),
    ("CRI_PATH", "/run/containerd/containerd.sock"),
    ("VM_SSH_KEYS", "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5 trial"),
    ("CLUSTER_APIENDPOINT_HOST", "10.0.0.5"),
    ("CLUSTER_APIENDPOINT_PORT", "6443"),
    ("CTLPLANE_KUBEADM_EXTRA_CONFIG", ""),
    ("WORKERS_KUBEADM_EXTRA_CONFIG", ""),
    ("VSPHERE_SSH_AUTHORIZED_KEY", "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5 trial"),
    ("VSPHERE_PASSWORD", "hunter2"),
    ("OPENSTACK_CLOUD_YAML_B64", "hunter2"),
];
const REFUSED: [(&str, &str); 3] = [
    ("capd.yaml", "Slipway installs releases, not pre-releases"),
    ("capd-v1.9.yaml", "Slipway installs releases, not pre-releases"),
    ("capo-flatcar-sysext.yaml", "this installs Kubernetes as a system extension"),
];

fn corpus(part: &str) -> Option<PathBuf> {
    let corpus = std::env::var_os("SLIPWAY_CORPUS").map(|corpus| PathBuf::from(corpus).join(part));
    if corpus.is_none() {
        // The test harness would swallow `eprintln!`.
        writeln!(std::io::stderr(), "SKIPPED: the {part} corpus, since SLIPWAY_CORPUS is not set").ok();
    }
    corpus
}

fn variables(template: &str) -> Vec<(String, &'static str)> {
    let bare = slipway(&["validate"], template, &SETTINGS);
    let missing = bare.stderr.lines().filter_map(|line| line.split_once(": ${")?.1.split_once("}: this variable"));
    missing.map(|(name, _)| (name, "word")).chain(SETTINGS).map(|(name, value)| (name.into(), value)).collect()
}

#[test]
fn the_manifests_of_the_hcs_manual_validate_as_they_are() {
    let Some(directory) = corpus("hcs") else { return };
    let text = fs::read_to_string(directory.join("cluster.yaml")).unwrap();
    assert_eq!(slipway(&["validate"], &text, &[]).ok().stdout, "Valid: cluster prod, Kubernetes v1.34.3, 3 node(s).\n");
    let native = slipway(&["convert"], &text, &[]).ok().stdout;
    assert!(native.contains("name: kube-ovn") && !native.contains("bootstrap-placeholder"), "{native}");
    let keys =
        [("HCS_CREDENTIALS_ACCESS_KEY", "example-access-key"), ("HCS_CREDENTIALS_SECRET_KEY", "example-secret-key")];
    assert_eq!(digest(native, &keys), digest(text, &[]));
}

#[test]
fn every_template_converts_or_is_refused_for_its_known_reason() {
    let Some(directory) = corpus("capi") else { return };
    let mut names: Vec<_> = fs::read_dir(&directory).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    names.retain(|name| name.to_str().unwrap().ends_with(".yaml"));
    assert!(!names.is_empty());
    for name in names {
        let text = fs::read_to_string(directory.join(&name)).unwrap();
        let variables = variables(&text);
        let variables: Vec<_> = variables.iter().map(|(name, value)| (name.as_str(), *value)).collect();
        let converts = |text: &str| {
            let ran = slipway(&["convert"], text, &variables);
            assert_eq!(ran.code, Some(0), "{name:?}: {}", ran.stderr);
            assert_eq!(digest(ran.stdout, &[]), digest(text, &variables), "{name:?}");
        };
        let Some((_, reason)) = REFUSED.iter().find(|(refused, _)| name == *refused) else {
            converts(&text);
            continue;
        };
        let ran = slipway(&["convert"], &text, &variables);
        assert!(ran.errors().iter().all(|error| error.contains(reason)), "{name:?}: {}", ran.stderr);
        if text.contains("-rc.1") {
            converts(&text.replace("-rc.1", ""));
        }
    }
}
