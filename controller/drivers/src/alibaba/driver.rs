//! The driver's verbs, in terms of instances, disks and vSwitches.

use anyhow::{Context, Result, bail, ensure};
use slipway_messages::{command::DiskSelector, values::Secret};
use slipway_model::infrastructure::{Found, Inventory, Machine, Owner, Power, Resource, Stock, Vpc, Zone, ZoneNetwork};

use super::{
    client::Client,
    disks::{data_disk_name, persistent_disk_name},
};
use crate::Driver;

impl Driver for Client {
    fn find(&self, machine: &Machine) -> Result<Option<Found>> {
        let Some(instance) = self.instance(machine)? else { return Ok(None) };
        let mut found = Found {
            provider_id: format!("{}.{}", self.settings.region, instance.instance_id),
            power: instance.power(),
            address: instance.address(),
            zone: Some(instance.zone_id.clone()),
            attached: Vec::new(),
            disks: Default::default(),
        };
        let held = self.disks_of(&instance)?;
        let own = machine.template.disks.iter().map(|disk| (disk, data_disk_name(machine, disk), false));
        let lasting =
            machine.slot.persistent_disks.iter().map(|disk| (disk, persistent_disk_name(machine, disk), true));
        for (disk, name, is_persistent) in own.chain(lasting) {
            let Some(held) = held.iter().find(|held| held.disk_name == name) else { continue };
            found.disks.insert(disk.mount_path.clone(), DiskSelector::Serial(held.serial()));
            found.attached.extend(is_persistent.then(|| disk.mount_path.clone()));
        }
        Ok(Some(found))
    }

    fn create(&self, machine: &Machine, join: &Secret) -> Result<()> {
        if self.instance(machine)?.is_none() {
            self.launch(machine, join)?;
        }
        let instance = self.settled_instance(machine)?;
        for disk in self.provide_disks(machine, &instance.zone_id, Some(&instance))? {
            self.attach_disk(&disk, &instance)?;
        }
        self.start_instance(machine, &instance)
    }

    fn stop(&self, machine: &Machine, force: bool) -> Result<()> {
        self.instance(machine)?.map_or(Ok(()), |instance| self.stop_instance(machine, &instance, force))
    }

    fn start(&self, machine: &Machine) -> Result<()> {
        self.start_instance(machine, &self.settled_instance(machine)?)
    }

    fn reboot(&self, machine: &Machine) -> Result<()> {
        let instance = self.instance(machine)?.with_context(|| format!("ECS has released {}", machine.name()))?;
        ensure!(instance.power() == Power::Running, "{} is {}, not running", machine.name(), instance.status);
        self.reboot_instance(&instance)
    }

    fn inventory(&self) -> Result<Inventory> {
        self.offers()
    }

    fn detach(&self, machine: &Machine) -> Result<()> {
        let Some(instance) = self.instance(machine)? else { return Ok(()) };
        ensure!(instance.power() == Power::Stopped, "{} is {}, not stopped", machine.name(), instance.status);
        self.persistent_disks_of(machine, &instance)?.iter().try_for_each(|disk| self.detach_disk(disk, &instance))
    }

    fn delete(&self, machine: &Machine) -> Result<()> {
        let Some(instance) = self.instance(machine)? else { return Ok(()) };
        ensure!(instance.power() == Power::Stopped, "{} is {}, not stopped", machine.name(), instance.status);
        if let Some(disk) = self.persistent_disks_of(machine, &instance)?.first() {
            bail!("{} still holds the persistent disk {}", machine.name(), disk.disk_name);
        }
        self.delete_instance(machine, &instance)
    }

    fn delete_disks(&self, machine: &Machine) -> Result<()> {
        self.delete_persistent_disks(machine)
    }

    fn clear(&self, owner: &Owner) -> Result<()> {
        self.delete_deployment_sets(owner)
    }

    fn vpc(&self) -> Result<Option<Vpc>> {
        self.describe_vpc().map(Some)
    }

    fn stock(&self, zone: &str, flavors: &[String]) -> Result<Vec<Stock>> {
        self.check_zone(zone)?;
        flavors.iter().map(|flavor| self.stock_of(zone, flavor)).collect()
    }

    fn open_zone(&self, owner: &Owner, zone: &Zone, others: &[Zone]) -> Result<ZoneNetwork> {
        super::zones::open(self, owner, zone, others)
    }

    fn close_zone(&self, owner: &Owner, zone: &Zone) -> Result<Vec<Resource>> {
        super::zones::close(self, owner, zone)
    }
}
