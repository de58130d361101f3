//! A real Debian VM, made by the `libvirt` driver on the host `n2`, and booted through cloud-init and netplan.

use std::time::Duration;

use serde_json::json;
use slipway_tests::{Lab, within};

use crate::{VERIFY, example, fetch_kubeconfig, machines::kill_controller};

const APPLY: &str = "slipway apply -f /root/cluster.yaml --no-wait --yes";
const THINGS: &str = "virsh -q list --all --name; ls /var/lib/libvirt/images";

const ENROLLED_WORKERS: &str = "      replicas: 2
      selector: {role: worker}
      volumes:
        - {mountPath: /var/lib/containerd, format: xfs, disk: {size: 4Gi}}
";
/// Its two data disks are of one size, so that only their serials tell them apart.
const MADE_WORKER: &str = "      replicas: 1
      machines:
        template:
          image: debian-13.qcow2
          cpus: 1
          memory: 2Gi
          systemDisk: {size: 6Gi}
          disks: [{mountPath: /srv/scratch, format: xfs, size: 2Gi}]
        slots:
          - hostname: w-1
            nics:
              - {address: 10.77.0.31, prefixLength: 24, gateway: 10.77.0.1, dns: [10.77.0.1]}
              - {switch: br1, address: 10.78.0.31, prefixLength: 24}
            persistentDisks: [{mountPath: /srv/data, format: ext4, size: 2Gi}]
";

/// examples/lab.yaml, with its workers made on this libvirt host. `more` goes in its spec.
fn write_manifest(lab: &Lab, libvirt: serde_json::Value, more: &str) {
    let spec = format!("spec:\n  infrastructure: {}\n{more}", json!({"libvirt": libvirt}));
    let edits = [("spec:\n", &*spec), (ENROLLED_WORKERS, MADE_WORKER), ("      ignition: {fromFile: hello.ign}\n", "")];
    lab.write("ctl", "/root/cluster.yaml", &example("lab.yaml", &edits));
}

/// An emulated VM on a busy machine can take so long over a step that it counts as stuck meanwhile, which would end an
/// `apply` that waits.
fn await_ready(lab: &Lab) {
    within(Duration::from_secs(1800), "both nodes are Ready", || {
        lab.sh("ctl", "sleep 2; slipway status").starts_with("Cluster demo: Ready, 2/2 nodes Ready")
    });
}

fn on_vm(lab: &Lab, shell: &str) -> String {
    lab.write("ctl", "/root/script", &format!("set -e; {shell}"));
    let ran = lab.run("ctl", "slipway run -n w-1 --timeout 5m -o json - </root/script");
    let output = ran.json()["results"][0]["stdout"].as_str().unwrap().trim_end().to_owned();
    ran.ok();
    output
}

/// A plan asks each new zone's host whether it is there.
fn reaches_the_local_socket_from_its_sandbox_once_it_is_in_the_group(lab: &Lab) {
    let zones = "  zones: [{name: here, nodeCIDR: 10.77.0.0/24, podCIDR: 10.244.0.0/20}]
  canary: {echoURL: 'http://10.77.0.10/'}\n";
    write_manifest(lab, json!({"hosts": [{"name": "here", "uri": "qemu:///system"}]}), zones);
    let refused = lab.run("ctl", "slipway plan -f /root/cluster.yaml");
    assert!(refused.stderr.contains("on host here failed"), "{refused:?}");
    lab.sh("ctl", "usermod -aG libvirt slipway");
    kill_controller(lab);
    // It has asked libvirtd, which has the image only on `n2`.
    lab.run("ctl", "slipway plan -f /root/cluster.yaml").fails(2, "the platform has no image");
}

fn use_n2_over_ssh(lab: &Lab) {
    let key = lab.sh("ctl", "ssh-keygen -q -t ed25519 -N '' -f /root/key; cat /root/key.pub");
    let known = lab.sh(
        "n2",
        &format!(
            "useradd -m -G libvirt virt; mkdir ~virt/.ssh; echo '{key}' >~virt/.ssh/authorized_keys
            ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/ssh_host_ed25519_key; systemctl start ssh
            echo n2 $(cat /etc/ssh/ssh_host_ed25519_key.pub)"
        ),
    );
    let mut host = json!({"name": "n2", "uri": "qemu+ssh://virt@n2/system"});
    if !std::env::var("SLIPWAY_LAB_VM_ACCELERATOR").is_ok_and(|accelerator| accelerator == "kvm") {
        (host["emulated"], host["cpuModel"]) = (true.into(), "Nehalem".into());
    }
    let ssh = json!({"key": {"fromFile": "key"}, "knownHosts": {"content": known}});
    write_manifest(lab, json!({"hosts": [host], "ssh": ssh}), "");
}

#[test]
#[ignore = "long"]
fn a_vm_boots_through_cloud_init_joins_and_is_replaced_with_its_disk() {
    let Some(lab) = Lab::with_libvirt(&["ctl", "n1", "n2"]) else { return };
    lab.control(&["libvirt", "n2"]);
    lab.enrol(&[("n1", "role=control-plane")]);
    reaches_the_local_socket_from_its_sandbox_once_it_is_in_the_group(&lab);
    use_n2_over_ssh(&lab);
    assert_eq!(lab.sh("n2", THINGS), "debian-13.qcow2");

    lab.sh("ctl", APPLY);
    await_ready(&lab);
    // Emulated, its first pods may take longer to start than `verify` waits.
    within(Duration::from_secs(900), "it passes verify", || lab.run("ctl", VERIFY).code == Some(0));
    fetch_kubeconfig(&lab);
    let provider_id = || lab.sh("ctl", "kubectl get node w-1 -o 'jsonpath={.spec.providerID}'");
    let first = lab.sh("n2", "virsh -q list --name");
    assert_eq!(provider_id(), format!("libvirt://{first}"));
    let facts = "cat /run/cloud-init/cloud-id; hostname; grep -o '10.7[78].0.31/24' /etc/netplan/50-cloud-init.yaml; lsblk -dno SIZE /dev/vda1 | xargs";
    assert_eq!(on_vm(&lab, facts), "nocloud\nw-1\n10.77.0.31/24\n10.78.0.31/24\n6G");
    lab.sh("ctl", "ip address add 10.78.0.10/24 dev eth1; ip link set eth1 up; curl -sf 10.78.0.31:10256/healthz");
    on_vm(&lab, "mountpoint /srv/data; mountpoint /srv/scratch; echo kept >/srv/data/file; touch /root/lost");

    lab.sh("ctl", "sed -i 's/memory: 2Gi/memory: 3Gi/' /root/cluster.yaml");
    assert!(lab.sh("ctl", APPLY).contains("REPLACE w-1"));
    await_ready(&lab);
    let second = lab.sh("n2", "virsh -q list --all --name");
    assert_ne!(second, first);
    assert_eq!(provider_id(), format!("libvirt://{second}"));
    assert_eq!(on_vm(&lab, "test ! -e /root/lost; cat /srv/data/file"), "kept");
    assert!(!lab.sh("n2", THINGS).contains(&first));

    lab.sh("ctl", "slipway delete demo --yes --persistent-disks");
    assert_eq!(lab.sh("n2", THINGS), "debian-13.qcow2");
}
