//! Slipway on lab hosts, with real systemd, disks, containerd and kubeadm.

mod ack;
mod addons;
mod authorities;
mod availability;
mod balancer;
mod bare;
mod clouds;
mod cluster;
mod cluster_api;
mod console;
mod disasters;
mod disk_host;
mod disks;
mod expiry;
mod failures;
mod faults;
mod health;
mod layouts;
mod leftovers;
mod libvirt;
mod libvirt_lifecycle;
mod lifecycle;
mod losses;
mod machines;
mod network;
mod offsite;
mod packages;
mod platform;
mod policy;
mod recovery;
mod releasing;
mod repair;
mod rolling;
mod runtime;
mod schedules;
mod service;
mod takeover;
mod tunnel;
mod upgrade;
mod userdata;
mod versions;
mod vm;
mod volumes;
mod zones;

use std::time::Duration;

use slipway_tests::{Lab, eventually, repository, within};

const APPLY: &str = "slipway apply -f /root/cluster.yaml --timeout 5m";
const VERIFY: &str = "slipway verify --image registry.k8s.io/busybox:lab";
/// The edit of examples/lab.yaml that leaves NetworkPolicy to the default.
const DEFAULT_POLICY: (&str, &str) = ("    policy: false", "");
/// The same, for kube-proxy's mode.
const IPTABLES_MODE: (&str, &str) = ("      mode: nftables\n", "");
/// The same, for etcd's version. It needs [`Lab::with_current`].
const KUBEADMS_ETCD: (&str, &str) = ("local: {imageTag: 3.5.16-0}", "local: {}");

/// A file of examples/, with each text replaced.
fn example(name: &str, edits: &[(&str, &str)]) -> String {
    let text = std::fs::read_to_string(repository().join("examples").join(name)).unwrap();
    edits.iter().fold(text, |text, (old, new)| {
        assert!(text.contains(old), "{old}");
        text.replacen(old, new, 1)
    })
}

/// Puts examples/lab.yaml on `ctl`.
fn write_manifest(lab: &Lab, edits: &[(&str, &str)]) {
    lab.write("ctl", "/root/cluster.yaml", &example("lab.yaml", edits));
    lab.write("ctl", "/root/hello.ign", &example("hello.ign", &[]));
}

/// Has each kubeadm init, join and reset of the real program noted in /root/kubeadm-runs.
fn count_kubeadm(lab: &Lab, host: &str) {
    let shim = "#!/bin/sh\ncase $1$2 in init--*|join--*|reset--*) echo $1 >>/root/kubeadm-runs; esac\nexec /usr/local/bin/kubeadm \"$@\"\n";
    lab.write(host, "/usr/local/sbin/kubeadm", shim);
    lab.sh(host, "chmod +x /usr/local/sbin/kubeadm");
}

fn kubeadm_runs(lab: &Lab, host: &str) -> String {
    lab.sh(host, "xargs </root/kubeadm-runs")
}

#[track_caller]
fn await_success(lab: &Lab, host: &str, shell: &str) {
    eventually(&format!("{host}: {shell}"), || lab.succeeds(host, shell));
}

#[track_caller]
fn await_all_well(lab: &Lab) {
    within(Duration::from_secs(420), "all is well", || lab.succeeds("ctl", "sleep 1; slipway status --check"));
}

fn await_agents(lab: &Lab, count: usize) {
    await_success(lab, "ctl", &format!("test $(slipway node list | grep -c online) = {count}"));
}

/// Starts the stand-in for the internet on `ctl`.
fn serve_upstream(lab: &Lab) {
    lab.control(&["install", "ctl", repository().join("tests/lab/upstream").to_str().unwrap(), "/root"]);
    lab.sh("ctl", "/root/upstream");
}

/// For a check that needs the cluster gone, whether or not an earlier one has deleted it.
fn ensure_deleted(lab: &Lab) {
    if !lab.sh("ctl", "slipway status").starts_with("There is no cluster") {
        lab.sh("ctl", "slipway delete demo --yes");
    }
}

fn fetch_kubeconfig(lab: &Lab) {
    lab.sh("ctl", "mkdir -p /root/.kube; slipway kubeconfig >/root/.kube/config");
}
