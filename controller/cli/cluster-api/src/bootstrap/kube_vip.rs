//! kube-vip as a static pod. It cannot start before kubeadm has finished without a script that looks for Cluster API's
//! own files, so Slipway's vip takes its place.

use slipway_messages::paths;

use super::files::File;
use crate::{field::Field, flags::is_templated, native::Native};

pub const LEFT_OUT: &str = "left out: Slipway keeps the endpoint's address on a control plane itself, with keepalived";
pub const NO_BGP: &str =
    "kube-vip with BGP is not supported: Slipway's vip, which takes its place, needs a shared subnet";

pub struct KubeVip {
    pub interface: Native,
}

impl KubeVip {
    pub fn take(config: &Field, files: &mut Vec<File>) -> Option<Self> {
        let is_pod = |file: &File| file.path.starts_with(paths::MANIFEST_DIR) && file.text().contains("/kube-vip:");
        let commands = config.key("preKubeadmCommands").items();
        let is_made = commands.iter().any(|command| command.peek().contains("manifests/kube-vip"));
        if !is_made && !files.iter().any(is_pod) {
            return None;
        }
        let mut interface = Native::default();
        for file in files.extract_if(.., |file| is_pod(file) || file.path.contains("kube-vip")) {
            let setting = |name| variable(file.text(), name);
            file.field.leave(LEFT_OUT);
            if setting("bgp_enable") == Some("true") {
                file.field.fault(NO_BGP);
            }
            if setting("svc_enable") == Some("true") {
                file.field.note("without kube-vip, nothing gives an address to a Service of type LoadBalancer");
            }
            if let Some(name) = setting("vip_interface").filter(|name| !name.is_empty() && !is_templated(name)) {
                interface = file.field.gives(name);
            }
        }
        Some(Self { interface })
    }
}

/// By its lines, since with a template in it the pod may not be YAML.
fn variable<'a>(pod: &'a str, name: &str) -> Option<&'a str> {
    let mut lines = pod.lines().map(str::trim).skip_while(|line| line.strip_prefix("- name: ") != Some(name));
    Some(lines.nth(1)?.strip_prefix("value:")?.trim().trim_matches(['"', '\'']))
}
