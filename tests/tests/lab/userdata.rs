//! Ignition and cloud-config on a lab host: its loop disks, its systemd and its accounts.

use serde_json::{Value, json};
use slipway_tests::{Lab, Ran};

struct Node {
    lab: Lab,
    /// Those of 4Gi and of 1Gi.
    disks: [String; 2],
}

impl Node {
    fn up() -> Option<Self> {
        let lab = Lab::up(&["n1"])?;
        lab.install_agent("n1");
        let listed = lab.sh("n1", "lsblk -dnpo NAME --sort SIZE /dev/loop*");
        let (small, large) = listed.split_once('\n').unwrap();
        Some(Self { disks: [large.into(), small.into()], lab })
    }

    fn named(&self, text: &str) -> String {
        text.replace("LARGE", &self.disks[0]).replace("SMALL", &self.disks[1])
    }

    #[track_caller]
    fn sh(&self, shell: &str) -> String {
        self.lab.sh("n1", &self.named(shell))
    }

    fn apply(&self, config: impl ToString, flags: &str) -> Ran {
        self.lab.write("n1", "/root/config", &self.named(&config.to_string()));
        self.lab.run("n1", &format!("slipway-agent apply /root/config {flags}"))
    }

    /// Applies twice, and requires that the second time changes nothing.
    #[track_caller]
    fn converge(&self, config: impl ToString) {
        self.apply(config.to_string(), "").ok();
        let again = self.apply(config, "").ok();
        assert!(again.ends_with("Nothing to change."), "{again}");
    }

    fn reboot(&self) {
        self.sh("sync");
        self.lab.control(&["stop", "n1"]);
        self.lab.control(&["up", "n1"]);
    }
}

impl Drop for Node {
    /// An older kernel would keep a loop device's partitions for whoever attaches it next.
    fn drop(&mut self) {
        self.lab
            .run("n1", &self.named("set +e; for disk in LARGE SMALL; do umount -qAR ${disk}p*; for n in 1 2 3; do partx -d --nr $n $disk; done; done 2>/dev/null"));
    }
}

fn storage(storage: Value) -> Value {
    json!({"ignition": {"version": "3.4.0"}, "storage": storage})
}

#[test]
fn partitions_formats_and_mounts_a_blank_disk_once() {
    let Some(node) = Node::up() else { return };
    let partitions = json!([{"label": "rest"}, {"number": 3, "label": "etcd data", "startMiB": 8, "sizeMiB": 100}]);
    let config = storage(json!({
        "disks": [{"device": "LARGE", "wipeTable": true, "partitions": partitions}],
        "filesystems": [
            {"device": "/dev/disk/by-partlabel/etcd data", "format": "ext4", "path": "/var/lib/etcd", "wipeFilesystem": true},
            {"device": "LARGEp1", "format": "xfs", "label": "a&b é", "path": "/data", "mountOptions": ["noatime"]},
        ],
        "files": [{"path": "/data/f", "contents": {"source": "data:,kept"}}],
    }));
    node.apply(config.to_string().replace(":100", ":9000"), "").fails(1, "do not fit");
    node.apply(config.to_string().replace(r#""rest""#, r#""rest","startMiB":50"#), "").fails(1, "do not fit");
    assert!(node.apply(&config, "--dry-run").ok().ends_with("6 of 6 would change."));
    assert_eq!(node.sh("blkid -p LARGE || echo blank"), "blank");

    node.converge(&config);
    assert_eq!(node.sh("partx -gro NR,START,NAME LARGE"), "1 221184 rest\n3 16384 etcd\\x20data");
    assert_eq!(node.sh("ls -A /var/lib/etcd; findmnt -no LABEL,FSTYPE -O noatime /data | wc -l"), "1");
    assert_eq!(
        node.sh("grep -c '^UUID=.*nofail' /etc/fstab; grep -r loop /etc/fstab /var/lib/slipway-agent || test $? = 1"),
        "2"
    );

    // A lab host boots with no nodes for partitions, which a machine's kernel makes.
    node.reboot();
    node.sh("lsblk -nrpo NAME,MAJ:MIN LARGE | tail -n +2 | tr : ' ' | while read n a b; do mknod $n b $a $b; done");
    assert_eq!(node.sh("mount --all; cat /data/f"), "kept");
    assert!(node.apply(&config, "").ok().ends_with("Nothing to change."));

    node.apply(config.to_string().replace(":100", ":200"), "").fails(1, "only a blank disk is partitioned");
    node.apply(config.to_string().replace("xfs", "ext4"), "").fails(1, "only a blank device is formatted");
    node.sh("rm -r /var/lib/slipway-agent");
    node.apply(&config, "").fails(1, "do not ask for a wipe");
    node.converge(config.to_string().replace("true", "false"));
    assert_eq!(node.sh("cat /data/f"), "kept");
}

#[test]
fn a_wipe_leaves_every_byte_of_a_disk_that_is_not_blank() {
    let Some(node) = Node::up() else { return };
    for prepare in [
        "mkfs.xfs -q SMALL",
        "mkswap -q SMALL",
        "echo -e 'label: gpt\\n,' | sfdisk -q --no-tell-kernel --no-reread SMALL",
        "echo x | dd of=SMALL bs=1 seek=1000000 status=none",
    ] {
        let before = node.sh(&format!("blkdiscard -qf SMALL; {prepare}; cksum <SMALL"));
        for section in [
            json!({"filesystems": [{"device": "SMALL", "format": "xfs", "wipeFilesystem": true}]}),
            json!({"filesystems": [{"device": "SMALL", "format": "ext4"}]}),
            json!({"disks": [{"device": "SMALL", "wipeTable": true}]}),
            json!({"disks": [{"device": "SMALL", "wipeTable": true, "partitions": [{"number": 1}]}]}),
            json!({"disks": [{"device": "SMALL", "partitions": [{"number": 2}]}]}),
        ] {
            node.apply(storage(section), "").fails(1, "only a blank");
        }
        assert_eq!(node.sh("cksum <SMALL"), before, "{prepare}");
    }
}

#[test]
fn keeps_a_matching_filesystem_hides_no_file_and_follows_a_disk_whose_name_has_passed_to_another() {
    let Some(node) = Node::up() else { return };
    node.sh("mkfs.ext4 -q -L theirs SMALL; mount SMALL /mnt; echo theirs >/mnt/f; umount /mnt; ln -s SMALL /dev/data");
    let config = storage(
        json!({"filesystems": [{"device": "/dev/data", "format": "ext4", "label": "theirs", "path": "/data"}]}),
    );
    node.sh("mkdir /data; touch /data/stray");
    node.apply(&config, "").fails(1, "would hide the files there");
    let unit = json!([{"type": "unit", "name": "data.mount", "enabled": true, "contents": "[Mount]\nWhat=SMALL\nWhere=/data"}]);
    node.apply(unit, "").fails(1, "would hide the files there");
    node.sh("rm /data/stray");
    node.converge(&config);

    node.reboot();
    assert_eq!(node.sh("cat /data/f; ln -s LARGE /dev/data"), "theirs");
    assert!(node.apply(&config, "").ok().ends_with("Nothing to change."));
    node.sh("umount /data; blkdiscard -qf SMALL");
    node.apply(&config, "").fails(1, "is missing, and no other device is used in its place");
    assert_eq!(node.sh("blkid -p LARGE SMALL || echo blank"), "blank");
}

#[test]
fn applies_cloud_config_with_disks_users_and_time_servers() {
    let Some(node) = Node::up() else { return };
    let config = "## template: jinja\n#cloud-config
bootcmd: ['test -e /data || echo early >>/root/log']
runcmd: ['cd /data', 'cat f >>/root/log']
write_files: [{path: /data/f, owner: capi, content: '{{ local_hostname }} {{ ds.meta_data.local_ipv4 }}'}]
users: [{name: capi, passwd: $6$salt$hunter2, lock_passwd: false, groups: ops}]
ntp: {servers: [time.example.org]}
disk_setup: {SMALL: {layout: [25, 75]}}
fs_setup:
- {label: first, filesystem: ext4, device: SMALL}
- {label: second, filesystem: xfs, device: SMALL, partition: 2, overwrite: true}
mounts: [[LABEL=first, /data], [SMALLp2, /other]]
";
    let shim = "#!/bin/sh\necho \"$@\" >>/root/arguments\nexec /usr/sbin/\"${0##*/}\" \"$@\"\n";
    node.lab.write("n1", "/root/shim", shim);
    node.sh("for name in useradd usermod chpasswd; do install /root/shim /usr/local/sbin/$name; done");
    node.lab.write("n1", "/etc/systemd/system/chrony.service", "[Service]\nExecStart=sleep infinity\n");
    let invocation = "systemctl start chrony; systemctl show --value -p InvocationID chrony";
    let before = node.sh(invocation);

    node.converge(config);
    assert_eq!(node.sh("cat /root/log"), format!("early\nn1 {}", node.sh("hostname -i")));
    assert_eq!(node.sh("findmnt -no SOURCE /data; blockdev --getsize64 SMALLp1"), node.named("SMALLp1\n268435456"));
    assert_eq!(
        node.sh("id -Gn capi; stat -c %U /data/f; grep -l hunter2 /etc/shadow /root/arguments"),
        "capi ops\ncapi\n/etc/shadow"
    );
    assert_ne!(node.sh(invocation), before, "the time daemon that runs is restarted");
}

#[test]
fn a_script_that_failed_or_was_interrupted_runs_again_only_when_told_to() {
    let Some(node) = Node::up() else { return };
    for (end, refusal) in [("exit 3", "it failed when it was run before"), ("kill -9 $PPID", "was interrupted")] {
        let config = format!("#cloud-config\nruncmd: ['echo ran >>/root/log', 'test -e /root/mended || {end}']");
        node.sh("rm -f /root/log /root/mended");
        assert_ne!(node.apply(&config, "").code, Some(0));
        node.sh("touch /root/mended");
        node.apply(&config, "").fails(1, refusal);
        node.apply(&config, "--rerun").ok();
        assert!(node.apply(&config, "--rerun").ok().ends_with("Nothing to change."));
        assert_eq!(node.sh("cat /root/log"), "ran\nran");
    }
    node.sh("echo 'allowShell: false' >/var/lib/slipway-agent/settings.yaml");
    node.apply("#cloud-config\nruncmd: [date]", "").fails(1, "forbids shell commands");
}
