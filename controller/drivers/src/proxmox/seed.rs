//! Gives a VM its user data, on an ISO. Proxmox's own cloud-init drive takes that only from a snippet, and the API
//! cannot write one.

use anyhow::{Context, Result};
use slipway_messages::values::Secret;
use slipway_model::infrastructure::Machine;

use super::{
    api::Api,
    config::{Config, Drive, stem},
    hardware,
    overview::Overview,
    storage,
    vm::Vm,
};
use crate::nocloud;

fn file_name(machine: &Machine) -> String {
    format!("slipway-{}.iso", machine.name())
}

fn storage_of(machine: &Machine) -> Result<&str> {
    machine.template.iso_storage.as_deref().context("template.isoStorage: is needed")
}

fn is_its(machine: &Machine, volume: &str) -> bool {
    volume.rsplit('/').next() == Some(&file_name(machine))
}

pub fn is_inserted(machine: &Machine, vm: &Vm) -> bool {
    vm.config.drives().any(|drive| is_its(machine, drive.volume()))
}

/// It is written anew for each try, since `join` may be another by then.
pub fn insert(api: &Api, machine: &Machine, join: &Secret, vm: &mut Vm) -> Result<()> {
    let mut nics = Vec::new();
    for (index, nic) in hardware::nics(machine).into_iter().enumerate() {
        let mac = vm.config.mac(index).with_context(|| format!("the VM's net{index} has no MAC address"))?;
        // As Linux writes it, for cloud-init to compare.
        nics.push((mac.to_ascii_lowercase(), nic));
    }
    let (id, name) = (storage_of(machine)?, file_name(machine));
    api.upload_iso(&storage::path(&vm.listed.host, id, "upload"), &name, &nocloud::image(machine, join, &nics))
        .with_context(|| format!("cannot upload the ISO to {id}"))?;
    if is_inserted(machine, vm) {
        return Ok(());
    }
    let key = drive_for_it(&vm.config)?;
    vm.configure(api, &[(&key, &format!("{id}:iso/{name},media=cdrom"))]).context("cannot insert the ISO")
}

/// It replaces Proxmox's cloud-init drive, which has the same label. Failing that it goes on a bus that the guest is
/// known to drive, since a cloud image's kernel may lack the others.
fn drive_for_it(config: &Config) -> Result<String> {
    let is_proxmoxs = |drive: &Drive| drive.is_cd() && stem(drive.volume()).ends_with("cloudinit");
    match config.drives().find(is_proxmoxs) {
        Some(drive) => Ok(drive.key.into()),
        None if config.system_disk()?.is_on("scsi") => config.free_key("scsi", 0..31),
        None => config.free_key("ide", [2, 0, 3, 1]),
    }
}

/// From every host that is online, since there may be no VM to say which has it.
pub fn delete(api: &Api, machine: &Machine) -> Result<()> {
    let overview = Overview::read(api)?;
    for storage in storage::places(&overview, storage_of(machine)?) {
        if overview.is_usable(storage) {
            let volumes = storage.volumes(api, &[("content", "iso")])?;
            volumes.iter().filter(|it| is_its(machine, &it.volid)).try_for_each(|it| storage.delete(api, it))?;
        }
    }
    Ok(())
}
