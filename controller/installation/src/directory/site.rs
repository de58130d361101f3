//! Where an installation's brokers and controllers are.

use std::net::{IpAddr, Ipv4Addr};

use serde::{Deserialize, Serialize};
use slipway_messages::values::{HostName, Url};

const PORT: u16 = 4222;

#[derive(clap::Args, Default, PartialEq)]
pub struct SiteFlags {
    /// A name or address at which nodes reach this machine; may be repeated [default: this machine only]
    #[arg(long, value_name = "HOST")]
    advertise: Vec<HostName>,
    /// Three or five machines that each run a broker and a controller; this one comes first
    #[arg(long, value_name = "HOST,HOST,HOST", value_delimiter = ',')]
    servers: Vec<HostName>,
    /// The broker's port [default: 4222]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    port: Option<u16>,
    /// The port on which the controller serves the agent and bundles [default: one more than --port]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    https_port: Option<u16>,
    /// The port on which the brokers reach each other [default: two more than --port]
    #[arg(long, requires = "servers", value_parser = clap::value_parser!(u16).range(1..))]
    route_port: Option<u16>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Site {
    /// With several servers, these are names that lead to all of them.
    advertised: Vec<HostName>,
    /// None, or this machine and then the others.
    pub servers: Vec<HostName>,
    pub port: u16,
    pub https_port: u16,
    pub route_port: Option<u16>,
}

fn loopback() -> HostName {
    Ipv4Addr::LOCALHOST.to_string().parse().expect("an address")
}

fn is_loopback(host: &HostName) -> bool {
    host.as_str() == "localhost" || host.address().is_some_and(|address| address.is_loopback())
}

impl SiteFlags {
    pub fn has_address(&self) -> bool {
        !(self.advertise.is_empty() && self.servers.is_empty())
    }

    pub fn site(self) -> Result<Site, &'static str> {
        let (mut advertise, servers, port) = (self.advertise, self.servers, self.port.unwrap_or(PORT));
        let after = |given: Option<u16>, step| given.or(port.checked_add(step)).ok_or("--port is too high");
        let https_port = after(self.https_port, 1)?;
        let route_port = (!servers.is_empty()).then(|| after(self.route_port, 2)).transpose()?;
        if https_port == port || [Some(port), Some(https_port)].contains(&route_port) {
            return Err("--port, --https-port and --route-port must differ");
        }
        let distinct = servers.iter().collect::<std::collections::BTreeSet<_>>().len();
        if distinct != servers.len() || ![0, 3, 5].contains(&distinct) {
            return Err("--servers takes three or five different hosts, so that a majority outlives a failure");
        }
        if advertise.is_empty() && servers.is_empty() {
            advertise.push(loopback());
        }
        Ok(Site { advertised: advertise, servers, port, https_port, route_port })
    }
}

impl Site {
    /// Makes this the site as another of its servers sees it.
    pub fn become_server(&mut self, own: &HostName) -> Result<(), String> {
        let place = self.servers.iter().position(|server| server == own);
        let place = place.ok_or_else(|| format!("{own} is not one of the installation's --servers"))?;
        self.servers.rotate_left(place);
        Ok(())
    }

    pub fn replicas(&self) -> usize {
        self.servers.len().max(1)
    }

    fn urls<'a>(&self, hosts: impl IntoIterator<Item = &'a HostName>) -> Vec<String> {
        hosts.into_iter().map(|host| format!("tls://{}", host.with_port(self.port))).collect()
    }

    /// For nodes. The list is the same on each server.
    pub fn brokers(&self) -> Vec<String> {
        match self.servers.is_empty() {
            true => self.urls(&self.advertised),
            false => self.urls(self.servers.iter().collect::<std::collections::BTreeSet<_>>()),
        }
    }

    /// For programs on this machine, with its own broker first.
    pub fn own_brokers(&self) -> Vec<String> {
        let own = self.servers.first().filter(|server| server.address().is_some() && is_loopback(server));
        self.urls([own.unwrap_or(&loopback())].into_iter().chain(self.servers.iter().skip(1)))
    }

    pub fn https_of(&self, host: &HostName) -> Url {
        format!("https://{}", host.with_port(self.https_port)).parse().expect("a checked host and a port")
    }

    pub fn https(&self) -> Url {
        self.https_of(self.advertised.first().unwrap_or_else(|| &self.servers[0]))
    }

    pub fn own_names(&self) -> Vec<String> {
        let names = self.advertised.iter().chain(self.servers.first()).map(ToString::to_string);
        names.chain([loopback().to_string(), "localhost".into()]).collect()
    }

    /// The address to listen on, if nothing is to be reached from other machines.
    pub fn loopback_only(&self) -> Option<IpAddr> {
        let own = self.servers.first().or(self.advertised.first()).and_then(HostName::address);
        self.advertised.iter().chain(&self.servers).all(is_loopback).then(|| own.unwrap_or(Ipv4Addr::LOCALHOST.into()))
    }
}
