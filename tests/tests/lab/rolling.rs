//! A cluster of five through an upgrade, edits that go well and badly, maintenance and renewals.

use slipway_tests::{Lab, checks, eventually};

use crate::{
    APPLY, VERIFY,
    availability::{CONTROL_PLANES, VIP},
    await_success, fetch_kubeconfig, serve_upstream, write_manifest,
};

const SLOW_APPLY: &str = "slipway apply -f /root/cluster.yaml --timeout 20m";
const PLAN: &str = "slipway plan -f /root/cluster.yaml";
const NODES: [&str; 5] = ["n1", "n2", "n3", "n4", "n5"];

/// The manifest, as it is edited.
struct Cluster<'a> {
    lab: &'a Lab,
    version: &'a str,
    api_server: &'a str,
    control_plane: &'a str,
    workers: &'a str,
    workers_volume: &'a str,
}

impl Cluster<'_> {
    fn write(&self) {
        let top = format!(
            "  endpoint: {{vip: {VIP}}}\n  install: {{mirrors: {{kubernetes: 'http://ctl:8080'}}}}\n  network:"
        );
        let edits = [
            ("v1.34.3", self.version.into()),
            ("  network:", top),
            ("    replicas: 1\n", format!("    replicas: 3\n    {}\n", self.control_plane)),
            ("      replicas: 2\n", format!("      replicas: 2\n      {}\n", self.workers)),
            ("      labels:", format!("        {}\n      labels:", self.workers_volume)),
            ("      etcd:", format!("      apiServer: {{{}}}\n      etcd:", self.api_server)),
        ];
        write_manifest(self.lab, &edits.each_ref().map(|(old, new)| (*old, new.as_str())));
    }

    /// Changes nothing, unless an earlier check has failed half way.
    fn settle(&self) {
        self.write();
        self.lab.sh("ctl", SLOW_APPLY);
    }
}

fn processes(lab: &Lab, hosts: &[&str], name: &str) -> Vec<String> {
    hosts.iter().map(|host| lab.sh(host, &format!("pgrep -f '^[^ ]*{name} '"))).collect()
}

#[test]
#[ignore = "long"]
fn a_cluster_is_upgraded_reconfigured_and_maintained_in_turns() {
    let Some(lab) = Lab::with_versions("1.34.3 1.33.4", &[&NODES[..], &["ctl"]].concat()) else { return };
    lab.deploy(&["controller"]);
    for host in NODES {
        lab.deploy(&["node", host, if CONTROL_PLANES.contains(&host) { "role=control-plane" } else { "role=worker" }]);
    }
    serve_upstream(&lab);
    let mut cluster =
        Cluster { lab: &lab, version: "v1.33.4", api_server: "", control_plane: "", workers: "", workers_volume: "" };
    cluster.settle();
    fetch_kubeconfig(&lab);

    checks!(lab =>
        a_downgrade_and_a_skipped_version_are_refused(&cluster),
        an_upgrade_loses_no_write(&mut cluster),
        a_bad_flag_stops_at_the_first_node_and_is_put_back(&cluster),
        a_changed_file_restarts_only_what_reads_it_and_can_be_paused(&mut cluster),
        a_bad_kubelet_setting_stops_at_the_first_node_and_is_put_back(&cluster),
        a_new_volume_takes_the_kubelets_files(&mut cluster),
        maintenance_drains_runs_and_reboots_one_node_at_a_time(&cluster),
        certificates_are_renewed_before_they_expire(&cluster),
        verify_and_status_find_a_filter_that_readiness_does_not(&lab),
    );
}

fn verify_and_status_find_a_filter_that_readiness_does_not(lab: &Lab) {
    lab.sh("ctl", VERIFY);
    let rule = "add rule inet t in iifname != slipway0 ip saddr 10.244.0.0/16 drop";
    lab.sh(
        "n5",
        &format!("nft 'add table inet t; add chain inet t in {{ type filter hook prerouting priority 0; }}; {rule}'"),
    );
    let said = lab.run("ctl", VERIFY).fails(1, "hypervisor's filter").stdout;
    assert!(
        said.lines().any(|line| line.starts_with("pod") && line.contains("on n5") && line.contains("FAILED")),
        "{said}"
    );
    await_success(lab, "ctl", "slipway status | grep -F 'n5: [PodTraffic]'");
    assert_eq!(lab.sh("ctl", "kubectl get nodes | grep -cw Ready"), "5");
}

fn a_downgrade_and_a_skipped_version_are_refused(cluster: &Cluster) {
    let lab = cluster.lab;
    for (version, refusal) in [("v1.33.3", "cannot be downgraded"), ("v1.35.0", "cannot be skipped")] {
        Cluster { version, ..*cluster }.write();
        lab.run("ctl", APPLY).fails(2, refusal);
    }
}

fn an_upgrade_loses_no_write(cluster: &mut Cluster) {
    let lab = cluster.lab;
    let versions = "kubectl get nodes -o 'jsonpath={.items[*].status.nodeInfo.kubeletVersion}' | xargs -n1 | uniq
        kubectl -n kube-system get pods -o 'jsonpath={..image}' | grep -o 'kube-[a-z-]*:v[0-9.]*' | cut -d: -f2 | sort -u";
    assert_eq!(lab.sh("ctl", versions), "v1.33.4\nv1.33.4");
    let writer = "for ((i = 0; ; i++)); do kubectl --request-timeout 3s create configmap w$i -o name >>/root/acked || echo >>/root/refused; sleep 0.5; done";
    let _writer = lab.on_failure("ctl", "systemctl stop writer; kubectl uncordon n5");
    lab.write("ctl", "/root/writer", writer);
    lab.sh("ctl", "touch /root/refused; systemd-run --quiet --unit writer --setenv HOME=/root bash /root/writer");
    lab.sh("ctl", "kubectl cordon n5");

    cluster.version = "v1.34.3";
    cluster.write();
    let plan = lab.run("ctl", &format!("{PLAN} -o json")).json();
    let nodes = plan["nodes"].as_array().unwrap();
    let restarting = nodes.iter().filter(|node| node["restarts"].to_string().contains("kube-apiserver"));
    assert!(nodes.iter().filter(|node| node["drains"] == true).count() == 5 && restarting.count() == 3, "{plan}");
    let apply = lab.spawn("ctl", SLOW_APPLY);
    await_success(lab, "n1", "grep -q kube-apiserver:v1.34.3 /etc/kubernetes/manifests/kube-apiserver.yaml");
    lab.sh("ctl", "slipway etcd list | grep 'upgrade  *v1.33.4'; systemctl kill --signal=KILL slipway-controller");
    lab.sh("n3", "ctr -n k8s.io images list -q | grep kube-apiserver:v1.34.3");
    lab.sh("n1", "systemctl kill --signal=KILL slipway-agent");
    println!("{}", apply.wait().ok().lines().last().unwrap());

    lab.sh("ctl", "systemctl stop writer");
    await_success(lab, "ctl", &format!("test \"$({versions})\" = $'v1.34.3\\nv1.34.3'"));
    let lost = "comm -23 <(sort /root/acked) <(kubectl get configmaps -o name | sort)";
    assert_eq!(lab.sh("ctl", &format!("test $(wc -l </root/acked) -gt 30; {lost}")), "");
    println!(
        "Writes acknowledged and refused: {}",
        lab.sh("ctl", "wc -l </root/acked; wc -l </root/refused").replace('\n', ", ")
    );
    assert_eq!(lab.sh("ctl", "kubectl get nodes --field-selector spec.unschedulable=true -o name"), "node/n5");
    lab.sh(
        "ctl",
        "kubectl uncordon n5; kubectl -n kube-system get configmap kubeadm-config -o yaml | grep 'Version: v1.34.3'",
    );
}

fn a_bad_flag_stops_at_the_first_node_and_is_put_back(cluster: &Cluster) {
    cluster.settle();
    let (lab, before) = (cluster.lab, processes(cluster.lab, &["n2", "n3"], "kube-apiserver"));
    Cluster { api_server: "extraArgs: {no-such-flag: 1}", ..*cluster }.write();
    let apply = lab.spawn("ctl", SLOW_APPLY);
    await_success(
        lab,
        "ctl",
        "! kubectl --server https://10.77.0.11:6443 get --raw /readyz && kubectl get --raw /readyz",
    );
    apply.wait().fails(1, "the rollout has stopped at n1").fails(1, "unknown flag: --no-such-flag");
    lab.sh("ctl", "kubectl --server https://10.77.0.11:6443 get --raw /readyz");
    assert_eq!(processes(lab, &["n2", "n3"], "kube-apiserver"), before);

    let before = processes(lab, &CONTROL_PLANES, "kube-apiserver");
    cluster.write();
    assert!(lab.sh("ctl", APPLY).contains("Cluster demo is Ready"));
    assert_eq!(processes(lab, &CONTROL_PLANES, "kube-apiserver"), before);
}

fn a_changed_file_restarts_only_what_reads_it_and_can_be_paused(cluster: &mut Cluster) {
    cluster.settle();
    let (lab, etcds) = (cluster.lab, processes(cluster.lab, &CONTROL_PLANES, "etcd"));
    let policy = |level: &str| {
        lab.write(
            "ctl",
            "/root/policy",
            &format!("apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{{level: {level}}}]"),
        )
    };
    policy("None");
    cluster.control_plane = "files: [{path: /etc/audit/policy, fromFile: policy}]";
    cluster.api_server = "extraArgs: {audit-policy-file: /etc/audit/policy, audit-log-path: '-'}, \
                          extraVolumes: [{name: audit, hostPath: /etc/audit, mountPath: /etc/audit}]";
    cluster.write();
    lab.sh("ctl", SLOW_APPLY);

    policy("Metadata, resources: [{resources: [secrets]}]");
    let _pause = lab.on_failure("ctl", "slipway rollout resume --no-wait");
    lab.sh("ctl", "slipway rollout pause");
    assert!(lab.sh("ctl", APPLY).contains("The rollout of demo is paused"));
    lab.sh("n1", "grep None /etc/audit/policy");
    lab.sh("ctl", "slipway rollout resume --timeout 10m");
    for (host, address) in CONTROL_PLANES.into_iter().zip(11..) {
        lab.sh("ctl", &format!("kubectl --server https://10.77.0.{address}:6443 get secrets"));
        await_success(lab, host, "grep -r 'audit.k8s.io.*/secrets' /var/log/pods/*apiserver*");
    }
    assert_eq!(processes(lab, &CONTROL_PLANES, "etcd"), etcds);
}

fn a_bad_kubelet_setting_stops_at_the_first_node_and_is_put_back(cluster: &Cluster) {
    cluster.settle();
    let (lab, before) = (cluster.lab, processes(cluster.lab, &["n5"], "kubelet"));
    Cluster { workers: "kubeletExtraArgs: {no-such-flag: 1}", ..*cluster }.write();
    lab.run("ctl", SLOW_APPLY).fails(1, "stopped at n4: kubernetes settings failed: kubelet is not healthy");
    assert_eq!(processes(lab, &["n5"], "kubelet"), before);
    lab.sh("n4", "curl --fail --silent localhost:10248/healthz");
}

fn a_new_volume_takes_the_kubelets_files(cluster: &mut Cluster) {
    let lab = cluster.lab;
    cluster.workers = "kubeletConfiguration: {maxPods: 77}";
    cluster.workers_volume = "- {mountPath: /var/lib/kubelet, format: ext4, disk: {size: 1Gi}}";
    cluster.write();
    lab.sh("n4", "echo kept >/var/lib/kubelet/mine");
    assert!(lab.sh("ctl", SLOW_APPLY).contains("restart every pod"));
    assert_eq!(lab.sh("n4", "findmnt -no FSTYPE /var/lib/kubelet; cat /var/lib/kubelet/mine"), "ext4\nkept");
    await_success(lab, "ctl", "kubectl get nodes n4 n5 -o 'jsonpath={..capacity.pods}' | grep '77 77'");
}

fn maintenance_drains_runs_and_reboots_one_node_at_a_time(cluster: &Cluster) {
    cluster.settle();
    let lab = cluster.lab;
    let maintain = "slipway node maintain -n n2,n4,n5 --yes --timeout 20m";
    assert!(lab.sh("ctl", &format!("{maintain} --plan true")).contains("workers, 1 at a time: n4, n5"));
    let script = "echo ran >>/root/maintained; test -e /root/fine";
    lab.run("ctl", &format!("{maintain} '{script}'")).fails(1, "stopped at n2: maintenance failed");
    lab.sh("n4", "test ! -e /root/maintained");

    let hosts = ["n2", "n4", "n5"];
    hosts.iter().for_each(|host| drop(lab.sh(host, "touch /root/fine")));
    let retry = lab.spawn("ctl", "slipway rollout retry --timeout 20m");
    for host in hosts {
        // A lab host that reboots only goes off.
        eventually(&format!("{host} reboots"), || !lab.is_running(host));
        let cordoned = "kubectl get nodes --field-selector spec.unschedulable=true -o name";
        await_success(lab, "ctl", &format!("test $({cordoned}) = node/{host}"));
        lab.control(&["up", host]);
    }
    retry.wait().ok();
    assert_eq!(hosts.map(|host| lab.sh(host, "xargs </root/maintained")), ["ran ran", "ran", "ran"]);
    assert!(!lab.sh("ctl", "kubectl get nodes").contains("SchedulingDisabled"));
}

fn certificates_are_renewed_before_they_expire(cluster: &Cluster) {
    cluster.settle();
    let lab = cluster.lab;
    let age = |file: &str| {
        format!(
            "cd /etc/kubernetes/pki; day() {{ date -d \"$1 days\" +%Y%m%d000000Z; }}
            openssl x509 -in {file} -CA ca.crt -CAkey ca.key -not_before $(day -300) -not_after $(day 9) -out aged; mv aged {file}"
        )
    };
    let is_fresh = |port: u16| {
        format!("openssl s_client -noservername -connect localhost:{port} </dev/null | openssl x509 -checkend 25000000")
    };
    let _pause = lab.on_failure("ctl", "slipway rollout resume --no-wait");
    let soon = lab.sh("ctl", "slipway rollout pause >/dev/null; date -d '9 days' +%F");
    lab.sh("n3", &age("apiserver.crt"));
    await_success(lab, "ctl", &format!("slipway node show n3 >/dev/null; slipway status | grep 'n3 .* {soon}'"));
    lab.sh("ctl", "slipway rollout resume --timeout 10m");
    lab.sh("n3", &is_fresh(6443));

    lab.sh("n2", &format!("{}; systemctl restart kubelet", age("kubelet.crt")));
    await_success(lab, "n2", &format!("({} || true) | grep 'will expire'", is_fresh(10250)));
    lab.sh("n2", "systemctl restart slipway-agent");
    await_success(lab, "n2", &is_fresh(10250));
    eventually("the status has the new date", || !lab.sh("ctl", "slipway status").contains(&soon));

    lab.sh("n2", "cd /etc/kubernetes/pki; openssl x509 -in kubelet.crt -CA ca.crt -CAkey ca.key -clrext -days 365 -out bare; mv bare kubelet.crt");
    assert!(lab.sh("ctl", APPLY).contains("it is for other addresses"));
    await_success(lab, "ctl", "kubectl -n kube-system logs --tail 1 etcd-n2");
    assert!(lab.sh("ctl", PLAN).contains("nothing to change"));
}
