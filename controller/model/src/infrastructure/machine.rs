//! What a machine is made of. The comments are also the descriptions in the manifest's JSON Schema.

use std::{collections::BTreeMap, fmt, net::IpAddr, num::NonZeroU16};

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::{
    command::{DiskSelector, Format, MountOption},
    first_boot,
    values::{MountPath, Name, NodeName, Secret, Size, digest},
};
use uuid::Uuid;

/// What the machines of a pool have in common. A driver refuses the fields that it has no use for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Template {
    /// The name of an image, or of a VM template.
    pub image: Option<String>,
    /// Flavours or instance types, in order of preference.
    pub flavors: Vec<String>,
    pub cpus: Option<NonZeroU16>,
    pub memory: Option<Size>,
    /// For a pool that lists no zones.
    pub zone: Option<String>,
    pub system_disk: Option<SystemDisk>,
    /// Made and deleted with each machine.
    pub disks: Vec<Disk>,
    /// The name of an SSH key pair in the cloud.
    pub key_pair: Option<String>,
    /// The host, or the cluster of hosts, that it runs on.
    pub placement: Option<String>,
    pub folder: Option<String>,
    /// The datastore for the ISO that carries its Ignition config.
    pub iso_storage: Option<String>,
    /// Keeps the pool's machines on different hosts.
    pub spread: Option<Spread>,
    /// Given to an `exec` driver as they are.
    pub settings: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Spread {
    Required,
    Preferred,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct SystemDisk {
    /// By default, the image's.
    pub size: Option<Size>,
    /// A volume type, or a datastore.
    pub storage: Option<String>,
    /// In place of storage: a cluster of datastores.
    pub storage_cluster: Option<String>,
}

/// A data disk, and the volume on it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Disk {
    pub mount_path: MountPath,
    pub format: Format,
    pub size: Size,
    /// A volume type, or a datastore.
    pub storage: Option<String>,
    /// In place of storage: a cluster of datastores.
    pub storage_cluster: Option<String>,
    pub thin: Option<bool>,
    #[serde(default)]
    pub mkfs_options: Vec<String>,
    #[serde(default)]
    pub mount_options: Vec<MountOption>,
}

/// A place for one machine at a time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Slot {
    /// Also the node's name.
    pub hostname: NodeName,
    /// Kubernetes uses the address of the first.
    #[serde(default)]
    pub nics: Vec<Nic>,
    /// They pass from each machine of the slot to the next.
    #[serde(default)]
    pub persistent_disks: Vec<Disk>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Nic {
    /// The name of a subnet or port group. In a zone, the first NIC's is by default the zone's subnet for nodes.
    pub network: Option<String>,
    /// In place of network: its id or URN.
    #[serde(rename = "networkID")]
    pub network_id: Option<String>,
    /// The virtual switch that has the port group.
    pub switch: Option<String>,
    pub address: Option<IpAddr>,
    pub prefix_length: Option<u8>,
    pub gateway: Option<IpAddr>,
    pub dns: Vec<IpAddr>,
}

/// The cluster that a thing was made for, as `NAME-` and eight digits of its UID. A later cluster of the same name is
/// another owner.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Owner(String);

impl Owner {
    pub fn new(cluster: &Name, uid: Uuid) -> Self {
        let name = cluster.as_str();
        Self(format!("{}-{:08x}", name[..name.len().min(20)].trim_end_matches('-'), uid.as_fields().0))
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// One VM, as it was ordered. None of this changes while it lives.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Machine {
    /// Stored before the VM is asked for.
    pub id: Uuid,
    pub owner: Owner,
    /// `control-plane`, or a pool of workers.
    pub pool: String,
    pub template: Template,
    pub slot: Slot,
    /// One of the cluster's zones, or the template's.
    pub zone: Option<String>,
    /// The node range of that zone, if the cluster lists it.
    pub subnet: Option<IpNet>,
    /// What the network must route to it, for pods in other zones to reach its own.
    pub pod_ranges: Vec<IpNet>,
}

impl Machine {
    /// What the VM is called, and found by. At most 49 lower-case letters, digits and hyphens.
    pub fn name(&self) -> String {
        format!("{}-{:08x}", label(self.slot.hostname.as_str(), 40), self.id.as_fields().0)
    }

    /// What a persistent disk is called, and found by: the same for each machine of the slot. At most 62 characters.
    pub fn disk_name(&self, disk: &Disk) -> String {
        let (hostname, path) = (self.slot.hostname.as_str(), disk.mount_path.as_str());
        format!("{}-{}-{}", self.owner, label(hostname, 23), &digest(&(hostname, path))[..8])
    }

    /// User data that sets the host name, and runs `join` at the first boot.
    pub fn cloud_config(&self, join: &Secret) -> String {
        let name = serde_json::json!(self.slot.hostname);
        format!("{}fqdn: {name}\nprefer_fqdn_over_hostname: true\n", first_boot::cloud_config(join.expose()))
    }

    /// The same, for Ignition 3.0. A driver may add to it.
    pub fn ignition(&self, join: &Secret) -> serde_json::Value {
        let mut config: serde_json::Value =
            serde_json::from_str(&first_boot::ignition(join.expose())).expect("it was written as JSON");
        let source = format!("data:,{}%0A", self.slot.hostname);
        let file = serde_json::json!({"path": "/etc/hostname", "mode": 0o644, "overwrite": true, "contents": {"source": source}});
        config["storage"]["files"].as_array_mut().expect("it has the script").push(file);
        config
    }
}

fn label(name: &str, most: usize) -> String {
    name[..name.len().min(most)].replace('.', "-").trim_end_matches('-').into()
}

/// A VM as the infrastructure sees it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Found {
    #[serde(rename = "providerID")]
    pub provider_id: String,
    pub power: Power,
    /// Where it really is, which is not always where it was asked for.
    pub zone: Option<String>,
    /// That of its first NIC.
    pub address: Option<IpAddr>,
    /// The persistent disks that are attached, by their mount paths.
    #[serde(default)]
    pub attached: Vec<MountPath>,
    /// How the guest tells each data disk, persistent or not. One that is left out is told by its size.
    #[serde(default)]
    pub disks: BTreeMap<MountPath, DiskSelector>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Power {
    Running,
    /// Or failed, so that it runs nothing and can be deleted.
    Stopped,
    /// It is being made, started, stopped or deleted.
    Changing,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Balancer {
    pub owner: Owner,
    /// The one that it listens on. The backends listen on 6443.
    pub port: u16,
    pub backends: Vec<IpAddr>,
}
