//! What any host knows of the whole Proxmox cluster, without asking the others.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use slipway_messages::{Problem, values::printable};

use super::api::{Api, host_path};

#[derive(Default)]
pub struct Overview {
    pub hosts: Vec<Host>,
    pub vms: Vec<Listed>,
    /// One for each host that has it.
    pub storages: Vec<Storage>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Entry {
    Node(Host),
    Qemu(Listed),
    Storage(Storage),
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
pub struct Host {
    #[serde(rename = "node")]
    pub name: String,
    status: String,
    #[serde(default)]
    mem: u64,
    #[serde(default)]
    maxmem: u64,
}

/// The id, host and tags are current. The name and `template` come from statistics, which lag by seconds and lapse
/// when the host is down. So does the power, which is therefore not read here.
#[derive(Clone, Deserialize)]
pub struct Listed {
    #[serde(rename = "vmid")]
    pub id: u32,
    #[serde(rename = "node")]
    pub host: String,
    pub name: Option<String>,
    #[serde(default, deserialize_with = "flag")]
    pub template: bool,
    #[serde(default)]
    tags: String,
    pub hastate: Option<String>,
}

#[derive(Deserialize)]
pub struct Storage {
    #[serde(rename = "storage")]
    pub id: String,
    #[serde(rename = "node")]
    pub host: String,
    status: String,
    #[serde(default)]
    pub plugintype: String,
    #[serde(default)]
    content: String,
    #[serde(default, deserialize_with = "flag")]
    pub shared: bool,
}

/// The schema calls it a boolean, and Perl writes 0 or 1.
fn flag<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    Value::deserialize(deserializer).map(|value| is_set(&value))
}

pub fn is_set(value: &Value) -> bool {
    *value == 1 || *value == true || *value == "1"
}

impl Overview {
    pub fn read(api: &Api) -> Result<Self> {
        let mut overview = Self::default();
        for entry in api.get::<Vec<Entry>>("/cluster/resources", &[])? {
            match entry {
                Entry::Node(host) => overview.hosts.push(host),
                Entry::Qemu(vm) => overview.vms.push(vm),
                Entry::Storage(storage) => overview.storages.push(storage),
                Entry::Other => {}
            }
        }
        overview.hosts.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(overview)
    }

    /// In any letter case, since a zone's name has only the lower.
    pub fn host(&self, name: &str) -> Result<&Host> {
        self.hosts.iter().find(|host| host.name.eq_ignore_ascii_case(name)).with_context(|| {
            let names: Vec<_> = self.hosts.iter().map(|host| printable(&host.name)).collect();
            format!("Proxmox has no host {}; it has {}", printable(name), names.join(", "))
        })
    }

    pub fn check_online(&self, name: &str) -> Result<()> {
        let host = self.host(name)?;
        ensure!(host.status == "online", "the host {} is {}", printable(name), printable(&host.status));
        Ok(())
    }

    pub fn is_online(&self, name: &str) -> bool {
        self.check_online(name).is_ok()
    }

    pub fn is_shared(&self, storage: &str) -> bool {
        self.storages.iter().any(|known| known.id == storage && known.shared)
    }

    pub fn is_usable(&self, storage: &Storage) -> bool {
        storage.status == "available" && self.is_online(&storage.host)
    }

    /// The storage as that host has it, if it can take this content now.
    pub fn storage(&self, host: &str, id: &str, content: &str) -> Result<&Storage> {
        let (found, id) = (self.storages.iter().find(|known| known.id == id && known.host == host), printable(id));
        let storage = found.with_context(|| format!("it has no storage {id}"))?;
        ensure!(storage.takes(content), "the storage {id} does not take the content `{content}`");
        ensure!(self.is_usable(storage), "the storage {id} is not available");
        Ok(storage)
    }
}

/// A host that is cut off from the others still answers. It lists what it last knew, and calls a VM stopped that
/// they have since started elsewhere.
pub fn check_quorum(api: &Api) -> Result<()> {
    let members: Vec<Value> = api.get("/cluster/status", &[])?;
    ensure!(
        members.iter().all(|entry| entry["type"] != "cluster" || is_set(&entry["quorate"])),
        Problem::new("the Proxmox host that answers has no quorum, so what it says of a VM may be out of date")
            .help("see `pvecm status` there")
    );
    Ok(())
}

impl Host {
    pub fn free_memory(&self) -> u64 {
        self.maxmem.saturating_sub(self.mem)
    }
}

impl Listed {
    pub fn path(&self) -> String {
        format!("{}/qemu/{}", host_path(&self.host), self.id)
    }

    pub fn has_tag(&self, tag: &str) -> bool {
        self.tags.split([';', ',', ' ']).any(|given| given == tag)
    }
}

impl Storage {
    pub fn takes(&self, content: &str) -> bool {
        self.content.split(',').any(|given| given == content)
    }
}
