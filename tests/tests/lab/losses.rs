//! Nothing is destroyed unasked, and an order that has failed does not come back.

use slipway_tests::{Lab, checks, eventually};

use crate::{
    APPLY, await_success, count_kubeadm, ensure_deleted, example, fetch_kubeconfig, kubeadm_runs, machines,
    write_manifest,
};

const NO_WORKER: (&str, &str) = ("replicas: 2", "replicas: 0");
const STATUS: &str = "slipway status";

/// Bound to a claim of the same name, and pinned as the default StorageClass pins one.
pub fn make_volume(lab: &Lab, name: &str, node: &str, path: &str) {
    let size = "accessModes: [ReadWriteOnce], storageClassName: ''";
    let affinity = format!("[{{matchExpressions: [{{key: kubernetes.io/hostname, operator: In, values: [{node}]}}]}}]");
    let objects = format!(
        "apiVersion: v1\nkind: PersistentVolume\nmetadata: {{name: {name}}}
spec: {{{size}, capacity: {{storage: 1Gi}}, hostPath: {{path: {path}}}, nodeAffinity: {{required: {{nodeSelectorTerms: {affinity}}}}}}}
---\napiVersion: v1\nkind: PersistentVolumeClaim\nmetadata: {{name: {name}}}
spec: {{{size}, volumeName: {name}, resources: {{requests: {{storage: 1Gi}}}}}}"
    );
    lab.write("ctl", "/root/volume.yaml", &objects);
    lab.sh(
        "ctl",
        &format!(
            "kubectl create -f /root/volume.yaml; kubectl wait --for 'jsonpath={{.status.phase}}=Bound' pv/{name}"
        ),
    );
}

/// With no driver to detach it, it stays until it is deleted.
fn attach(lab: &Lab, name: &str, node: &str) {
    let objects = format!(
        "apiVersion: v1\nkind: PersistentVolume\nmetadata: {{name: {name}}}
spec: {{accessModes: [ReadWriteOnce], capacity: {{storage: 1Gi}}, csi: {{driver: lab.example, volumeHandle: {name}}}}}
---\napiVersion: storage.k8s.io/v1\nkind: VolumeAttachment\nmetadata: {{name: {name}, finalizers: [lab.example/attacher]}}
spec: {{attacher: lab.example, nodeName: {node}, source: {{persistentVolumeName: {name}}}}}"
    );
    lab.write("ctl", "/root/attachment.yaml", &objects);
    lab.sh("ctl", "kubectl create -f /root/attachment.yaml");
}

fn detach(lab: &Lab, name: &str) {
    let release = r#"--type merge --patch '{"metadata": {"finalizers": null}}'"#;
    lab.sh(
        "ctl",
        &format!(
            "kubectl delete volumeattachment {name} --wait=false; kubectl patch volumeattachment {name} {release}"
        ),
    );
}

#[test]
#[ignore = "long"]
fn a_cluster_loses_nothing_unasked() {
    let Some(lab) = Lab::with_nodes(&[("n1", "role=control-plane"), ("n2", "role=worker")]) else { return };
    count_kubeadm(&lab, "n2");
    write_manifest(
        &lab,
        &[("replicas: 2", "replicas: 1"), ("  network:", "  etcdSnapshots: {every: 6h, keep: 4}\n  network:")],
    );
    lab.sh("ctl", APPLY);
    fetch_kubeconfig(&lab);

    let snapshot = lab.sh("ctl", "slipway etcd snapshot | cut -d' ' -f4; kubectl create configmap later >/dev/null");
    checks!(lab =>
        a_restore_that_fails_on_a_full_disk_is_over(&lab, &snapshot),
        only_an_administrator_has_snapshots_erased_sooner(&lab),
        a_node_leaves_only_with_consent_and_with_its_volumes_given_up(&lab),
        a_restore_happens_only_when_it_is_ordered_again(&lab, &snapshot),
        the_snapshots_of_a_deleted_cluster_can_all_be_removed(&lab),
    );
}

fn a_restore_happens_only_when_it_is_ordered_again(lab: &Lab, snapshot: &str) {
    lab.sh("ctl", "kubectl get configmap later");
    // As kube-proxy does, if the API server ends before it.
    let chain = "$(nft list chains ip | grep -o 'endpoint-.*default/kubernetes/[^ ]*')";
    lab.sh("n1", &format!("nft flush chain ip kube-proxy {chain}"));
    lab.sh("ctl", &format!("slipway etcd restore {snapshot} --yes --timeout 5m"));
    lab.run("ctl", "kubectl get configmap later").fails(1, "NotFound");
}

fn a_restore_that_fails_on_a_full_disk_is_over(lab: &Lab, snapshot: &str) {
    let (directory, etcd) = ("/var/lib/slipway-agent", lab.sh("n1", "pgrep -x etcd"));
    let _room = lab.on_failure("n1", &format!("mount -o remount,size=2g {directory}; systemctl start slipway-agent"));
    // With room for the agent's records, and none for a snapshot.
    let mount = format!("mount -t tmpfs -o size=$(($(du -sk /root/agent | cut -f1) + 1024))k small {directory}");
    lab.sh("n1", &format!("systemctl stop slipway-agent; cp -a {directory} /root/agent; {mount}"));
    lab.sh("n1", &format!("cp -a /root/agent/. {directory}; systemctl start slipway-agent"));
    await_success(lab, "ctl", "slipway ping -n n1 && slipway run -n n1 true");
    let failed = lab.run("ctl", &format!("slipway etcd restore {snapshot} --yes --timeout 5m"));
    failed.fails(1, "space left on device").fails(1, "was cancelled before it touched etcd");
    lab.sh("n1", &format!("mount -o remount,size=2g {directory}"));
    await_success(lab, "ctl", "slipway status | grep '^Cluster demo: Ready'");
    assert!(lab.sh("ctl", STATUS).contains("was cancelled"));
    // The agent would try again for as long as it held the order.
    assert!(!lab.sh("n1", "cat /var/lib/slipway-agent/assignment*").contains("revisionBump"));
    assert!(lab.sh("ctl", APPLY).contains("nothing to change"));
    assert_eq!(lab.sh("n1", "pgrep -x etcd"), etcd);
}

fn only_an_administrator_has_snapshots_erased_sooner(lab: &Lab) {
    await_success(lab, "ctl", "slipway etcd list | grep scheduled");
    lab.sh(
        "ctl",
        "cd /root; slipway user create op --role operator; sed 's/keep: 4/keep: 1/' cluster.yaml >fewer.yaml",
    );
    lab.run("ctl", "slipway --dir /root/slipway-op apply -f /root/fewer.yaml --yes").fails(1, "only an administrator");
    lab.run("ctl", "slipway apply -f /root/fewer.yaml").fails(2, "pass --yes");
}

fn a_node_leaves_only_with_consent_and_with_its_volumes_given_up(lab: &Lab) {
    let _removal = lab.on_failure("ctl", "slipway node remove n2 --cancel; slipway rollout resume --no-wait");
    write_manifest(lab, &[NO_WORKER]);
    lab.run("ctl", APPLY).fails(2, "pass --yes");
    lab.run("ctl", "slipway node maintain -n n2").fails(2, "pass --yes");
    make_volume(lab, "early", "n2", "/opt/early");
    let named = "early (claim default/early): STRANDED without n2";
    assert!(lab.sh("ctl", "slipway plan -f /root/cluster.yaml").contains(named));
    for command in [APPLY, "slipway node remove n2", "slipway node retain n2"] {
        lab.run("ctl", &format!("{command} --yes")).fails(1, named);
    }

    let apply = format!("{APPLY} --yes --give-up-volume early");
    lab.sh("ctl", "slipway rollout pause");
    lab.run("ctl", "slipway node remove n2 --yes").fails(1, "the rollout is paused");
    assert!(lab.sh("ctl", &apply).contains("The rollout of demo is paused"));
    make_volume(lab, "late", "n2", "/opt/late");
    lab.run("ctl", "slipway rollout resume").fails(1, "the removal of n2 was cancelled").fails(1, "late (claim");
    assert!(!lab.sh("ctl", "kubectl get node n2").contains("SchedulingDisabled"));

    attach(lab, "disk", "n2");
    let leave = || {
        lab.sh("ctl", &format!("{apply},late --no-wait"));
        await_success(lab, "ctl", "slipway status | grep 'the volume disk is still attached'");
    };
    leave();
    lab.sh("ctl", "slipway node remove n2 --cancel");
    await_success(lab, "ctl", "kubectl get node n2 | grep ' Ready '");
    leave();
    make_volume(lab, "last", "n2", "/opt/last");
    detach(lab, "disk");
    await_success(lab, "ctl", "slipway status | grep -- '--give-up-volume last'");
    assert_eq!(kubeadm_runs(lab, "n2"), "join");
    lab.sh("ctl", &format!("{APPLY} --yes --give-up-volume last"));
    assert_eq!(kubeadm_runs(lab, "n2"), "join reset");
}

fn the_snapshots_of_a_deleted_cluster_can_all_be_removed(lab: &Lab) {
    ensure_deleted(lab);
    lab.run("ctl", "slipway etcd prune --cluster demo").fails(2, "pass --yes");
    assert_eq!(lab.sh("ctl", "slipway etcd prune --older-than 1d --yes"), "There is no such snapshot.");
    assert!(lab.sh("ctl", "slipway etcd prune --cluster demo --yes").ends_with("Removed 2 snapshot(s)."));
    assert_eq!(lab.sh("ctl", "ls -A /var/lib/slipway/snapshots"), "");
}

#[test]
#[ignore = "long"]
fn a_vm_is_deleted_only_with_its_volumes_given_up_and_detached() {
    let Some(lab) = machines::hypervisor() else { return };
    let write = |size| {
        lab.write(
            "ctl",
            "/root/cluster.yaml",
            &example("machines.yaml", &[("replicas: 2", "replicas: 1"), ("size: 20Gi", size)]),
        )
    };
    write("size: 20Gi");
    lab.sh("ctl", machines::APPLY);
    fetch_kubeconfig(&lab);
    make_volume(&lab, "root", "w-1", "/opt/local-path-provisioner/root");
    make_volume(&lab, "kept", "w-1", "/srv/data/kept");

    write("size: 25Gi");
    let (apply, old) = (format!("{} --yes", machines::APPLY), machines::vms(&lab, "w-"));
    let refused = lab.run("ctl", &apply).fails(1, "root (claim default/root): LOST with the VM of w-1");
    assert!(!refused.stderr.contains("kept"), "{refused:?}");
    lab.sh("ctl", &format!("{apply} --give-up-volume root --no-wait"));
    eventually("the Node w-1 is gone", || lab.run("ctl", "kubectl get node w-1").stderr.contains("NotFound"));
    attach(&lab, "disk", "w-1");
    await_success(&lab, "ctl", "slipway status | grep 'w-1 .* Deleting'");
    // Unhindered, the VM is gone within a second of its stop.
    std::thread::sleep(std::time::Duration::from_secs(10));
    assert_eq!(machines::vms(&lab, "w-"), old);
    detach(&lab, "disk");
    lab.sh("ctl", machines::APPLY);
    assert_ne!(machines::vms(&lab, "w-"), old);

    lab.sh("ctl", "slipway node retain w-1 --yes --give-up-volume root,kept");
    lab.run("ctl", "slipway machine delete w-1 --yes").fails(1, "root (claim default/root): LOST");
    lab.sh("ctl", "slipway machine delete w-1 --yes --give-up-volume root,kept");
}
