//! Each rule, broken in the example.

use crate::{EXAMPLE, KEYS, digest, edited, slipway};

/// A text of the example, what takes its place, a text of the line that is then at fault, and the end of the error.
type Case<'a> = (&'a str, &'a str, &'a str, &'a str);

/// There are no other errors than those of the cases.
#[track_caller]
fn refuses_together(cases: &[Case]) {
    // Without its add-on, an unoptimized build checks it many times as fast.
    let example = edited(EXAMPLE, &[("kube-ovn", "bridge")]);
    let text = edited(&example, &cases.iter().map(|(old, new, ..)| (*old, *new)).collect::<Vec<_>>());
    let ran = slipway(&["validate"], &text, &KEYS);
    assert_eq!(ran.errors().len(), cases.len(), "{cases:?}\n{}", ran.stderr);
    for (_, _, at, said) in cases {
        let line = text[..text.find(at).expect(at)].matches('\n').count() + 1;
        let is_it = |error: &&str| error.starts_with(&format!("c.yaml:{line}:")) && error.contains(said);
        assert!(ran.errors().iter().any(is_it), "expected line {line} and {said:?}, got\n{}", ran.stderr);
    }
}

#[track_caller]
fn refuses_each(cases: &[Case]) {
    cases.iter().for_each(|case| refuses_together(&[*case]));
}

#[test]
fn a_pool_is_as_large_as_replicas_and_surge() {
    let (control, workers) = ("configs:\n    - {hostname: cp-1", "configs:\n    - {hostname: web-1");
    let surge = "  rollout:\n    strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 0}}\n";
    refuses_each(&[
        ("replicas: 3", "replicas: 5", control, "spec.configs: there are 3, and replicas 5 with maxSurge 0 need 5"),
        ("maxSurge: 0", "maxSurge: 1", control, "replicas 3 with maxSurge 1 need 4"),
        (surge, "", control, "replicas 3 with maxSurge 1 need 4"),
        ("replicas: 2", "replicas: 3", workers, "replicas 3 with maxSurge 1 need 4"),
        ("maxSurge: 1", "maxSurge: 51%", workers, "replicas 2 with maxSurge 2 need 4"),
    ]);
}

#[test]
fn a_hostname_has_its_form() {
    let long = ["a"; 128].join(".");
    for name in ["CP-1", "cp_1", "-cp", "cp-1."] {
        refuses_each(&[("cp-1", name, "172.20.1.11", "configs[0].hostname: use lower-case letters")]);
    }
    refuses_each(&[("cp-1", &long, "172.20.1.11", "configs[0].hostname: ")]);
    digest(edited(EXAMPLE, &[("cp-1", "cp-1.shop.example")]), &KEYS);
}

#[test]
fn a_nic_names_one_subnet_in_any_of_three_ways() {
    let (nic, at) = ("subnetName: back, ", "cp-1");
    refuses_each(&[
        (nic, "", at, "give subnetName or subnetId"),
        (nic, "subnetName: back, subnetId: a1, ", at, "subnetId: give subnetName or subnetId, not both"),
        (nic, "subenetName: back, subnetId: a1, ", at, "subnetId: give subnetName or subnetId, not both"),
        (nic, "subnetName: back, subenetName: front, ", at, "subenetName: this old spelling must have the same value"),
    ]);
    for same in ["subenetName: back, ", "subnetName: back, subenetName: back, "] {
        assert_eq!(digest(edited(EXAMPLE, &[(nic, same)]), &KEYS), digest(EXAMPLE, &KEYS));
    }
    let by_id = slipway(&["convert"], edited(EXAMPLE, &[(nic, "subnetId: a1, ")]), &KEYS).ok();
    assert!(by_id.stdout.contains("networkID: a1"), "{}", by_id.stdout);
}

#[test]
fn every_subnet_is_listed_in_the_cluster() {
    let said = "the subnet side is not in the HCSCluster's spec.network.subnets";
    refuses_each(&[
        ("subnetName: back", "subnetName: side", "cp-1", said),
        ("subnetName: back", "subenetName: side", "cp-1", said),
        ("vipSubnetName: front", "vipSubnetName: side", "vipSubnetName", said),
        ("L4Ips: [{subnetName: front", "L4Ips: [{subnetName: side", "L4Ips", said),
        ("L7Ips: [{subnetName: front", "L7Ips: [{subnetName: side", "L7Ips", said),
    ]);
}

#[test]
fn each_l4_and_l7_entry_has_two_addresses() {
    refuses_each(&[
        (", 172.20.0.7", "", "L4Ips", "ips: expected two addresses, found 1"),
        ("172.20.0.9", "172.20.0.9, 172.20.0.10", "L7Ips", "ips: expected two addresses, found 3"),
        (", ips: [172.20.0.8, 172.20.0.9]", "", "L7Ips", "ips: expected two addresses, found 0"),
    ]);
}

#[test]
fn an_entry_whose_addresses_are_both_wrong_has_no_third_fault() {
    refuses_together(&[
        ("172.20.0.6", "a", "L4Ips", "ips[0]: expected an IP address"),
        ("172.20.0.7", "b", "L4Ips", "ips[1]: expected an IP address"),
    ]);
}

#[test]
fn an_endpoint_is_whole_or_absent() {
    let (old, at) = ("  networkType:", "controlPlaneEndpoint");
    let with = |endpoint: &str| format!("  controlPlaneEndpoint: {endpoint}\n{old}");
    for partial in ["{}", "{host: 172.20.0.5}", "{port: 6443}", "{host: '', port: 0}"] {
        refuses_each(&[(old, &with(partial), at, "give both host and port, or leave this out")]);
    }
    refuses_each(&[(old, &with("{host: 172.20.0.99, port: 6443}"), at, "gives another endpoint, 172.20.0.5:6443")]);
    let whole = edited(EXAMPLE, &[(old, &with("{host: 172.20.0.5, port: 6443}"))]);
    assert_eq!(digest(whole, &KEYS), digest(EXAMPLE, &KEYS));
}

#[test]
fn a_template_has_no_identity_of_a_machine() {
    refuses_each(&[
        ("imageName:", "providerID: hcs://a\n      imageName:", "providerID", "providerID: the provider assigns this"),
        ("imageName:", "serverId: a\n      imageName:", "serverId", "serverId: the provider assigns this"),
    ]);
}

#[test]
fn volumes_have_known_types_and_formats() {
    let etcd = "/var/lib/etcd";
    refuses_each(&[
        ("{type: SSD", "{type: NVMe", "NVMe", "rootVolume.type: \"NVMe\" is not supported; expected SSD or SATA"),
        ("ext4, type: SSD", "ext4, type: ssd", etcd, "dataVolumes[0].type: \"ssd\" is not supported"),
        ("format: ext4", "format: btrfs", etcd, "format: \"btrfs\" is not supported; expected xfs or ext4"),
        ("format: ext4, ", "", etcd, "format: this is required"),
        ("ext4, type: SSD", "ext4", etcd, "type: this is required"),
        ("size: 10}", "size: 10Gi}", etcd, "size: expected a whole number"),
        ("mountPath: /var/lib/etcd", "mountPath: etcd", "format: ext4", "dataVolumes[0].mountPath: "),
    ]);
}

#[test]
fn no_address_or_name_is_given_twice() {
    refuses_each(&[
        ("172.20.1.12", "172.20.1.11", "cp-2", "ipAddress: 172.20.1.11 is also given to cp-1"),
        ("172.20.1.21", "172.20.1.11", "web-1", "ipAddress: 172.20.1.11 is also given to cp-1"),
        ("172.20.1.11", "172.20.0.5", "cp-1", "172.20.0.5 is also given to the endpoint"),
        ("172.20.1.11", "172.20.0.8", "cp-1", "172.20.0.8 is also given to the load balancer"),
        ("172.20.0.9", "172.20.0.6", "L7Ips", "the load balancer has 172.20.0.6 twice"),
        ("web-1", "cp-1", "172.20.1.21", "hostname: cp-1 is already a slot of control-plane"),
    ]);
}

#[test]
fn every_reference_leads_to_an_object() {
    refuses_each(&[
        (
            "Plane, name: control",
            "Plane, name: lost",
            "lost",
            "the file has no KubeadmControlPlane lost; it has control",
        ),
        ("name: cloud", "name: lost", "lost", "the file has no HCSCluster lost"),
        ("identityRef: {name: hcs", "identityRef: {name: lost", "lost", "the file has no Secret lost"),
        ("Template, name: control", "Template, name: lost", "lost", "the file has no HCSMachineTemplate lost"),
        ("name: worker-hosts", "name: lost", "lost", "the file has no HCSMachineConfigPool lost"),
        ("name: join", "name: lost", "lost", "the file has no KubeadmConfigTemplate lost"),
        (
            "clusterName: ${CLUSTER_NAME:=shop}",
            "clusterName: lost",
            "lost",
            "the file has no Cluster lost; it has shop",
        ),
    ]);
}

#[test]
fn a_cluster_with_no_name_is_one_fault() {
    refuses_each(&[("  name: ${CLUSTER_NAME:=shop}\n", "", "metadata:", "metadata.name: this is required")]);
}

#[test]
fn no_placeholder_is_left_in() {
    refuses_each(&[
        ("debian-13", "<vm-image-name>", "<vm", "imageName: <vm-image-name> is a placeholder"),
        ("172.20.0.5", "<vip>", "<vip", "vipAddress: <vip> is a placeholder"),
        ("172.20.1.11", "<ip-1>", "<ip", "ipAddress: <ip-1> is a placeholder"),
        ("${KUBERNETES_VERSION:=v1.34.3}", "<version>", "<version", "spec.version: <version> is a placeholder"),
        ("${HCS_SECRET_KEY}", "<hunter2>", "<hunter2", "secretKey: this is a placeholder"),
        ("A worker of", "Ask <your-name> of", "content:", "content: <your-name> is a placeholder"),
    ]);
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name() {
    refuses_each(&[
        ("flavorName: s6.x", "keyPairNam: a\n      flavorName: s6.x", "keyPairNam", "did you mean keyPairName?"),
        (
            "  clusterNetwork:",
            "  topology: {class: a}\n  clusterNetwork:",
            "topology",
            "a ClusterClass is not supported",
        ),
        (
            "      apiServer:",
            "      etcd: {external: {endpoints: [a]}}\n      apiServer:",
            "etcd: {",
            "an external etcd",
        ),
        ("cluster.x-k8s.io/v1beta2", "cluster.x-k8s.io/v1alpha4", "v1alpha4", "is not supported; expected"),
        ("path: /etc/motd", "path: /etc/fstab", "/etc/fstab", "files[0].path: /etc/fstab: Slipway edits this"),
    ]);
}

#[test]
fn gives_all_faults_at_once() {
    refuses_together(&[
        ("10.32.0.0/16", "10.96.0.0/16", "cidrBlocks", "overlaps serviceCIDR"),
        (", 172.20.0.7", "", "L4Ips", "expected two addresses"),
        ("debian-13", "<image>", "<image>", "is a placeholder"),
        ("format: ext4", "format: btrfs", "btrfs", "expected xfs or ext4"),
        ("cp-3", "CP-3", "CP-3", "use lower-case letters"),
        ("172.20.1.12", "172.20.1.11", "cp-2", "is also given to cp-1"),
        ("172.20.1.22", "172.20.1.322", "web-2", "ipAddress: "),
        ("name: join", "name: lost", "lost", "the file has no KubeadmConfigTemplate lost"),
        ("replicas: 2", "replicas: 3", "configs:\n    - {hostname: web-1", "need 4"),
    ]);
}

#[test]
fn a_misspelt_field_is_reported_once() {
    refuses_each(&[
        ("imageName:", "imageNmae:", "imageNmae", "did you mean imageName?"),
        ("{hostname: cp-1", "{hostnam: cp-1", "hostnam:", "did you mean hostname?"),
        (" ipAddress:", " ipAdress:", "ipAdress", "did you mean ipAddress?"),
        ("vipAddress:", "vipAdress:", "vipAdress", "did you mean vipAddress?"),
        ("identityRef:", "identityref:", "identityref", "did you mean identityRef?"),
    ]);
}
