//! Alibaba Cloud: its settings, and what a manifest may ask of it.

use std::{collections::BTreeMap, net::Ipv4Addr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::{
    document::Fault,
    values::{Size, Source, Url},
};

use super::{Disk, Provider, Slot, Spread, Template, broken};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Alibaba {
    #[serde(rename = "accessKeyID")]
    pub access_key_id: Source,
    pub access_key_secret: Source,
    pub region: String,
    /// By product (`ecs`, `vpc` or `cs`), in place of its public one.
    #[serde(default)]
    pub endpoints: BTreeMap<String, Url>,
    pub ca: Option<Source>,
    #[serde(rename = "vpcID")]
    pub vpc_id: String,
    /// Those of each machine. ACK's node pools have their own.
    #[serde(default, rename = "securityGroupIDs")]
    pub security_group_ids: Vec<String>,
    /// The gateway that a zone's default route must lead to. By default, any Internet NAT gateway of the VPC.
    #[serde(rename = "natGatewayID")]
    pub nat_gateway_id: Option<String>,
    /// The gateway's address for new SNAT entries. By default, the one that the other zones leave by.
    pub egress_address: Option<Ipv4Addr>,
    /// Has ECS encrypt each new disk.
    #[serde(default)]
    pub encrypt_disks: bool,
    /// The key for encryptDisks. By default, the account's own for ECS.
    #[serde(rename = "kmsKeyID")]
    pub kms_key_id: Option<String>,
    /// For each new instance, disk and vSwitch.
    #[serde(default)]
    pub tags: BTreeMap<String, String>,
}

const UNUSED: &str = "the alibaba driver has no use for this";

const WHOLE: &str = "ECS takes a whole number of Gi";

fn is_whole(size: Size) -> bool {
    size.0 > 0 && size.0.is_multiple_of(GIB)
}

fn disk_faults(field: &str, disks: &[Disk]) -> Vec<Fault> {
    let of_one = |(index, disk): (usize, &Disk)| {
        let faults = broken([
            (!is_whole(disk.size), "size", WHOLE),
            (disk.storage_cluster.is_some(), "storageCluster", UNUSED),
            (disk.thin.is_some(), "thin", UNUSED),
        ]);
        faults.into_iter().map(move |fault| fault.under(&format!("{field}[{index}]")))
    };
    disks.iter().enumerate().flat_map(of_one).collect()
}

impl Provider for Alibaba {
    fn faults(&self) -> Vec<Fault> {
        let mut faults = broken([
            (!is_id(&self.region), "region", "expected a region's id, such as cn-hangzhou"),
            (!is_id(&self.vpc_id), "vpcID", "expected a VPC's id, such as vpc-bp1a2b3c"),
            (self.kms_key_id.is_some() && !self.encrypt_disks, "kmsKeyID", "it needs encryptDisks: true"),
        ]);
        for (name, url) in &self.endpoints {
            let (field, (scheme, _, path)) = (format!("endpoints.{name}"), url.parts());
            faults.extend(broken([
                (!Product::ALL.iter().any(|known| known.name() == name), &field, "expected ecs, vpc or cs"),
                (scheme != "https" || !path.is_empty(), &field, "expected https://HOST, with no path"),
            ]));
        }
        for key in self.tags.keys() {
            if ["aliyun", "acs:", "slipway.dev/"].iter().any(|start| key.starts_with(start)) {
                faults.push(Fault::new(format!("tags.{key}"), "aliyun, acs: and slipway.dev/ begin reserved keys"));
            }
        }
        faults
    }

    fn template_faults(&self, template: &Template) -> Vec<Fault> {
        let system = template.system_disk.clone().unwrap_or_default();
        let by_type = "the instance type decides this; use flavors";
        let mut faults = broken([
            (self.security_group_ids.is_empty(), "", "a machine needs securityGroupIDs in the alibaba settings"),
            (template.image.is_none(), "image", "give the name or the id of an image with cloud-init"),
            (template.flavors.is_empty(), "flavors", "give an instance type, such as ecs.g8i.xlarge"),
            (template.cpus.is_some(), "cpus", by_type),
            (template.memory.is_some(), "memory", by_type),
            (system.size.is_some_and(|size| !is_whole(size)), "systemDisk.size", WHOLE),
            (system.storage_cluster.is_some(), "systemDisk.storageCluster", UNUSED),
            (template.placement.is_some(), "placement", UNUSED),
            (template.folder.is_some(), "folder", UNUSED),
            (template.iso_storage.is_some(), "isoStorage", UNUSED),
            (template.spread == Some(Spread::Preferred), "spread", "a deployment set is strict; use required"),
            (!template.settings.is_empty(), "settings", UNUSED),
        ]);
        faults.extend(disk_faults("disks", &template.disks));
        faults
    }

    fn slot_faults(&self, slot: &Slot) -> Vec<Fault> {
        let name = slot.hostname.as_str();
        let is_bad = !(2..=64).contains(&name.len()) || name.contains("--");
        let mut faults = broken([(is_bad, "hostname", "ECS takes 2 to 64 characters, and no two hyphens in a row")]);
        for (index, nic) in slot.nics.iter().enumerate() {
            let by_dhcp = "the vSwitch gives this by DHCP; leave it out";
            let networks = nic.network.iter().chain(&nic.network_id).count();
            let of_nic = broken([
                (networks == 2, "networkID", "give either this or network"),
                (networks == 0 && index > 0, "network", "name the vSwitch of each NIC after the first"),
                (nic.address.is_some_and(|address| address.is_ipv6()), "address", "expected an IPv4 address"),
                (nic.switch.is_some(), "switch", "name the vSwitch in network"),
                (nic.prefix_length.is_some(), "prefixLength", by_dhcp),
                (nic.gateway.is_some(), "gateway", by_dhcp),
                (!nic.dns.is_empty(), "dns", by_dhcp),
            ]);
            faults.extend(of_nic.into_iter().map(|fault| fault.under(&format!("nics[{index}]"))));
        }
        faults.extend(disk_faults("persistentDisks", &slot.persistent_disks));
        faults
    }

    fn sources(&mut self) -> Vec<(String, &mut Source)> {
        let keys = [("accessKeyID", &mut self.access_key_id), ("accessKeySecret", &mut self.access_key_secret)];
        let all = keys.into_iter().chain(self.ca.as_mut().map(|ca| ("ca", ca)));
        all.map(|(field, source)| (field.into(), source)).collect()
    }

    fn place(&self) -> String {
        format!("{} in {}", self.vpc_id, self.region)
    }

    fn assigns_addresses(&self) -> bool {
        true
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Product {
    Ecs,
    Vpc,
    /// Container Service, which is ACK.
    Cs,
}

impl Product {
    pub const ALL: [Self; 3] = [Self::Ecs, Self::Vpc, Self::Cs];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ecs => "ecs",
            Self::Vpc => "vpc",
            Self::Cs => "cs",
        }
    }

    /// Of its API.
    pub fn version(self) -> &'static str {
        match self {
            Self::Ecs => "2014-05-26",
            Self::Vpc => "2016-04-28",
            Self::Cs => "2015-12-15",
        }
    }
}

/// Whether it can stand in a host name or a path as it is.
pub fn is_id(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

pub const GIB: u64 = 1 << 30;
