//! Keys, snapshots and backups: what brings a cluster, or its controller, back.

use slipway_tests::{Lab, checks};

use crate::{
    APPLY, VERIFY,
    availability::{CONTROL_PLANES, enrol, etcd_members, manifest},
    await_success, fetch_kubeconfig, kubeadm_runs, write_manifest,
};

const PASSPHRASE: &str = "SLIPWAY_PASSPHRASE='correct horse battery'";

/// The names of the keys that the Secrets in etcd are under.
fn keys_in_use(lab: &Lab, host: &str) -> String {
    let get = "etcdctl --cacert ca.crt --cert healthcheck-client.crt --key healthcheck-client.key get --prefix";
    lab.sh(host, &format!("cd /etc/kubernetes/pki/etcd; {get} /registry/secrets/ | grep -ao 'secretbox:v1:key[0-9]*' | cut -d: -f3 | sort -u"))
}

fn secrets_through(lab: &Lab, host: &str) -> String {
    let server = format!("https://10.77.0.1{}:6443", &host[1..]);
    lab.sh(
        "ctl",
        &format!(
            "kubectl --server {server} get secrets -o 'jsonpath={{.items[*].data.k}}' | xargs -n1 | uniq -c | xargs"
        ),
    )
}

fn await_ready(lab: &Lab) {
    slipway_tests::within(std::time::Duration::from_secs(900), "the cluster is Ready", || {
        lab.succeeds("ctl", "sleep 1; slipway status | grep '^Cluster demo: Ready'")
    });
}

#[test]
#[ignore = "long"]
fn a_key_is_rotated_and_a_snapshot_from_before_outlives_two_of_three_control_planes() {
    let Some(lab) = Lab::up(&["ctl", "n1", "n2", "n3", "n4"]) else { return };
    lab.deploy(&["controller"]);
    CONTROL_PLANES.into_iter().chain(["n4"]).for_each(|host| enrol(&lab, host));
    manifest(&lab, 3, 0);
    lab.sh("ctl", APPLY);
    fetch_kubeconfig(&lab);
    // More than one page of them.
    let secret =
        r#"{"apiVersion":"v1","kind":"Secret","metadata":{"name":"s%s"},"immutable":true,"data":{"k":"dg=="}}"#;
    lab.sh("ctl", &format!("printf '{secret}' $(seq 520) | kubectl create -f - >/dev/null"));
    let snapshot = lab.sh("ctl", "slipway etcd snapshot | cut -d' ' -f4");
    manifest(&lab, 3, 1);
    lab.sh("ctl", APPLY);

    checks!(lab =>
        a_rotation_outlives_a_crash_in_each_phase(&lab),
        a_snapshot_outlives_two_of_three_control_planes(&lab, &snapshot),
        a_restore_on_all_three_has_none_join_again(&lab),
    );
}

fn a_rotation_outlives_a_crash_in_each_phase(lab: &Lab) {
    assert_eq!(keys_in_use(lab, "n1"), "key1");
    let _agent = lab.on_failure("n3", "systemctl start slipway-agent");
    // No API server writes with a key that one of them lacks.
    lab.sh("n3", "systemctl stop slipway-agent");
    lab.run("ctl", "slipway rotate encryption-key --timeout 5m").fails(1, "n3: its agent is offline");
    lab.run("ctl", "slipway rotate encryption-key").fails(1, "the encryption key is being rotated");
    assert!(!lab.sh("n1", "grep -o 'key[0-9]' /etc/kubernetes/encryption/config.yaml").starts_with("key2"));
    lab.sh("n3", "systemctl start slipway-agent");
    for phase in ["adding the new", "switching to", "rewriting the", "retiring the"] {
        let midst = if phase.starts_with("rewriting") { "" } else { "| grep 'n[23] .*kubernetes settings'" };
        let seen = format!("slipway status | grep -A12 'Under way: {phase}' {midst}");
        slipway_tests::within(std::time::Duration::from_secs(600), phase, || lab.succeeds("ctl", &seen));
        lab.sh("ctl", "systemctl kill --signal=KILL slipway-controller");
    }
    await_ready(lab);
    assert_eq!(keys_in_use(lab, "n1"), "key2");
    for host in CONTROL_PLANES {
        assert_eq!(secrets_through(lab, host), "520 dg==");
        assert_eq!(lab.sh(host, "grep -o 'key[0-9]' /etc/kubernetes/encryption/config.yaml"), "key2");
    }
}

fn a_snapshot_outlives_two_of_three_control_planes(lab: &Lab, snapshot: &str) {
    await_ready(lab);
    lab.sh("ctl", "kubectl create configmap later");
    ["n1", "n2"].iter().for_each(|host| lab.control(&["destroy", host]));
    await_success(lab, "ctl", "test $(slipway node list | grep -c offline) = 2");
    // Until the controller finds the API server gone, it refuses because the Node was last seen Ready.
    let refusal = || lab.run("ctl", "slipway node remove n1 --dead --yes").fails(1, "").stderr;
    slipway_tests::eventually("the removal is refused for want of a quorum", || refusal().contains("quorum"));
    let restore = format!("slipway etcd restore {snapshot} --timeout 15m");
    lab.run("ctl", &format!("{restore} --yes")).fails(1, "pass --dead n1");
    lab.run("ctl", &format!("{restore} --dead n1,n2")).fails(2, "pass --yes");

    let restoring = lab.spawn("ctl", &format!("{restore} --dead n1,n2 --yes"));
    await_success(lab, "n3", "test $(systemctl show --value -p ActiveState kubelet) != active");
    lab.sh("n3", "systemctl kill --signal=KILL slipway-agent");
    restoring.wait().fails(1, "`slipway apply` chooses another");
    assert_eq!((etcd_members(lab, "n3").as_str(), secrets_through(lab, "n3").as_str()), ("n3", "520 dg=="));
    lab.run("ctl", "kubectl get configmap later").fails(1, "NotFound");
    lab.sh("n3", "test -s /var/lib/slipway-agent/etcd-before-restore-*/data/member/snap/db");

    for host in ["n1", "n2"] {
        lab.control(&["up", host]);
        enrol(lab, host);
    }
    lab.sh("ctl", "slipway apply -f /root/cluster.yaml --timeout 15m");
    assert_eq!((etcd_members(lab, "n1").as_str(), keys_in_use(lab, "n1").as_str()), ("n1 n2 n3", "key2"));
    lab.sh("ctl", VERIFY);
}

fn a_restore_on_all_three_has_none_join_again(lab: &Lab) {
    await_ready(lab);
    let snapshot = lab.sh("ctl", "slipway etcd snapshot | cut -d' ' -f4");
    lab.sh("ctl", &format!("kubectl delete secret s1; slipway etcd restore {snapshot} --yes --timeout 15m"));
    assert_eq!(CONTROL_PLANES.map(|host| secrets_through(lab, host)), ["520 dg=="; 3]);
    assert_eq!(CONTROL_PLANES.map(|host| kubeadm_runs(lab, host)), ["join"; 3]);
}

fn lose_and_restore(lab: &Lab, backup: &str) {
    lab.sh("ctl", "systemctl stop slipway-controller slipway-broker; rm -r /var/lib/slipway");
    lab.sh("ctl", &format!("{PASSPHRASE} slipway restore /root/{backup}; systemctl start slipway-controller"));
    await_success(lab, "ctl", "test $(slipway node list | grep -c 'online.*10.77') = 2");
}

#[test]
#[ignore = "long"]
fn a_controller_from_an_older_backup_does_nothing_until_it_is_told() {
    let Some(lab) = Lab::up(&["ctl", "n1", "n4"]) else { return };
    lab.deploy(&["controller"]);
    ["n1", "n4"].iter().for_each(|host| enrol(&lab, host));
    let write = |replicas: &str| {
        write_manifest(
            &lab,
            &[("replicas: 2", replicas), ("  network:", "  etcdSnapshots: {every: 1m, keep: 1}\n  network:")],
        )
    };
    let back_up = |name: &str| lab.sh("ctl", &format!("{PASSPHRASE} slipway backup /root/{name}"));
    write("replicas: 1");
    lab.sh("ctl", &format!("{APPLY} --no-wait"));
    back_up("before-init");
    lab.sh("ctl", APPLY);
    fetch_kubeconfig(&lab);
    lab.sh("ctl", "kubectl create secret generic s --from-literal k=v");

    // This one holds a tombstone, which is carried out and then overtaken.
    lab.sh("ctl", "slipway rollout pause");
    write("replicas: 0");
    lab.sh("ctl", &format!("{APPLY} --no-wait --yes"));
    back_up("with-tombstone");
    lab.sh("ctl", "slipway rollout resume --no-wait");
    await_ready(&lab);
    write("replicas: 1");
    lab.sh("ctl", &format!("{APPLY}; slipway rotate encryption-key --timeout 10m"));
    back_up("fresh");
    assert_eq!(runs(&lab), RUNS);

    checks!(lab =>
        a_fresh_backup_carries_on_and_takes_its_snapshots(&lab),
        an_older_backup_is_refused_until_the_cluster_is_adopted(&lab),
    );
}

/// Those of n1 and n4 when the last backup is taken.
const RUNS: [&str; 2] = ["init", "join reset join"];

fn runs(lab: &Lab) -> [String; 2] {
    ["n1", "n4"].map(|host| kubeadm_runs(lab, host))
}

fn a_fresh_backup_carries_on_and_takes_its_snapshots(lab: &Lab) {
    lose_and_restore(lab, "fresh");
    await_ready(lab);
    assert!(lab.sh("ctl", APPLY).contains("nothing to change"));
    await_success(
        lab,
        "ctl",
        "test $(slipway etcd list | grep -c scheduled) = 1 -a $(ls /var/lib/slipway/snapshots | wc -l) = 1",
    );
}

fn an_older_backup_is_refused_until_the_cluster_is_adopted(lab: &Lab) {
    for backup in ["before-init", "with-tombstone"] {
        lose_and_restore(lab, backup);
        lab.run("ctl", APPLY).fails(1, "n4 has been given commands since the backup").fails(1, "slipway adopt demo");
    }
    let api_server = lab.sh("n1", "pgrep -f ^kube-apiserver");
    lab.sh("ctl", &format!("slipway adopt demo; {APPLY}"));
    assert_eq!(runs(lab), RUNS);
    assert_eq!(lab.sh("n1", "pgrep -f ^kube-apiserver"), api_server);
    lab.sh("ctl", "slipway rotate encryption-key --timeout 10m");
    assert_eq!((keys_in_use(lab, "n1").as_str(), secrets_through(lab, "n1").as_str()), ("key3", "1 dg=="));
}
