//! The volumes of a machine: what each is called, and which pool it is in.

use slipway_messages::values::digest;
use slipway_model::infrastructure::{Disk, Machine, libvirt::VOLUME_PREFIX};

const DEFAULT_POOL: &str = "default";

/// Its name ends in one of the extensions that let libvirt's AppArmor helper read a file in any directory.
pub struct Volume<'a> {
    pub pool: &'a str,
    pub name: String,
}

impl<'a> Volume<'a> {
    fn new(pool: Option<&'a str>, name: String) -> Self {
        Self { pool: pool.unwrap_or(DEFAULT_POOL), name: format!("{VOLUME_PREFIX}{name}") }
    }

    pub fn system(machine: &'a Machine) -> Self {
        let pool = machine.template.system_disk.as_ref().and_then(|disk| disk.storage.as_deref());
        Self::new(pool, format!("{}-system.qcow2", machine.name()))
    }

    pub fn seed(machine: &'a Machine) -> Self {
        Self::new(Some(Self::system(machine).pool), format!("{}-seed.iso", machine.name()))
    }

    /// virtio shows a guest 20 characters.
    pub fn serial(&self) -> String {
        digest(&self.name)[..20].into()
    }
}

/// The data disks that are deleted with the machine.
pub fn ephemeral(machine: &Machine) -> impl Iterator<Item = (&Disk, Volume<'_>)> {
    machine.template.disks.iter().enumerate().map(|(index, disk)| {
        (disk, Volume::new(disk.storage.as_deref(), format!("{}-data-{index}.raw", machine.name())))
    })
}

pub fn persistent(machine: &Machine) -> impl Iterator<Item = (&Disk, Volume<'_>)> {
    let disks = machine.slot.persistent_disks.iter();
    disks.map(|disk| (disk, Volume::new(disk.storage.as_deref(), format!("{}.raw", machine.disk_name(disk)))))
}

pub fn data(machine: &Machine) -> impl Iterator<Item = (&Disk, Volume<'_>)> {
    ephemeral(machine).chain(persistent(machine))
}

/// All that are deleted with the machine.
pub fn own(machine: &Machine) -> impl Iterator<Item = Volume<'_>> {
    [Volume::seed(machine), Volume::system(machine)].into_iter().chain(ephemeral(machine).map(|(_, volume)| volume))
}
