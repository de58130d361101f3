//! Proxmox VE: its settings, and what can be checked of them without the server.

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::{
    document::Fault,
    values::{Size, Source, Url},
};

use super::{Disk, Nic, Provider, Slot, Template, broken, each};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Proxmox {
    /// Any host of the Proxmox cluster: https://HOST:8006.
    pub endpoint: Url,
    /// Other hosts of it, for when that one cannot be reached.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fallback_endpoints: Vec<Url>,
    /// The API token: USER@REALM!NAME.
    #[serde(rename = "tokenID")]
    pub token_id: String,
    pub token_secret: Source,
    /// The only CA to trust. A Proxmox cluster has its own in /etc/pve/pve-root-ca.pem.
    pub ca: Option<Source>,
    /// The resource pool for new VMs.
    pub pool: Option<String>,
}

impl Provider for Proxmox {
    fn faults(&self) -> Vec<Fault> {
        let is_pool = |pool: &str| pool.split('/').all(is_name);
        let mut faults = Vec::from_iter(endpoint_fault("endpoint", &self.endpoint));
        let others = self.fallback_endpoints.iter().enumerate();
        faults.extend(others.filter_map(|(index, url)| endpoint_fault(&format!("fallbackEndpoints[{index}]"), url)));
        faults.extend(broken([
            (!is_token_id(&self.token_id), "tokenID", "expected USER@REALM!NAME, without the secret"),
            (!self.pool.as_deref().is_none_or(is_pool), "pool", "expected the name of a resource pool"),
        ]));
        faults
    }

    fn template_faults(&self, template: &Template) -> Vec<Fault> {
        let system = template.system_disk.clone().unwrap_or_default();
        let is_elsewhere = template.zone.is_some() && template.placement.is_some();
        let mut faults = broken([
            (template.image.as_deref().is_none_or(str::is_empty), "image", "proxmox needs the name of a VM template"),
            (!template.flavors.is_empty(), "flavors", "proxmox has no flavours; give cpus and memory"),
            (template.memory.is_some_and(|size| size.0 < 16 << 20), "memory", "must be at least 16Mi"),
            (template.key_pair.is_some(), "keyPair", "proxmox has no key pairs"),
            (is_elsewhere, "placement", "give zone or placement, not both; each names a host"),
            (template.folder.is_some(), "folder", "proxmox has no folders; its settings take a resource pool"),
            (template.iso_storage.is_none(), "isoStorage", "proxmox needs a storage for the ISO with the user data"),
            (is_malformed(&template.iso_storage), "isoStorage", STORAGE),
            (!template.settings.is_empty(), "settings", "only an exec driver takes settings"),
            (is_fractional(system.size), "systemDisk.size", WHOLE),
            (is_malformed(&system.storage), "systemDisk.storage", STORAGE),
            (system.storage_cluster.is_some(), "systemDisk.storageCluster", NO_CLUSTERS),
            (template.disks.len() > 7, "disks", "proxmox takes at most 7"),
        ]);
        faults.extend(each("disks", &template.disks, disk_faults));
        faults
    }

    fn slot_faults(&self, slot: &Slot) -> Vec<Fault> {
        // With the template's 7 and a system disk, that fills the 16 places of the virtio bus.
        let counts = broken([
            (slot.persistent_disks.len() > 8, "persistentDisks", "proxmox takes at most 8"),
            (slot.nics.len() > 32, "nics", "proxmox takes at most 32"),
        ]);
        let disks = each("persistentDisks", &slot.persistent_disks, persistent_disk_faults);
        [counts, each("nics", &slot.nics, nic_faults), disks].concat()
    }

    fn sources(&mut self) -> Vec<(String, &mut Source)> {
        let all = [("tokenSecret", Some(&mut self.token_secret)), ("ca", self.ca.as_mut())];
        all.into_iter().filter_map(|(field, source)| Some((field.into(), source?))).collect()
    }

    fn place(&self) -> String {
        format!("Proxmox VE at {}", self.endpoint)
    }

    fn assigns_addresses(&self) -> bool {
        false
    }
}

const STORAGE: &str = "expected the ID of a storage";
const WHOLE: &str = "proxmox needs whole Gi";
const NO_CLUSTERS: &str = "proxmox has no clusters of storage; give storage";

fn endpoint_fault(field: &str, url: &Url) -> Option<Fault> {
    match url.parts() {
        ("https", _, path) if !path.contains("api2") => None,
        ("https", ..) => Some(Fault::new(field, "expected https://HOST:8006, without /api2/json")),
        _ => Some(Fault::new(field, "expected https, since the token would be sent unencrypted")),
    }
}

/// Such names go into Proxmox's option strings, which have no way to escape a comma.
fn is_name(text: &str) -> bool {
    text.bytes().any(|b| b != b'.') && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b))
}

fn is_malformed(name: &Option<String>) -> bool {
    !name.as_deref().is_none_or(is_name)
}

fn is_fractional(size: Option<Size>) -> bool {
    size.is_some_and(|size| size.0 == 0 || size.0.trailing_zeros() < 30)
}

fn is_token_id(text: &str) -> bool {
    let Some((account, name)) = text.rsplit_once('!') else { return false };
    let Some((user, realm)) = account.rsplit_once('@') else { return false };
    !user.is_empty()
        && !user.starts_with("PVEAPIToken=")
        && user.bytes().all(|b| b.is_ascii_graphic())
        && is_name(realm)
        && is_name(name)
}

fn disk_faults(disk: &Disk) -> Vec<Fault> {
    broken([
        (is_fractional(Some(disk.size)), "size", WHOLE),
        (is_malformed(&disk.storage), "storage", STORAGE),
        (disk.storage_cluster.is_some(), "storageCluster", NO_CLUSTERS),
        (disk.thin.is_some(), "thin", "in proxmox the storage decides that"),
    ])
}

fn persistent_disk_faults(disk: &Disk) -> Vec<Fault> {
    let lacking = broken([(disk.storage.is_none(), "storage", "proxmox needs it, to find the disk again")]);
    [disk_faults(disk), lacking].concat()
}

fn nic_faults(nic: &Nic) -> Vec<Fault> {
    let sized = nic.address.zip(nic.prefix_length);
    let is_foreign = nic.address.zip(nic.gateway).is_some_and(|(own, gateway)| own.is_ipv4() != gateway.is_ipv4());
    broken([
        (is_malformed(&nic.network), "network", "expected the name of a bridge or a VNet"),
        (nic.network_id.is_some(), "networkID", "proxmox knows a bridge or a VNet by its name; give network"),
        (nic.switch.is_some(), "switch", "proxmox has no switches; give the bridge as network"),
        (nic.address.is_some() && sized.is_none(), "prefixLength", "proxmox needs it with an address"),
        (sized.is_some_and(|(own, bits)| IpNet::new(own, bits).is_err()), "prefixLength", "is longer than the address"),
        (is_foreign, "gateway", "is not of the address's IP version"),
    ])
}
