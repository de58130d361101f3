//! The driver's verbs. Each step first looks whether an earlier try has taken it.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use reqwest::Method;
use serde_json::json;
use slipway_messages::values::{Secret, printable};
use slipway_model::infrastructure::{Found, Inventory, Machine, Owner, Power, Resource, Stock, Vpc, Zone, ZoneNetwork};

use super::{
    api::Api,
    config_drive::Share,
    ignition, inventory,
    order::{self, Order},
    spread,
    vm::{BUS, Vm},
    volume::{self, Volume},
};
use crate::Driver;

pub struct Site {
    pub api: Api,
    pub share: Option<Share>,
}

impl Site {
    fn clone_template(&self, machine: &Machine) -> Result<Vm> {
        let order = Order::new(&self.api, machine)?;
        self.api.change(Method::POST, &order.uri, Some(&order.body)).context("cannot clone the template")?;
        Vm::settled(&self.api, machine)?.context("DCS does not list the VM that it has made")
    }

    fn attach_disks(&self, machine: &Machine, vm: &Vm) -> Result<()> {
        let api = &self.api;
        for (index, (field, disk)) in order::persistent_disks(machine).enumerate() {
            let volume = match Volume::settled(api, machine, disk)? {
                Some(volume) => volume,
                None => Volume::make(api, machine, disk, order::volume(api, &field, disk, vm.system_drive()?)?)
                    .with_context(|| format!("cannot make the disk for {}", disk.mount_path))?,
            };
            if !vm.holds(&volume.urn) {
                let place = 2 + machine.template.disks.len() + index;
                vm.act(api, "attachvol", &json!({"volUrn": volume.urn, "pciType": BUS, "sequenceNum": place}))
                    .with_context(|| format!("cannot attach the disk for {}", disk.mount_path))?;
            }
        }
        Ok(())
    }

    /// The VM, if there is one, and the volumes on it that must outlive it.
    fn stopped(&self, machine: &Machine) -> Result<Option<(Vm, Vec<String>)>> {
        let Some(vm) = Vm::settled(&self.api, machine)? else { return Ok(None) };
        ensure!(vm.power() == Power::Stopped, "the VM {} is not stopped", vm.name);
        let mut kept: Vec<_> = vm.added_drives(machine)?.iter().map(|drive| drive.volume_urn.clone()).collect();
        // Someone may have moved one into the place of a data disk.
        for disk in &machine.slot.persistent_disks {
            let urn = Volume::find(&self.api, machine, disk)?.map(|volume| volume.urn);
            let urn = urn.filter(|urn| vm.holds(urn) && !kept.contains(urn));
            kept.extend(urn);
        }
        Ok(Some((vm, kept)))
    }

    fn check_disks_free(&self, machine: &Machine, allowed: Option<&str>) -> Result<Vec<Volume>> {
        let mut volumes = Vec::new();
        for disk in &machine.slot.persistent_disks {
            volumes.extend(Volume::settled(&self.api, machine, disk)?);
        }
        volumes.iter().try_for_each(|volume| volume.check_free(&self.api, allowed))?;
        Ok(volumes)
    }
}

impl Driver for Site {
    fn log_in(&self) -> Result<()> {
        self.api.session(None).map(drop)
    }

    fn find(&self, machine: &Machine) -> Result<Option<Found>> {
        let Some(vm) = Vm::find(&self.api, machine)? else { return Ok(None) };
        let mut attached = Vec::new();
        for disk in &machine.slot.persistent_disks {
            if Volume::find(&self.api, machine, disk)?.is_some_and(|volume| vm.holds(&volume.urn)) {
                attached.push(disk.mount_path.clone());
            }
        }
        let cluster = vm.cluster_name.as_deref().filter(|name| !name.is_empty());
        let as_asked = machine.zone.clone().filter(|zone| cluster.is_some_and(|name| name.eq_ignore_ascii_case(zone)));
        Ok(Some(Found {
            provider_id: format!("dcs://{}", vm.name),
            power: vm.power(),
            zone: as_asked.or(cluster.map(printable)),
            address: vm.address(),
            attached,
            // No source says what serial number or path the guest sees.
            disks: BTreeMap::new(),
        }))
    }

    fn create(&self, machine: &Machine, join: &Secret) -> Result<()> {
        let api = &self.api;
        order::check_supported(machine)?;
        let share = self.share.as_ref().context(
            "isoShare: is needed to give a VM its Ignition config\n\
             help: name a CIFS share that the controller can write to and DCS can read",
        )?;
        share.check_writable()?;
        self.check_disks_free(machine, Some(&machine.name()))?;

        let vm = match Vm::settled(api, machine)? {
            Some(vm) => vm,
            None => self.clone_template(machine)?,
        };
        if let Some(size) = order::system_gibibytes(machine) {
            volume::grow(api, vm.system_drive()?, size).context("cannot grow the system disk")?;
        }
        self.attach_disks(machine, &vm)?;
        spread::update(api, machine)?;

        let is_stopped = vm.power() == Power::Stopped;
        if !is_stopped && vm.cd_rom_status.as_deref() == Some("fill") {
            return Ok(());
        }
        let insertion = share.write(machine, &ignition::config(machine, join, &vm)?)?;
        // Only a running VM takes a CD. Ignition waits for it.
        if is_stopped {
            vm.act(api, "start", &json!({})).context("cannot start the VM")?;
        }
        vm.act(api, "attachCdrom", &insertion).with_context(|| format!("cannot attach the ISO from {}", share.0.path))
    }

    fn stop(&self, machine: &Machine, force: bool) -> Result<()> {
        let vm = match Vm::find(&self.api, machine)? {
            Some(vm) if vm.status == "stopping" && !force => return Ok(()),
            Some(vm) if vm.status != "stopping" && vm.power() == Power::Changing => Vm::settled(&self.api, machine)?,
            found => found,
        };
        let Some(vm) = vm.filter(|vm| vm.power() != Power::Stopped) else { return Ok(()) };
        let mode = json!({"mode": if force { "force" } else { "safe" }});
        match self.api.send(Method::POST, &format!("{}/action/stop", vm.uri), Some(&mode)) {
            // It may have stopped by itself since it was looked at.
            Err(error) if Vm::find(&self.api, machine)?.is_some_and(|vm| vm.power() != Power::Stopped) => Err(error),
            _ => Ok(()),
        }
    }

    fn start(&self, machine: &Machine) -> Result<()> {
        let vm = Vm::settled(&self.api, machine)?.with_context(|| format!("DCS has no VM {}", machine.name()))?;
        match vm.power() {
            Power::Stopped => vm.act(&self.api, "start", &json!({})).context("cannot start the VM"),
            _ => Ok(()),
        }
    }

    fn reboot(&self, machine: &Machine) -> Result<()> {
        let vm = Vm::find(&self.api, machine)?.with_context(|| format!("DCS has no VM {}", machine.name()))?;
        ensure!(vm.power() == Power::Running, "the VM {} is {}, not running", vm.name, printable(&vm.status));
        self.api.send(Method::POST, &format!("{}/action/reboot", vm.uri), Some(&json!({"mode": "safe"}))).map(drop)
    }

    fn inventory(&self) -> Result<Inventory> {
        inventory::all(&self.api)
    }

    fn detach(&self, machine: &Machine) -> Result<()> {
        let Some((vm, kept)) = self.stopped(machine)? else { return Ok(()) };
        for urn in kept {
            vm.act(&self.api, "detachvol", &json!({"volUrn": urn, "isFormat": false}))
                .with_context(|| format!("cannot detach {}", printable(&urn)))?;
        }
        Ok(())
    }

    fn delete(&self, machine: &Machine) -> Result<()> {
        if let Some((vm, kept)) = self.stopped(machine)? {
            if let Some(urn) = kept.first() {
                bail!("{} is still attached to the VM {}, and would be deleted with it", printable(urn), vm.name);
            }
            let uri = format!("{}?isReserveDisks=0&holdTime=0", vm.uri);
            self.api.change(Method::DELETE, &uri, None).context("cannot delete the VM")?;
        }
        self.share.iter().try_for_each(|share| share.remove(machine))?;
        spread::update(&self.api, machine)
    }

    fn delete_disks(&self, machine: &Machine) -> Result<()> {
        self.check_disks_free(machine, None)?.iter().try_for_each(|volume| volume.delete(&self.api))
    }

    fn clear(&self, owner: &Owner) -> Result<()> {
        spread::clear(&self.api, owner)
    }

    fn vpc(&self) -> Result<Option<Vpc>> {
        Ok(None)
    }

    fn stock(&self, zone: &str, _: &[String]) -> Result<Vec<Stock>> {
        inventory::zone(&self.api, zone).map(|_| Vec::new())
    }

    fn open_zone(&self, _: &Owner, zone: &Zone, _: &[Zone]) -> Result<ZoneNetwork> {
        inventory::zone(&self.api, zone.name.as_str()).map(|_| ZoneNetwork::default())
    }

    fn close_zone(&self, _: &Owner, _: &Zone) -> Result<Vec<Resource>> {
        Ok(Vec::new())
    }
}
