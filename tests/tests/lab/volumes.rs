//! `slipway-agent apply` on a lab host's loop disks.

use slipway_tests::{Lab, Ran};

struct Host {
    lab: Lab,
    /// The disk of 1Gi.
    disk: String,
}

impl Host {
    fn up() -> Option<Self> {
        let lab = Lab::up(&["n1"])?;
        lab.install_agent("n1");
        let disk = lab
            .sh("n1", "for disk in /dev/loop*; do [ $(blockdev --getsize64 $disk) != 1073741824 ] || echo $disk; done");
        Some(Self { lab, disk })
    }

    /// `$disk` is the disk.
    #[track_caller]
    fn sh(&self, shell: &str) -> String {
        self.lab.sh("n1", &format!("disk={}; {shell}", self.disk))
    }

    fn apply(&self, path: &str, format: &str, selector: &str, flags: &str) -> Ran {
        let selector = selector.replace("$disk", &self.disk);
        self.lab.write(
            "n1",
            "/root/v.yaml",
            &format!("[{{type: volume, mountPath: {path}, format: {format}, disk: {{{selector}}}}}]"),
        );
        self.lab.run("n1", &format!("slipway-agent apply /root/v.yaml {flags}"))
    }

    fn erase(&self) {
        self.sh("blkdiscard -qf $disk");
    }

    fn checksum(&self) -> String {
        self.sh("cksum <$disk")
    }
}

#[test]
fn refuses_a_disk_that_holds_anything_else_and_leaves_every_byte() {
    let Some(host) = Host::up() else { return };
    for (prepare, found) in [
        ("mkfs.ext4 -q -E lazy_itable_init=1 -L backups $disk", "holds ext4, label \"backups\""),
        ("echo 'label: gpt' | sfdisk -q --no-tell-kernel --no-reread $disk", "holds a partition table (gpt)"),
        ("echo 'label: dos' | sfdisk -q --no-tell-kernel --no-reread $disk", "holds a partition table (dos)"),
        ("mkswap -q $disk", "holds swap"),
        ("echo x | dd of=$disk bs=1 seek=1000000 status=none", "holds data of an unknown kind"),
        ("echo x | dd of=$disk bs=1 seek=1073741822 status=none", "holds data of an unknown kind"),
        ("mkfs.xfs -q $disk; mount -o ro $disk /mnt", "holds xfs, in use by /mnt"),
    ] {
        host.sh(prepare);
        let before = host.checksum();
        for selector in ["path: $disk", "size: 1Gi"] {
            host.apply("/data", "xfs", selector, "").fails(1, &format!("{}  1Gi  {found}", host.disk));
        }
        assert_eq!(host.checksum(), before, "{prepare}");
        host.sh("! mountpoint -q /mnt || umount /mnt");
        host.erase();
    }
    assert_eq!(host.sh("test ! -e /data; grep -c /data /etc/fstab || true"), "0");
}

#[test]
fn formats_a_blank_disk_moves_the_mount_point_in_and_never_formats_again() {
    let Some(host) = Host::up() else { return };
    host.sh("mkdir -p /data/d; cd /data; echo kept >d/f; ln d/f hard; ln -s d/f soft; chown -R 7:8 .; chmod 750 .");
    let listing = "cd /data; find . -printf '%p %y %m %U:%G %l\n' | sort; cat soft; stat -c %h hard";
    let before = host.sh(listing);
    assert!(
        host.apply("/data", "ext4", "size: 1000Mi", "--dry-run").ok().contains(&format!("would format {}", host.disk))
    );
    assert_eq!(host.sh("blkid -p $disk || echo blank"), "blank");

    host.apply("/data", "ext4", "size: 1000Mi", "").ok();
    assert_eq!([host.sh("findmnt -no SOURCE /data"), host.sh(listing)], [host.disk.clone(), before.clone()]);
    assert!(host.apply("/data", "ext4", "size: 1000Mi", "").ok().ends_with("Nothing to change."));
    assert_eq!(host.sh("umount /data; ls -A /data"), "", "nothing is hidden under the mount");

    host.sh("echo stray >/data/stray");
    host.apply("/data", "ext4", "size: 1000Mi", "").fails(1, "both /data and its volume");
    host.sh("rm /data/stray; rm -r /var/lib/slipway-agent");
    host.apply("/data", "xfs", "size: 1000Mi", "").fails(1, "a volume is never reformatted");
    assert!(!host.apply("/data", "ext4", "size: 1000Mi", "").ok().contains("format"), "it is known by its UUID alone");
    assert_eq!(host.sh(listing), before);

    host.sh("umount /data");
    host.erase();
    host.apply("/data", "ext4", "size: 1000Mi", "").fails(1, "is missing");
    assert_eq!(host.sh("blkid -p $disk || echo blank"), "blank");
}

#[test]
fn mounts_a_named_disk_that_holds_the_wanted_filesystem() {
    let Some(host) = Host::up() else { return };
    host.sh("mkfs.xfs -q $disk; mount $disk /mnt; echo theirs >/mnt/f; umount /mnt");
    host.apply("/data", "xfs", "size: 1Gi", "").fails(1, "holds xfs");
    host.apply("/data", "xfs", "path: $disk", "").ok();
    host.lab.control(&["stop", "n1"]);
    host.lab.control(&["up", "n1"]);
    crate::await_success(&host.lab, "n1", "grep theirs /data/f");
}

#[test]
fn a_missing_disk_holds_back_its_service_and_not_the_boot() {
    let Some(host) = Host::up() else { return };
    host.apply("/var/lib/containerd", "xfs", "size: 1Gi", "").ok();
    host.sh("systemctl is-active containerd; systemctl stop containerd; umount /var/lib/containerd");
    host.erase();
    host.lab.control(&["stop", "n1"]);
    host.lab.control(&["up", "n1"]);
    assert_eq!(
        host.sh("systemctl is-active multi-user.target containerd || true; ls -A /var/lib/containerd"),
        "active\ninactive"
    );
}

#[test]
fn resumes_after_a_kill_at_each_program_that_it_runs() {
    let Some(host) = Host::up() else { return };
    // Kills the agent at its Nth call of any of these, just after the real program has done its work.
    let shim = r#"#!/bin/sh
PATH=/usr/sbin:/usr/bin "${0##*/}" "$@"; status=$?
if [ "$(cat /proc/$PPID/comm)" = slipway-agent ] && [ -e /root/fuse ]; then
  left=$(($(cat /root/fuse) - 1)); echo $left >/root/fuse
  [ $left != 0 ] || kill -9 $PPID
fi
exit $status
"#;
    host.lab.write("n1", "/root/shim", shim);
    host.sh("for name in mkfs.xfs mount umount cp systemctl; do install /root/shim /usr/local/sbin/$name; done");
    let mut kills = 0;
    loop {
        host.sh(&format!("echo kept >/var/lib/containerd/mine; echo {} >/root/fuse", kills + 1));
        let was_killed = host.apply("/var/lib/containerd", "xfs", "size: 1Gi", "").code != Some(0);
        host.sh("rm /root/fuse");
        host.apply("/var/lib/containerd", "xfs", "size: 1Gi", "").ok();
        let state = host.sh("findmnt -no TARGET $disk; cat /var/lib/containerd/mine; systemctl is-active containerd");
        assert_eq!(state, "/var/lib/containerd\nkept\nactive", "after kill {}", kills + 1);
        if !was_killed {
            break;
        }
        kills += 1;
        host.sh("systemctl stop containerd; umount $disk; rm -r /var/lib/slipway-agent /etc/systemd/system/*.d/20-slipway-*; : >/etc/fstab");
        host.erase();
        host.sh("systemctl daemon-reload; systemctl reset-failed; systemctl start containerd");
    }
    assert!(kills >= 8, "{kills}");
}

#[test]
fn keeps_the_options_of_a_filesystem_that_is_already_in_place() {
    let Some(host) = Host::up() else { return };
    host.sh("mkfs.xfs -q $disk; mkdir /data; echo $disk /data xfs noatime,nodev >/etc/fstab; mount /data");
    assert!(!host.apply("/data", "xfs", "size: 1Gi", "").ok().contains("format"));
    assert!(host.sh("grep ^UUID /etc/fstab").contains(" /data xfs defaults,noatime,nodev,nofail,"));
}

#[test]
fn does_not_move_what_a_container_has_mounted_or_what_does_not_fit() {
    let Some(host) = Host::up() else { return };
    host.sh("mkdir -p /data/d; echo kept >/data/d/f");
    host.sh("systemd-run -q --unit user --service-type exec -p BindPaths=/data/d:/mnt sleep 600");
    host.apply("/data", "xfs", "size: 1Gi", "").fails(1, "through a mount, is using /data");

    host.sh("systemctl stop user; head -c 1100M /dev/urandom >/data/large");
    host.apply("/data", "xfs", "size: 1Gi", "").fails(1, "No space left");
    host.apply("/data", "xfs", "size: 4Gi", "").fails(1, "no longer the disk asked for");
    host.erase();
    host.apply("/data", "xfs", "size: 4Gi", "").ok();
    assert_eq!(host.sh("mountpoint -q /data; cat /data/d/f; stat -c %s /data/large"), "kept\n1153433600");
}
