//! Disks that hold things: which are refused, and how an operator wipes one.

use slipway_tests::{Lab, checks};

use crate::{
    APPLY, await_success,
    disk_host::{DISKS, Host, name_disk},
    ensure_deleted, write_manifest,
};

/// A lab host cannot assemble an array, so this writes the superblock of one's member: metadata 1.2, with its checksum.
const MAKE_RAID_MEMBER: &str = r#"perl -e '$_ = pack("V2 x8 a16 a32 x80 Q< x104", 0xa92b4efc, 1, "0123456789abcdef", "lab:0", 8);
    $sum += $_ for unpack("V*"); substr($_, 216, 4) = pack("V", ($sum & 0xffffffff) + ($sum >> 32)); print' |
    dd of=$disk bs=4096 seek=1 status=none"#;

/// How to make it, what the agent says that it is, and how to let go of it.
const CONTENTS: [(&str, &str, &str); 12] = [
    ("mkfs.xfs -q $disk", "holds xfs", ""),
    ("mkfs.ext4 -q -L backups $disk", "holds ext4, label \"backups\"", ""),
    ("echo 'label: gpt' | sfdisk -q --no-tell-kernel --no-reread $disk", "holds a partition table (gpt)", ""),
    ("echo 'label: dos' | sfdisk -q --no-tell-kernel --no-reread $disk", "holds a partition table (dos)", ""),
    ("pvcreate -q --driverloaded n --devices $disk $disk", "holds LVM2_member", ""),
    (
        "echo key | cryptsetup luksFormat -q --pbkdf pbkdf2 --pbkdf-force-iterations 1000 $disk -",
        "holds crypto_LUKS",
        "",
    ),
    ("mkswap -q $disk", "holds swap", ""),
    (MAKE_RAID_MEMBER, "holds linux_raid_member", ""),
    ("echo x | dd of=$disk bs=1 seek=1000000 status=none", "holds data of an unknown kind", ""),
    ("echo x | dd of=$disk bs=1 seek=1073741822 status=none", "holds data of an unknown kind", ""),
    ("mkfs.xfs -q $disk; mount -o ro $disk /mnt", "holds xfs, in use by /mnt", "umount /mnt"),
    // Blank, which is also what blkid's exit status says of a device that it cannot open.
    ("mount --bind $disk $disk; mount -o remount,bind,nodev $disk", "cannot be read", "umount $disk"),
];
const SELECTORS: [&str; 5] =
    ["size: 1Gi", "path: $disk", "path: /dev/disk/by-id/virtio-s1", "serial: s1", "wwn: 0x5000AB"];

#[test]
fn mounts_or_refuses_each_kind_of_disk_under_each_selector_and_a_refusal_leaves_every_byte() {
    let Some(host) = Host::up() else { return };
    host.sh(&format!("{}; cp -a $disk /dev/same", name_disk("$disk", "s1", "0x5000ab")));
    let forget = "findmnt -no SOURCE /data; umount /data; : >/etc/fstab; rm -r /var/lib/slipway-agent";
    for (make, found, release) in CONTENTS {
        host.sh(make);
        let before = host.sh("sha256sum </dev/same");
        let wanted = ["xfs", "ext4"]
            .into_iter()
            .find(|format| found.split(", label").next() == Some(&format!("holds {format}")));
        let cases = || ["xfs", "ext4"].into_iter().flat_map(|format| SELECTORS.map(|selector| (format, selector)));
        let is_mounted = |(format, selector): &(&str, &str)| Some(*format) == wanted && !selector.starts_with("size");

        for (format, selector) in cases().filter(|case| !is_mounted(case)) {
            host.apply("/data", format, selector, "").fails(1, &format!("{}  1Gi  serial s1  {found}", host.disk));
        }
        assert_eq!(host.sh("sha256sum </dev/same"), before, "{make}");
        host.lab.assert_finds_nothing("n1", "grep /data /etc/fstab");
        for (format, selector) in cases().filter(is_mounted) {
            assert!(!host.apply("/data", format, selector, "").ok().contains("format"), "{make}");
            assert_eq!(host.sh(forget), host.disk);
        }
        host.sh(release);
        host.erase();
    }
    for selector in SELECTORS {
        assert!(host.apply("/data", "xfs", selector, "").ok().contains("format"), "a blank one, by {selector}");
        assert_eq!(host.sh(forget), host.disk);
        host.erase();
    }
}

#[test]
fn refuses_a_name_that_two_disks_have_and_a_disk_that_changes_just_before_mkfs() {
    let Some(host) = Host::up() else { return };
    host.sh(&format!("{DISKS}; {}; {}", name_disk("$disk", "twin", "1"), name_disk("$large", "twin", "2")));
    host.apply("/data", "xfs", "serial: twin", "").fails(1, "more than one disk has that name");

    // The agent lists the disks to check, again to choose, and a third time while it holds the one that it chose.
    let shim = format!(
        "#!/bin/sh\necho >>/root/calls\n[ $(wc -l </root/calls) != 3 ] || mkswap -q {}\nexec /usr/bin/lsblk \"$@\"\n",
        host.disk
    );
    host.lab.write("n1", "/root/shim", &shim);
    host.apply_all("[{type: filesystem, device: $disk, format: xfs, planned: {wwn: '2'}}]", "")
        .fails(1, "not the disk that the plan showed");
    host.sh("install /root/shim /usr/local/sbin/lsblk");
    host.apply("/data", "xfs", "wwn: 1", "").fails(1, "changed just before it was to be written to");
    assert_eq!(host.sh("blkid -p -o value -s TYPE $disk"), "swap");
}

const WIPE: &str = "slipway disk wipe n1 --serial big --yes";

fn write_with_the_volume(lab: &Lab) {
    let own = "  nodes: [{name: n1, labels: {own: a}, volumes: [{mountPath: /data, format: xfs, disk: {serial: big}}]}]\n  pools:";
    write_manifest(lab, &[("replicas: 2", "replicas: 0"), ("  pools:", own)]);
}

fn write_without_the_volume(lab: &Lab) {
    write_manifest(lab, &[("replicas: 2", "replicas: 0")]);
}

#[test]
fn an_operator_wipes_what_they_saw_and_never_a_volume_of_the_manifest() {
    let Some(lab) = Lab::with_nodes(&[("n1", "role=control-plane")]) else { return };
    lab.sh(
        "n1",
        &format!("{DISKS}; {}; mkfs.ext4 -q -L old $large; mount $large /mnt", name_disk("$large", "big", "1")),
    );

    checks!(lab =>
        a_disk_that_holds_data_is_wiped_only_with_consent_and_when_unused(&lab),
        a_blank_disk_becomes_a_volume_that_cannot_be_wiped(&lab),
        out_of_the_manifest_and_back_in_it_is_the_same_volume(&lab),
        a_former_volume_is_wiped_once_nothing_uses_it(&lab),
        a_reset_deletes_nothing_through_a_mount_that_is_busy(&lab),
        an_erased_node_keeps_its_volumes(&lab),
    );
}

fn a_disk_that_holds_data_is_wiped_only_with_consent_and_when_unused(lab: &Lab) {
    let _disk = lab.on_failure("n1", &format!("{DISKS}; umount /mnt; blkdiscard -qf $large"));
    write_with_the_volume(lab);
    await_success(lab, "ctl", "slipway disk list | grep -E 'n1 .* 4Gi +big +1 +ext4, label \"old\" +/mnt'");
    lab.run("ctl", APPLY).fails(1, "erase this one with `slipway disk wipe`");

    lab.run("ctl", "slipway disk wipe n1 --serial big").fails(2, "holds ext4, label \"old\"");
    lab.run("ctl", WIPE).fails(1, "is in use by /mnt, so nothing was erased");
    lab.sh("n1", "umount /mnt");
    assert!(lab.sh("ctl", WIPE).ends_with("It is blank."));
}

fn a_blank_disk_becomes_a_volume_that_cannot_be_wiped(lab: &Lab) {
    write_with_the_volume(lab);
    assert!(lab.sh("ctl", APPLY).contains("(4Gi, serial big), blank, as xfs, at /data"));
    crate::fetch_kubeconfig(lab);
    assert_eq!(lab.sh("ctl", "kubectl get nodes -l own=a -o name"), "node/n1");
    lab.run("ctl", WIPE).fails(1, "that disk is the volume /data of n1");
}

fn out_of_the_manifest_and_back_in_it_is_the_same_volume(lab: &Lab) {
    lab.sh("n1", "mountpoint /data; echo kept >/data/f");
    write_without_the_volume(lab);
    assert!(lab.sh("ctl", APPLY).contains("leave   volume /data as it is"));
    write_with_the_volume(lab);
    assert!(lab.sh("ctl", APPLY).contains("keeping its xfs, at /data"));
    assert_eq!(lab.sh("n1", "cat /data/f"), "kept");
}

fn a_former_volume_is_wiped_once_nothing_uses_it(lab: &Lab) {
    let _users = lab.on_failure("n1", "systemctl stop user container");
    lab.sh("n1", "mountpoint /data; echo kept >/data/f");
    write_without_the_volume(lab);
    lab.sh("ctl", APPLY);
    lab.sh("n1", "systemd-run -q --unit user --service-type exec -p WorkingDirectory=/data sleep 600");
    lab.run("ctl", WIPE).fails(1, "nothing was erased: umount exited");
    assert_eq!(lab.sh("n1", "cat /data/f; systemctl stop user"), "kept");
    lab.sh("n1", "systemd-run -q --unit container --service-type exec unshare --mount sleep 600; sleep 1");
    lab.run("ctl", WIPE).fails(1, "is in use");
    assert_eq!(lab.sh("n1", "cat /data/f; systemctl stop container"), "kept");
    lab.sh("ctl", WIPE);
    lab.assert_finds_nothing("n1", "findmnt --mountpoint /data");
    assert_eq!(lab.sh("n1", "grep -c '^UUID' /etc/fstab; systemctl is-active kubelet"), "1\nactive");
    assert!(lab.sh("ctl", "slipway events").contains("wipe the disk with serial big of n1: accepted"));
}

fn a_reset_deletes_nothing_through_a_mount_that_is_busy(lab: &Lab) {
    let _user = lab.on_failure("n1", "systemctl stop user");
    let inside = "/var/lib/kubelet/plugins/volume";
    lab.sh("n1", &format!("mkdir -p /srv/v {inside}; echo kept >/srv/v/f; mount --bind /srv/v {inside}"));
    lab.sh("n1", &format!("systemd-run -q --unit user --service-type exec -p WorkingDirectory={inside} sleep 600"));
    lab.run("ctl", "slipway delete demo --yes").fails(1, "kubeadm reset failed");
    assert_eq!(lab.sh("n1", "cat /srv/v/f; systemctl stop user"), "kept");
    lab.sh("ctl", "slipway delete demo --yes");
    assert_eq!(lab.sh("n1", "cat /srv/v/f"), "kept");
}

fn an_erased_node_keeps_its_volumes(lab: &Lab) {
    ensure_deleted(lab);
    lab.sh("ctl", "slipway node erase n1 --yes");
    assert!(lab.sh("ctl", "slipway plan -f /root/cluster.yaml").contains("keeping its ext4, at /var/lib/etcd"));
}
