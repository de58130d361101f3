//! Scripts for kube-vip, and for the file that Cluster API would write for kubeadm.

use serde_json::{Value, json};
use slipway_cluster_api::Conversion;

use crate::{V1BETA2, assert_has, conversion, with_config};

const ADAPTING: &str = r#"# Only the first control plane needs it.
MINOR="$(kubeadm version -o short | cut -d . -f 2)"
if [ "$MINOR" -ge 29 ] && [ -f /run/kubeadm/kubeadm.yaml ]; then
  sed -i 's#/admin.conf#/super-admin.conf#' \
    /etc/kubernetes/manifests/kube-vip.yaml 2>/dev/null
  echo done >> /var/log/vip.log 2>&1
fi
"#;
const FILLING: &str = r#"ADDRESS=$(ip -4 route get 192.0.2.1 | awk '{print $7}')
sed -i "s/OWN_IP/${ADDRESS}/g" /run/kubeadm/kubeadm.yaml
"#;
const ENVSUBST: &str = "envsubst < /etc/kubeadm.yml > /etc/kubeadm.yml.new\nmv /etc/kubeadm.yml.new /etc/kubeadm.yml";
const NODE_IP: &str = "{name: node-ip, value: OWN_IP}";

/// With kube-vip, and these flags of the kubelet.
fn with(commands: &[&str], flags: &str) -> Conversion {
    let pod = "files: [{path: /etc/kubernetes/manifests/kube-vip.yaml, content: 'image: a/kube-vip:v1'}]";
    let init = format!("initConfiguration: {{nodeRegistration: {{name: $OWN_NAME, kubeletExtraArgs: [{flags}]}}}}");
    let text = with_config(V1BETA2, &format!("{pod}\n{init}\npreKubeadmCommands: {}", json!(commands)));
    conversion(&text.replace("api.example.org, port: 443", "10.0.0.5, port: 6443"))
}

#[track_caller]
fn assert_refused(commands: &[&str], flags: &str) {
    let faults = with(commands, flags).faults;
    assert!(faults.iter().any(|fault| fault.field.ends_with("preKubeadmCommands[0]")), "{commands:?}: {faults:?}");
}

#[test]
fn a_script_that_only_adapts_or_fills_in_is_left_out_with_a_note() {
    let provider =
        r"sed -i '/apiServer:/,/extraArgs:/s/extraArgs:/extraArgs:\n  cloud-provider: external/' /etc/kubeadm.yml";
    for (script, note) in [
        (ADAPTING, "Slipway keeps the endpoint's address"),
        (FILLING, "Slipway writes kubeadm's configuration"),
        (ENVSUBST, "Slipway writes kubeadm's configuration"),
        (provider, "it only adds cloud-provider"),
    ] {
        let conversion = with(&["cd /tmp", script, "swapoff -a"], NODE_IP);
        assert_eq!(conversion.faults, []);
        assert_has(&conversion.notes, &format!("preKubeadmCommands[1]: left out: {note}"));
        let pool = &conversion.json()["spec"]["controlPlane"];
        assert_eq!(pool["preKubeadmCommands"], json!(["cd /tmp\nswapoff -a\n"]));
        assert_eq!(pool["kubeletExtraArgs"], Value::Null);
    }
}

#[test]
fn a_script_that_may_do_more_is_refused() {
    for more in [
        "swapoff -a",
        "echo a > /etc/hosts",
        "A=$(modprobe a)",
        "echo \"`modprobe a`\"",
        "true && reboot",
        "echo a | tee /etc/a",
        "sort -o /etc/a",
        "hostname other",
        "ip addr add 192.0.2.1 dev a",
        "ip -batch /etc/a",
        "cp /etc/kubeadm.yml.mine /etc/kubeadm.yml",
        "cat <<END\nEND",
        "if true; then",
        "true &&",
        "sed -i s/a/b/ /etc/hosts",
        "sed -i 's/a/b/w /etc/a' /etc/kubernetes/manifests/kube-vip.yaml",
        "sed -i s/vip_arp/bgp_enable/ /etc/kubernetes/manifests/kube-vip.yaml",
        "sed -i s/IFACE/eth1/ /etc/kubernetes/manifests/kube-vip.yaml",
        "sed -i s/ipvs/nftables/ /run/kubeadm/kubeadm.yaml",
        "sed -i s/ABSENT/a/ /run/kubeadm/kubeadm.yaml",
        r"sed -i 's/OWN_IP/a\n  b: c/' /run/kubeadm/kubeadm.yaml",
        "echo a >> /run/kubeadm/kubeadm.yaml",
    ] {
        for script in [ADAPTING, FILLING] {
            assert_refused(&[&format!("{script}{more}")], NODE_IP);
        }
    }
}

#[test]
fn a_script_that_later_commands_depend_on_is_refused() {
    assert_refused(&[FILLING, "echo $ADDRESS > /etc/address"], NODE_IP);
    for line in ["set -e", "exit 0", "export A=b", "PATH=/opt/bin"] {
        let script = format!("{ADAPTING}{line}");
        assert_eq!(with(&[&script], "").faults, []);
        assert_refused(&[&script, "swapoff -a"], "");
    }
}

#[test]
fn a_script_that_fills_in_a_setting_is_refused() {
    assert_refused(&[FILLING], &format!("{NODE_IP}, {{name: address, value: OWN_IP}}"));
    for script in [ENVSUBST, "envsubst < /etc/kubeadm.yml > /etc/kubeadm.yml.tmp"] {
        assert_refused(&[script], "{name: address, value: $ADDRESS}");
    }
}

#[test]
fn a_command_that_is_left_out_breaks_no_other() {
    let conversion = with(&["if [ -f /a ]; then", "sed -i s/OWN_IP/a/ /run/kubeadm/kubeadm.yaml", "fi"], NODE_IP);
    assert_eq!(conversion.json()["spec"]["controlPlane"]["preKubeadmCommands"], json!(["if [ -f /a ]; then\n:\nfi\n"]));
    assert_eq!(with(&[ENVSUBST], "{name: pattern, value: '^a$'}").faults, []);
}
