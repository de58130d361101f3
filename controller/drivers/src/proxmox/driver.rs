//! The driver's verbs. Each step first looks whether an earlier try has taken it.

use anyhow::{Context, Result, bail, ensure};
use reqwest::Method;
use slipway_messages::{
    command::DiskSelector,
    values::{Secret, printable},
};
use slipway_model::infrastructure::{
    Disk, Found, Inventory, Machine, Owner, Power, Resource, Stock, Vpc, Zone, ZoneNetwork,
};

use super::{
    api::Api,
    cloning, disks, hardware, inventory,
    overview::Overview,
    placement, seed,
    vm::{Vm, slot_tag},
};
use crate::Driver;

/// How long a guest has to shut down for a reboot, in seconds. One that takes longer is not started again.
const REBOOT_PATIENCE: &str = "600";

pub struct Datacenter {
    pub api: Api,
    pub pool: Option<String>,
}

impl Datacenter {
    fn existing(&self, machine: &Machine) -> Result<Vm> {
        Vm::find(&self.api, machine)?.with_context(|| format!("there is no VM {}", machine.name()))
    }

    fn stopped(&self, machine: &Machine) -> Result<Option<Vm>> {
        let found = Vm::settled(&self.api, machine)?;
        ensure!(found.iter().all(|vm| vm.power() == Power::Stopped), "the VM {} is not stopped", machine.name());
        Ok(found)
    }

    fn power_on(&self, vm: &Vm) -> Result<()> {
        self.api.change(Method::POST, &vm.power_path("start"), &[]).context("cannot start the VM")
    }

    /// `purge` takes it out of HA and of backup jobs.
    fn destroy(&self, machine: &Machine, vm: &Vm) -> Result<()> {
        disks::check_expendable(machine, vm)?;
        let fields = [("purge", "1"), ("destroy-unreferenced-disks", "0")];
        self.api.change(Method::DELETE, &vm.listed.path(), &fields).context("cannot delete the VM")
    }
}

impl Driver for Datacenter {
    fn find(&self, machine: &Machine) -> Result<Option<Found>> {
        let Some(vm) = Vm::find(&self.api, machine)? else { return Ok(None) };
        let persistent = machine.slot.persistent_disks.iter();
        let attached = persistent.clone().filter(|disk| disks::drive_of(&vm.config, machine, disk).is_some());
        let selector = |disk: &Disk| (disk.mount_path.clone(), DiskSelector::Serial(disks::serial(disk)));
        let as_asked = machine.zone.clone().filter(|zone| zone.eq_ignore_ascii_case(&vm.listed.host));
        Ok(Some(Found {
            provider_id: format!("proxmox://{}", machine.name()),
            power: vm.power(),
            zone: as_asked.or_else(|| Some(printable(&vm.listed.host))),
            // Proxmox itself knows of none.
            address: machine.slot.nics.first().and_then(|nic| nic.address),
            attached: attached.map(|disk| disk.mount_path.clone()).collect(),
            disks: machine.template.disks.iter().chain(persistent).map(selector).collect(),
        }))
    }

    fn create(&self, machine: &Machine, join: &Secret) -> Result<()> {
        let api = &self.api;
        let (mut vm, place) = match Vm::settled(api, machine)? {
            Some(vm) if vm.is_on() && seed::is_inserted(machine, &vm) => return Ok(()),
            // Somebody has started it before it had its user data.
            Some(vm) if vm.is_on() => {
                self.stop(machine, true)?;
                (self.existing(machine)?, None)
            }
            Some(vm) => (vm, None),
            None => {
                let place = placement::choose(api, machine)?;
                (cloning::clone_template(api, machine, &place, self.pool.as_deref())?, Some(place))
            }
        };
        // The ISO comes last, so a VM that has it lacks none of this.
        if !seed::is_inserted(machine, &vm) {
            hardware::fit(api, machine, &mut vm)?;
            drop(place);
            if placement::is_crowded(api, machine, &vm)? {
                disks::detach(api, machine, &mut vm)?;
                self.destroy(machine, &vm)?;
                bail!("another VM of the pool came to {} meanwhile; this one is made anew", printable(&vm.listed.host));
            }
            hardware::grow(api, machine, &mut vm)?;
            disks::add_data_disks(api, machine, &mut vm)?;
        }
        disks::attach(api, machine, &mut vm)?;
        seed::insert(api, machine, join, &mut vm)?;
        self.power_on(&vm)
    }

    fn stop(&self, machine: &Machine, force: bool) -> Result<()> {
        let api = &self.api;
        let vm = match Vm::find(api, machine)? {
            Some(vm) if !vm.is_on() => Vm::settled(api, machine)?,
            found => found,
        };
        let Some(mut vm) = vm else { return Ok(()) };
        vm.start_with_host(api, false)?;
        if vm.power() == Power::Stopped {
            return Ok(());
        } else if force {
            vm.abort_shutdown(api)?;
            return api.change(Method::POST, &vm.power_path("stop"), &[]).context("cannot cut the VM's power");
        }
        // A paused guest cannot hear, and Proxmox refuses to ask it.
        if vm.is_shutting_down() || vm.is_paused() {
            return Ok(());
        }
        api.ask::<String>(Method::POST, &vm.power_path("shutdown"), &[]).map(drop).context("cannot shut the VM down")
    }

    fn start(&self, machine: &Machine) -> Result<()> {
        let name = machine.name();
        let mut vm = match self.existing(machine)? {
            vm if vm.power() == Power::Running => vm,
            _ => Vm::settled(&self.api, machine)?.with_context(|| format!("there is no VM {name}"))?,
        };
        vm.start_with_host(&self.api, true)?;
        if vm.is_paused() {
            return self.api.change(Method::POST, &vm.power_path("resume"), &[]).context("cannot resume the VM");
        }
        if vm.is_on() { Ok(()) } else { self.power_on(&vm) }
    }

    fn reboot(&self, machine: &Machine) -> Result<()> {
        let vm = self.existing(machine)?;
        ensure!(vm.power() == Power::Running, "the VM {} is not running", machine.name());
        let asked = self.api.ask::<String>(Method::POST, &vm.power_path("reboot"), &[("timeout", REBOOT_PATIENCE)]);
        asked.map(drop).context("cannot reboot the VM")
    }

    fn inventory(&self) -> Result<Inventory> {
        inventory::read(&self.api)
    }

    fn detach(&self, machine: &Machine) -> Result<()> {
        self.stopped(machine)?.map_or(Ok(()), |mut vm| disks::detach(&self.api, machine, &mut vm))
    }

    fn delete(&self, machine: &Machine) -> Result<()> {
        if let Some(mut vm) = self.stopped(machine)? {
            // On a clone that was never configured it is the VM template's, and not somebody's wish.
            if vm.config.is_on("protection") && !vm.listed.has_tag(&slot_tag(machine)) {
                vm.configure(&self.api, &[("protection", "0")])?;
            }
            self.destroy(machine, &vm)?;
        }
        seed::delete(&self.api, machine)
    }

    fn delete_disks(&self, machine: &Machine) -> Result<()> {
        disks::delete(&self.api, machine)
    }

    fn vpc(&self) -> Result<Option<Vpc>> {
        Ok(None)
    }

    fn stock(&self, zone: &str, _: &[String]) -> Result<Vec<Stock>> {
        Overview::read(&self.api)?.host(zone).map(|_| Vec::new())
    }

    fn open_zone(&self, _: &Owner, zone: &Zone, _: &[Zone]) -> Result<ZoneNetwork> {
        Overview::read(&self.api)?.host(zone.name.as_str()).map(|_| ZoneNetwork::default())
    }

    fn close_zone(&self, _: &Owner, _: &Zone) -> Result<Vec<Resource>> {
        Ok(Vec::new())
    }
}
