//! The machine's name, its DNS servers and its static addresses.

use std::{fmt, net::IpAddr};

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    checked_string,
    document::Fault,
    facts::Nic,
    values::{HostName, NodeName},
    written_as_text,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Hostname {
    pub name: NodeName,
}

/// All of Slipway's network settings on a node. A change that cuts the agent off from the broker is rolled back.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Network {
    pub dns: Option<Dns>,
    pub interfaces: Vec<Interface>,
}

/// The machine's resolver.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Dns {
    /// One to three addresses.
    pub servers: Vec<IpAddr>,
    #[serde(default)]
    pub search: Vec<HostName>,
}

checked_string!(
    /// A NIC, by its name or its MAC address.
    NicName,
    |text| {
        let is_octet = |part: &str| part.len() == 2 && part.bytes().all(|b| b.is_ascii_hexdigit());
        let is_name = (1..=15).contains(&text.len())
            && text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-".contains(&b));
        match text.split([':', '-']).collect::<Vec<_>>() {
            parts if parts.len() == 6 && parts.iter().all(|part| is_octet(part)) => Ok(parts.join(":").to_lowercase()),
            _ if is_name => Ok(text.into()),
            _ => Err(format!("{text:?} is neither a NIC's name nor a MAC address")),
        }
    }
);

impl NicName {
    pub fn is_mac(&self) -> bool {
        self.0.contains(':')
    }

    /// A bridge, a bond or a VLAN shares its MAC address with its port, so an address can fit several.
    pub fn among<'a>(&self, nics: &'a [Nic]) -> Result<&'a Nic, String> {
        match nics.iter().filter(|nic| nic.name == self.0 || nic.mac == self.0).collect::<Vec<_>>()[..] {
            [nic] => Ok(nic),
            [] => {
                let known: Vec<String> = nics.iter().map(|nic| format!("{} ({})", nic.name, nic.mac)).collect();
                Err(format!("there is no NIC {self}; there are {}", known.join(", ")))
            }
            _ => Err(format!("several NICs have the address {self}; give one's name")),
        }
    }
}

/// An address with the prefix length of its subnet.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StaticAddress(pub IpNet);

written_as_text!(StaticAddress, "string", "An address with its prefix length, such as 192.0.2.10/24.");

impl std::str::FromStr for StaticAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_host = |net: &IpNet| {
            let (address, is_tiny) = (net.addr(), net.max_prefix_len() - net.prefix_len() < 2);
            let is_edge = address == net.network() || (address.is_ipv4() && address == net.broadcast());
            !(address.is_multicast() || address.is_loopback() || address.is_unspecified()) && (is_tiny || !is_edge)
        };
        let address = text.trim().parse().ok().filter(is_host).map(Self);
        address
            .ok_or_else(|| format!("{text:?} is not a machine's address with its prefix length, such as 192.0.2.10/24"))
    }
}

impl fmt::Display for StaticAddress {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// An extra NIC: one that does not carry the default route.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Interface {
    pub nic: NicName,
    pub addresses: Vec<StaticAddress>,
    pub mtu: Option<u16>,
}

impl Network {
    /// What would fail on any machine.
    pub fn faults(&self) -> Vec<Fault> {
        let mut faults = Vec::new();
        if self.dns.as_ref().is_some_and(|dns| !(1..=3).contains(&dns.servers.len())) {
            faults.push(Fault::new("dns.servers", "give one to three, since a resolver uses no more"));
        }
        for (index, interface) in self.interfaces.iter().enumerate() {
            let mut fault =
                |field: &str, cause: &str| faults.push(Fault::new(format!("interfaces[{index}].{field}"), cause));
            if self.interfaces[..index].iter().any(|earlier| earlier.nic == interface.nic) {
                fault("nic", "this NIC is given twice");
            }
            if interface.addresses.is_empty() {
                fault("addresses", "give at least one");
            }
            if interface.mtu.is_some_and(|mtu| mtu < 1280) {
                fault("mtu", "expected at least 1280");
            }
        }
        faults
    }
}

impl fmt::Display for Hostname {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "host name {}", self.name)
    }
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("network settings")
    }
}
