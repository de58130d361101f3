//! A cluster's CAs, and the controller's own keys, are replaced while the cluster serves.

use std::time::Duration;

use slipway_tests::{Lab, checks, repository, within};

use crate::{
    APPLY, VERIFY,
    availability::{self, CONTROL_PLANES, VIP, enrol},
    await_all_well, await_success,
    disasters::{assert_survived, fill},
    fetch_kubeconfig, write_manifest,
};

const PASSPHRASE: &str = "echo correct horse battery >/root/passphrase";
const ROTATE: &str = "slipway rotate ca --yes";
/// Of kube-proxy and CoreDNS, which reach the API server with the CA that they read as they started.
const CLIENTS: &str = "pgrep -x 'kube-proxy|coredns' | xargs";
/// Writes as a program in the pod `sleeper` would: with its token of the moment, and the CA from when it began.
const WRITER: &str = r#"cd /root; cp /etc/kubernetes/pki/ca.crt first-ca.crt; : >written; : >refused
token=$(dirname $(grep -lx default /var/lib/kubelet/pods/*/volumes/*/kube-api-access-*/namespace))/token
for ((n = 0; ; n++)); do
  code=$(curl -s -m 5 --noproxy '*' --cacert first-ca.crt -o /dev/null -w '%{http_code}' -H @<(echo "Authorization: Bearer $(<$token)") \
    --json "{\"metadata\": {\"name\": \"w$n\"}}" $1/api/v1/namespaces/default/configmaps)
  case $code in 201) echo w$n >>written ;; 401) date >>refused ;; esac
  sleep 1
done"#;

/// A Secret with a token that does not expire.
fn token_secret(name: &str, more: &str) -> String {
    let metadata =
        format!(r#"{{"name": "{name}", "annotations": {{"kubernetes.io/service-account.name": "default"}}}}"#);
    let kind = r#""apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/service-account-token""#;
    format!(r#"echo '{{{kind}, "metadata": {metadata}{more}}}' | kubectl create -f -"#)
}

/// What a thief would have: a kubeconfig, a token and a control plane's files.
fn steal(lab: &Lab) {
    lab.sh(
        "ctl",
        "cp /root/.kube/config /root/stolen; kubectl create token default --duration 24h >/root/stolen-token",
    );
    lab.sh("n1", "cp -a /etc/kubernetes/pki /root/stolen; kubeadm kubeconfig user --client-name thief --org system:masters >/root/stolen.conf
        for part in certificate key; do grep client-$part-data /root/stolen.conf | cut -d: -f2 | tr -d ' ' | base64 -d; done >/root/stolen.pem");
    lab.sh("ctl", &token_secret("lasting", ""));
    assert_eq!(thiefs_luck(lab), [true; 6]);
}

fn with_token(lab: &Lab, token: &str) -> bool {
    lab.succeeds("ctl", &format!("kubectl --user nobody --token \"{token}\" auth whoami | grep system:serviceaccount"))
}

/// Whether each of these lets the thief in.
fn thiefs_luck(lab: &Lab) -> [bool; 6] {
    lab.sh("ctl", "kubectl config set-credentials nobody");
    let curl = "cd /root; curl -sfk --noproxy '*'";
    let proxy = "--cert stolen/front-proxy-client.crt --key stolen/front-proxy-client.key -H 'X-Remote-User: thief' -H 'X-Remote-Group: system:masters'";
    [
        lab.succeeds("ctl", "kubectl --kubeconfig /root/stolen get nodes"),
        with_token(lab, "$(cat /root/stolen-token)"),
        lab.succeeds("n1", &format!("{curl} {proxy} https://localhost:6443/api/v1/nodes")),
        lab.succeeds("n1", &format!("{curl} --cert stolen.pem https://localhost:10250/pods")),
        // The scheduler, like any server behind the API, has its clients' CAs from a ConfigMap.
        lab.succeeds("n1", &format!("{curl} --cert stolen.pem https://localhost:10259/metrics")),
        lab.succeeds(
            "n1",
            &format!("{curl} --cert stolen/etcd/peer.crt --key stolen/etcd/peer.key https://localhost:2379/version"),
        ),
    ]
}

fn the_old_keys_are_refused(lab: &Lab) {
    fetch_kubeconfig(lab);
    lab.run("ctl", "kubectl --kubeconfig /root/stolen get nodes").fails(1, "You must be logged in to the server");
    assert_eq!(thiefs_luck(lab), [false; 6]);
    let kept = "cd /root/stolen; for key in $(find . -name '*.key'); do if cmp -s $key /etc/kubernetes/pki/$key; then echo $key; fi; done";
    assert_eq!(lab.sh("n1", kept), "");
    let lasting = "$(kubectl get secret lasting -o 'jsonpath={.data.token}' | base64 -d)";
    slipway_tests::eventually("the Secret has a token that works", || with_token(lab, lasting));
}

#[track_caller]
fn await_phase(lab: &Lab, phase: &str, detail: &str) {
    let seen = format!(
        "sleep 1; slipway status >/root/status; grep 'Under way: .*{phase}' /root/status; grep '{detail}' /root/status"
    );
    within(Duration::from_secs(1200), phase, || {
        let is_seen = lab.succeeds("ctl", &seen);
        assert!(
            !lab.succeeds("ctl", "grep 'rollout has stopped' /root/status"),
            "{}",
            lab.sh("ctl", "cat /root/status")
        );
        is_seen
    });
}

#[test]
#[ignore = "long"]
fn the_cas_are_rotated_under_a_client_that_writes_and_a_controller_that_is_killed() {
    let Some(lab) = Lab::up(&["ctl", "n1", "n2", "n3", "n4"]) else { return };
    lab.deploy(&["controller"]);
    CONTROL_PLANES.into_iter().chain(["n4"]).for_each(|host| enrol(&lab, host));
    availability::manifest(&lab, 3, 1);
    lab.sh("ctl", APPLY);
    let process = fill(&lab, "n4");
    steal(&lab);
    lab.sh("ctl", "kubectl create rolebinding writer --clusterrole edit --serviceaccount default:default");
    lab.write("n4", "/root/writer", WRITER);
    lab.sh("n4", &format!("systemd-run --unit writer bash /root/writer https://{VIP}:6443"));
    let clients = || ["n1", "n2", "n3", "n4"].map(|host| lab.sh(host, CLIENTS));
    let clients_before = clients();

    the_controller_is_killed_in_each_phase(&lab);
    checks!(lab =>
        no_acknowledged_write_is_lost_and_no_token_was_refused(&lab),
        the_old_keys_are_refused(&lab),
        assert_survived(&lab, "n4", &process),
        services_and_names_work_with_no_pod_restarted(&lab, || assert_eq!(clients(), clients_before)),
    );
}

fn the_controller_is_killed_in_each_phase(lab: &Lab) {
    lab.run("ctl", "slipway rotate ca").fails(2, "pass --yes");
    // It holds up the two phases that would otherwise be over at once.
    let hold = token_secret("fixed", r#", "immutable": true, "data": {"token": "eA=="}"#);
    lab.sh("ctl", &format!("{hold}; {ROTATE} --no-wait"));
    let (midst, held) = ("n[23] .*kubernetes settings", "the token in the Secret default/fixed");
    for (phase, detail) in [
        ("trusting", midst),
        ("switching", midst),
        ("renewing the tokens", held),
        ("reissuing", "n[234] .*kube"),
        ("waiting for pods", ""),
        ("retiring", midst),
        ("purging", held),
    ] {
        await_phase(lab, phase, detail);
        let written = lab.sh("n4", "wc -l </root/written");
        lab.sh("ctl", "systemctl kill --signal=KILL slipway-controller");
        await_success(lab, "ctl", "slipway kubeconfig >/root/.kube/config");
        if detail == held {
            await_success(lab, "ctl", "kubectl delete secret fixed --ignore-not-found");
        } else if phase == "waiting for pods" {
            lab.sh("ctl", &hold);
        }
        await_success(lab, "n4", &format!("test $(wc -l </root/written) -gt {written}"));
    }
    await_all_well(lab);
    lab.sh("ctl", "slipway operation list | grep -i 'ca-rotation.*done'");
}

fn no_acknowledged_write_is_lost_and_no_token_was_refused(lab: &Lab) {
    assert_eq!(lab.sh("n4", "systemctl stop writer; cat /root/refused"), "");
    let stored = lab.sh("ctl", "kubectl get configmaps -o 'jsonpath={.items[*].metadata.name}'");
    let lost = lab
        .sh("n4", "cat /root/written")
        .lines()
        .find(|name| !stored.split(' ').any(|one| one == *name))
        .map(String::from);
    assert_eq!(lost, None);
}

fn services_and_names_work_with_no_pod_restarted(lab: &Lab, assert_same_processes: impl Fn()) {
    lab.sh("ctl", VERIFY);
    assert_same_processes();
    assert!(lab.sh("ctl", APPLY).contains("nothing to change"));
}

#[test]
#[ignore = "long"]
fn what_was_saved_before_a_rotation_is_of_use_after_it() {
    let Some(lab) = Lab::up(&["ctl", "n1", "n2", "n4", "n5"]) else { return };
    lab.deploy(&["controller"]);
    ["n1", "n4"].iter().for_each(|host| enrol(&lab, host));
    write_manifest(&lab, &[("replicas: 2", "replicas: 1")]);
    lab.sh("ctl", APPLY);
    let process = fill(&lab, "n4");
    steal(&lab);
    let snapshot = lab.sh("ctl", "slipway etcd snapshot | cut -d' ' -f4");

    a_worker_joins_in_the_midst(&lab);
    checks!(lab =>
        a_backup_from_the_midst_takes_the_keys_from_the_control_plane(&lab),
        the_controllers_keys_are_rotated_as_the_manual_says(&lab),
        a_snapshot_from_before_brings_no_old_key_back(&lab, &snapshot, &process),
        a_new_control_plane_starts_on_it_too(&lab, &snapshot, &process),
    );
}

fn a_worker_joins_in_the_midst(lab: &Lab) {
    enrol(lab, "n5");
    lab.sh("ctl", &format!("{ROTATE} --no-wait"));
    await_phase(lab, "switching", "");
    write_manifest(lab, &[]);
    lab.sh("ctl", &format!("{APPLY} --no-wait"));
    await_phase(lab, "waiting for pods", "");
    lab.sh("ctl", &format!("{PASSPHRASE}; slipway backup /root/midst.age --passphrase-file /root/passphrase"));
    lab.sh("ctl", "slipway rollout resume --timeout 15m");
    the_old_keys_are_refused(lab);
    lab.sh("ctl", VERIFY);
}

fn a_backup_from_the_midst_takes_the_keys_from_the_control_plane(lab: &Lab) {
    let api_server = lab.sh("n1", "pgrep -f ^kube-apiserver");
    lab.sh(
        "ctl",
        "systemctl stop slipway-controller slipway-broker; mv /var/lib/slipway /root/lost
        slipway restore /root/midst.age --passphrase-file /root/passphrase; systemctl start slipway-controller",
    );
    await_success(lab, "ctl", "test $(slipway node list | grep -c 'online.*10.77') = 3");
    lab.sh("ctl", &format!("slipway adopt demo; {APPLY}"));
    assert_eq!(lab.sh("n1", "pgrep -f ^kube-apiserver"), api_server);
    the_old_keys_are_refused(lab);
}

fn the_controllers_keys_are_rotated_as_the_manual_says(lab: &Lab) {
    let manual = std::fs::read_to_string(repository().join("docs/security.md")).unwrap();
    let block = manual.split("## Rotating the controller's keys").nth(1).unwrap().split("```sh").nth(1).unwrap();
    let agent = lab.sh("n4", "systemctl show --property MainPID slipway-agent");
    lab.sh("ctl", &format!("mkdir /safe; {}", block.split("```").next().unwrap()));
    await_all_well(lab);
    assert_eq!(lab.sh("n4", "cat /var/lib/slipway-agent/broker-ca.crt"), lab.sh("ctl", "cat /var/lib/slipway/ca.crt"));
    assert_eq!(lab.sh("n4", "systemctl show --property MainPID slipway-agent"), agent);
    lab.run("ctl", "slipway --dir /var/lib/slipway.old node list").fails(1, "the broker refuses");
    assert!(lab.sh("ctl", APPLY).contains("nothing to change"));
}

fn a_snapshot_from_before_brings_no_old_key_back(lab: &Lab, snapshot: &str, process: &str) {
    lab.sh("ctl", &format!("slipway etcd restore {snapshot} --yes --timeout 10m"));
    assert_survived(lab, "n4", process);
    the_old_keys_are_refused(lab);
}

fn a_new_control_plane_starts_on_it_too(lab: &Lab, snapshot: &str, process: &str) {
    lab.control(&["destroy", "n1"]);
    enrol(lab, "n2");
    await_success(lab, "ctl", "slipway status | grep -F 'slipway etcd restore demo --dead n1'");
    await_success(lab, "ctl", &format!("slipway etcd restore {snapshot} --dead n1 --yes --no-wait"));
    assert_survived(lab, "n4", process);
    lab.sh("ctl", VERIFY);
}
