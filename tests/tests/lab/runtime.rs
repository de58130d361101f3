//! containerd, runc and the CNI plugins: those that Slipway installed on n1, and Debian's own on n2.

use slipway_tests::{Lab, checks};

use crate::{
    APPLY, IPTABLES_MODE, KUBEADMS_ETCD, VERIFY, await_success, bare::boot_bare, fetch_kubeconfig, serve_upstream,
    write_manifest,
};

const OLD: &str = "containerdVersion: 1.7.0, runcVersion: 1.1.0, cniPluginsVersion: 1.7.1";
const NEW: &str = "containerdVersion: 2.3.7, runcVersion: 1.4.1, cniPluginsVersion: 1.9.1";
/// Of the containerd that runs, of runc and of the plugins.
const VERSIONS: &str = r"{ ctr version | grep Version | tail -1; runc --version | sed -n 1p; /opt/cni/bin/bridge 2>&1 | sed -n 1p; } | grep -o '[0-9]*\.[0-9]*\.[0-9]*' | xargs";
const BEFORE: &str = "1.7.24 1.1.15 1.7.1";
const STOPPED: &str = "slipway status | grep 'rollout has stopped'";

/// It has the version of Kubernetes whose image of etcd lacks etcdutl.
fn manifest(lab: &Lab, versions: &str, control_plane: &str) {
    let install = format!(
        "  install: {{{versions}, mirrors: {{github: 'http://ctl:8080', kubernetes: 'http://ctl:8080'}}}}\n  network:"
    );
    let control_plane = format!("    replicas: 1\n{control_plane}");
    let edits = [
        ("v1.34.3", "v1.34.0"),
        ("  network:", &install),
        ("    replicas: 1\n", &control_plane),
        ("replicas: 2", "replicas: 1"),
    ];
    write_manifest(lab, &[&edits[..], &[IPTABLES_MODE, KUBEADMS_ETCD]].concat());
}

#[test]
#[ignore = "long"]
fn the_programs_for_containers_are_upgraded_in_a_rollout_and_a_distributions_are_left() {
    let Some(lab) = Lab::with_current("1.34.3 1.34.0", &["ctl", "n2"]) else { return };
    serve_upstream(&lab);
    boot_bare(&lab, "n1");
    // The list that `containerd config default` prints, and of Debian's file what differs from the lab's.
    lab.sh(
        "n1",
        r#"sed 's|certs.d"|certs.d:/etc/docker/certs.d"|' /root/config.toml >/etc/containerd/config.toml; rm /usr/bin/etcdutl
        mkdir -p /etc/containerd/certs.d/registry.k8s.io; echo '[host."http://ctl:5000"]' >/etc/containerd/certs.d/registry.k8s.io/hosts.toml"#,
    );
    lab.sh("n2", "sed -i 's|/opt/cni/bin|/usr/lib/cni|; /runc/d; /SystemdCgroup/d' /etc/containerd/config.toml; rm -r /opt/cni; systemctl restart containerd");
    lab.enrol(&[("n1", "role=control-plane"), ("n2", "role=worker")]);
    manifest(&lab, OLD, "");
    lab.sh("ctl", APPLY);
    fetch_kubeconfig(&lab);

    checks!(lab =>
        debians_containerd_gets_systemds_cgroups_and_the_standard_directory(&lab),
        a_snapshot_is_restored_though_etcds_image_has_no_etcdutl(&lab),
        a_version_that_cannot_be_fetched_drains_nothing(&lab),
        a_containerd_that_does_not_start_is_taken_back(&lab),
        all_three_are_taken_back_when_the_rest_of_the_turn_fails(&lab),
        all_three_are_upgraded_and_images_still_come_from_the_mirror(&lab),
        a_newer_one_that_somebody_installs_is_left(&lab),
    );
}

fn debians_containerd_gets_systemds_cgroups_and_the_standard_directory(lab: &Lab) {
    let settings = lab.sh("n2", "containerd config dump | grep -e SystemdCgroup -e ' bin_dir' | xargs; grep cgroupDriver /var/lib/kubelet/config.yaml; readlink /opt/cni/bin/bridge");
    assert_eq!(settings, "bin_dir = /opt/cni/bin SystemdCgroup = true\ncgroupDriver: systemd\n/usr/lib/cni/bridge");
    assert!(lab.sh("ctl", APPLY).contains("nothing to change"));
}

fn a_snapshot_is_restored_though_etcds_image_has_no_etcdutl(lab: &Lab) {
    lab.sh("n1", "grep 'image: .*etcd:3.6.4-0' /etc/kubernetes/manifests/etcd.yaml");
    let snapshot = lab.sh("ctl", "slipway etcd snapshot | cut -d' ' -f4");
    lab.sh("ctl", "kubectl -n kube-public create secret generic after");
    lab.sh("ctl", &format!("slipway etcd restore {snapshot} --yes --timeout 5m"));
    assert_eq!(lab.sh("ctl", "kubectl -n kube-public get secrets -o name"), "");
}

fn a_version_that_cannot_be_fetched_drains_nothing(lab: &Lab) {
    let process = || lab.sh("n1", "systemctl show -P MainPID containerd");
    let before = process();
    manifest(lab, &OLD.replace("1.7.0", "2.3.99"), "");
    lab.run("ctl", APPLY).fails(1, "containerd-2.3.99-linux");
    assert_eq!(lab.sh("ctl", "kubectl get nodes --field-selector spec.unschedulable=true -o name"), "");
    manifest(lab, OLD, "");
    assert!(!lab.sh("ctl", APPLY).contains("DRAIN"));
    assert_eq!((process(), lab.sh("n1", VERSIONS)), (before, BEFORE.into()));
}

fn a_containerd_that_does_not_start_is_taken_back(lab: &Lab) {
    lab.sh(
        "ctl",
        r#"mkdir -p /root/broken/bin /var/www/containerd/containerd/releases/download/v2.3.0; cd /var/www/containerd/containerd/releases/download/v2.3.0
        printf '#!/bin/sh\ntest "$1" = --version && echo containerd v2.3.0\n' >/root/broken/bin/containerd; chmod +x /root/broken/bin/containerd
        file=containerd-2.3.0-linux-$(dpkg --print-architecture).tar.gz; tar -C /root/broken -czf $file bin; sha256sum $file >$file.sha256sum"#,
    );
    manifest(lab, &OLD.replace("1.7.0", "2.3.0"), "");
    lab.run("ctl", APPLY).fails(1, "containerd v2.3.0 does not work, so v1.7.24 is back");
    await_rollback(lab);
}

fn await_rollback(lab: &Lab) {
    await_success(
        lab,
        "ctl",
        &format!("{STOPPED}; test -z \"$(kubectl get nodes --field-selector spec.unschedulable=true -o name)\""),
    );
    assert_eq!(lab.sh("n1", VERSIONS), BEFORE);
}

fn all_three_are_taken_back_when_the_rest_of_the_turn_fails(lab: &Lab) {
    manifest(lab, NEW, "    postKubeadmCommands: ['ctr version >/root/during; false']\n");
    lab.run("ctl", APPLY).fails(1, "postKubeadmCommands[0]");
    await_rollback(lab);
    assert_eq!(lab.sh("n1", "grep -c v2.3.7 /root/during"), "2");
}

fn all_three_are_upgraded_and_images_still_come_from_the_mirror(lab: &Lab) {
    let other = || lab.sh("n2", "systemctl show -P MainPID containerd");
    let before = other();
    manifest(lab, NEW, "");
    let plan = lab.sh("ctl", APPLY);
    assert!(
        plan.contains("DRAIN") && plan.contains("install containerd v2.3.7, runc v1.4.1, CNI plugins v1.9.1"),
        "{plan}"
    );
    assert_eq!((lab.sh("n1", VERSIONS), other()), ("2.3.7 1.4.1 1.9.1".into(), before));
    assert!(lab.sh("ctl", APPLY).contains("nothing to change"));
    lab.sh("ctl", r#"kubectl run pulled --image registry.k8s.io/busybox:addon --overrides '{"spec":{"nodeName":"n1"}}' --command -- sleep 999"#);
    lab.sh("ctl", &format!("kubectl wait --for condition=Ready pod/pulled --timeout 1m; {VERIFY}"));
}

fn a_newer_one_that_somebody_installs_is_left(lab: &Lab) {
    lab.sh(
        "n1",
        r#"cd /usr/local/bin; mv runc /root/runc
        printf '#!/bin/sh\ntest "$1" = --version && exec echo runc version 1.4.2\nexec /root/runc "$@"\n' >runc; chmod +x runc"#,
    );
    manifest(lab, NEW, "    postKubeadmCommands: ['true']\n");
    let plan = lab.sh("ctl", APPLY);
    assert!(!plan.contains("runc") && lab.sh("n1", VERSIONS) == "2.3.7 1.4.2 1.9.1", "{plan}");
}
