//! On hosts that have been used, and whatever is done to them later, a cluster works or says why not.

use slipway_tests::{Lab, checks};

use crate::{APPLY, VERIFY, await_all_well, await_success, fetch_kubeconfig, write_manifest};

const NODES: [(&str, &str); 3] = [("n1", "role=control-plane"), ("n2", "role=worker"), ("n3", "role=worker")];
const PLAN: &str = "slipway plan -f /root/cluster.yaml";
const STRAY: &str = "/etc/cni/net.d/10-containerd-net.conflist";
const CONTAINERDS_NETWORK: &str = r#"{"cniVersion": "1.0.0", "name": "containerd-net", "plugins": [{"type": "bridge",
    "bridge": "cni0", "ipam": {"type": "host-local", "ranges": [[{"subnet": "10.88.0.0/16"}]]}}]}"#;
const OWN_STATE: &str = "ip route show proto 83; nft list table inet slipway0; cat /proc/sys/net/ipv4/ip_forward";

#[track_caller]
fn await_condition(lab: &Lab, condition: &str) {
    await_success(
        lab,
        "ctl",
        &format!("slipway status >/root/status; grep -F ': Degraded' /root/status; grep -F '{condition}' /root/status"),
    );
}

#[test]
#[ignore = "long"]
fn a_cluster_on_used_hosts_works_and_puts_back_what_is_its_own() {
    let Some(lab) = Lab::with_nodes(&NODES) else { return };
    write_manifest(&lab, &[]);
    checks!(lab =>
        a_plan_names_a_stray_cni_file(&lab),
        a_plan_names_a_closed_port(&lab),
        a_plan_names_a_directory_of_programs_that_cannot_run(&lab),
        a_strict_rp_filter_is_not_taken_for_a_hypervisors(&lab),
        apply_ends_with_traffic_and_dns_despite_firewalls_that_drop_forwarded_packets(&lab),
        a_new_cluster_audits_without_contents_and_has_no_profiling(&lab),
        routes_rules_and_forwarding_come_back_with_the_controller_away(&lab),
        a_deleted_node_comes_back_with_its_labels(&lab),
        doctor_names_what_would_keep_a_node_down_and_maintain_leaves_it_alone(&lab),
    );
}

fn a_plan_names_a_stray_cni_file(lab: &Lab) {
    lab.sh("n3", "mkdir -p /etc/cni/net.d");
    lab.write("n3", STRAY, CONTAINERDS_NETWORK);
    let plan = lab.run("ctl", PLAN);
    lab.sh("n3", &format!("rm {STRAY}"));
    plan.fails(1, &format!("n3: [CNIConfig] containerd would give pods the network of {STRAY}"));
}

fn a_plan_names_a_closed_port(lab: &Lab) {
    lab.sh("n1", "iptables -A INPUT -p tcp --dport 6443 -j REJECT --reject-with icmp-host-prohibited");
    let plan = lab.run("ctl", PLAN);
    lab.sh("n1", "iptables -F INPUT");
    plan.fails(1, "[Firewall] n2 cannot reach port 6443/tcp of n1");

    write_manifest(lab, &[("  network:\n", "  network:\n    routing: vxlan\n")]);
    lab.sh("n3", "iptables -A INPUT -p udp --dport 4789 -j DROP");
    let plan = lab.run("ctl", PLAN);
    lab.sh("n3", "iptables -F INPUT");
    write_manifest(lab, &[]);
    plan.fails(1, "[Firewall] nothing reaches port 4789/udp of n3");
}

fn a_plan_names_a_directory_of_programs_that_cannot_run(lab: &Lab) {
    lab.sh("n3", "mount --bind -o noexec /usr/lib/cni /usr/lib/cni");
    let plan = lab.run("ctl", PLAN);
    lab.sh("n3", "umount /usr/lib/cni");
    plan.fails(1, "n3: [NoExec] /opt/cni/bin");
}

fn a_strict_rp_filter_is_not_taken_for_a_hypervisors(lab: &Lab) {
    lab.sh("n2", "echo 1 >/proc/sys/net/ipv4/conf/all/rp_filter; ip route delete default");
    let plan = lab.run("ctl", PLAN);
    lab.sh("n2", "ip route add default via 10.77.0.1");
    assert!(!plan.ok().contains("VXLAN"));
}

fn apply_ends_with_traffic_and_dns_despite_firewalls_that_drop_forwarded_packets(lab: &Lab) {
    lab.sh("n1", "iptables-legacy -P FORWARD DROP");
    lab.sh("n2", "iptables -P FORWARD DROP; iptables -A FORWARD -d 192.0.2.1 -j DROP; iptables -A FORWARD -j REJECT");
    lab.sh("n3", "nft 'add table inet filter; add chain inet filter forward { type filter hook forward priority 0; policy drop; }'");
    let said = lab.sh("ctl", APPLY);
    assert!(said.contains("Cluster demo is Ready: 3 node") && !said.contains("VXLAN"), "{said}");

    fetch_kubeconfig(lab);
    lab.sh(
        "ctl",
        "kubectl -n kube-system get endpointslices -l k8s-app=kube-dns -o 'jsonpath={..conditions.ready}' | grep true",
    );
    lab.sh("ctl", &format!("{VERIFY}; slipway status --check"));
    let verdicts = || lab.sh("n2", "iptables -S FORWARD | grep -oE -e '-j (ACCEPT|DROP|REJECT)' | cut -c4- | xargs");
    assert_eq!(verdicts(), "DROP ACCEPT ACCEPT REJECT", "what the administrator refuses is still refused");
    lab.sh("n2", "iptables -D FORWARD -j REJECT; iptables -A FORWARD -d 192.0.2.2 -j DROP");
    slipway_tests::eventually("and what they refuse later", || verdicts() == "DROP DROP ACCEPT ACCEPT");
    for node in ["n1", "n2", "n3"] {
        let last = lab.sh(node, "journalctl -u slipway-agent -o cat | sed -nE '/Dns:|every probe passes/p' | tail -1");
        assert!(!last.contains("Dns:"), "CoreDNS answers its own node too: {node}: {last}");
    }
}

fn a_new_cluster_audits_without_contents_and_has_no_profiling(lab: &Lab) {
    lab.sh("ctl", "kubectl create secret generic audited --from-literal key=hunter2");
    let log = "/var/log/kubernetes-audit/audit.log";
    await_success(lab, "n1", &format!(r#"grep '"verb":"create"' {log} | grep '"name":"audited"'"#));
    lab.assert_finds_nothing("n1", &format!("grep -e aHVudGVyMg -e requestObject -e /readyz {log}"));
    lab.run("ctl", "kubectl get --raw /debug/pprof/").fails(1, "NotFound");
    let files = "/var/lib/kubelet/config.yaml /etc/systemd/system/kubelet.service{,.d/10-kubeadm.conf}";
    assert_eq!(lab.sh("n1", &format!("stat -c %a {log} {files} | xargs")), "600 600 600 600");
}

fn routes_rules_and_forwarding_come_back_with_the_controller_away(lab: &Lab) {
    let before = lab.sh("n2", OWN_STATE);
    assert_eq!(before.matches(" via ").count(), 2);
    let _back = lab.on_failure("ctl", "systemctl start slipway-controller");
    lab.sh("ctl", "systemctl stop slipway-controller");
    lab.sh("n2", "systemctl restart slipway-agent; sleep 3");
    lab.sh("n2", "ip route flush proto 83; nft flush table inet slipway0; echo 0 >/proc/sys/net/ipv4/ip_forward; iptables -F FORWARD");

    // Far less than the five minutes after which it would look in any case.
    slipway_tests::within(std::time::Duration::from_secs(60), "all is back", || {
        lab.sh("n2", OWN_STATE) == before && lab.succeeds("n2", "iptables -S FORWARD | grep ACCEPT")
    });
    lab.sh("ctl", "systemctl start slipway-controller");
    await_all_well(lab);
}

fn a_deleted_node_comes_back_with_its_labels(lab: &Lab) {
    let show = "kubectl get node n1 -o 'jsonpath={.metadata.labels} {.spec}'";
    lab.sh("ctl", "kubectl label node n1 by=hand");
    let before = lab.sh("ctl", show);
    lab.sh("ctl", "kubectl delete node n1 --wait=false");
    await_success(lab, "ctl", "slipway events | grep 'has been made again'");
    await_all_well(lab);
    slipway_tests::eventually("it is as it was", || lab.sh("ctl", show) == before);
}

fn doctor_names_what_would_keep_a_node_down_and_maintain_leaves_it_alone(lab: &Lab) {
    assert_eq!(lab.sh("ctl", "slipway doctor"), "3 of 3 would come back from a reboot.");
    lab.sh("n1", "cp /etc/kubernetes/manifests/kube-scheduler.yaml{,.bak}; systemctl --quiet disable kubelet");
    lab.sh(
        "n2",
        "echo 'LABEL=gone /mnt ext4 defaults' >>/etc/fstab; echo net.ipv4.ip_forward=0 >/etc/sysctl.d/zzz.conf",
    );
    lab.sh("n3", "systemctl --quiet enable nftables; mkdir -p /etc/modprobe.d; echo 'install overlay /bin/false' >/etc/modprobe.d/cis.conf");

    let said = lab.run("ctl", "slipway doctor").fails(1, "3 node(s) would not").stdout;
    for finding in [
        "n1: [StaticPod] /etc/kubernetes/manifests/kube-scheduler.yaml.bak",
        "n1: [Unit] kubelet.service is disabled",
        "n2: [Fstab] /etc/fstab mounts /mnt from LABEL=gone",
        "n2: [Sysctl] /etc/sysctl.d/zzz.conf sets net.ipv4.ip_forward to 0",
        "n3: [Firewall] nftables.service is stopped",
        "n3: [KernelModule] /etc/modprobe.d/cis.conf",
    ] {
        assert!(said.contains(finding), "{finding}: {said}");
    }
    lab.run("ctl", "slipway node maintain -n n2 --yes").fails(1, "n2: [Fstab]");
    assert_eq!(lab.sh("ctl", "kubectl get nodes --field-selector spec.unschedulable=true -o name"), "");
    lab.sh("ctl", "slipway node maintain -n n2 --unchecked --plan");
    lab.run("ctl", "slipway node maintain --yes -n n1 n2").fails(2, "begins with n2, which is a node");
}

#[test]
#[ignore = "long"]
fn whatever_breaks_a_running_cluster_is_named_with_a_remedy_that_works() {
    let Some(lab) = Lab::with_nodes(&NODES) else { return };
    write_manifest(&lab, &[("imageTag: 3.5.16-0", "imageTag: 3.5.16-0, extraArgs: {quota-backend-bytes: 16777216}")]);
    lab.sh("ctl", APPLY);
    fetch_kubeconfig(&lab);
    checks!(lab =>
        a_stray_cni_file_and_a_full_disk_are_in_status_events_and_metrics(&lab),
        after_a_flush_of_all_rules_slipways_are_back_and_kube_proxys_are_named(&lab),
        routes_outlive_a_restart_of_networkd(&lab),
        a_dns_that_is_gone_is_named(&lab),
        an_etcd_over_its_quota_is_named_and_mended(&lab),
        a_changed_address_is_named_and_the_node_keeps_its_bridge(&lab),
        a_script_that_dooms_a_reboot_stops_the_maintenance(&lab),
        powered_off_nodes_are_silent_and_no_node_counts_without_the_api(&lab),
    );
}

fn a_stray_cni_file_and_a_full_disk_are_in_status_events_and_metrics(lab: &Lab) {
    let _clean = [lab.on_failure("n2", &format!("rm {STRAY}")), lab.on_failure("n3", "rm /var/lib/containerd/filler")];
    lab.write("n2", STRAY, CONTAINERDS_NETWORK);
    lab.sh("n3", "cd /var/lib/containerd; fallocate --length $(($(df -m --output=avail . | tail -1) - 200))M filler");
    await_condition(lab, &format!("n2: [PodNetwork] new pods get the network of {STRAY}"));
    await_condition(lab, "n3: [DiskSpace] the filesystem of /var/lib/containerd has less than 10% free");
    lab.run("ctl", "slipway status --check").fails(1, "cluster demo is Degraded");
    lab.sh("ctl", "slipway events | grep n2 | grep -F '[PodNetwork]'");
    let metric = r#"slipway_cluster_condition{cluster="demo",node="n2",outage="true",type="PodNetwork"} 1"#;
    assert!(lab.sh("ctl", "curl --silent localhost:4225/metrics").contains(metric));

    lab.sh("n2", &format!("rm {STRAY}"));
    assert!(lab.sh("ctl", APPLY).contains("Cluster demo works, and is Degraded"));
    lab.sh("n3", "rm /var/lib/containerd/filler");
    await_all_well(lab);
}

fn after_a_flush_of_all_rules_slipways_are_back_and_kube_proxys_are_named(lab: &Lab) {
    let before = lab.sh("n2", OWN_STATE);
    lab.sh("n2", "nft flush ruleset");
    slipway_tests::eventually("the table is back", || lab.run("n2", OWN_STATE).stdout.trim_end() == before);
    await_condition(lab, "n2: [Services]");
    lab.sh("ctl", "$(grep -o '`kubectl[^`]*' /root/status | tr -d '`')");
    await_all_well(lab);
}

fn routes_outlive_a_restart_of_networkd(lab: &Lab) {
    let before = lab.sh("n3", OWN_STATE);
    let network = "[Match]\nName=eth0\n[Network]\nAddress=10.77.0.13/24\nGateway=10.77.0.1\n";
    lab.write("n3", "/etc/systemd/network/10-eth0.network", network);
    let restart = || {
        lab.sh("n3", "systemctl restart systemd-networkd; sleep 2");
        await_success(lab, "n3", "networkctl list eth0 | grep configured");
    };
    restart();
    slipway_tests::eventually("networkd has taken the link over", || lab.sh("n3", OWN_STATE) == before);

    // Without the agent, which would put them back.
    let _back = lab.on_failure("n3", "systemctl start slipway-agent");
    lab.sh("n3", "systemctl stop slipway-agent");
    restart();
    assert_eq!(lab.sh("n3", OWN_STATE), before);
    lab.sh("n3", "rm /etc/systemd/networkd.conf.d/50-slipway.conf");
    restart();
    assert_eq!(lab.sh("n3", "ip route show proto 83"), "", "it is Slipway's setting that keeps them");
    lab.sh("n3", "systemctl start slipway-agent");
    await_all_well(lab);
}

fn a_dns_that_is_gone_is_named(lab: &Lab) {
    lab.sh("ctl", "kubectl -n kube-system scale deployment coredns --replicas 0");
    await_condition(lab, "[Dns] no node gets an answer from 10.96.0.10");
    lab.sh("ctl", "kubectl -n kube-system scale deployment coredns --replicas 2");
    await_all_well(lab);
}

fn an_etcd_over_its_quota_is_named_and_mended(lab: &Lab) {
    let fill = "head -c 600000 /dev/urandom >big; for n in $(seq 60); do \
        kubectl create configmap big --from-file big && kubectl delete configmap big || exit 0; done; exit 1";
    lab.sh("ctl", &format!("cd /root; {fill}"));
    await_condition(lab, "n1: [EtcdAlarm] etcd has the alarm NOSPACE");
    assert!(lab.sh("ctl", "cat /root/status").contains("n1: [EtcdSize]"));

    assert!(lab.sh("ctl", "cat /root/status").contains("help: `slipway etcd defrag`"));
    assert!(lab.sh("ctl", "slipway etcd defrag --timeout 1m").ends_with("Defragmented 1 member(s)."));
    await_all_well(lab);
    lab.sh("ctl", "kubectl create configmap small");
}

fn a_changed_address_is_named_and_the_node_keeps_its_bridge(lab: &Lab) {
    lab.sh("ctl", r#"kubectl run sleeper --image registry.k8s.io/busybox:lab --overrides '{"spec": {"nodeName": "n2"}}' sleep 9999"#);
    await_success(lab, "n2", "ip route show dev slipway0 | grep 10.244");
    let change = |from, to| {
        lab.sh("n2", &format!("ip address delete 10.77.0.{from}/24 dev eth0; ip address add 10.77.0.{to}/24 dev eth0; ip route add default via 10.77.0.1"))
    };
    change(12, 42);
    await_condition(lab, "n2: [AddressLost] it no longer has its address 10.77.0.12");
    assert!(lab.sh("ctl", PLAN).starts_with("warning: n2: [AddressLost]"));
    assert_eq!(lab.sh("n2", "ip -o route show 10.244.1.0/24 | cut -d' ' -f2,3"), "dev slipway0");
    change(42, 12);
    await_all_well(lab);
    lab.sh("ctl", "kubectl delete pod sleeper --now");
}

fn a_script_that_dooms_a_reboot_stops_the_maintenance(lab: &Lab) {
    let maintain = "slipway node maintain -n n2 --yes --timeout 5m -- systemctl disable kubelet";
    lab.run("ctl", maintain).fails(1, "it would not come back from a reboot:\n  [Unit] kubelet.service is disabled");
    assert!(lab.is_running("n2"));
    lab.sh("n2", "systemctl --quiet enable kubelet; echo 'LABEL=gone /mnt ext4 defaults' >>/etc/fstab");
    lab.sh("ctl", "slipway node maintain --cancel");
    await_all_well(lab);
    let maintain = lab.spawn("ctl", "slipway node maintain -n n2 --yes --unchecked --timeout 5m");
    slipway_tests::eventually("it goes down", || !lab.is_running("n2"));
    lab.control(&["up", "n2"]);
    maintain.wait().ok();
    await_all_well(lab);
}

fn powered_off_nodes_are_silent_and_no_node_counts_without_the_api(lab: &Lab) {
    lab.control(&["stop", "n3"]);
    await_condition(lab, "n3: [AgentSilent] its agent is offline, and has been silent since 20");
    let status = lab.sh("ctl", "cat /root/status");
    assert!(status.contains("node remove --dead n3") && !status.contains("slipway logs"), "{status}");

    lab.control(&["stop", "n1"]);
    await_condition(lab, "[ApiUnreachable]");
    lab.sh("ctl", "grep 'Degraded, 0/3 nodes Ready' /root/status");
}
