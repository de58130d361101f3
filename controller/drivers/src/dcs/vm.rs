//! A VM or a template, as DCS describes it.

use std::net::IpAddr;

use anyhow::{Context, Result, bail};
use reqwest::Method;
use serde::Deserialize;
use serde_json::Value;
use slipway_messages::Problem;
use slipway_model::infrastructure::{Machine, Power};

use super::{
    api::{Api, PATIENCE},
    inventory::{at_most_one, only},
};
use crate::http;

/// The bus of each disk that Slipway adds. Each bus numbers its own places from 1.
pub const BUS: &str = "VIRTIO";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Vm {
    pub urn: String,
    pub uri: String,
    pub name: String,
    pub status: String,
    pub group: Option<String>,
    pub cluster_urn: Option<String>,
    pub cluster_name: Option<String>,
    pub cd_rom_status: Option<String>,
    #[serde(default)]
    pub vm_config: Devices,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Devices {
    pub disks: Vec<Drive>,
    nics: Vec<Port>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Drive {
    pub sequence_num: usize,
    pub pci_type: Option<String>,
    #[serde(default)]
    pub volume_urn: String,
    #[serde(default, rename = "quantityGB")]
    pub gibibytes: u64,
    #[serde(default)]
    pub datastore_urn: String,
    #[serde(default)]
    pub is_thin: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Port {
    sequence_num: i64,
    pub name: Option<String>,
    pub port_group_urn: String,
    pub mac: String,
    pub virt_io: Option<u8>,
    ip: String,
}

impl Vm {
    pub fn list(api: &Api, is_template: bool, filter: (&str, &str)) -> Result<Vec<Self>> {
        let query = [filter, ("isTemplate", if is_template { "true" } else { "false" }), ("detail", "2")];
        api.pages(&api.site("vms")?, "vms", &query)
    }

    pub fn template(api: &Api, name: &str) -> Result<Self> {
        only("VM template", name, Self::list(api, true, ("name", name))?, |vm| vm.name == name)
    }

    pub fn find(api: &Api, machine: &Machine) -> Result<Option<Self>> {
        let name = machine.name();
        at_most_one("VM", &name, Self::list(api, false, ("name", &name))?, |vm| vm.name == name)
    }

    /// Waits out what an earlier try has begun. A clone that fails leaves no VM.
    pub fn settled(api: &Api, machine: &Machine) -> Result<Option<Self>> {
        http::wait_for(&format!("DCS to finish with {}", machine.name()), PATIENCE, || {
            match Self::find(api, machine)? {
                Some(vm) if vm.status == "unknown" => {
                    bail!(
                        Problem::new(format!("DCS does not know the state of {}", vm.name))
                            .help("check that its host is up")
                    )
                }
                Some(vm) if vm.power() == Power::Changing || vm.cd_rom_status.as_deref() == Some("injecting") => {
                    Ok(None)
                }
                found => Ok(Some(found)),
            }
        })
    }

    pub fn act(&self, api: &Api, action: &str, body: &Value) -> Result<()> {
        api.change(Method::POST, &format!("{}/action/{action}", self.uri), Some(body))
    }

    pub fn power(&self) -> Power {
        match self.status.as_str() {
            "running" | "migrating" | "pause" => Power::Running,
            "stopped" | "hibernated" | "recycling" => Power::Stopped,
            _ => Power::Changing,
        }
    }

    pub fn ports(&self) -> Vec<&Port> {
        let mut ports: Vec<_> = self.vm_config.nics.iter().collect();
        ports.sort_by_key(|port| port.sequence_num);
        ports
    }

    /// It is 0.0.0.0 until the guest's tools report one.
    pub fn address(&self) -> Option<IpAddr> {
        self.ports().first()?.ip.parse().ok().filter(|address: &IpAddr| !address.is_unspecified())
    }

    pub fn holds(&self, volume_urn: &str) -> bool {
        self.vm_config.disks.iter().any(|drive| drive.volume_urn == volume_urn)
    }

    pub fn system_drive(&self) -> Result<&Drive> {
        let first: Vec<_> = self.vm_config.disks.iter().filter(|drive| drive.sequence_num == 1).collect();
        let found = if first.len() == 1 { first.first().copied() } else { None };
        found.with_context(|| {
            let count = first.len();
            Problem::new(format!("{} has {count} disks in slot 1", self.name))
                .help("in DCS, leave only its system disk there")
        })
    }

    /// The disks that it was not cloned with. DCS would delete them with it, whoever attached them.
    pub fn added_drives(&self, machine: &Machine) -> Result<Vec<&Drive>> {
        if self.vm_config.disks.is_empty() {
            return Ok(Vec::new());
        }
        let (system, data) = (self.system_drive()?, 2..2 + machine.template.disks.len());
        let is_data = |drive: &Drive| data.contains(&drive.sequence_num) && drive.pci_type.as_deref() == Some(BUS);
        Ok(self
            .vm_config
            .disks
            .iter()
            .filter(|drive| drive.volume_urn != system.volume_urn && !is_data(drive))
            .collect())
    }
}
