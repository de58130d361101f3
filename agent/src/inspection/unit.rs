//! Tells the kubelet's flags from all else that its unit and its files of variables say.

use std::collections::BTreeSet;

use slipway_messages::paths;

/// The names of what would be gone with Slipway's unit in the place of this one. `read` gives a file's text.
pub fn unusual_settings(unit: &str, read: impl Fn(&str) -> Option<String>) -> BTreeSet<String> {
    const USUAL: [&str; 9] = [
        "Description",
        "Documentation",
        "WantedBy",
        "ConditionPathExists",
        "ExecStart",
        "Restart",
        "RestartSec",
        "StartLimitInterval",
        "StartLimitIntervalSec",
    ];
    const AWAITED: [&str; 3] = ["network.target", "network-online.target", "containerd.service"];
    let is_usual = |name: &str, value: &str| match name {
        "After" | "Wants" => value.split_whitespace().all(|other| AWAITED.contains(&other)),
        "Environment" => words(value).into_iter().all(gives_flags),
        "EnvironmentFile" => match value.trim_start_matches('-') {
            paths::KUBELET_DEFAULTS | paths::KUBELET_FLAGS => true,
            // Kubespray's sets PATH too, to systemd's own directories.
            path => {
                lines(&read(path).unwrap_or_default()).iter().all(|line| gives_flags(line) || line.starts_with("PATH="))
            }
        },
        _ => USUAL.contains(&name),
    };
    let lines = lines(unit);
    let settings =
        lines.iter().filter_map(|line| line.split_once('=')).map(|(name, value)| (name.trim(), value.trim()));
    settings.filter(|(name, value)| !is_usual(name, value)).map(|(name, _)| name.into()).collect()
}

/// A drop-in or a file of variables, with all that it says but the kubelet's command line.
pub fn without_flags(text: &str) -> String {
    let joined = text.replace("\\\n", " ");
    let kept = joined.lines().filter_map(|line| match line.split_once('=').map(|(name, value)| (name.trim(), value)) {
        Some(("Environment", value)) if value.contains("KUBELET_") => {
            let rest = Vec::from_iter(words(value).into_iter().filter(|word| !is_kubelets(word)));
            (!rest.is_empty()).then(|| format!("Environment={}\n", rest.join(" ")))
        }
        Some((name, _)) if name == "ExecStart" || is_kubelets(name) => None,
        _ => Some(format!("{line}\n")),
    });
    kept.collect()
}

/// Those that say something, each whole.
fn lines(text: &str) -> Vec<String> {
    let joined = text.replace("\\\n", " ");
    joined
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.starts_with(['#', ';']))
        .map(Into::into)
        .collect()
}

/// The assignments of an `Environment=`, with their quotes.
fn words(value: &str) -> Vec<&str> {
    let mut quote = None;
    let ends_word = |c: char| {
        match quote {
            None if c == '"' || c == '\'' => quote = Some(c),
            Some(open) if c == open => quote = None,
            _ => {}
        }
        quote.is_none() && c.is_whitespace()
    };
    value.split(ends_word).filter(|word| !word.is_empty()).collect()
}

fn is_kubelets(assignment: &str) -> bool {
    assignment.trim_start_matches(['"', '\'']).starts_with("KUBELET_")
}

fn gives_flags(assignment: &str) -> bool {
    let value = assignment.split_once('=').map_or("", |(_, value)| value.trim_matches(['"', '\'', ' ']));
    is_kubelets(assignment) || value.is_empty() || value.starts_with('-')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_slipways_unit_lacks_is_unusual() {
        let read = |path: &str| {
            Some(if path == "/flags" { "# a\nA=\"--v=2 \\\n--b\"\nPATH=/bin" } else { "HTTP_PROXY=a" }.into())
        };
        let unusual = |unit: &str| Vec::from_iter(unusual_settings(unit, read)).join(" ");
        assert_eq!(unusual(include_str!("../../../systemd/kubelet.service")), "");
        assert_eq!(
            unusual("[Service]\n# a=b\nEnvironment=ARGS=--v=2\nEnvironmentFile=-/flags\nExecStart=kubelet \\\n --a=b"),
            ""
        );
        assert_eq!(
            unusual("Environment=\"KUBELET_ARGS=--v 2\" HTTP_PROXY=a\nIPAddressDeny=any"),
            "Environment IPAddressDeny"
        );
        assert_eq!(
            unusual("After=containerd.service vpn.service\nEnvironmentFile=-/etc/sysconfig/kubelet"),
            "After EnvironmentFile"
        );
    }

    #[test]
    fn a_drop_in_keeps_all_but_the_kubelets_flags() {
        let given = "[Service]\nExecStart=\nExecStart=/bin/kubelet \\\n  --v=2\nEnvironment=KUBELET_EXTRA_ARGS=-v3\nCPUAccounting=true";
        assert_eq!(without_flags(given), "[Service]\nCPUAccounting=true\n");
        let mixed = "Environment=\"KUBELET_EXTRA_ARGS=--v 3\" \"NO_PROXY=a b\"\nKUBELET_EXTRA_ARGS=-v3\nGOGC=50";
        assert_eq!(without_flags(mixed), "Environment=\"NO_PROXY=a b\"\nGOGC=50\n");
    }
}
