//! The Cluster API manifests of Huawei Cloud Stack's manual, on enrolled hosts.

use std::{io::Write, path::Path};

use slipway_tests::{Lab, checks};

use crate::{availability::etcd_members, await_success, fetch_kubeconfig};

const APPLY: &str = "slipway apply -f /root/cluster.yaml --timeout 10m";
/// Each host, and the slot whose name it enrols with.
const NODES: [(&str, &str); 3] = [("n1", "master-1"), ("n2", "master-2"), ("n3", "master-3")];
/// With their sizes in the manual and in the lab.
const VOLUMES: [(&str, u32, u64); 4] =
    [("/var/lib/etcd", 10, 1), ("/var/lib/kubelet", 100, 3), ("/var/lib/containerd", 100, 4), ("/var/cpaas", 40, 2)];
/// A lab host may have no way to read the configuration of the kernel that it shares.
const LENIENT_KUBEADM: &str = r#"#!/bin/sh
case $1$2 in init--*|join--*) set -- "$@" --ignore-preflight-errors SystemVerification; esac
exec /usr/local/bin/kubeadm "$@"
"#;

fn fitted_to_the_lab(manual: &str) -> String {
    let volume = |size: u64, path| format!("size: {size}\n          type: SSD\n          mountPath: {path}\n");
    let sizes = VOLUMES.map(|(path, theirs, ours)| (volume(theirs.into(), path), volume(ours, path)));
    let others = [
        ("192.168.1.", "10.77.0."),
        ("registry.example/k8s", "registry.k8s.io"),
        ("networkType: kube-ovn", "networkType: bridge"),
        // Cluster API has no settings for kube-proxy, whose defaults would change the kernel that the hosts share.
        ("    initConfiguration:\n", "    initConfiguration:\n      skipPhases: [addon/kube-proxy]\n"),
    ];
    let edits = sizes.iter().map(|(old, new)| (old.as_str(), new.as_str())).chain(others);
    edits.fold(manual.into(), |text: String, (old, new)| {
        assert!(text.contains(old), "{old}");
        text.replace(old, new)
    })
}

#[test]
#[ignore = "long"]
fn the_manifests_of_the_hcs_manual_build_a_control_plane_on_enrolled_hosts() {
    let Some(corpus) = std::env::var_os("SLIPWAY_CORPUS") else {
        // The test harness would swallow `eprintln!`.
        writeln!(std::io::stderr(), "SKIPPED: the hcs corpus, since SLIPWAY_CORPUS is not set").ok();
        return;
    };
    let manual = std::fs::read_to_string(Path::new(&corpus).join("hcs/cluster.yaml")).unwrap();
    let disks = VOLUMES.map(|(.., size)| format!("{size}G")).join(" ");
    let Some(lab) = Lab::with_disks(&disks, &["ctl", "n1", "n2", "n3"]) else { return };
    lab.deploy(&["controller"]);
    for (host, name) in NODES {
        let token = lab.sh("ctl", "slipway token create --quiet --uses 1 --label role=control-plane");
        lab.install_agent(host);
        lab.write(host, "/usr/local/sbin/kubeadm", LENIENT_KUBEADM);
        lab.sh(host, "chmod +x /usr/local/sbin/kubeadm");
        lab.write(host, "/root/token", &token);
        lab.sh(host, &format!("slipway-agent join - --name {name} </root/token"));
        await_success(&lab, "ctl", &format!("slipway node show {name} | grep 10.77.0.1"));
    }
    let servers = NODES.map(|(host, _)| format!("  server {host} {host}:6443 check check-ssl verify none inter 500\n"));
    let balancer = "listen api\n  bind :6443\n  timeout connect 1s\n  timeout client 1h\n  timeout server 1h\n  \
                    retries 3\n  option redispatch 1\n  option httpchk GET /readyz\n";
    lab.write("ctl", "/etc/haproxy/haproxy.cfg", &(balancer.to_owned() + &servers.concat()));
    lab.sh("ctl", "systemctl start haproxy");

    lab.write("ctl", "/root/cluster.yaml", &fitted_to_the_lab(&manual));
    assert!(lab.sh("ctl", APPLY).contains("Cluster prod is Ready: 3 node"));
    fetch_kubeconfig(&lab);

    checks!(lab =>
        the_endpoint_members_and_labels_are_the_manuals(&lab),
        each_node_has_its_volumes(&lab),
        each_kubelet_is_patched(&lab),
        each_api_server_audits_admits_and_encrypts(&lab),
        the_converted_manifest_is_the_same_cluster(&lab),
    );
}

fn the_endpoint_members_and_labels_are_the_manuals(lab: &Lab) {
    lab.sh("ctl", "grep https://10.77.0.10:6443 /root/.kube/config");
    lab.sh("ctl", "kubectl --tls-server-name api.prod.example get --raw /readyz");
    assert_eq!(etcd_members(lab, "n3"), "master-1 master-2 master-3");
    let labelled = "kubectl get nodes -l kube-ovn/role=master -o 'jsonpath={.items[*].metadata.name}'";
    assert_eq!(lab.sh("ctl", labelled), "master-1 master-2 master-3");
}

fn each_node_has_its_volumes(lab: &Lab) {
    NODES.iter().for_each(|(host, _)| it_has_its_volumes(lab, host));
}

fn each_kubelet_is_patched(lab: &Lab) {
    NODES.iter().for_each(|(host, name)| its_kubelet_is_patched(lab, host, name));
}

fn each_api_server_audits_admits_and_encrypts(lab: &Lab) {
    NODES.iter().for_each(|(host, _)| its_api_server_audits_admits_and_encrypts(lab, host));
}

fn it_has_its_volumes(lab: &Lab, host: &str) {
    for (path, _, size) in VOLUMES {
        let disk = format!("lsblk -bno SIZE $(findmnt -no SOURCE --mountpoint {path})");
        let found = lab.sh(host, &format!("echo $(findmnt -no FSTYPE --mountpoint {path}) $({disk})"));
        assert_eq!(found, format!("xfs {}", size << 30), "{host} {path}");
    }
    lab.sh(host, "test -s /var/lib/etcd/member/snap/db");
}

/// The API server reaches it only if it serves a certificate from the cluster's CA.
fn its_kubelet_is_patched(lab: &Lab, host: &str, name: &str) {
    let running = lab.run("ctl", &format!("kubectl get --raw /api/v1/nodes/{name}/proxy/configz")).json();
    assert_eq!(running["kubeletconfig"]["protectKernelDefaults"], true);
    assert_eq!(running["kubeletconfig"]["tlsCertFile"], "/etc/kubernetes/pki/kubelet.crt");
    assert_eq!(lab.sh(host, "stat -c %a /var/lib/kubelet/config.yaml"), "600");
}

fn its_api_server_audits_admits_and_encrypts(lab: &Lab, host: &str) {
    let kubectl = format!("kubectl --server https://10.77.0.1{}:6443", &host[1..]);
    lab.sh("ctl", &format!("{kubectl} create secret generic by-{host} --from-literal k=in-the-clear"));
    await_success(lab, host, &format!(r#"grep '"name":"by-{host}"' /etc/kubernetes/audit/audit.log | grep Metadata"#));

    let get = "etcdctl --cacert ca.crt --cert healthcheck-client.crt --key healthcheck-client.key get";
    let get = format!("cd /etc/kubernetes/pki/etcd; {get} /registry/secrets/default/by-{host} | tr -cd '[:print:]'");
    let stored = lab.sh(host, &get);
    assert!(stored.contains("k8s:enc:") && !stored.contains("in-the-clear"), "{stored}");
    lab.sh(host, "test ! -e /etc/kubernetes/encryption-provider.conf");

    // The manual warns below the level baseline, and exempts kube-system.
    let warnings = |namespace: &str| {
        await_success(lab, "ctl", &format!("kubectl -n {namespace} get serviceaccount default"));
        lab.sh("ctl", &format!("{kubectl} -n {namespace} run p --image none --privileged --dry-run=server 2>&1"))
    };
    assert!(warnings("default").contains(r#"would violate PodSecurity "baseline:latest""#));
    assert!(!warnings("kube-system").contains("PodSecurity"));
}

fn the_converted_manifest_is_the_same_cluster(lab: &Lab) {
    assert!(lab.sh("ctl", "slipway plan -f /root/cluster.yaml").contains("nothing to change"));
    let keys = "HCS_CREDENTIALS_ACCESS_KEY=example-access-key HCS_CREDENTIALS_SECRET_KEY=example-secret-key";
    let plan = lab.sh("ctl", &format!("slipway convert -f /root/cluster.yaml | {keys} slipway plan -f -"));
    assert!(plan.contains("nothing to change"), "{plan}");
}
