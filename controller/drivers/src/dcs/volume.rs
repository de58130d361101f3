//! Persistent disks, which are volumes made apart from any VM.

use anyhow::{Context, Result, bail};
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};
use slipway_messages::values::printable;
use slipway_model::infrastructure::{Disk, Machine};

use super::{
    api::{Api, PATIENCE},
    inventory::{self, at_most_one},
    vm::{Drive, Vm},
};
use crate::http;

#[derive(Deserialize)]
pub struct Volume {
    pub urn: String,
    uri: String,
    name: String,
    status: String,
}

impl Volume {
    pub fn find(api: &Api, machine: &Machine, disk: &Disk) -> Result<Option<Self>> {
        let name = machine.disk_name(disk);
        let volumes: Vec<Self> = api.pages(&api.site("volumes")?, "volumes", &[("name", &name)])?;
        at_most_one("volume", &name, volumes, |volume| volume.name == name)
    }

    /// Waits out what an earlier try has begun.
    pub fn settled(api: &Api, machine: &Machine, disk: &Disk) -> Result<Option<Self>> {
        let is_settled = |found: &Option<Self>| !found.as_ref().is_some_and(|volume| volume.status.ends_with("ING"));
        let what = format!("DCS to finish with {}", machine.disk_name(disk));
        http::wait_for(&what, PATIENCE, || Ok(Some(Self::find(api, machine, disk)?).filter(is_settled)))
    }

    /// `shape` has its size and datastore.
    pub fn make(api: &Api, machine: &Machine, disk: &Disk, mut shape: Value) -> Result<Self> {
        shape["name"] = machine.disk_name(disk).into();
        api.change(Method::POST, &api.site("volumes")?, Some(&shape))?;
        Self::settled(api, machine, disk)?.context("DCS does not list the volume that it has made")
    }

    /// Fails if a VM has it, other than the one that is allowed to.
    pub fn check_free(&self, api: &Api, allowed: Option<&str>) -> Result<()> {
        let holders = Vm::list(api, false, ("scope", &self.urn))?;
        match holders.iter().find(|vm| Some(vm.name.as_str()) != allowed) {
            Some(vm) => bail!("the persistent disk {} is attached to the VM {}", self.name, printable(&vm.name)),
            None => Ok(()),
        }
    }

    pub fn delete(&self, api: &Api) -> Result<()> {
        api.change(Method::DELETE, &self.uri, None).with_context(|| format!("cannot delete the volume {}", self.name))
    }
}

/// Some releases give a clone the size of its template, whatever was asked for.
pub fn grow(api: &Api, drive: &Drive, gibibytes: u64) -> Result<()> {
    if drive.gibibytes >= gibibytes {
        return Ok(());
    }
    let uri = api.site(&format!("volumes/{}/action/expandVol", inventory::id(&drive.volume_urn)))?;
    api.change(Method::POST, &uri, Some(&json!({"size": gibibytes * 1024})))
}
