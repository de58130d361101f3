//! `apply`: cloud-config.

use crate::{Root, is_root};

/// Laid out as Cluster API's kubeadm provider lays it out.
const NODE: &str = r#"## template: jinja
#cloud-config

write_files:
-   path: /etc/motd
    encoding: "base64"
    permissions: '0600'
    content: |
      aGVs
      bG8=
-   path: /etc/hosts
    append: true
    content: |
      127.0.1.1 {{ local_hostname }}
-   path: /run/kubeadm/kubeadm-join-config.yaml
    owner: capi:ops
    permissions: '0640'
    content: |
      ---
      name: '{{ ds.meta_data.hostname }}'
      providerID: lab://{{ v1.instance_id }}
bootcmd:
  - "exit 1"
runcmd:
  - "exit 1"
ntp:
  enabled: true
  servers:
    - time.example.org
users:
  - name: capi
    passwd: $6$salt$hash
    groups: ops, docker
    sudo: ALL=(ALL) NOPASSWD:ALL
    ssh_authorized_keys:
      - ssh-ed25519 AAAA capi
"#;

#[test]
fn applies_what_cluster_api_writes_and_says_that_it_skips_the_scripts() {
    if !is_root() {
        return;
    }
    let root = Root::new();
    root.write("etc/hostname", "n1.example.org\n");
    root.write("etc/machine-id", "0123\n");
    root.write("etc/hosts", "127.0.0.1 localhost\n");
    root.converge(NODE);

    assert_eq!((root.read("etc/motd"), root.attributes("etc/motd")), ("hello".into(), (0o600, 0, 0)));
    assert_eq!(root.read("etc/hosts"), "127.0.0.1 localhost\n127.0.1.1 n1\n");
    assert_eq!(
        root.read("run/kubeadm/kubeadm-join-config.yaml"),
        "---\nname: 'n1.example.org'\nproviderID: lab://0123\n"
    );
    assert_eq!(root.read("etc/sudoers.d/90-slipway-capi"), "capi ALL=(ALL) NOPASSWD:ALL\n");
    assert_eq!(root.read("home/capi/.ssh/authorized_keys"), "ssh-ed25519 AAAA capi\n");
    assert!(root.read("etc/shadow").contains("capi:!$6$salt$hash:"), "a password is locked unless it says otherwise");
    assert!(root.read("etc/systemd/timesyncd.conf.d/slipway.conf").ends_with("NTP=time.example.org\n"));

    let output = root.apply(NODE, &[]).stdout;
    assert!(output.starts_with("bootcmd: skipped, since") && output.contains("\nruncmd: skipped, since"), "{output}");
}

#[test]
fn under_a_root_disks_can_be_planned_and_not_set_up() {
    let (root, config) = (Root::new(), "#cloud-config\nmounts: [[LABEL=data, /data]]\nwrite_files: [{path: /f}]");
    assert!(root.apply(config, &["--dry-run"]).stdout.contains("would mount LABEL=data at /data"));
    root.apply(config, &[]).fails(1, "nothing is formatted or mounted under --root");
    assert!(root.is_untouched());
}

const ORDINARY: &str = "#cloud-config
hostname: web
fqdn: web.example.org
manage_etc_hosts: true
timezone: Europe/Berlin
groups: [{ops: [deploy]}]
user: deploy
ssh_authorized_keys: [ssh-ed25519 AAAA one, ssh-ed25519 BBBB two]
ssh_pwauth: false
chpasswd: {expire: false, users: [{name: deploy, password: $6$salt$hash}]}
apt: {sources: {own: {source: deb http://apt.example.org/ stable main}}}
packages: [jq]
";

#[test]
fn applies_the_ordinary_modules_and_takes_away_a_key_that_has_left() {
    if !is_root() {
        return;
    }
    let root = Root::new();
    root.write("etc/localtime", "TZif");
    root.converge(ORDINARY);

    assert_eq!(root.read("etc/hostname"), "web\n");
    assert!(root.read("etc/hosts").starts_with("127.0.1.1 web.example.org web\n"));
    let zone = std::fs::read_link(root.path("etc/localtime")).unwrap();
    assert_eq!(zone.to_str(), Some("/usr/share/zoneinfo/Europe/Berlin"));
    assert!(root.read("etc/group").lines().any(|line| line.starts_with("ops:") && line.ends_with(":deploy")));
    assert!(root.read("etc/shadow").contains("deploy:$6$salt$hash:"));
    assert_eq!(root.read("etc/ssh/sshd_config.d/40-slipway.conf"), "PasswordAuthentication no\n");
    assert_eq!(root.read("etc/apt/sources.list.d/own.list"), "deb http://apt.example.org/ stable main\n");
    assert!(root.apply(ORDINARY, &[]).stdout.contains("\npackages: skipped, since"));

    root.converge(ORDINARY.replace(", ssh-ed25519 BBBB two", ""));
    assert_eq!(root.read("home/deploy/.ssh/authorized_keys"), "ssh-ed25519 AAAA one\n");
}

#[test]
fn a_host_name_and_a_hosts_file_do_not_undo_each_other() {
    let root = Root::new();
    root.converge("#cloud-config\nhostname: web\nwrite_files: [{path: /etc/hosts, content: 192.0.2.1 db}]");
    assert_eq!(root.read("etc/hosts"), "192.0.2.1 db\n127.0.1.1 web\n");
}
