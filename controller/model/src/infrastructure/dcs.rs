//! Huawei DCS, also called FusionCompute: its settings, and what can be checked of them without the cloud.

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::{
    document::Fault,
    values::{AbsolutePath, Source, Url},
};

use super::{Disk, Nic, Provider, Slot, Template, broken, each};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Dcs {
    /// The API, which is on port 7443.
    pub endpoint: Url,
    pub user: String,
    pub password: Source,
    #[serde(default)]
    pub user_type: UserType,
    /// Its id or name. Needed if there are several.
    pub site: Option<String>,
    pub ca: Option<Source>,
    /// Needed to make machines.
    pub iso_share: Option<IsoShare>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum UserType {
    /// An account in DCS that is made for programs: an "interface interconnection user".
    #[default]
    Local,
    /// One from LDAP or Active Directory.
    Domain,
    /// An account in DCS that is made for people, such as admin.
    Portal,
}

/// A CIFS share for the ISOs that carry Ignition configs. The controller writes to it, and DCS reads from it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct IsoShare {
    /// As DCS reaches it: //HOST/SHARE.
    pub path: String,
    /// Where each controller has it mounted.
    pub directory: AbsolutePath,
    /// Whom DCS reads it as.
    pub user: Option<String>,
    pub password: Option<Source>,
}

impl IsoShare {
    fn faults(&self) -> Vec<Fault> {
        let is_name =
            |part: &str| !part.is_empty() && part.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-. ".contains(&b));
        let parts: Vec<_> = self.path.strip_prefix("//").unwrap_or_default().trim_end_matches('/').split('/').collect();
        // DCS takes 256 characters, and the file's name needs 54.
        let is_path = parts.len() > 1 && parts.into_iter().all(is_name) && self.path.len() <= 200;
        broken([
            (!is_path, "path", "expected //HOST/SHARE, in at most 200 letters, digits, spaces and _-."),
            (self.password.is_some() && self.user.is_none(), "user", "is needed with a password"),
        ])
    }
}

impl Provider for Dcs {
    fn faults(&self) -> Vec<Fault> {
        let is_user = !self.user.is_empty() && !self.user.chars().any(char::is_control);
        let mut faults = broken([(!is_user, "user", "expected the name of an account")]);
        faults.extend(self.iso_share.iter().flat_map(IsoShare::faults).map(|fault| fault.under("isoShare")));
        faults
    }

    fn template_faults(&self, template: &Template) -> Vec<Fault> {
        let system = template.system_disk.clone().unwrap_or_default();
        let mut faults = broken([
            (template.image.as_deref().is_none_or(str::is_empty), "image", "dcs needs the name of a VM template"),
            (template.cpus.is_none(), "cpus", "dcs needs the number of CPUs"),
            (template.memory.is_none(), "memory", "dcs needs the size of the memory"),
            (!template.flavors.is_empty(), "flavors", "dcs has no flavours; give cpus and memory"),
            (template.key_pair.is_some(), "keyPair", "dcs has no key pairs"),
            (!template.settings.is_empty(), "settings", "only an exec driver takes settings"),
            (system.storage.is_some() && system.storage_cluster.is_some(), "systemDisk.storageCluster", ONE_STORAGE),
        ]);
        faults.extend(each("disks", &template.disks, disk_faults));
        faults
    }

    fn slot_faults(&self, slot: &Slot) -> Vec<Fault> {
        [each("nics", &slot.nics, nic_faults), each("persistentDisks", &slot.persistent_disks, disk_faults)].concat()
    }

    fn sources(&mut self) -> Vec<(String, &mut Source)> {
        let shared = self.iso_share.as_mut().and_then(|share| share.password.as_mut());
        let all = [("password", Some(&mut self.password)), ("ca", self.ca.as_mut()), ("isoShare.password", shared)];
        all.into_iter().filter_map(|(field, source)| Some((field.into(), source?))).collect()
    }

    fn place(&self) -> String {
        let site = self.site.as_ref().map(|site| format!(", site {site}")).unwrap_or_default();
        format!("DCS at {}{site}", self.endpoint)
    }

    fn assigns_addresses(&self) -> bool {
        false
    }
}

const ONE_STORAGE: &str = "give storage or storageCluster, not both";

fn disk_faults(disk: &Disk) -> Vec<Fault> {
    broken([(disk.storage.is_some() && disk.storage_cluster.is_some(), "storageCluster", ONE_STORAGE)])
}

fn nic_faults(nic: &Nic) -> Vec<Fault> {
    let Some(address) = nic.address else { return Vec::new() };
    let is_too_long = nic.prefix_length.is_some_and(|length| IpNet::new(address, length).is_err());
    let is_foreign = nic.gateway.is_some_and(|gateway| gateway.is_ipv4() != address.is_ipv4());
    broken([
        (nic.prefix_length.is_none(), "prefixLength", "dcs needs it with an address"),
        (is_too_long, "prefixLength", "is longer than the address"),
        (is_foreign, "gateway", "is not of the address's IP version"),
    ])
}
