//! A real virtual machine, with its own kernel: udev, disk serials, LUKS, swap, cloud-init and cgroup v2.

use std::time::Duration;

use slipway_tests::{Lab, within};

use crate::{
    bare::{VERSIONS, bare_lab, token},
    fetch_kubeconfig, write_manifest,
};

const APPLY: &str = "slipway apply -f /root/cluster.yaml --timeout 15m";
const DISKS: [&str; 4] = ["images:2G", "secret:512M", "inner:512M", "parts:1G"];
const AWAIT_RELEASE: &str = "until [ -e /run/released ]; do sleep 1; done";
const MOUNTS: &str = "for path in /var/lib/containerd /srv/secret /srv/secret/inner /srv/one /srv/two; do
    timeout 120 sh -c \"until mountpoint -q $path; do sleep 1; done\"
    echo $path $(lsblk -nso SERIAL $(findmnt -no SOURCE $path)) $(findmnt -no FSTYPE $path) $(cat $path/mark)
done";
const MOUNTED: &str = "/var/lib/containerd images xfs kept
/srv/secret secret ext4 kept
/srv/secret/inner inner xfs kept
/srv/one parts ext4 kept
/srv/two parts xfs kept";

const VOLUMES: &str = "        - {mountPath: /var/lib/containerd, format: xfs, disk: {serial: images}}
        - {mountPath: /srv/secret, format: ext4, disk: {serial: secret}, luks: {key: {content: a long enough key}}}
        - {mountPath: /srv/secret/inner, format: xfs, disk: {path: /dev/disk/by-id/virtio-inner}}
";
const PARTITIONS: &str = "
ignition: {version: 3.4.0}
storage:
  disks: [{device: /dev/disk/by-id/virtio-parts, partitions: [{label: one, sizeMiB: 100}, {label: two}]}]
  filesystems:
    - {device: /dev/disk/by-partlabel/one, format: ext4, path: /srv/one}
    - {device: /dev/disk/by-partlabel/two, format: xfs, path: /srv/two}
";

#[track_caller]
fn await_slowly(lab: &Lab, shell: &str) {
    within(Duration::from_secs(900), shell, || {
        std::thread::sleep(Duration::from_secs(1));
        lab.succeeds("ctl", shell)
    });
}

fn on_vm(lab: &Lab, shell: &str) -> String {
    lab.write("ctl", "/root/script", shell);
    let ran = lab.run("ctl", "slipway run -n vm --timeout 5m -o json - </root/script");
    let output = ran.json()["results"][0]["stdout"].as_str().unwrap().trim_end().to_owned();
    ran.ok();
    output
}

#[test]
#[ignore = "long"]
fn a_plain_vm_joins_at_first_boot_and_keeps_its_volumes_through_reboots_without_slipway() {
    let Some(lab) = bare_lab(&[]) else { return };
    lab.control(&["up", "n1"]);
    lab.deploy(&["node", "n1", "role=control-plane"]);
    let user_data = token(&lab, "worker", "--format cloud-init");
    let seed = format!(
        "mkdir -p /var/lib/cloud/seed/nocloud /srv/secret; cd /var/lib/cloud/seed/nocloud; rm /etc/cloud/cloud-init.disabled
        printf 'instance-id: one\\nlocal-hostname: vm\\n' >meta-data; cat >user-data <<'END'\n{user_data}\nEND
        fallocate -l 64M /swap; chmod 600 /swap; mkswap -q /swap; echo '/swap none swap sw' >>/etc/fstab; echo before >/srv/secret/early"
    );
    lab.boot_vm(&[], &seed).finish();

    is_provisioned(&lab);
    comes_back_with_its_disks_in_another_order_and_then_grows(&lab);

    let without_a_disk = "systemctl is-active multi-user.target containerd kubelet || true; ls -A /srv/secret";
    assert_eq!(lab.boot_vm(&[DISKS[0], DISKS[2], DISKS[3]], without_a_disk).finish(), "active\nactive\ninactive");
}

fn is_provisioned(lab: &Lab) {
    let vm = lab.boot_vm(
        &DISKS,
        &format!("{AWAIT_RELEASE}; systemctl --quiet disable slipway-agent; touch /etc/cloud/cloud-init.disabled"),
    );
    await_slowly(lab, "slipway disk list vm | grep inner");
    assert_eq!(on_vm(lab, "swapon --noheadings --show=NAME"), "/swap");

    let site = "http://10.77.0.10:8080";
    let settings = format!(
        "    dns: {{servers: [10.77.0.1]}}
  ntp: {{servers: [10.77.0.10]}}
  install: {{{VERSIONS}, mirrors: {{github: '{site}', kubernetes: '{site}'}}}}
  containerd:
    sandboxImage: registry.k8s.io/pause:3.10.1
    registries: [{{host: registry.k8s.io, mirrors: [{{url: 'http://10.77.0.10:5000'}}]}}]
\n  controlPlane:"
    );
    let volumes = ("        - {mountPath: /var/lib/containerd, format: xfs, disk: {size: 4Gi}}\n", VOLUMES);
    write_manifest(lab, &[("replicas: 2", "replicas: 1"), ("\n  controlPlane:", &settings), volumes]);
    lab.write("ctl", "/root/hello.ign", PARTITIONS);
    lab.sh("n1", "rm -r /etc/containerd/certs.d/*");
    assert!(lab.sh("ctl", APPLY).contains("serial secret), blank, as ext4 inside LUKS2, at /srv/secret"));

    fetch_kubeconfig(lab);
    lab.sh("ctl", r#"kubectl run p --image registry.k8s.io/busybox:lab --overrides '{"spec":{"nodeName":"vm"}}' --command -- sh -c 'cat /sys/fs/cgroup/cgroup.type; sleep 9999'"#);
    await_slowly(lab, "kubectl logs p | grep domain");
    let state = "for path in /var/lib/containerd /srv/secret /srv/secret/inner /srv/one /srv/two; do echo kept >$path/mark; done; sync
        cat /srv/secret/early; swapon --noheadings; grep -ac 'before' /dev/disk/by-id/virtio-secret
        resolvectl dns | head -1; timedatectl show-timesync --property SystemNTPServers";
    assert_eq!(on_vm(lab, state), "before\n0\nGlobal: 10.77.0.1\nSystemNTPServers=10.77.0.10");
    on_vm(lab, "systemd-run --quiet --on-active=5 touch /run/released");
    vm.finish();
}

fn comes_back_with_its_disks_in_another_order_and_then_grows(lab: &Lab) {
    let job = format!(
        "{MOUNTS}; swapon --noheadings; timeout 120 sh -c 'until systemctl --quiet is-active kubelet; do sleep 1; done'
        systemctl is-active slipway-agent || systemctl start slipway-agent; {AWAIT_RELEASE}; systemctl stop slipway-agent"
    );
    let vm = lab.boot_vm(&[DISKS[3], DISKS[2], "secret:1G", DISKS[0]], &job);
    await_slowly(lab, "slipway logs vm && slipway status | grep 'vm .*online .* Ready'");
    // An emulated machine that has just booted may take longer over its drift than the controller waits.
    await_slowly(lab, "slipway status | grep 'fill its disk'");
    let said = lab.sh("ctl", APPLY);
    assert!(said.contains("let /srv/secret fill its disk of 1Gi"), "{said}");
    assert_eq!(on_vm(lab, "test $(df --output=size /srv/secret | tail -1) -gt 900000 && cat /srv/secret/mark"), "kept");
    on_vm(lab, "systemd-run --quiet --on-active=5 touch /run/released");
    assert_eq!(vm.finish(), format!("{MOUNTED}\ninactive"));
}

/// A kubelet on its own, since a whole control plane in a lab in an emulated machine outlasts kubeadm's patience.
const LIMITED_POD: &str = r#"mkdir /root/pods; cd /root
    echo '{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {hostNetwork: true, containers: [{name: c,
        image: "registry.k8s.io/busybox:lab", resources: {limits: {memory: 64Mi, cpu: 500m}},
        command: [sh, -c, "cd /sys/fs/cgroup; echo limits $(cat memory.max cpu.max); sleep 9999"]}]}}' | sed '1i ---' >pods/p.yaml
    printf '%s\n' 'apiVersion: kubelet.config.k8s.io/v1beta1' 'kind: KubeletConfiguration' 'cgroupDriver: systemd' \
        'staticPodPath: /root/pods' 'enableServer: false' 'authorization: {mode: AlwaysAllow}' \
        'authentication: {webhook: {enabled: false}}' 'evictionHard: {nodefs.available: 0%}' >kubelet.yaml
    systemd-run --quiet --unit alone kubelet --config /root/kubelet.yaml
    timeout 400 sh -c 'until grep -rsho "limits.*" /var/log/pods; do sleep 2; done' || journalctl -u alone -n 30"#;

#[test]
#[ignore = "long"]
fn a_lab_host_on_cgroup_v2_limits_a_pod_and_leaves_nothing_behind() {
    let Some(lab) = Lab::up(&["ctl"]) else { return };
    let job = format!(
        "export SLIPWAY_LAB_BOOT_SECONDS=600; lab=tests/lab/lab; $lab up ctl n1
        $lab exec n1 bash -e <<'END'\n{LIMITED_POD}\nEND
        $lab down; echo left: $(find /sys/fs/cgroup -name 'slipway-lab*'; losetup --all)"
    );
    let output = lab.boot_vm(&[], &job).finish();
    assert!(output.ends_with("limits 67108864 50000 100000\nleft:"), "{output}");
}
