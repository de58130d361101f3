//! Recognises a script whose only effect is on kube-vip's pod or on Cluster API's file for kubeadm, neither of which
//! Slipway writes. Every command in it must be known: one that is not may do something that the node needs.

use super::shell::{self, Command};
use crate::field::Field;

/// Where Cluster API writes kubeadm's configuration.
pub const THEIR_CONFIGS: [&str; 3] =
    ["/etc/kubeadm.yml", "/run/kubeadm/kubeadm.yaml", "/run/kubeadm/kubeadm-join-config.yaml"];
const KUBE_VIP_PODS: [&str; 2] = ["/etc/kubernetes/manifests/kube-vip.yaml", "/etc/kubernetes/manifests/kube-vip.yml"];
/// They change nothing, whatever their arguments.
const READERS: [&str; 13] = ["[", "[[", "test", "true", ":", "echo", "cat", "head", "tail", "cut", "tr", "grep", "jq"];
/// The commands that follow feel these without naming them.
const AMBIENT: [&str; 7] = ["PATH", "HOME", "IFS", "KUBECONFIG", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"];
/// Flags that say which node this is, and that Slipway sets itself.
const IDENTITY_FLAGS: [&str; 3] = ["provider-id", "node-ip", "hostname-override"];
/// The same flag, as v1beta4 and v1beta3 have it, without blanks.
const ADDING_CLOUD_PROVIDER: [&str; 2] =
    [r"extraArgs:\n-name:cloud-provider\nvalue:external", r"extraArgs:\ncloud-provider:external"];

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    KubeVip,
    FillingIn,
    CloudProvider,
}

/// None unless it is certain. `config` is the KubeadmConfigSpec, and `following` the rest of the same shell's script.
pub fn purpose(script: &str, config: &Field, has_kube_vip: bool, following: &str) -> Option<Purpose> {
    let mut found = None;
    for command in shell::commands(script).filter(|_| !script.contains("{%"))? {
        let all: Vec<&str> = command.words.iter().map(String::as_str).collect();
        let (assignments, words) = all.split_at(all.iter().take_while(|word| assigned(word).is_some()).count());
        if assignments.iter().filter_map(|word| assigned(word)).any(|name| is_felt(name, following)) {
            return None;
        }
        let only_logs = command.writes.iter().all(|path| is_log(path));
        match edit(words, &command, config) {
            Some(Purpose::KubeVip) if !has_kube_vip || script.to_lowercase().contains("bgp") => return None,
            Some(purpose) if only_logs || words.first() == Some(&"envsubst") => found = found.or(Some(purpose)),
            None if only_logs && changes_nothing(words, following) => {}
            _ => return None,
        }
    }
    found
}

fn assigned(word: &str) -> Option<&str> {
    let (name, _) = word.split_once('=')?;
    (!name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')).then_some(name)
}

fn is_felt(variable: &str, following: &str) -> bool {
    following.contains(variable) || (!following.is_empty() && AMBIENT.contains(&variable.to_uppercase().as_str()))
}

fn is_log(path: &str) -> bool {
    path == "/dev/null" || (path.starts_with("/var/log/") && !path.contains('$') && !path.contains(".."))
}

fn changes_nothing(words: &[&str], following: &str) -> bool {
    let are_among = |flags: &[&str], known: &str| {
        flags.iter().all(|flag| flag.strip_prefix('-').is_some_and(|rest| rest.chars().all(|c| known.contains(c))))
    };
    match words {
        [] | ["kubeadm", "version", ..] => true,
        ["set" | "exit" | "export", ..] => following.is_empty(),
        ["printf", format, ..] => !format.starts_with('-'),
        ["sort", flags @ ..] => are_among(flags, "Vnru"),
        ["hostname", flags @ ..] => are_among(flags, "fsiI"),
        ["curl", flags @ .., url] => are_among(flags, "fsSL") && url.starts_with("http://169.254.169.254/"),
        ["awk", program] => !program.contains(['>', '|']) && !program.contains("system"),
        ["ip", rest @ ..] => {
            let mut rest = rest.iter().copied().filter(|word| !["-4", "-6", "-o", "-j", "-br"].contains(word));
            rest.next().is_some_and(|object| !object.starts_with('-'))
                && matches!(rest.next(), None | Some("show" | "list" | "get"))
        }
        [program, ..] => READERS.contains(program),
    }
}

fn edit(words: &[&str], command: &Command, config: &Field) -> Option<Purpose> {
    let is_theirs = |path: &str| THEIR_CONFIGS.contains(&path);
    // A copy that envsubst has not made may be a configuration of the template's own.
    let is_copy = |path: &str| {
        let commands = config.key("preKubeadmCommands").items();
        let mut lines = commands.iter().flat_map(|command| command.peek().lines());
        THEIR_CONFIGS.iter().any(|own| path.strip_prefix(own).is_some_and(|end| end.starts_with('.')))
            && lines.any(|line| line.contains("envsubst") && line.contains(path))
    };
    match *words {
        ["sed", "-i", expression, path] | ["sed", "-i", "-e", expression, path] => {
            let (pattern, replacement) = substitution(expression)?;
            let is_placeholder = pattern.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_');
            if KUBE_VIP_PODS.contains(&path) {
                // The vip's interface is read from that pod, so it must be final there.
                (!is_placeholder && !pattern.contains("interface")).then_some(Purpose::KubeVip)
            } else if !is_theirs(path) {
                None
            } else if pattern == "extraArgs:" && ADDING_CLOUD_PROVIDER.contains(&replacement.replace(' ', "").as_str())
            {
                Some(Purpose::CloudProvider)
            } else {
                let fills = is_placeholder && !replacement.contains('\n') && holds(config, pattern);
                (fills && !replacement.contains('\\') && is_only_for_identity(config, pattern))
                    .then_some(Purpose::FillingIn)
            }
        }
        ["envsubst"] => match (&command.reads[..], &command.writes[..]) {
            ([from], [to]) if is_theirs(from) && is_copy(to) && is_only_for_identity(config, "$") => {
                Some(Purpose::FillingIn)
            }
            _ => None,
        },
        ["mv" | "cp", from, to] => (is_copy(from) && is_theirs(to)).then_some(Purpose::FillingIn),
        _ => None,
    }
}

/// The pattern and replacement of a sed script that is one `s` command, for all lines or for `/FROM/,/TO/`.
fn substitution(expression: &str) -> Option<(&str, &str)> {
    let command = match expression.strip_prefix('/') {
        Some(range) => range.split_once("/,/").filter(|(from, _)| !from.contains('/'))?.1.split_once('/')?.1,
        None => expression,
    };
    let mut rest = command.strip_prefix('s')?.chars();
    let delimiter = rest.next()?;
    match rest.as_str().split(delimiter).collect::<Vec<_>>()[..] {
        [pattern, replacement, "" | "g"] if !pattern.is_empty() => Some((pattern, replacement)),
        _ => None,
    }
}

/// The parts of a KubeadmConfigSpec that go into kubeadm's file.
fn parts<'a>(config: &Field<'a>) -> impl Iterator<Item = Field<'a>> {
    config.children().into_iter().filter(|(key, _)| key.ends_with("Configuration")).map(|(_, part)| part)
}

fn holds(config: &Field, mark: &str) -> bool {
    fn is_in(field: &Field, mark: &str) -> bool {
        field.peek().contains(mark) || field.children().iter().any(|(_, child)| is_in(child, mark))
    }
    parts(config).any(|part| is_in(&part, mark))
}

/// Whether a mark stands nowhere but in a node's name, address and provider ID, which are left out in any case.
pub fn is_only_for_identity(config: &Field, mark: &str) -> bool {
    parts(config).all(|part| !is_in_a_setting(&part, "", mark))
}

fn is_in_a_setting(field: &Field, own_key: &str, mark: &str) -> bool {
    let children = field.children();
    // In a list of flags, the name is a field beside the value.
    let flag = children.iter().find(|(key, _)| *key == "name").map_or("", |(_, name)| name.peek());
    let mut pieces = field.peek().split(',').filter(|piece| !piece.starts_with("metal3.io/uuid="));
    pieces.any(|piece| has_mark(piece, mark))
        || children.iter().any(|(key, child)| {
            let is_identity = match *key {
                "name" => own_key == "nodeRegistration",
                "value" => IDENTITY_FLAGS.contains(&flag),
                "advertiseAddress" => true,
                other => IDENTITY_FLAGS.contains(&other),
            };
            has_mark(key, mark) || (!is_identity && is_in_a_setting(child, key, mark))
        })
}

/// For envsubst the mark is `$`, which begins a variable only before a name.
fn has_mark(text: &str, mark: &str) -> bool {
    let begins_a_name = |rest: &str| rest.starts_with(|c: char| c.is_ascii_alphabetic() || "_{".contains(c));
    text.split(mark).skip(1).any(|rest| mark != "$" || begins_a_name(rest))
}
