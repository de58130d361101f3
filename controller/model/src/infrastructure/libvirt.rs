//! libvirt with QEMU: its settings, and what can be checked of them without a host.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::{
    checked_string,
    document::Fault,
    values::{AbsolutePath, HostName, Source},
};

use super::{Disk, Nic, Provider, Slot, Template, broken, each};

/// Begins the name of every volume that Slipway makes.
pub const VOLUME_PREFIX: &str = "slipway-";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Libvirt {
    /// Each is a zone. A machine with no zone goes on the first.
    pub hosts: Vec<Host>,
    /// For qemu+ssh URIs. By default, what /etc/ssh of the controller's machine says.
    pub ssh: Option<Ssh>,
    /// For qemu+tls URIs. By default, the files in /etc/pki of the controller's machine.
    pub tls: Option<Tls>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Host {
    /// The name of its zone.
    pub name: HostName,
    pub uri: Uri,
    /// The libvirt network of a NIC that names none. By default, `default`.
    pub network: Option<String>,
    /// In place of network: a Linux bridge of the host.
    pub switch: Option<String>,
    /// A CPU model of libvirt's. By default, the host's own CPU.
    pub cpu_model: Option<String>,
    /// Runs VMs without KVM, and many times slower.
    #[serde(default)]
    pub emulated: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Ssh {
    /// A private key with no passphrase.
    pub key: Source,
    /// The hosts' public keys, as in OpenSSH's known_hosts.
    pub known_hosts: Source,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Tls {
    pub ca: Source,
    /// The client's.
    pub certificate: Source,
    pub key: Source,
}

checked_string!(
    /// qemu:///system, qemu+ssh://USER@HOST/system or qemu+tls://HOST/system.
    Uri,
    |text| Parts::of(text).map(|_| text.into()).map_err(String::from)
);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transport {
    Unix,
    Ssh,
    Tls,
}

struct Parts<'a> {
    transport: Transport,
    host: Option<HostName>,
    socket: Option<&'a str>,
}

impl<'a> Parts<'a> {
    /// libvirt's URIs can also name a program to run and turn checks off, which a manifest must not. No error quotes
    /// the text, in case it has a password.
    fn of(text: &'a str) -> Result<Self, &'static str> {
        const SHAPE: &str = "expected qemu:///system, qemu+ssh://USER@HOST/system or qemu+tls://HOST/system";
        let (address, query) = text.split_once('?').map_or((text, None), |(address, query)| (address, Some(query)));
        let (scheme, authority) =
            address.strip_suffix("/system").and_then(|rest| rest.split_once("://")).ok_or(SHAPE)?;
        let transport = match (scheme, authority.is_empty()) {
            ("qemu" | "qemu+unix", true) => Transport::Unix,
            ("qemu+ssh", false) => Transport::Ssh,
            ("qemu" | "qemu+tls", false) => Transport::Tls,
            _ => return Err(SHAPE),
        };
        let is_socket = |path: &&str| path.parse::<AbsolutePath>().is_ok() && path.split('/').skip(1).all(is_word);
        let socket = query.map(|query| query.strip_prefix("socket=").filter(is_socket));
        let socket = socket.map(|path| path.ok_or("the only parameter that it may have is socket=PATH")).transpose()?;

        let (user, server) = authority.split_once('@').map_or((None, authority), |(user, rest)| (Some(user), rest));
        if user.is_some_and(|user| !is_word(user)) {
            return Err("expected a user's name before the @, and no password");
        }
        let has_port = |(_, port): &(&str, &str)| port.parse::<u16>().is_ok();
        let name = server.rsplit_once(':').filter(has_port).map_or(server, |(name, _)| name);
        let host = (transport != Transport::Unix).then(|| name.parse().or(Err("expected a host's name or address")));
        Ok(Self { transport, host: host.transpose()?, socket })
    }
}

fn is_word(text: &str) -> bool {
    !text.is_empty() && !text.starts_with('-') && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-.".contains(&b))
}

impl Uri {
    fn parts(&self) -> Parts<'_> {
        Parts::of(self.as_str()).expect("it was checked")
    }

    pub fn transport(&self) -> Transport {
        self.parts().transport
    }

    /// Which libvirt it leads to, by whatever transport and as whichever user.
    fn place(&self) -> String {
        let Parts { host, socket, .. } = self.parts();
        let host = host.map_or("the controller's machine".into(), |host| host.to_string());
        format!("{host}{}", socket.map(|socket| format!(", at {socket}")).unwrap_or_default())
    }
}

impl Libvirt {
    pub fn host(&self, zone: Option<&str>) -> Result<&Host, String> {
        self.hosts.iter().find(|host| zone.is_none_or(|zone| host.name.as_str() == zone)).ok_or_else(|| {
            let names = Vec::from_iter(self.hosts.iter().map(|host| host.name.as_str())).join(", ");
            format!("there is no host {:?} in the libvirt settings, only {names}", zone.unwrap_or_default())
        })
    }

    fn uses(&self, transport: Transport) -> bool {
        self.hosts.iter().any(|host| host.uri.transport() == transport)
    }
}

impl Provider for Libvirt {
    fn faults(&self) -> Vec<Fault> {
        let mut faults = broken([
            (self.hosts.is_empty(), "hosts", "give at least one"),
            (self.ssh.is_some() && !self.uses(Transport::Ssh), "ssh", "is for qemu+ssh URIs, and there is none"),
            (self.tls.is_some() && !self.uses(Transport::Tls), "tls", "is for qemu+tls URIs, and there is none"),
        ]);
        for (index, host) in self.hosts.iter().enumerate() {
            let earlier = &self.hosts[..index];
            let found = broken([
                (earlier.iter().any(|other| other.name == host.name), "name", "another host has this name"),
                (earlier.iter().any(|other| other.uri == host.uri), "uri", "another host has this URI"),
                (host.network.is_some() && host.switch.is_some(), "switch", ONE_NETWORK),
            ]);
            faults.extend(found.into_iter().map(|fault| fault.under(&format!("hosts[{index}]"))));
        }
        faults
    }

    fn template_faults(&self, template: &Template) -> Vec<Fault> {
        let (image, system) = (template.image.as_deref().unwrap_or_default(), template.system_disk.as_ref());
        let mut faults = broken([
            (image.is_empty(), "image", "libvirt needs the name of a volume that holds a cloud image"),
            (image.starts_with(VOLUME_PREFIX), "image", "names that begin with slipway- are for machines' own disks"),
            (template.cpus.is_none(), "cpus", "libvirt needs the number of CPUs"),
            (template.memory.is_none(), "memory", "libvirt needs the size of the memory"),
            (!template.flavors.is_empty(), "flavors", "libvirt has no flavours; give cpus and memory"),
            (template.key_pair.is_some(), "keyPair", "libvirt has no key pairs"),
            (template.placement.is_some(), "placement", "each libvirt host is a zone; give zone"),
            (template.spread.is_some(), "spread", "each libvirt host is a zone; give the pool several zones"),
            (template.folder.is_some(), "folder", "libvirt has no folders"),
            (template.iso_storage.is_some(), "isoStorage", "libvirt keeps the user data beside the system disk"),
            (!template.settings.is_empty(), "settings", "only an exec driver takes settings"),
            (system.is_some_and(|disk| disk.storage_cluster.is_some()), "systemDisk.storageCluster", NO_CLUSTERS),
        ]);
        let unknown = template.zone.as_deref().and_then(|zone| self.host(Some(zone)).err());
        faults.extend(unknown.map(|cause| Fault::new("zone", cause)));
        faults.extend(each("disks", &template.disks, disk_faults));
        faults
    }

    fn slot_faults(&self, slot: &Slot) -> Vec<Fault> {
        [each("nics", &slot.nics, nic_faults), each("persistentDisks", &slot.persistent_disks, disk_faults)].concat()
    }

    fn sources(&mut self) -> Vec<(String, &mut Source)> {
        let mut sources = Vec::new();
        if let Some(Ssh { key, known_hosts }) = &mut self.ssh {
            sources.extend([("ssh.key", key), ("ssh.knownHosts", known_hosts)]);
        }
        if let Some(Tls { ca, certificate, key }) = &mut self.tls {
            sources.extend([("tls.ca", ca), ("tls.certificate", certificate), ("tls.key", key)]);
        }
        sources.into_iter().map(|(field, source)| (field.into(), source)).collect()
    }

    /// Hosts come and go. [`Self::place_of`] holds each while it is in use.
    fn place(&self) -> String {
        "libvirt".into()
    }

    fn place_of(&self, zone: Option<&str>) -> Option<String> {
        self.host(zone).ok().map(|host| host.uri.place())
    }

    fn assigns_addresses(&self) -> bool {
        false
    }
}

const ONE_NETWORK: &str = "give network or switch, not both";
const NO_CLUSTERS: &str = "libvirt has no clusters of datastores; give storage, the name of a pool";

fn disk_faults(disk: &Disk) -> Vec<Fault> {
    broken([(disk.storage_cluster.is_some(), "storageCluster", NO_CLUSTERS)])
}

fn nic_faults(nic: &Nic) -> Vec<Fault> {
    let is_foreign = nic.address.zip(nic.gateway).is_some_and(|(own, gateway)| own.is_ipv4() != gateway.is_ipv4());
    broken([
        (nic.network_id.is_some(), "networkID", "libvirt takes a network by its name; give network"),
        (nic.network.is_some() && nic.switch.is_some(), "switch", ONE_NETWORK),
        (nic.address.is_some() && nic.prefix_length.is_none(), "prefixLength", "libvirt needs it with an address"),
        (is_foreign, "gateway", "is not of the address's IP version"),
    ])
}
