//! The cluster of five that plain kubeadm builds, from its import to its restore.

use serde_json::{Value, json};
use slipway_tests::{Lab, checks};

use crate::{availability::etcd_members, await_agents, await_all_well, await_success, serve_upstream};

const NODES: [&str; 5] = ["n1", "n2", "n3", "n4", "n5"];
pub const APPLY: &str = "slipway apply -f /root/cluster.yaml --yes --timeout 25m";
pub const PLAN: &str = "slipway plan -f /root/cluster.yaml";
const API_SERVER: &str = "/etc/kubernetes/manifests/kube-apiserver.yaml";

/// Each container that runs, with its process.
pub fn containers(lab: &Lab, hosts: &[&str]) -> Vec<String> {
    hosts.iter().map(|host| lab.sh(host, "ctr -n k8s.io tasks list | grep RUNNING | xargs -L1 | sort")).collect()
}

/// Applies the manifest that the cluster has, with an edit of its spec.
pub fn write_edited(lab: &Lab, edit: impl FnOnce(&mut Value)) {
    let mut manifest = lab.run("ctl", "slipway get -o json").json();
    edit(&mut manifest["spec"]);
    lab.write("ctl", "/root/cluster.yaml", &manifest.to_string());
}

/// With what lab hosts need, once Slipway installs and joins them.
pub fn without_as_found(spec: &mut Value) {
    spec.as_object_mut().unwrap().remove("asFound").unwrap();
    spec["install"]["mirrors"] = json!({"kubernetes": "http://ctl:8080"});
    spec["kubeadm"]["ignorePreflightErrors"] = json!(["SystemVerification"]);
}

/// How etcd's own bytes of the Secret `kept` begin.
pub fn stored_secret(lab: &Lab) -> String {
    let get =
        "etcdctl --cacert ca.crt --cert healthcheck-client.crt --key healthcheck-client.key get --print-value-only";
    let begin = r"head -c 32 | grep -aoE '^k8s(:enc:[a-z]+:v1:[a-z0-9]+)?'";
    lab.sh(
        "n1",
        &format!(
            "cd /etc/kubernetes/pki/etcd; {get} /registry/secrets/default/kept >/root/value; </root/value {begin}"
        ),
    )
}

#[track_caller]
pub fn assert_keeps_the_secret(lab: &Lab) {
    assert_eq!(lab.sh("ctl", "kubectl get secret kept -o 'jsonpath={.data.k}'"), "dg==");
}

pub fn use_own_kubeconfig(lab: &Lab) {
    lab.sh("ctl", "mkdir -p /root/.kube");
    lab.write("ctl", "/root/.kube/config", &lab.sh("n1", "cat /etc/kubernetes/admin.conf"));
}

#[test]
#[ignore = "long"]
fn a_cluster_built_by_hand_is_taken_over_and_then_run_like_any_other() {
    let Some(lab) = Lab::with_versions("1.34.3 1.33.4", &[&NODES[..], &["ctl"]].concat()) else { return };
    NODES.iter().for_each(|node| drop(lab.sh(node, "ln -sf /opt/kubernetes/1.33.4/kube{let,adm} /usr/local/bin")));
    lab.build_by_hand("v1.33.4");
    use_own_kubeconfig(&lab);
    lab.sh("ctl", "kubectl create secret generic kept --from-literal k=v");
    lab.sh(
        "n2",
        &format!(r"sed -i -e '/- kube-apiserver$/a\    - --event-ttl=2h' -e 's/cpu: 250m/cpu: 240m/' {API_SERVER}"),
    );
    await_success(&lab, "n2", "pgrep -f '^[^ ]*kube-apiserver .*event-ttl' && curl -fk https://localhost:6443/readyz");
    lab.enrol(&NODES[..4].iter().map(|node| (*node, "old=yes")).collect::<Vec<_>>());
    await_agents(&lab, 4);
    serve_upstream(&lab);

    checks!(lab =>
        import_names_the_node_with_no_agent_and_the_edits(&lab),
        the_takeover_restarts_nothing_whenever_the_controller_is_killed(&lab),
        the_conversion_hardens_it_and_keeps_the_edits(&lab),
        it_is_upgraded(&lab),
        it_grows_and_has_a_control_plane_replaced(&lab),
        the_snapshot_from_before_the_takeover_is_restored(&lab),
    );
}

fn import_names_the_node_with_no_agent_and_the_edits(lab: &Lab) {
    let partial = lab.run("ctl", "slipway import old --node n1");
    assert!(partial.code == Some(1) && partial.stderr.contains("n5: no agent is enrolled"), "{partial:?}");
    assert!(lab.run("ctl", "slipway import old --node n4").stderr.contains("n4 is a worker"));
    lab.deploy(&["node", "n5", "old=yes"]);
    await_agents(lab, 5);

    let said = lab.sh("ctl", "slipway import old --node n1 2>&1 >/root/cluster.yaml");
    assert!(said.contains("n2: kube-apiserver's --event-ttl was edited by hand"), "{said}");
    assert!(said.contains("n4, n5: the disk at /var/lib/containerd stays mounted"), "{said}");
    let manifest = lab.sh("ctl", "cat /root/cluster.yaml");
    assert!(manifest.contains("event-ttl") && !manifest.contains("BEGIN"), "{manifest}");
    assert!(lab.sh("ctl", "slipway status").starts_with("There is no cluster"));

    let untrue = lab.run("ctl", "sed s/2h/3h/ /root/cluster.yaml | slipway plan -f -");
    assert!(untrue.code == Some(2) && untrue.stderr.contains("the cluster has something else here"), "{untrue:?}");
}

fn the_takeover_restarts_nothing_whenever_the_controller_is_killed(lab: &Lab) {
    let files = "find /etc/kubernetes /var/lib/kubelet/*.* -type f | sort | xargs sha256sum
        systemctl show --property MainPID kubelet";
    let state = || (containers(lab, &NODES), NODES.map(|node| lab.sh(node, files)));
    let before = state();
    let writer = lab.spawn(
        "ctl",
        "for i in $(seq 9999); do kubectl create configmap w$i >/dev/null; sleep 0.3; test ! -e /root/stop || break; done; echo $i",
    );
    assert!(lab.sh("ctl", PLAN).starts_with("Take over cluster old"));
    lab.sh("ctl", "slipway apply -f /root/cluster.yaml --no-wait");
    // Each life is a little longer than the last, so the kills fall on one step after another. One may fall between
    // the last step and its event, so the operation is asked.
    let kills = lab.sh(
        "ctl",
        "for tenths in $(seq 0 3 300); do
          systemctl kill --signal KILL slipway-controller; systemctl restart slipway-controller
          sleep $((tenths / 10)).$((tenths % 10))
          if slipway operation list | grep '^takeover-.*Ended' >/dev/null; then break; fi
        done; echo $((tenths / 3 + 1))",
    );
    await_all_well(lab);
    lab.sh("ctl", "touch /root/stop");
    let writes = writer.wait().ok();
    eprintln!("the controller was killed {kills} times, and the client wrote {writes} times");
    assert!(kills.parse::<u32>().unwrap() > 1 && writes.parse::<u32>().unwrap() > 1);

    assert_eq!(state(), before);
    assert!(lab.sh("ctl", PLAN).contains("nothing to change"));
    assert!(lab.sh("ctl", "slipway get | slipway plan -f -").contains("nothing to change"));
    assert!(lab.sh("ctl", "slipway etcd list").contains("takeover"));
    assert_eq!(stored_secret(lab), "k8s");
    lab.sh("ctl", "slipway kubeconfig >/root/.kube/config");
    assert_keeps_the_secret(lab);
    assert!(lab.run("ctl", "slipway rotate encryption-key --yes").stderr.contains("without asFound"));
}

fn the_conversion_hardens_it_and_keeps_the_edits(lab: &Lab) {
    lab.sh("ctl", r#"kubectl run p --image registry.k8s.io/busybox:lab --overrides '{"spec":{"nodeName":"n4"}}' --command -- sh -c 'echo up; sleep 9999'"#);
    await_success(lab, "ctl", "kubectl logs p | grep up");
    let workers = containers(lab, &NODES[3..]);
    write_edited(lab, without_as_found);
    assert!(lab.sh("ctl", APPLY).contains("The cluster is CONVERTED"));
    for node in &NODES[..3] {
        for wanted in
            ["event-ttl=2h", "cpu: 240m", "kubelet-certificate-authority", "audit-log-path", "profiling=false"]
        {
            lab.sh(node, &format!("grep -q '{wanted}' {API_SERVER}"));
        }
    }
    assert_eq!(stored_secret(lab), "k8s:enc:secretbox:v1:key1");
    assert_keeps_the_secret(lab);
    assert_eq!(lab.sh("ctl", "kubectl logs p; kubectl delete pod p --now >/dev/null"), "up");
    assert_eq!(containers(lab, &NODES[4..]), workers[1..]);
    assert!(lab.sh("ctl", PLAN).contains("nothing to change"));
    assert!(lab.run("ctl", "slipway rollback --yes").stderr.contains("has been converted"));
}

fn it_is_upgraded(lab: &Lab) {
    write_edited(lab, |spec| spec["kubernetesVersion"] = "v1.34.3".into());
    lab.sh("ctl", APPLY);
    assert_eq!(lab.sh("ctl", "kubectl get nodes -o 'jsonpath={..kubeletVersion}' | xargs -n1 | uniq"), "v1.34.3");
    lab.sh("ctl", "kubectl -n kube-system get daemonset kube-proxy -o yaml | grep kube-proxy:v1.34.3");
}

/// The pod network is the owner's, and theirs is a file on each node.
fn give_pod_network(lab: &Lab, node: &str) {
    let file = lab.sh("n1", "cat /etc/cni/net.d/bridge.conflist").replace("244.1.", &format!("244.{}.", &node[1..]));
    lab.sh(node, "mkdir -p /etc/cni/net.d");
    lab.write(node, "/etc/cni/net.d/bridge.conflist", &file);
}

fn it_grows_and_has_a_control_plane_replaced(lab: &Lab) {
    lab.sh("ctl", "slipway node remove n3 --yes");
    lab.control(&["stop", "n3"]);
    lab.control(&["up", "n6", "n7"]);
    for (node, role) in [("n6", "role=worker"), ("n7", "role=control-plane")] {
        give_pod_network(lab, node);
        lab.deploy(&["node", node, role]);
    }
    await_agents(lab, 6);
    write_edited(lab, |spec| spec["pools"][0]["replicas"] = 3.into());
    lab.sh("ctl", APPLY);
    await_all_well(lab);
    assert_eq!(etcd_members(lab, "n1"), "n1 n2 n7");
    lab.sh("n7", &format!("grep -q event-ttl=2h {API_SERVER} && grep -q 'cpu: 240m' {API_SERVER}"));
    assert_eq!(lab.sh("ctl", "kubectl get nodes -o 'jsonpath={.items[*].metadata.name}'"), "n1 n2 n4 n5 n6 n7");
}

fn the_snapshot_from_before_the_takeover_is_restored(lab: &Lab) {
    let snapshot = lab.sh("ctl", "slipway etcd list | grep takeover | head -1 | cut -d' ' -f1");
    lab.sh("ctl", &format!("kubectl delete secret kept; slipway etcd restore {snapshot} --yes --timeout 20m"));
    await_all_well(lab);
    assert_keeps_the_secret(lab);
    assert_eq!(stored_secret(lab), "k8s:enc:secretbox:v1:key1");
    lab.sh("ctl", "kubectl get node n7 | grep control-plane");
    assert_eq!(lab.sh("ctl", "kubectl get nodes -o 'jsonpath={.items[*].metadata.name}'"), "n1 n2 n4 n5 n6 n7");
}
