//! One cluster's whole life. The checks share it, since building one takes most of the time.

use slipway_tests::{Lab, Ran, checks, eventually};

use crate::{
    APPLY, VERIFY, await_agents, await_success, count_kubeadm, ensure_deleted, fetch_kubeconfig, kubeadm_runs,
    write_manifest,
};

const NODES: [(&str, &str); 3] = [("n1", "role=control-plane"), ("n2", "role=worker"), ("n3", "role=worker")];

const CONTROL_PLANE: (&str, &str) = (
    "    replicas: 1\n",
    r#"    files:
      - {path: /etc/audit/policy.yaml, content: '{"apiVersion":"audit.k8s.io/v1","kind":"Policy","rules":[{"level":"None"}]}'}
    patches:
      - {target: etcd, content: 'metadata: {annotations: {patched: "yes"}}'}
"#,
);
const CLUSTER: (&str, &str) = (
    "    clusterConfiguration:\n",
    "    clusterConfiguration:
      imageRepository: registry.k8s.io
      apiServer:
        extraArgs: {audit-policy-file: /etc/audit/policy.yaml, profiling: false}
        extraVolumes: [{name: audit, hostPath: /etc/audit, mountPath: /etc/audit}]
",
);
const KUBELET: (&str, &str) =
    ("    kubeletConfiguration:\n", "    kubeletConfiguration:\n      protectKernelDefaults: true\n");
const WORKERS: (&str, &str) = (
    "      replicas: 2\n",
    "      replicas: 2
      annotations: {example.org/owner: two words}
      taints: [{key: example.org/lab, value: x, effect: PreferNoSchedule}]
      kubeletConfiguration: {maxPods: 42}
      kubeletExtraArgs: {node-labels: from=flag}
      files: [{path: /etc/token, fromEnv: HOME, owner: deploy}]
      cloudConfig:
        content: |
          ## template: jinja
          #cloud-config
          users: [{name: deploy}]
          bootcmd: ['test ! -e /etc/token && echo boot >>/root/scripts']
          runcmd: ['echo {{ local_hostname }} {{ ds.meta_data.local_ipv4 }} >>/root/scripts']
      preKubeadmCommands: ['test ! -e /etc/kubernetes/kubelet.conf && echo pre >>/root/scripts']
      postKubeadmCommands: ['test -e /etc/kubernetes/kubelet.conf && echo post >>/root/scripts']
",
);

#[test]
fn builds_a_cluster_through_outages_runs_it_and_deletes_it() {
    let Some(lab) = Lab::with_nodes(&NODES) else { return };
    NODES.iter().for_each(|(host, _)| count_kubeadm(&lab, host));
    write_manifest(&lab, &[CONTROL_PLANE, CLUSTER, KUBELET, WORKERS]);

    let first_apply = build_with_a_node_offline_and_the_agents_and_controller_killed(&lab);
    checks!(lab =>
        an_offline_node_fails_the_apply_and_holds_up_no_other(first_apply),
        kubeadm_runs_once_on_each_node_despite_the_kills(&lab),
        the_nodes_are_as_the_manifest_says(&lab),
        a_worker_holds_no_key_but_its_own(&lab),
        a_second_apply_changes_nothing(&lab),
        pods_reach_each_other_through_a_service(&lab),
        secrets_are_ciphertext_and_there_is_no_bootstrap_token(&lab),
        verify_passes_on_every_node(&lab),
        a_snapshot_is_taken_unasked_and_can_be_taken_out_and_in(&lab),
        a_support_bundle_holds_no_secret(&lab),
        a_kubeconfig_has_the_rights_of_its_role(&lab),
        the_metrics_count_the_ready_nodes(&lab),
        a_node_that_does_not_answer_is_not_taken_for_unchanged(&lab),
        drift_is_reported_and_fixed_only_on_request(&lab),
        edits_reach_running_nodes(&lab),
        a_skipped_version_and_unsafe_removals_are_refused(&lab),
        a_worker_comes_back_from_a_reboot_without_slipway(&lab),
        a_scale_down_is_cancelled_by_its_id_or_by_the_earlier_replicas(&lab),
        a_budget_holds_up_a_scale_down_and_the_node_can_join_again(&lab),
        only_a_node_that_asks_for_it_is_rebooted(&lab),
        delete_keeps_volumes_and_sets_etcd_aside(&lab),
        the_former_control_plane_joins_no_other_cluster_until_it_is_erased(&lab),
    );
}

fn build_with_a_node_offline_and_the_agents_and_controller_killed(lab: &Lab) -> Ran {
    await_success(lab, "ctl", "slipway node show n3 | grep 10.77.0.13");
    lab.control(&["offline", "n3"]);
    let apply = lab.spawn("ctl", APPLY);

    await_success(lab, "n1", "test -e /etc/kubernetes/manifests/etcd.yaml");
    lab.sh("n1", "systemctl kill --signal=KILL slipway-agent; pgrep -x kubeadm");
    lab.sh("ctl", "systemctl kill --signal=KILL slipway-controller");
    await_success(lab, "n2", "test -e /root/kubeadm-runs");
    lab.sh("n2", "systemctl kill --signal=KILL slipway-agent");

    let ran = apply.wait();
    lab.control(&["online", "n3"]);
    await_success(lab, "ctl", "slipway status | grep 'Ready, 3/3'");
    fetch_kubeconfig(lab);
    ran
}

fn an_offline_node_fails_the_apply_and_holds_up_no_other(apply: Ran) {
    let ran = apply.fails(1, "error: n3: its agent is offline");
    assert!(
        ["n1  kubeadm init: done", "n1  Ready", "n2  Ready"].iter().all(|line| ran.stdout.contains(line)),
        "{}",
        ran.stdout
    );
}

fn kubeadm_runs_once_on_each_node_despite_the_kills(lab: &Lab) {
    assert_eq!(
        lab.sh("ctl", "kubectl get nodes --no-headers | awk '{print $1, $2}' | xargs"),
        "n1 Ready n2 Ready n3 Ready"
    );
    assert_eq!(NODES.map(|(host, _)| kubeadm_runs(lab, host)), ["init", "join", "join"]);
    assert_eq!(lab.sh("n1", "systemctl show --property NRestarts --value slipway-agent"), "1");
}

fn the_nodes_are_as_the_manifest_says(lab: &Lab) {
    assert_eq!(lab.sh("n1", "findmnt -no FSTYPE /var/lib/etcd; ls /var/lib/etcd"), "ext4\nmember");
    for worker in ["n2", "n3"] {
        assert_eq!(lab.sh(worker, "findmnt -no FSTYPE /var/lib/containerd"), "xfs");
        assert_eq!(
            lab.sh(worker, "cat /etc/hello/message; systemctl is-active hello; systemctl is-enabled hello"),
            "Hello from Ignition\nactive\nenabled"
        );
        assert_eq!(
            lab.sh(worker, "xargs </root/scripts; stat -c '%a %U' /etc/token; cat /etc/token"),
            format!("boot {worker} 10.77.0.1{} pre post\n600 deploy\n/root", &worker[1..])
        );
    }
    let fields = r"{.status.capacity.pods} {.metadata.labels.from} {.metadata.annotations.example\.org/owner} {.spec.taints[*].key} {.spec.podCIDR}";
    assert_eq!(
        lab.sh("ctl", &format!("kubectl get node n2 -o 'jsonpath={fields}'")),
        "42 flag two words example.org/lab 10.244.1.0/24"
    );
    assert_eq!(
        lab.sh("ctl", "kubectl -n kube-system get pod etcd-n1 -o 'jsonpath={.metadata.annotations.patched}'"),
        "yes"
    );
    lab.sh("n1", "pgrep -af '^kube-apiserver' | grep -e --profiling=false | grep -e --audit-policy-file");
    assert!(lab.sh("ctl", "slipway logs n2 --unit hello").contains("Hello from Ignition"));
}

fn a_worker_holds_no_key_but_its_own(lab: &Lab) {
    for worker in ["n2", "n3"] {
        assert_eq!(lab.sh(worker, "ls /etc/kubernetes/pki | xargs"), "ca.crt kubelet.crt kubelet.key");
        lab.assert_finds_nothing(worker, "grep -rl 'PRIVATE KEY' /var/lib/slipway-agent /etc/slipway");
    }
}

fn a_second_apply_changes_nothing(lab: &Lab) {
    // The first snapshot passes through the agent's directory.
    await_success(lab, "ctl", "slipway status | grep 'newest proven snapshot of etcd is [0-9]* min old'");
    let state = || {
        let nodes = NODES.map(|(host, _)| {
            lab.sh(host, "find /etc /var/lib/slipway-agent -type f -printf '%p %T@\n' | sort | md5sum")
        });
        (nodes, lab.sh("ctl", "slipway status -o json | grep -E 'revision|generation'"))
    };
    let before = state();
    assert!(lab.sh("ctl", APPLY).starts_with("Cluster demo: nothing to change.\nCluster demo is Ready"));
    assert_eq!(lab.sh("ctl", "slipway get | slipway plan --check -f -"), "Cluster demo: nothing to change.");
    assert_eq!(state(), before);
}

/// A server on n2 and its client on n3, unless an earlier check has started them.
fn ensure_pods(lab: &Lab) {
    if lab.succeeds("ctl", "kubectl get pod client") {
        return;
    }
    let pod = |name: &str, node: &str, script: &str| {
        format!(
            r#"kubectl run {name} --image registry.k8s.io/busybox:lab --overrides '{{"spec":{{"nodeName":"{node}"}}}}' --command -- sh -c '{script}'"#
        )
    };
    await_success(lab, "ctl", "kubectl get serviceaccount default");
    lab.sh("ctl", &pod("server", "n2", "echo served >/tmp/index.html; httpd -f -v -p 8080 -h /tmp"));
    lab.sh("ctl", "kubectl expose pod server --port 80 --target-port 8080");
    lab.sh("ctl", &pod("client", "n3", "while true; do wget -T 2 -qO- http://server; sleep 1; done"));
}

fn pods_reach_each_other_through_a_service(lab: &Lab) {
    ensure_pods(lab);
    lab.sh("n1", "pgrep -af '^kube-apiserver' | grep -e --kubelet-certificate-authority=/etc/kubernetes/pki/ca.crt");
    await_success(lab, "ctl", "kubectl logs client | grep served");
    // The server sees the client's own address, not its node's.
    lab.sh("ctl", "kubectl logs server | grep -F \"$(kubectl get pod client -o 'jsonpath={.status.podIP}')\"");
}

fn secrets_are_ciphertext_and_there_is_no_bootstrap_token(lab: &Lab) {
    lab.sh("ctl", "kubectl create secret generic s --from-literal k=plain-as-day; kubectl create configmap s --from-literal k=plain-as-day");
    let tls = "--cacert ca.crt --cert healthcheck-client.crt --key healthcheck-client.key";
    let stored = |kind: &str| {
        lab.sh(
            "n1",
            &format!("cd /etc/kubernetes/pki/etcd; etcdctl {tls} get --print-value-only /registry/{kind}/default/s"),
        )
    };
    assert!(stored("configmaps").contains("plain-as-day"));
    assert!(stored("secrets").starts_with("k8s:enc:secretbox:v1:") && !stored("secrets").contains("plain-as-day"));
    assert_eq!(lab.sh("ctl", "kubectl get secrets -A --field-selector type=bootstrap.kubernetes.io/token -o name"), "");
}

fn a_kubeconfig_has_the_rights_of_its_role(lab: &Lab) {
    for (role, expected) in [("viewer", "yes no no"), ("operator", "yes yes no"), ("admin", "yes yes yes")] {
        let questions = "for what in 'get pods' 'get secrets' 'delete nodes'; do kubectl --kubeconfig /root/k auth can-i $what || true; done";
        assert_eq!(
            lab.sh("ctl", &format!("slipway kubeconfig --role {role} --ttl 1h >/root/k; {questions} | xargs")),
            expected
        );
    }
    let certificate =
        "kubectl --kubeconfig /root/k config view --raw -o 'jsonpath={..client-certificate-data}' | base64 -d";
    assert_eq!(
        lab.run("ctl", &format!("{certificate} | openssl x509 -checkend 3700")).stdout,
        "Certificate will expire\n"
    );
}

fn the_metrics_count_the_ready_nodes(lab: &Lab) {
    lab.sh(
        "ctl",
        r#"curl --silent localhost:4225/metrics | grep -F 'slipway_cluster_nodes{cluster="demo",phase="Ready"} 3'"#,
    );
}

fn verify_passes_on_every_node(lab: &Lab) {
    let checks = lab.sh("ctl", &format!("{VERIFY} | grep ok$ | cut -d' ' -f1 | sort | uniq -c | xargs"));
    assert_eq!(checks, "3 dns 3 endpoint 3 pod 3 service");
}

fn a_snapshot_is_taken_unasked_and_can_be_taken_out_and_in(lab: &Lab) {
    await_success(lab, "ctl", "slipway status | grep 'newest proven snapshot of etcd is [0-9]* min old'");
    assert_eq!(lab.sh("ctl", "slipway etcd list | awk 'NR > 1 {print $4, $7}'"), "scheduled yes");
    lab.assert_finds_nothing("ctl", "grep -rl kube-system /var/lib/slipway/snapshots");
    lab.assert_finds_nothing("n1", "find /var/lib/slipway-agent | grep snapshot");

    let with = |passphrase: &str, command: &str| {
        lab.run("ctl", &format!("cd /root; SLIPWAY_PASSPHRASE='{passphrase}' slipway etcd {command}"))
    };
    with("correct horse battery", "export demo out.age").ok();
    lab.sh("ctl", "head -c 500000 /root/out.age >/root/short.age");
    with("correct horse battery", "import short.age").fails(2, "short.age: it is damaged or cut short");
    with("wrong horse battery", "import out.age").fails(2, "the passphrase is wrong");
    with("correct horse battery", "import cluster.yaml").fails(2, "it is not an export of a snapshot");
    assert_eq!(lab.sh("ctl", "ls -A /var/lib/slipway/snapshots | wc -l"), "1");
    with("correct horse battery", "import out.age").ok();

    // As a lost store leaves one.
    let imported = "$(slipway etcd list | awk '/imported/ {print $1}')";
    lab.sh(
        "ctl",
        &format!(
            "cd /var/lib/slipway; cp -a snapshots /root; slipway etcd remove {imported}; cp -an /root/snapshots ."
        ),
    );
    lab.sh("ctl", "slipway etcd import $(slipway etcd list | awk '/^stray/ {print $2}')");
    lab.sh("ctl", &format!("slipway etcd remove {imported}"));
    assert_eq!(lab.sh("ctl", "ls -A /var/lib/slipway/snapshots | wc -l"), "1");
}

fn a_support_bundle_holds_no_secret(lab: &Lab) {
    let key = lab.sh("n1", r#"grep -o '"secret":"[^"]*' /etc/kubernetes/encryption/config.yaml | cut -d'"' -f4"#);
    lab.write("n1", "/root/leak", &format!("found {key} here\n"));
    lab.sh("n1", "systemd-run --quiet --wait --unit slipway-vip sh -c 'cat /root/leak; sleep 1'");
    let all = lab.sh("ctl", "cd /root; slipway support-bundle >/dev/null; tar -xOf slipway-support.tar");
    assert!(["found [removed] here", "kubeadm init", "productUuid"].iter().all(|text| all.contains(text)));
    assert!(!all.contains(&key) && !all.contains("echo post"));
}

fn a_node_that_does_not_answer_is_not_taken_for_unchanged(lab: &Lab) {
    lab.sh("n2", "systemctl kill --kill-whom=main --signal=STOP slipway-agent");
    let checks = [
        "slipway get | slipway plan -f - --check",
        "slipway status --check",
        "slipway node maintain --all --if-required --plan",
    ];
    let [plan, status, reboots] = checks.map(|check| lab.run("ctl", check));
    lab.sh("n2", "systemctl kill --kill-whom=main --signal=CONT slipway-agent");
    let reboots = reboots.fails(1, "these did not answer, and may need a reboot: n2");
    assert_eq!(reboots.stdout.trim(), "No node of demo that answers asks for a reboot.");
    for ran in [plan.fails(1, "could not be compared whole"), status.fails(1, "the agent of n2")] {
        assert!(ran.stdout.contains("warning: what was changed by hand on n2 is not known"), "{ran:?}");
    }
    await_success(lab, "ctl", "slipway status --check");
}

fn drift_is_reported_and_fixed_only_on_request(lab: &Lab) {
    lab.sh("n2", "echo edited >/etc/hello/message; systemctl restart slipway-agent");
    await_success(lab, "ctl", "slipway status | grep '  n2: file /etc/hello/message: rewrite /etc/hello/message'");
    assert!(!lab.sh("ctl", "slipway status").contains("  n3: "));
    // More than an agent answers at once.
    let crowd =
        lab.sh("ctl", "for _ in {1..10}; do slipway status | grep -c '  n2: file /etc/hello/message' & done; wait");
    assert_eq!(crowd, ["1"; 10].join("\n"));
    assert_eq!(lab.sh("n2", "cat /etc/hello/message"), "edited");

    assert!(lab.sh("ctl", APPLY).contains("fix     file /etc/hello/message"));
    assert_eq!(
        lab.sh("n2", "cat /etc/hello/message; xargs </root/scripts"),
        "Hello from Ignition\nboot n2 10.77.0.12 pre post"
    );
}

fn edits_reach_running_nodes(lab: &Lab) {
    let workers =
        WORKERS.1.replace("example.org/lab", "example.org/other").replace("two words", "changed").replace("42", "43");
    let closed = format!("  maintenanceWindow: {{days: [{}]}}\n  network:", lab.sh("ctl", "date -u -d '+3 days' +%a"));
    write_manifest(lab, &[CONTROL_PLANE, CLUSTER, KUBELET, (WORKERS.0, &workers), ("  network:", &closed)]);
    let waiting = lab.sh("ctl", APPLY);
    assert!(waiting.contains("kubeletConfiguration.maxPods: 42 -> 43"), "{waiting}");
    assert!(waiting.contains("Cluster demo is not done. Turns wait for the maintenance window"), "{waiting}");
    lab.sh("n3", "grep 'maxPods: 42' /var/lib/kubelet/config.yaml");
    let done = lab.sh("ctl", &format!("{APPLY} --now"));
    assert!(done.contains("Cluster demo is Ready") && !done.contains("kubeadm join"), "{done}");
    assert_eq!(lab.sh("n2", "xargs </root/scripts"), "boot n2 10.77.0.12 pre post");
    lab.sh("n3", "grep 'maxPods: 43' /var/lib/kubelet/config.yaml");
    let fields = r"{.metadata.annotations.example\.org/owner} {.spec.taints[*].key}";
    assert_eq!(lab.sh("ctl", &format!("kubectl get node n3 -o 'jsonpath={fields}'")), "changed example.org/other");
}

fn a_skipped_version_and_unsafe_removals_are_refused(lab: &Lab) {
    write_manifest(lab, &[CONTROL_PLANE, CLUSTER, KUBELET, WORKERS, ("v1.34.3", "v1.36.0")]);
    lab.run("ctl", APPLY).fails(2, "cluster.yaml:7:3: spec.kubernetesVersion: the cluster has v1.34.3");
    lab.run("ctl", "slipway node remove n2").fails(2, "takes n2 out of cluster demo");
    lab.run("ctl", "slipway node remove n2 --dead --yes").fails(1, "n2 does not look dead");
    lab.run("ctl", "slipway node remove n1 --yes").fails(1, "n1 is the only control plane");
}

fn a_worker_comes_back_from_a_reboot_without_slipway(lab: &Lab) {
    ensure_pods(lab);
    let _controller = lab.on_failure("ctl", "systemctl start slipway-controller");
    let _agent = lab.on_failure("n2", "systemctl enable --now slipway-agent");
    lab.sh("ctl", "systemctl stop slipway-controller slipway-broker");
    lab.sh("n2", "systemctl disable slipway-agent");
    lab.control(&["stop", "n2"]);
    lab.control(&["up", "n2"]);
    assert_eq!(lab.sh("n2", "findmnt -no FSTYPE /var/lib/containerd"), "xfs");
    await_success(lab, "ctl", "kubectl exec client -- wget -T 2 -qO- http://server | grep served");
    assert_eq!(lab.run("n2", "systemctl is-active slipway-agent").stdout, "inactive\n");
    lab.sh("n2", "systemctl enable --now slipway-agent");
    lab.sh("ctl", "systemctl start slipway-controller");
}

fn resize(lab: &Lab, replicas: &str) {
    write_manifest(lab, &[CONTROL_PLANE, CLUSTER, KUBELET, (WORKERS.0, &WORKERS.1.replacen('2', replicas, 1))]);
}

fn a_scale_down_is_cancelled_by_its_id_or_by_the_earlier_replicas(lab: &Lab) {
    ensure_pods(lab);
    let _budget = lab.on_failure("ctl", "kubectl delete pdb precious");
    await_agents(lab, 3);
    lab.sh("ctl", "kubectl create pdb precious --selector run=client --min-available 1");
    let last =
        || lab.run("ctl", "slipway operation list -o json").json()["operations"].as_array().unwrap().last().cloned();
    for is_by_id in [true, false] {
        resize(lab, "1");
        lab.sh("ctl", &format!("{APPLY} --yes --no-wait"));
        await_success(lab, "ctl", "slipway status | grep 'pod default/client cannot be evicted'");
        let removal = last().unwrap();
        assert!(
            removal["subject"] == "n3" && removal["phase"] == "Draining" && removal["cancellable"] == true,
            "{removal}"
        );
        if is_by_id {
            lab.sh("ctl", &format!("slipway operation cancel {}", removal["id"]));
        }
        resize(lab, "2");
        lab.sh("ctl", APPLY);
        assert_eq!(last().unwrap()["outcome"], "cancelled");
        await_success(
            lab,
            "ctl",
            "test -z \"$(kubectl get node n3 -o 'jsonpath={.spec.unschedulable}' || echo unknown)\"",
        );
        assert_eq!(kubeadm_runs(lab, "n3"), "join");
    }
    lab.sh("ctl", "kubectl get pod client; kubectl delete pdb precious");
}

fn a_budget_holds_up_a_scale_down_and_the_node_can_join_again(lab: &Lab) {
    ensure_pods(lab);
    let _budget = lab.on_failure("ctl", "kubectl delete pdb precious");
    await_agents(lab, 3);
    lab.sh("ctl", "kubectl create pdb precious --selector run=client --min-available 1");
    lab.sh("n3", "echo kept >/var/lib/containerd/mine");
    // Its pod comes back to the node after each eviction, and must not hold the drain up.
    let _clingy = lab.on_failure("ctl", "kubectl delete deployment clingy");
    let pod = r#"{"nodeSelector":{"kubernetes.io/hostname":"n3"},"tolerations":[{"operator":"Exists"}],"terminationGracePeriodSeconds":1}"#;
    lab.sh("ctl", "kubectl create deployment clingy --replicas 0 --image registry.k8s.io/busybox:lab -- sleep 9999");
    lab.sh(
        "ctl",
        &format!(r#"kubectl patch deployment clingy -p '{{"spec":{{"replicas":1,"template":{{"spec":{pod}}}}}}}'"#),
    );
    lab.sh("ctl", "kubectl rollout status deployment clingy --timeout 2m");
    resize(lab, "1");
    await_success(lab, "ctl", "kubectl get pdb precious -o 'jsonpath={.status.currentHealthy}' | grep -x 1");
    let plan = lab.sh("ctl", "slipway plan -f /root/cluster.yaml");
    let expected = [
        "- n3  workers  10.77.0.13\n    DRAIN",
        "BLOCKED the disruption budget default/precious will hold up the drain of n3: it allows no eviction of the pod default/client",
        "LOST    the pod default/client on n3 has no controller",
        "DOWN    the Deployment default/clingy loses its only replica",
        "on n3 fits on no other node, and stays Pending",
    ];
    assert!(expected.iter().all(|line| plan.contains(line)), "{plan}");
    let apply = lab.spawn("ctl", &format!("{APPLY} --yes"));
    await_success(lab, "ctl", "slipway status | grep 'pod default/client cannot be evicted: .* precious'");
    lab.sh("ctl", "systemctl kill --signal=KILL slipway-controller; kubectl get node n3 | grep SchedulingDisabled");
    assert_eq!(kubeadm_runs(lab, "n3"), "join");

    lab.sh("ctl", "kubectl delete pdb precious");
    apply.wait().ok();
    lab.sh("ctl", "kubectl delete deployment clingy");
    await_success(lab, "ctl", "kubectl delete pods -l app=clingy --force 2>&1 | grep 'No resources'");
    assert_eq!(lab.sh("ctl", "kubectl get nodes,pods -o name | xargs"), "node/n1 node/n2 pod/server");
    assert_eq!(lab.sh("n3", "cat /var/lib/containerd/mine; ip route show proto 83"), "kept");

    lab.sh("n3", "rm /etc/token");
    resize(lab, "2");
    assert!(!lab.sh("ctl", APPLY).contains("FORMAT"));
    assert_eq!(kubeadm_runs(lab, "n3"), "join reset join");
}

fn only_a_node_that_asks_for_it_is_rebooted(lab: &Lab) {
    let maintain = "slipway node maintain -n n3 --if-required --yes";
    lab.sh("ctl", "kubectl delete pods --all --force 2>&1");
    assert_eq!(lab.sh("ctl", maintain), "No node of demo asks for a reboot.");
    lab.sh("ctl", &format!("{maintain} 'touch /run/maintained'"));
    // Its list still has the reboot, which is over.
    lab.sh("n3", "test -e /run/maintained; touch /run/reboot-required; systemctl restart slipway-agent");
    await_success(
        lab,
        "ctl",
        "slipway node show n3 -o json | grep rebootRequired && slipway status | grep 'Ready, 3/3'",
    );
    lab.sh("n3", "test -e /run/maintained");
    assert!(
        lab.sh("ctl", "slipway node maintain --all --if-required --plan")
            .contains("demo\n  workers, 1 at a time: n3\n\n")
    );
}

fn delete_keeps_volumes_and_sets_etcd_aside(lab: &Lab) {
    lab.sh("n2", "echo kept >/var/lib/containerd/mine");
    lab.run("ctl", "slipway delete demo").fails(2, "pass --yes");
    await_agents(lab, 3);
    assert!(lab.sh("ctl", "slipway delete demo --yes").ends_with("with their volumes mounted."));

    assert_eq!(
        lab.sh("n2", "cat /var/lib/containerd/mine; findmnt -no FSTYPE /var/lib/containerd; ip route show proto 83"),
        "kept\nxfs"
    );
    lab.sh("n1", "cd /var/lib/slipway-agent/etcd-before-*; test -s data/member/snap/db -a -s encryption.yaml");
    assert_eq!(lab.sh("n1", "ls /var/lib/etcd"), "");
    for (host, _) in NODES {
        await_success(lab, host, "slipway-agent check preflight");
        let search = "grep -rl 'PRIVATE KEY' /etc/kubernetes /var/lib/slipway-agent";
        eventually(&format!("{host} holds no key"), || lab.run(host, search).code != Some(0));
        lab.assert_finds_nothing(host, search);
        assert!(kubeadm_runs(lab, host).ends_with(" reset"));
    }
    assert!(lab.sh("ctl", "slipway status").starts_with("There is no cluster"));
}

fn the_former_control_plane_joins_no_other_cluster_until_it_is_erased(lab: &Lab) {
    ensure_deleted(lab);
    let other = "apiVersion: slipway.dev/v1\nkind: Cluster\nmetadata: {name: other}\n\
                 spec: {kubernetesVersion: v1.34.3, controlPlane: {selector: {role: control-plane}}}";
    lab.write("ctl", "/root/other.yaml", other);
    lab.run("ctl", "slipway plan -f /root/other.yaml").fails(1, "from cluster demo; `slipway node erase n1`");
    lab.sh("ctl", "slipway node show n1 | grep 'Kept etcd data.*/etcd-before-.*from cluster demo'");
    lab.sh("ctl", "slipway node list | grep 'warning: n1: it keeps'");

    lab.run("ctl", "slipway node erase n1").fails(2, "pass --yes");
    lab.sh("n1", "ls /var/lib/slipway-agent/etcd-before-*/encryption.yaml");
    assert!(lab.sh("ctl", "slipway node erase n1 --yes").starts_with("Erased from n1"));
    assert_eq!(lab.sh("n1", "find /var/lib/slipway-agent -name 'etcd-before-*' -o -name encryption.yaml"), "");
    assert!(lab.sh("ctl", "slipway plan -f /root/other.yaml").contains("+ n1  control-plane"));
}
