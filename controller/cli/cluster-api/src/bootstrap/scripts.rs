//! `preKubeadmCommands` and `postKubeadmCommands`. Each list is one script, so a `cd` or a variable lasts to its end.

use super::{
    adapters::{self, Purpose, THEIR_CONFIGS},
    cloud_config::{Written, is_template},
    kube_vip,
};
use crate::{
    field::Field,
    native::{Native, map},
};

/// Flatcar's templates have these, to fill the node's name and ID into that configuration.
const FILLING_IN: [&str; 4] = [
    "envsubst < /etc/kubeadm.yml",
    "mv /etc/kubeadm.yml.tmp /etc/kubeadm.yml",
    "export COREOS_",
    "cp /etc/kubeadm.yml ",
];
const FILLED_IN: &str = "left out: Slipway writes kubeadm's configuration, with the node's name and address in it";

/// A template is filled in for each node, so it is added to `written` as a file, and run from there.
pub fn read(config: &Field, key: &str, is_ignition: bool, has_kube_vip: bool, written: &mut Vec<Written>) -> Native {
    let (list, mut script) = (config.key(key), String::new());
    // From the end, since whether a command can go depends on those that follow it.
    let items = list.items();
    for (index, command) in items.iter().enumerate().rev() {
        if is_kept(command, config, has_kube_vip, &script)
            && let Some(text) = command.text()
        {
            script.insert_str(0, &format!("{}\n", text.trim_end_matches('\n')));
        } else if items[..index].last().is_some_and(|before| needs_a_command(before.peek())) {
            script.insert_str(0, ":\n");
        }
    }
    let script = if script.is_empty() {
        return Native::default();
    } else if is_ignition {
        format!("exec bash -ec '\n{}'\n", script.replace('\'', r"'\''"))
    } else if is_template(&script) {
        let path = format!("/etc/cluster-api/{key}.sh");
        let file = list.gives(map! {"path": path.as_str(), "permissions": "0700", "content": script.as_str()});
        written.push(Written::new(file, &list, Some(&script)));
        format!("sh {path}\n")
    } else {
        script
    };
    list.gives(vec![script.into()])
}

fn needs_a_command(before: &str) -> bool {
    let last = before.split([' ', '\n', ';']).rfind(|word| !word.is_empty()).unwrap_or_default();
    ["then", "else", "do", "{", "("].contains(&last) || last.ends_with('|') || last.ends_with("&&")
}

fn is_kept(command: &Field, config: &Field, has_kube_vip: bool, following: &str) -> bool {
    if command.is_map() {
        command.refuse("YAML reads this command as a map, because of a ': ' in it\nhelp: put it in quotes");
    }
    let text = command.text().unwrap_or_default().trim();
    let is_one_line = !text.contains('\n');
    let is_flatcars = is_one_line && FILLING_IN.iter().any(|start| text.starts_with(start));
    if let Some(purpose) = adapters::purpose(text, config, has_kube_vip, following) {
        command.note(match purpose {
            Purpose::KubeVip => kube_vip::LEFT_OUT,
            Purpose::FillingIn => FILLED_IN,
            Purpose::CloudProvider => "left out: it only adds cloud-provider: external, which Slipway leaves out",
        });
    } else if has_kube_vip && text.contains("kube-vip") {
        match is_one_line {
            _ if text.contains("--bgp") => command.fault(kube_vip::NO_BGP),
            true => command.note(kube_vip::LEFT_OUT),
            false => command.fault(
                "Slipway's own vip takes the place of kube-vip, and this script may do more than adapt it\n\
                 help: take kube-vip out of this script",
            ),
        }
    } else if is_flatcars && (!text.starts_with("envsubst") || adapters::is_only_for_identity(config, "$")) {
        command.note(FILLED_IN);
    } else if let Some(path) = THEIR_CONFIGS.iter().find(|path| text.contains(**path)) {
        command
            .fault(format!("there is no {path}: Slipway writes kubeadm's configuration, and a script cannot edit it"));
    } else if text.contains("COREOS_") {
        command.fault("the variables of the provider's metadata are not set for a script");
    } else {
        return true;
    }
    false
}
