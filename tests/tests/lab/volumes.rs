//! A volume's life, on a lab host's loop disks.

use std::collections::BTreeSet;

use crate::disk_host::Host;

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
    host.reboot();
    crate::await_success(&host.lab, "n1", "grep theirs /data/f");
}

#[test]
fn a_missing_disk_holds_back_its_service_and_not_the_boot() {
    let Some(host) = Host::up() else { return };
    host.apply("/var/lib/containerd", "xfs", "size: 1Gi", "").ok();
    host.sh("systemctl is-active containerd; systemctl stop containerd; umount /var/lib/containerd");
    host.erase();
    host.reboot();
    assert_eq!(
        host.sh("systemctl is-active multi-user.target containerd || true; ls -A /var/lib/containerd"),
        "active\ninactive"
    );
}

#[test]
fn resumes_after_a_kill_at_every_step_of_the_journal() {
    let Some(host) = Host::up() else { return };
    let path = "/var/lib/containerd";
    host.apply(path, "xfs", "size: 1Gi", "--dry-run").ok();
    let mut phases = BTreeSet::new();
    // The agent syncs just before and just after each record or file takes effect, and syncs the volume and removes
    // the originals between. Each of those calls is in turn the one that it is killed at.
    for call in ["fsync", "syncfs", "unlink"] {
        for count in 1.. {
            host.sh(&format!("mkdir -p {path}/d; echo kept | tee {path}/mine {path}/d/f"));
            let killing = format!(
                "strace -o /dev/null -e inject={call}:signal=KILL:when={count} slipway-agent apply /root/v.yaml"
            );
            let was_killed = !host.lab.succeeds("n1", &killing);
            phases.insert(host.sh(
                "sed -n 's/.*\"phase\": \"\\(.*\\)\",/\\1/p' /var/lib/slipway-agent/volumes/*.json 2>/dev/null || true",
            ));

            let state = host.sh(&format!(
                "slipway-agent apply /root/v.yaml >/dev/null; findmnt -no TARGET $disk; cat {path}/mine {path}/d/f; systemctl is-active containerd
                systemctl stop containerd; umount $disk; ls -A {path}
                rm -r /var/lib/slipway-agent /etc/systemd/system/*.d/20-slipway-*; : >/etc/fstab; blkdiscard -qf $disk
                systemctl daemon-reload; systemctl reset-failed; systemctl start containerd"
            ));
            assert_eq!(state, format!("{path}\nkept\nkept\nactive"), "after a kill at {call} {count}");
            if !was_killed {
                assert!(count > 1, "the agent never calls {call}");
                break;
            }
        }
    }
    assert_eq!(Vec::from_iter(phases), ["", "copied", "formatted", "formatting", "mounted"]);
}

#[test]
fn mounts_a_parent_before_its_child_and_moves_the_files_of_each() {
    let Some(host) = Host::up() else { return };
    host.sh("mkdir -p /data/inner; echo outer >/data/f; echo inner >/data/inner/f");
    let volumes = "- {type: volume, mountPath: /data/inner, format: ext4, disk: {size: 1Gi}}
- {type: volume, mountPath: /data, format: xfs, disk: {size: 4Gi}}";
    host.apply_all(volumes, "").ok();
    assert!(!host.sh("cat /etc/fstab /var/lib/slipway-agent/volumes/* | grep -v '\"device\"'").contains("/dev/"));
    host.reboot();
    assert_eq!(
        host.sh("findmnt -nlRo TARGET,FSTYPE /data | xargs; cat /data/f /data/inner/f"),
        "/data xfs /data/inner ext4\nouter\ninner"
    );
    assert!(host.apply_all(volumes, "").ok().ends_with("Nothing to change."));
    assert_eq!(host.sh("umount /data/inner; ls -A /data/inner"), "");
}

#[test]
fn takes_options_and_grows_with_its_disk() {
    let Some(host) = Host::up() else { return };
    let apply = |options: &str| {
        host.apply_all(
            &format!("[{{type: volume, mountPath: /data, format: xfs, disk: {{size: 1Gi}}, {options}}}]"),
            "",
        )
    };
    host.sh("mkdir /data; echo kept >/data/f");
    apply("mkfsOptions: [-L, thirteen-long]")
        .fails(2, "v.yaml:1:81: [0].mkfsOptions[0]: a label of xfs has at most 12 bytes");
    apply("mkfsOptions: [-L, data, -i size=1024], mountOptions: [nosuch]").fails(1, "mount exited");
    assert_eq!(host.sh("cat /data/f; grep -c /data /etc/fstab || true"), "kept\n0");

    apply("mountOptions: [noatime]").ok();
    assert_eq!(host.sh("blkid -o value -s LABEL $disk; xfs_info /data | grep -o 'isize=[0-9]*'"), "data\nisize=1024");
    apply("mountOptions: [noatime, nosuch]").fails(1, "mount exited");
    assert!(apply("mountOptions: [noatime, nodev]").ok().contains("remount /data"));
    host.reboot();
    assert!(host.sh("findmnt -no OPTIONS /data").starts_with("rw,nodev,noatime"));

    host.lab.control(&["grow", "n1", "1", "3G"]);
    assert!(apply("mountOptions: [noatime, nodev]").ok().contains("let /data fill its disk of 3Gi"));
    assert_eq!(host.sh("df -BG --output=size /data | tail -1 | xargs; cat /data/f"), "3G\nkept");
    assert!(apply("mountOptions: [noatime, nodev]").ok().ends_with("Nothing to change."));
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

#[test]
fn a_journal_from_an_old_snapshot_does_not_format_what_has_been_filled_since() {
    let Some(host) = Host::up() else { return };
    host.apply("/data", "xfs", "size: 1Gi", "").ok();
    host.sh("echo kept >/data/f; umount /data; : >/etc/fstab
        sed -i 's/\"mounted\"/\"formatting\"/; s/\"wasMounted\": true/\"wasMounted\": false/' /var/lib/slipway-agent/volumes/*");
    host.apply("/data", "xfs", "size: 1Gi", "").ok();
    assert_eq!(host.sh("cat /data/f"), "kept");
}
