//! Names of nodes, clusters, units and commands. Each is safe inside a subject, a file name and an argument.

use crate::checked_string;

pub(super) fn is_dns_label(text: &str) -> bool {
    (1..=63).contains(&text.len())
        && text.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-')
        && !text.starts_with('-')
        && !text.ends_with('-')
}

checked_string!(
    /// A node's name, in Slipway and in Kubernetes. Upper case is folded, as the kubelet folds it.
    NodeName,
    |text| {
        let name = text.to_ascii_lowercase();
        // 63 is the limit of the `kubernetes.io/hostname` label.
        if name.len() > 63 || !name.split('.').all(is_dns_label) {
            return Err(format!("{text:?} is not a node name: use at most 63 letters, digits, '-' and '.'"));
        }
        if name.parse::<std::net::IpAddr>().is_ok() {
            return Err(format!("{text:?} is an address, not a node name"));
        }
        Ok(name)
    }
);

checked_string!(
    /// The name of a cluster, pool or user: lower-case letters, digits and '-'.
    Name,
    |text| match is_dns_label(text) {
        true => Ok(text.into()),
        false => Err(format!("{text:?} is not a name: use 1 to 63 lower-case letters, digits and '-'")),
    }
);

checked_string!(
    /// Identifies one execution of a once-only command, for good.
    CommandId,
    |text| match is_dns_label(text) {
        true => Ok(text.into()),
        false => Err(format!("{text:?} is not a command id: use 1 to 63 lower-case letters, digits and '-'")),
    }
);

const UNIT_TYPES: [&str; 11] =
    ["service", "socket", "device", "mount", "automount", "swap", "target", "path", "timer", "slice", "scope"];

checked_string!(
    /// A systemd unit's name, with its type: `chrony.service`.
    UnitName,
    |text| {
        let well_formed = text.len() <= 250
            && !text.starts_with(['-', '.'])
            && text.bytes().all(|b| b.is_ascii_alphanumeric() || b":-_.\\@".contains(&b));
        match text.rsplit_once('.') {
            Some((_, kind)) if well_formed && UNIT_TYPES.contains(&kind) => Ok(text.into()),
            _ => Err(format!("{text:?} is not a systemd unit name, such as \"chrony.service\"")),
        }
    }
);

impl UnitName {
    /// As `systemctl` reads it, where `kubelet` is `kubelet.service`.
    pub fn or_service(text: &str) -> Result<Self, String> {
        text.parse().or_else(|why| format!("{text}.service").parse().map_err(|_| why))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn folds_the_case_of_a_node_name() {
        assert_eq!("NUC-1.Example.org".parse::<NodeName>().unwrap().as_str(), "nuc-1.example.org");
    }

    #[test]
    fn refuses_node_names_that_could_change_a_subject_or_pass_for_an_address() {
        for name in ["", "a b", "*", "a.>", "a..b", "a_b", "-a", "a/b", "10.96.0.1", &"a".repeat(64)] {
            assert!(name.parse::<NodeName>().is_err(), "{name}");
        }
    }

    #[test]
    fn refuses_unit_names_that_are_paths_options_or_patterns() {
        for name in ["../x.service", "--now.service", "*.service", "x", "x.conf", ".service"] {
            assert!(name.parse::<UnitName>().is_err(), "{name}");
        }
        assert!("getty@tty1.service".parse::<UnitName>().is_ok());
    }
}
