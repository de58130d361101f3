//! Control planes behind a virtual address or a load balancer, through deaths, replacements and scaling.

use slipway_tests::{Lab, checks, eventually};

use crate::{APPLY, await_success, count_kubeadm, fetch_kubeconfig, kubeadm_runs, write_manifest};

pub const VIP: &str = "10.77.0.100";
pub const CONTROL_PLANES: [&str; 3] = ["n1", "n2", "n3"];
const WORKERS: [&str; 2] = ["n4", "n5"];

pub fn manifest(lab: &Lab, control_planes: u8, workers: u8) {
    let edits = [
        ("  network:", format!("  endpoint: {{vip: {VIP}, routerId: 7}}\n  network:")),
        ("    replicas: 1\n    selector", format!("    replicas: {control_planes}\n    selector")),
        ("      replicas: 2", format!("      replicas: {workers}\n      nodeDrainTimeout: 10s")),
    ];
    write_manifest(lab, &edits.each_ref().map(|(old, new)| (*old, new.as_str())));
}

pub fn enrol(lab: &Lab, host: &str) {
    lab.deploy(&["node", host, if WORKERS.contains(&host) { "role=worker" } else { "role=control-plane" }]);
    count_kubeadm(lab, host);
    await_success(lab, "ctl", &format!("slipway node show {host} | grep 10.77.0.1"));
}

pub fn holder(lab: &Lab) -> &'static str {
    let holders: Vec<_> =
        CONTROL_PLANES.into_iter().filter(|host| lab.succeeds(host, &format!("ip address | grep -F {VIP}/"))).collect();
    assert_eq!(holders.len(), 1, "{holders:?}");
    holders[0]
}

pub fn etcd_members(lab: &Lab, host: &str) -> String {
    let list = "etcdctl --cacert ca.crt --cert healthcheck-client.crt --key healthcheck-client.key member list";
    lab.sh(host, &format!("cd /etc/kubernetes/pki/etcd; {list} | cut -d, -f3 | sort | xargs"))
}

fn nodes(lab: &Lab) -> String {
    lab.sh("ctl", "kubectl get nodes -o 'jsonpath={.items[*].metadata.name}'")
}

fn declare_dead(lab: &Lab, host: &str) {
    await_success(
        lab,
        "ctl",
        &format!("slipway node list | grep '{host} .*offline' && kubectl get node {host} | grep NotReady"),
    );
    lab.sh("ctl", &format!("slipway node remove {host} --dead --yes"));
    eventually(&format!("{host} is forgotten"), || {
        let listed = lab.run("ctl", "slipway node list");
        listed.code == Some(0) && !listed.stdout.lines().any(|line| line.starts_with(&format!("{host} ")))
    });
}

#[test]
#[ignore = "long"]
fn three_control_planes_outlive_their_machines() {
    let hosts = || CONTROL_PLANES.into_iter().chain(WORKERS);
    let Some(lab) = Lab::up(&hosts().chain(["ctl"]).collect::<Vec<_>>()) else { return };
    lab.deploy(&["controller"]);
    hosts().for_each(|host| enrol(&lab, host));
    manifest(&lab, 3, 2);
    assert!(lab.sh("ctl", APPLY).contains("Cluster demo is Ready: 5 node"));
    fetch_kubeconfig(&lab);
    lab.sh("ctl", "kubectl create secret generic before --from-literal k=v");

    checks!(lab =>
        each_node_joins_once_and_each_control_plane_is_a_member(&lab),
        the_address_moves_and_the_dead_are_replaced_with_their_volumes(&lab),
        the_cluster_comes_back_from_a_power_cut_without_slipway(&lab),
        a_retained_node_is_left_as_it_is_when_its_drain_times_out(&lab),
        the_control_plane_shrinks_to_one(&lab),
    );
}

fn each_node_joins_once_and_each_control_plane_is_a_member(lab: &Lab) {
    let runs: Vec<_> = CONTROL_PLANES.into_iter().chain(WORKERS).map(|host| kubeadm_runs(lab, host)).collect();
    assert_eq!(runs, ["init", "join", "join", "join", "join"]);
    assert_eq!(etcd_members(lab, "n1"), "n1 n2 n3");
}

/// A pod on n5, unless an earlier check has started it.
fn ensure_stubborn_pod(lab: &Lab) {
    let pod = r#"kubectl --request-timeout 5s run stubborn --image registry.k8s.io/busybox:lab --overrides '{"spec":{"nodeName":"n5"}}' --command -- sleep 9999"#;
    await_success(lab, "ctl", &format!("kubectl --request-timeout 5s get pod stubborn || {pod}"));
    lab.sh("ctl", "kubectl wait --for condition=Ready pod/stubborn --timeout 2m");
}

fn the_address_moves_and_the_dead_are_replaced_with_their_volumes(lab: &Lab) {
    lab.sh("n4", "echo kept >/var/lib/containerd/mine; sync");
    let (dead, began) = (holder(lab), std::time::Instant::now());
    lab.control(&["destroy", dead]);
    await_success(lab, "ctl", "kubectl --request-timeout 1s get secret before");
    println!("The API answered again {:.1?} after its host was killed.", began.elapsed());
    lab.control(&["destroy", "n4"]);

    // Of the two that are left, one would be no majority of what remains.
    let other = holder(lab);
    lab.run("ctl", &format!("slipway node remove {other} --yes")).fails(1, "1 healthy of 2 members");
    for host in [dead, "n4"] {
        declare_dead(lab, host);
        assert!(!nodes(lab).contains(host) && !etcd_members(lab, other).contains(host));
        lab.control(&["up", host]);
        enrol(lab, host);
    }
    let _filter = lab.on_failure(dead, "nft delete table inet t");
    // Its first join ends when etcd has taken it as a learner, which would block every later one. A plan would refuse a
    // closed port, so connections are made and carry nothing.
    lab.sh(dead, "nft 'add table inet t; add chain inet t in { type filter hook input priority 0; }; add rule inet t in tcp dport 2380 meta length > 100 drop; add rule inet t in tcp sport 2380 meta length > 100 drop'");
    let apply = lab.spawn("ctl", APPLY);
    await_success(lab, dead, "test -e /etc/kubernetes/manifests/etcd.yaml");
    lab.sh(dead, "kill -KILL $(pgrep -x kubeadm)");
    assert!(!apply.wait().fails(1, "kubeadm join failed").stdout.contains("FORMAT"));
    await_success(lab, "ctl", "test $(slipway events --limit 1000 | grep -c 'removed the member') = 2");
    lab.sh(dead, "nft delete table inet t");
    lab.sh("ctl", APPLY);
    assert_eq!([dead, "n4"].map(|host| kubeadm_runs(lab, host)), ["join reset join", "join"]);
    assert_eq!(etcd_members(lab, dead), "n1 n2 n3");
    assert_eq!(lab.sh("n4", "cat /var/lib/containerd/mine"), "kept");
    lab.sh("n4", "test -s /var/lib/slipway-agent/containerd-before-*/data/*/meta.db");
    lab.sh(dead, "test -s /var/lib/slipway-agent/etcd-before-kubeadm-*/data/member/snap/db");
    for address in 11..=13 {
        lab.sh("ctl", &format!("kubectl --server https://10.77.0.{address}:6443 get secret before"));
    }
}

fn the_cluster_comes_back_from_a_power_cut_without_slipway(lab: &Lab) {
    let hosts = [&CONTROL_PLANES[..], &WORKERS].concat();
    let _controller = lab.on_failure("ctl", "systemctl start slipway-controller");
    let _agents: Vec<_> =
        hosts.iter().map(|host| lab.on_failure(host, "systemctl enable --now slipway-agent")).collect();
    lab.sh("ctl", "systemctl stop slipway-controller slipway-broker");
    for host in &hosts {
        lab.sh(host, "systemctl --quiet disable slipway-agent");
        lab.control(&["stop", host]);
    }
    lab.control(&[&["up"], &hosts[..]].concat());
    ensure_stubborn_pod(lab);
    lab.sh("ctl", "kubectl get secret before");

    lab.sh("ctl", "systemctl start slipway-controller");
    hosts.iter().for_each(|host| drop(lab.sh(host, "systemctl --quiet enable --now slipway-agent")));
    await_success(lab, "ctl", "test $(slipway node list | grep -c online) = 5 && slipway status | grep 'Ready, 5/5'");
}

fn a_retained_node_is_left_as_it_is_when_its_drain_times_out(lab: &Lab) {
    ensure_stubborn_pod(lab);
    let _budget = lab.on_failure("ctl", "kubectl delete pdb never");
    lab.sh("ctl", "kubectl create pdb never --selector run=stubborn --min-available 1");
    let said = lab.sh("ctl", "slipway node retain n5 --yes");
    assert!(said.contains("pod default/stubborn cannot be evicted"), "{said}");
    assert_eq!((nodes(lab).as_str(), kubeadm_runs(lab, "n5").as_str()), ("n1 n2 n3 n4", "join"));
    assert_eq!(lab.sh("ctl", "slipway run -n n5 -o json 'test -s /etc/kubernetes/kubelet.conf' >/dev/null"), "");
    lab.run("ctl", APPLY).fails(1, "n5");
}

fn the_control_plane_shrinks_to_one(lab: &Lab) {
    manifest(lab, 1, 1);
    lab.sh("ctl", &format!("{APPLY} --yes"));
    let last = holder(lab);
    assert_eq!((etcd_members(lab, last).as_str(), nodes(lab)), (last, format!("{last} n4")));
    lab.sh("ctl", "kubectl get secret before");
    for host in CONTROL_PLANES.into_iter().filter(|host| *host != last) {
        lab.assert_finds_nothing(host, "pgrep keepalived");
        lab.assert_finds_nothing(host, "grep -rl 'PRIVATE KEY' /etc/kubernetes");
        assert!(kubeadm_runs(lab, host).ends_with(" reset"));
    }
}

#[test]
#[ignore = "long"]
fn five_control_planes_behind_a_load_balancer_outlive_two() {
    let hosts = ["n1", "n2", "n3", "n4", "n5"];
    let Some(lab) = Lab::with_nodes(&hosts.map(|host| (host, "role=control-plane"))) else { return };
    let servers = hosts.map(|host| format!("  server {host} {host}:6443 check check-ssl verify none inter 500\n"));
    let balancer = "listen api\n  bind :7443\n  timeout connect 1s\n  timeout client 1h\n  timeout server 1h\n  \
                    retries 3\n  option redispatch 1\n  option httpchk GET /readyz\n";
    lab.write("ctl", "/etc/haproxy/haproxy.cfg", &(balancer.to_owned() + &servers.concat()));
    lab.sh("ctl", "systemctl start haproxy");
    let resize = |count: u8| {
        let replicas = format!("    replicas: {count}\n    selector");
        let endpoint = ("  network:", "  endpoint: {host: ctl, port: 7443}\n  network:");
        write_manifest(&lab, &[endpoint, ("    replicas: 1\n    selector", &replicas), ("replicas: 2", "replicas: 0")]);
        lab.run("ctl", "slipway apply -f /root/cluster.yaml --timeout 10m")
    };
    resize(4).fails(2, "4 survive no more failures than 3");
    assert!(resize(5).ok().contains("Cluster demo is Ready: 5 node"));
    fetch_kubeconfig(&lab);
    assert_eq!(etcd_members(&lab, "n5"), "n1 n2 n3 n4 n5");
    lab.sh("ctl", "grep https://ctl:7443 /root/.kube/config; kubectl create secret generic before");

    ["n1", "n2"].iter().for_each(|host| lab.control(&["destroy", host]));
    await_success(
        &lab,
        "ctl",
        "kubectl --request-timeout 3s apply -f - <<<$'kind: Secret\napiVersion: v1\nmetadata: {name: after}'",
    );
    ["n1", "n2"].iter().for_each(|host| declare_dead(&lab, host));
    assert!(resize(3).ok().contains("Cluster demo is Ready: 3 node"));
    assert_eq!((etcd_members(&lab, "n5").as_str(), nodes(&lab).as_str()), ("n3 n4 n5", "n3 n4 n5"));
    lab.sh("ctl", "kubectl get secret before after");
}
