//! The small values of a manifest, each checked as it is read.

use std::{collections::BTreeMap, fmt, net::IpAddr, str::FromStr};

use ipnet::IpNet;
use slipway_messages::{checked_string, command::Account, written_as_text};

fn is_subdomain(text: &str) -> bool {
    let is_label = |label: &str| is_word(label, b"-") && !label.contains(|c: char| c.is_ascii_uppercase());
    text.len() <= 253 && text.split('.').all(is_label)
}

/// 1 to 63 letters, digits and `inner` characters, with a letter or digit at each end.
fn is_word(text: &str, inner: &[u8]) -> bool {
    let is_end = |end: Option<u8>| end.is_some_and(|b| b.is_ascii_alphanumeric());
    text.len() <= 63
        && is_end(text.bytes().next())
        && is_end(text.bytes().last())
        && text.bytes().all(|b| b.is_ascii_alphanumeric() || inner.contains(&b))
}

checked_string!(
    /// The key of a label, annotation or taint, as in Kubernetes: `name` or `example.org/name`.
    Key,
    |text| {
        let (prefix, name) = text.split_once('/').unwrap_or(("x", text));
        match is_subdomain(prefix) && is_word(name, b"-_.") {
            true => Ok(text.into()),
            false => Err(format!("{text:?} is not a key, such as \"role\" or \"example.org/role\"")),
        }
    }
);

checked_string!(
    /// The value of a label or taint: empty, or at most 63 letters, digits, '-', '_' and '.'.
    LabelValue,
    |text| match text.is_empty() || is_word(text, b"-_.") {
        true => Ok(text.into()),
        false => Err(format!("{text:?} is not a label's value: use at most 63 letters, digits, '-', '_' and '.'")),
    }
);

pub type Labels = BTreeMap<Key, LabelValue>;

pub fn matches(selector: &Labels, labels: &Labels) -> bool {
    selector.iter().all(|(key, value)| labels.get(key) == Some(value))
}

pub fn spell(labels: &Labels) -> String {
    labels.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
}

checked_string!(
    /// A DNS name or an address.
    HostName,
    |text| match text.parse::<IpAddr>() {
        Ok(address) => Ok(address.to_string()),
        // `10.0.0.256` is a slip, not a name.
        Err(_) if is_subdomain(&text.to_lowercase()) && !text.bytes().all(|b| b.is_ascii_digit() || b == b'.') => Ok(text.to_lowercase()),
        Err(_) => Err(format!("{text:?} is neither a DNS name nor an address")),
    }
);

impl HostName {
    pub fn address(&self) -> Option<IpAddr> {
        self.0.parse().ok()
    }

    pub fn with_port(&self, port: u16) -> String {
        if self.0.contains(':') { format!("[{self}]:{port}") } else { format!("{self}:{port}") }
    }
}

checked_string!(
    /// A Kubernetes release: `v1.34.3`.
    KubernetesVersion,
    |text| {
        let number = text.strip_prefix('v').unwrap_or(text);
        match number.split('.').map(|part| part.parse::<u16>().ok()).collect::<Vec<_>>()[..] {
            // The first release whose kubeadm reads the v1beta4 configuration.
            [Some(1), Some(minor @ 31..), Some(patch)] => Ok(format!("v1.{minor}.{patch}")),
            [Some(1), Some(_), Some(_)] => Err(format!("{text} is too old: Slipway needs v1.31.0 or later")),
            _ => Err(format!("{text:?} is not a whole version, such as v1.34.3")),
        }
    }
);

checked_string!(
    /// `user` or `user:group`.
    Owner,
    |text| text.splitn(2, ':').try_for_each(|part| part.parse::<Account>().map(drop)).map(|()| text.into())
);

impl Owner {
    pub fn accounts(&self) -> (Option<Account>, Option<Account>) {
        let mut parts = self.0.split(':').map(|part| part.parse().ok());
        (parts.next().flatten(), parts.next().flatten())
    }
}

/// A network, with no host bits set.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cidr(pub IpNet);

written_as_text!(Cidr, "string", "A network, such as 10.244.0.0/16.");

impl Cidr {
    pub fn overlaps(self, other: IpNet) -> bool {
        self.0.contains(&other.network()) || other.contains(&self.0.network())
    }
}

impl FromStr for Cidr {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().parse::<IpNet>() {
            Ok(IpNet::V6(_)) => Err(format!("{text} is IPv6, which is not supported")),
            Ok(net) if net == net.trunc() => Ok(Self(net)),
            Ok(net) => Err(format!("{text} has host bits set; the network is {}", net.trunc())),
            Err(_) => Err(format!("{text:?} is not a CIDR, such as 10.244.0.0/16")),
        }
    }
}

impl fmt::Display for Cidr {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}
