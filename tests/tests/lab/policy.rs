//! NetworkPolicy on the default pod network, with kube-router and kube-proxy's default mode; and the way off that network.

use slipway_tests::{Lab, checks, eventually};

use crate::{APPLY, DEFAULT_POLICY, IPTABLES_MODE, await_all_well, await_success, fetch_kubeconfig, write_manifest};

const NODES: [(&str, &str); 3] = [("n1", "role=control-plane"), ("n2", "role=worker"), ("n3", "role=worker")];
/// By namespace, name and node. Each serves ports 80 and 81.
const PODS: [(&str, &str, &str); 4] =
    [("a", "server", "n2"), ("a", "client", "n3"), ("a", "stranger", "n3"), ("b", "guest", "n3")];
const EVERYBODY: &str = "client:80 client:81 stranger:80 stranger:81 guest:80 guest:81";
const DENY_ALL: &str = "podSelector: {}, policyTypes: [Ingress]";

fn manifest(lab: &Lab, network: &str) {
    write_manifest(lab, &[IPTABLES_MODE, (DEFAULT_POLICY.0, &format!("    {network}"))]);
}

fn start_pods(lab: &Lab) {
    lab.sh("ctl", "kubectl create namespace a; kubectl create namespace b; kubectl label namespace b team=b");
    for (namespace, name, node) in PODS {
        let placed =
            format!(r#"--overrides '{{"spec": {{"nodeName": "{node}", "terminationGracePeriodSeconds": 1}}}}'"#);
        let serve = "sh -c 'echo here >/tmp/index.html; httpd -p 81 -h /tmp; exec httpd -f -h /tmp'";
        let run = format!("kubectl -n {namespace} run {name} --image registry.k8s.io/busybox:lab {placed} -- {serve}");
        await_success(lab, "ctl", &run);
    }
    lab.sh("ctl", "kubectl wait pod -A -l run --for condition=Ready --timeout 2m");
}

fn address(lab: &Lab, pod: &str) -> String {
    lab.sh("ctl", &format!("kubectl get pods -A -l run={pod} -o 'jsonpath={{.items[0].status.podIP}}'"))
}

/// Of the connections from the other pods to the server, or the other way, those that are answered.
fn answered(lab: &Lab, is_egress: bool) -> String {
    let tries = PODS[1..].iter().map(|&(namespace, name, _)| {
        let (from, to) = if is_egress { ("a server".into(), name) } else { (format!("{namespace} {name}"), "server") };
        let to = address(lab, to);
        let fetch =
            format!("for port in 80 81; do timeout 2 wget -qO /dev/null {to}:$port && echo {name}:$port; done; true");
        lab.sh("ctl", &format!("kubectl exec -n {from} -- sh -c '{fetch}' 2>/dev/null"))
    });
    tries.collect::<Vec<_>>().join(" ").split_whitespace().collect::<Vec<_>>().join(" ")
}

fn set_policy(lab: &Lab, namespace: &str, spec: &str) {
    let policy =
        format!("{{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {{name: p}}, spec: {{{spec}}}}}");
    lab.sh("ctl", &format!("kubectl -n {namespace} apply -f - <<'END'\n# YAML\n{policy}\nEND"));
}

#[track_caller]
fn await_answers(lab: &Lab, is_egress: bool, wanted: &str) {
    eventually(&format!("just these are answered: {wanted}"), || answered(lab, is_egress) == wanted);
}

#[test]
#[ignore = "long"]
fn policies_hold_across_nodes_by_default_and_leave_nothing_behind() {
    let Some(lab) = Lab::with_network_addons(&["ctl", "n1", "n2", "n3"]) else { return };
    lab.enrol(&NODES);
    manifest(&lab, "");
    lab.sh("n2", "iptables -P FORWARD DROP");
    assert!(lab.sh("ctl", APPLY).contains("Install the add-ons network-policy"));
    fetch_kubeconfig(&lab);
    start_pods(&lab);
    checks!(lab =>
        each_kind_of_rule_holds(&lab),
        a_policy_that_lets_only_pods_ask_coredns_is_no_fault(&lab),
        the_machines_own_rules_still_hold_for_pods(&lab),
        an_engine_that_is_gone_is_named_and_put_back(&lab),
        each_kind_of_rule_holds_through_vxlan(&lab),
        turned_off_and_on_the_plan_lists_the_policies(&lab),
        the_cluster_changes_over_to_another_pod_network(&lab),
    );
}

fn each_kind_of_rule_holds(lab: &Lab) {
    let block = format!("ipBlock: {{cidr: 10.244.0.0/16, except: [{}/32]}}", address(lab, "stranger"));
    let peers = [
        ("PEERS: [{podSelector: {matchLabels: {run: client}}}]".to_owned(), "client:80 client:81"),
        ("PEERS: [{namespaceSelector: {matchLabels: {team: b}}}]".into(), "guest:80 guest:81"),
        ("ports: [{port: 81}]".into(), "client:81 stranger:81 guest:81"),
        ("ports: [{port: 79, endPort: 80}], PEERS: [{podSelector: {}}]".into(), "client:80 stranger:80"),
        (format!("PEERS: [{{{block}}}]"), "client:80 client:81 guest:80 guest:81"),
    ];
    for (kind, side, is_egress) in [("Ingress", "from", false), ("Egress", "to", true)] {
        await_answers(lab, is_egress, EVERYBODY);
        let server = format!("podSelector: {{matchLabels: {{run: server}}}}, policyTypes: [{kind}]");
        set_policy(lab, "a", &server);
        await_answers(lab, is_egress, "");
        for (rule, wanted) in &peers {
            set_policy(lab, "a", &format!("{server}, {}: [{{{}}}]", kind.to_lowercase(), rule.replace("PEERS", side)));
            await_answers(lab, is_egress, wanted);
        }
        lab.sh("ctl", "kubectl -n a delete networkpolicy p");
    }
    await_all_well(lab);
}

fn a_policy_that_lets_only_pods_ask_coredns_is_no_fault(lab: &Lab) {
    set_policy(lab, "kube-system", "podSelector: {}, ingress: [{from: [{namespaceSelector: {}}]}]");
    // Twice the time in which a fault is found and confirmed.
    lab.sh("ctl", "for _ in $(seq 20); do slipway status --check; sleep 2; done");
    lab.sh("ctl", "kubectl -n kube-system delete networkpolicy p");
}

fn the_machines_own_rules_still_hold_for_pods(lab: &Lab) {
    let kubelet = "kubectl exec -n a server -- sh -c 'nc -w 2 10.77.0.12 10250 </dev/null'";
    lab.sh("ctl", kubelet);
    let rules = |verb| {
        let (forward, input) =
            ("FORWARD -p tcp --dport 81 -j REJECT", "INPUT -s 10.244.0.0/16 -p tcp --dport 10250 -j REJECT");
        lab.sh("n2", &format!("iptables {verb} {forward}; iptables {verb} {input}"))
    };
    rules("-A");
    // A new pod has kube-router write all of its rules again.
    lab.sh("ctl", r#"kubectl run brief --rm --attach --restart Never --image registry.k8s.io/busybox:lab --overrides '{"spec": {"nodeName": "n2"}}' -- sleep 2"#);
    await_answers(lab, false, "client:80 stranger:80 guest:80");
    assert!(!lab.succeeds("ctl", kubelet));
    rules("-D");
}

fn an_engine_that_is_gone_is_named_and_put_back(lab: &Lab) {
    lab.sh("ctl", "kubectl -n kube-system delete daemonset network-policy");
    await_success(
        lab,
        "ctl",
        "slipway status | grep -A1 -F 'n2: [NetworkPolicy]' | grep 'addon install network-policy'",
    );
    lab.sh("ctl", "slipway addon install network-policy");
    await_all_well(lab);
}

fn each_kind_of_rule_holds_through_vxlan(lab: &Lab) {
    manifest(lab, "routing: vxlan");
    lab.sh("ctl", APPLY);
    lab.sh("n2", "ip route show proto 83 | grep slipway-vxlan");
    each_kind_of_rule_holds(lab);
}

fn turned_off_and_on_the_plan_lists_the_policies(lab: &Lab) {
    set_policy(lab, "a", DENY_ALL);
    await_answers(lab, false, "");
    lab.run("ctl", "slipway addon remove network-policy").fails(1, "set `network.policy: false`");

    manifest(lab, "policy: false");
    assert!(lab.sh("ctl", APPLY).contains("These cease to apply:\n  a/p"));
    await_answers(lab, false, EVERYBODY);
    await_success(
        lab,
        "n2",
        "iptables-save >/root/rules; test $(grep -ciE 'kube-router|NWPLCY|policies' /root/rules) = 0",
    );
    lab.sh("n2", "grep slipway-pods /root/rules; grep KUBE-FORWARD /root/rules");

    manifest(lab, "");
    assert!(lab.sh("ctl", APPLY).contains("These begin to apply:\n  a/p"));
    await_answers(lab, false, "");
    assert!(lab.sh("ctl", APPLY).contains("nothing to change"));
}

fn the_cluster_changes_over_to_another_pod_network(lab: &Lab) {
    let spec = r#"{"spec": {"nodeName": "n3", "containers": [{"name": "a", "image": "registry.k8s.io/busybox:lab",
        "command": ["sh", "-c", "echo here >/tmp/index.html; exec httpd -f -h /tmp"], "ports": [{"containerPort": 80, "hostPort": 8080}]}]}}"#;
    lab.sh("ctl", &format!("kubectl run port --image registry.k8s.io/busybox:lab --overrides '{spec}'"));
    await_success(lab, "ctl", "curl -fsm 2 10.77.0.13:8080");
    manifest(lab, "plugin: none");
    lab.run("ctl", APPLY).fails(2, "--yes");
    let said = lab.sh("ctl", &format!("{APPLY} --yes"));
    assert!(said.contains("will be REMOVED") && said.contains("once you install a pod network"), "{said}");
    lab.sh("n1", "grep -e --allocate-node-cidrs=true /etc/kubernetes/manifests/kube-controller-manager.yaml");
    lab.sh(
        "ctl",
        "kubectl -n kube-system get configmap kubeadm-config -o yaml | grep -A1 allocate-node-cidrs | grep true",
    );
    assert_eq!(lab.sh("n3", "iptables -t nat -S CNI-HOSTPORT-DNAT"), "-N CNI-HOSTPORT-DNAT");
    lab.sh("n2", "iptables -P FORWARD ACCEPT");

    for (own, (node, _)) in NODES.iter().enumerate() {
        await_success(lab, node, "test ! -e /run/slipway-network-policy");
        let left = "set +e; ls /etc/cni/net.d; ip route show proto 83; ip -o link | grep slipway; nft list tables | grep slipway; true";
        assert_eq!(lab.sh(node, left), "");
        let range = lab.sh("ctl", &format!("kubectl get node {node} -o 'jsonpath={{.spec.podCIDR}}'"));
        let addresses = format!(r#"{{"type": "host-local", "subnet": "{range}", "routes": [{{"dst": "0.0.0.0/0"}}]}}"#);
        let config = format!(r#"{{"cniVersion": "1.0.0", "name": "mine", "type": "ptp", "ipam": {addresses}}}"#);
        lab.write(node, "/etc/cni/net.d/20-mine.conf", &config);
        for (other, _) in NODES.iter().filter(|(other, _)| other != node) {
            lab.sh(other, &format!("ip route add {range} via 10.77.0.1{}", own + 1));
        }
    }
    await_all_well(lab);
    await_success(lab, "ctl", "kubectl exec -n a server -- true; kubectl wait pod -A -l run --for condition=Ready");
    await_answers(lab, false, EVERYBODY);
}
