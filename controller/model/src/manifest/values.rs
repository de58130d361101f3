//! The small values of a manifest, each checked as it is read.

use std::{collections::BTreeMap, fmt, str::FromStr};

use ipnet::IpNet;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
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

/// One network, or an IPv4 and an IPv6 one. Written as a list, or with a comma as kubeadm writes it.
#[derive(Clone, Debug, PartialEq)]
pub struct Cidrs(Vec<Cidr>);

impl Cidrs {
    pub fn iter(&self) -> impl Iterator<Item = Cidr> {
        self.0.iter().copied()
    }

    /// The one whose family the control plane uses.
    pub fn first(&self) -> Cidr {
        self.0[0]
    }

    pub fn of_family(&self, other: IpNet) -> Option<Cidr> {
        self.iter().find(|cidr| cidr.0.addr().is_ipv4() == other.addr().is_ipv4())
    }
}

impl FromStr for Cidrs {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let all = text.split(',').map(str::parse).collect::<Result<Vec<Cidr>, _>>()?;
        match all[..] {
            [_] => Ok(Self(all)),
            [first, second] if first.0.addr().is_ipv4() != second.0.addr().is_ipv4() => Ok(Self(all)),
            _ => Err("expected one network, or an IPv4 and an IPv6 one".into()),
        }
    }
}

impl fmt::Display for Cidrs {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.iter().map(|cidr| cidr.to_string()).collect::<Vec<_>>().join(","))
    }
}

impl Serialize for Cidrs {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Cidrs {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "expected a CIDR such as 10.244.0.0/16, or a list of two")]
        enum Spelling {
            Text(String),
            List(Vec<String>),
        }
        match Spelling::deserialize(deserializer)? {
            Spelling::Text(text) => text.parse(),
            Spelling::List(list) => list.join(",").parse(),
        }
        .map_err(de::Error::custom)
    }
}

impl schemars::JsonSchema for Cidrs {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Cidrs".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        let description = "One network, or an IPv4 and an IPv6 one.";
        schemars::json_schema!({"type": ["string", "array"], "items": {"type": "string"}, "description": description})
    }
}

checked_string!(
    /// An image's name: `registry.k8s.io/pause:3.10`.
    ImageName,
    |text| match text.parse::<oci_spec::distribution::Reference>() {
        Ok(_) => Ok(text.into()),
        Err(_) => Err(format!("{text:?} is not an image's name, such as registry.k8s.io/pause:3.10")),
    }
);

checked_string!(
    /// A name, a suffix such as `.example.org`, an address or a network.
    NoProxyEntry,
    |text| match !text.is_empty() && text.bytes().all(|b| b.is_ascii_alphanumeric() || b".-_:/*[]".contains(&b)) {
        true => Ok(text.into()),
        false => Err(format!("{text:?} is not one name, suffix, address or network; give several as a list")),
    }
);

/// So many of a pool's nodes, or such a part of them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Share {
    Count(u16),
    Percent(u8),
}

slipway_messages::written_as_text!(Share, ["integer", "string"], "A number of nodes, or a part of them such as 25%.");

impl Share {
    /// Rounded down, but never to none.
    pub fn of(self, replicas: u16) -> usize {
        match self {
            Self::Count(count) => count.into(),
            Self::Percent(percent) => (usize::from(replicas) * usize::from(percent) / 100).max(1),
        }
    }
}

impl Default for Share {
    fn default() -> Self {
        Self::Count(1)
    }
}

impl std::str::FromStr for Share {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match (text.parse(), text.strip_suffix('%').map(|number| number.trim_end().parse())) {
            (Ok(count @ 1..), _) => Ok(Self::Count(count)),
            (_, Some(Ok(percent @ 1..=100))) => Ok(Self::Percent(percent)),
            _ => Err(format!("{text:?} is neither a number of nodes from 1 to 65535 nor a part from 1% to 100%")),
        }
    }
}

impl std::fmt::Display for Share {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Count(count) => write!(f, "{count}"),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}
