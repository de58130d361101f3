//! Data disks, and persistent disks above all.
//!
//! Proxmox destroys with a VM each volume whose name has that VM's id, even one that is no longer attached. So a
//! persistent disk is named for an id that no VM has. Proxmox also lets two VMs attach one volume, so that is
//! checked here.

use anyhow::{Context, Result, bail, ensure};
use reqwest::Method;
use slipway_messages::{
    Problem,
    values::{Size, digest, printable},
};
use slipway_model::infrastructure::{Disk, Machine};

use super::{
    api::Api,
    config::{Config, Drive, stem},
    overview::{Overview, Storage},
    storage::{self, Volume},
    vm::{Vm, slot_tag},
};

/// The id that owns all persistent disks.
const KEEPER: &str = "999000000";

/// A persistent disk that exists.
pub struct Kept<'a> {
    pub storage: &'a Storage,
    pub volume: Volume,
}

/// A virtio disk's has at most 20 characters.
pub fn serial(disk: &Disk) -> String {
    format!("slipway-{}", &digest(&disk.mount_path)[..12])
}

fn name(machine: &Machine, disk: &Disk) -> String {
    format!("vm-{KEEPER}-{}", machine.disk_name(disk))
}

fn storage_of(disk: &Disk) -> Result<&str> {
    disk.storage.as_deref().with_context(|| format!("the persistent disk for {} names no storage", disk.mount_path))
}

/// The serial tells one that someone has moved to another storage, which renames it.
pub fn drive_of<'a>(config: &'a Config, machine: &Machine, disk: &Disk) -> Option<Drive<'a>> {
    let name = name(machine, disk);
    config.drives().find(|drive| stem(drive.volume()) == name).or_else(|| config.with_serial(&serial(disk)))
}

/// None only if it is nowhere. Otherwise a blank disk would take the place of one whose host is down.
pub fn find<'a>(api: &Api, overview: &'a Overview, machine: &Machine, disk: &Disk) -> Result<Option<Kept<'a>>> {
    let (id, name) = (storage_of(disk)?, name(machine, disk));
    let places = storage::places(overview, id);
    ensure!(!places.is_empty(), "Proxmox has no storage {id} that the token may see");
    api.require("Datastore.Allocate", &format!("/storage/{id}"))?;
    let (usable, unknown): (Vec<_>, Vec<_>) = places.into_iter().partition(|storage| overview.is_usable(storage));
    let mut found = Vec::new();
    for storage in usable {
        let volumes = storage.volumes(api, &[("content", "images"), ("vmid", KEEPER)])?.into_iter();
        found.extend(volumes.filter(|volume| stem(&volume.volid) == name).map(|volume| Kept { storage, volume }));
    }
    if let [first, second, ..] = &found[..] {
        let hosts = printable(&format!("{} and {}", first.storage.host, second.storage.host));
        bail!(Problem::new(format!("there are two volumes {name}, on {hosts}")).help("delete the one that is stale"));
    }
    // A slot stays in its zone.
    let may_have_it = |storage: &&Storage| {
        storage.shared || machine.zone.as_ref().is_none_or(|zone| zone.eq_ignore_ascii_case(&storage.host))
    };
    if let Some(storage) = unknown.into_iter().find(may_have_it).filter(|_| found.is_empty()) {
        bail!("cannot tell whether {name} exists: the storage {id} is not available on {}", printable(&storage.host));
    }
    Ok(found.pop())
}

/// No VM has any of the slot's persistent disks, but perhaps the one with the id `allowed`.
pub fn check_free(api: &Api, overview: &Overview, machine: &Machine, allowed: Option<u32>) -> Result<()> {
    let names: Vec<_> = machine.slot.persistent_disks.iter().map(|disk| name(machine, disk)).collect();
    let slot = slot_tag(machine);
    for vm in overview.vms.iter().filter(|vm| Some(vm.id) != allowed && !vm.template) {
        let unknown = || format!("cannot tell whether the VM {} holds a disk of {}", vm.id, machine.slot.hostname);
        // A VM has the tag before it gets a disk, and its tags are known while its host is down.
        if vm.has_tag(&slot) {
            overview.check_online(&vm.host).with_context(unknown)?;
        } else if !overview.is_online(&vm.host) {
            continue;
        }
        let config = match Config::read(api, vm) {
            Ok(config) => config,
            Err(_) if Overview::read(api)?.vms.iter().all(|other| other.id != vm.id) => continue,
            Err(error) => return Err(error.context(unknown())),
        };
        let by_name = config.drives().find(|drive| names.iter().any(|name| name == stem(drive.volume())));
        let moved = machine.slot.persistent_disks.iter().find_map(|disk| drive_of(&config, machine, disk));
        if let Some(drive) = by_name.or(moved.filter(|_| vm.has_tag(&slot))) {
            bail!("{} is attached to the VM {}", printable(drive.volume()), vm.id);
        }
    }
    Ok(())
}

/// One to a request, since a request that fails halfway leaves the volumes that it has made.
pub fn add_data_disks(api: &Api, machine: &Machine, vm: &mut Vm) -> Result<()> {
    for disk in &machine.template.disks {
        if vm.config.with_serial(&serial(disk)).is_none() {
            let storage = disk.storage.as_deref().or(vm.config.system_disk()?.storage());
            let new = format!("{}:{}", storage.context("the system disk is on no storage")?, disk.size.0 >> 30);
            plug(api, vm, disk, &new)?;
        }
    }
    Ok(())
}

pub fn attach(api: &Api, machine: &Machine, vm: &mut Vm) -> Result<()> {
    let disks = machine.slot.persistent_disks.iter();
    let lacking: Vec<_> = disks.filter(|disk| drive_of(&vm.config, machine, disk).is_none()).collect();
    if lacking.is_empty() {
        return Ok(());
    }
    let overview = Overview::read(api)?;
    check_free(api, &overview, machine, Some(vm.listed.id))?;
    for disk in lacking {
        let volume = match find(api, &overview, machine, disk)? {
            Some(kept) => kept.fitting(disk, &vm.listed.host)?,
            None => make(api, &overview, machine, disk, &vm.listed.host)
                .with_context(|| format!("cannot make the disk for {}", disk.mount_path))?,
        };
        plug(api, vm, disk, &volume)?;
    }
    Ok(())
}

impl Kept<'_> {
    fn fitting(self, disk: &Disk, host: &str) -> Result<String> {
        let (name, place) = (printable(&self.volume.volid), printable(&self.storage.host));
        ensure!(self.storage.shared || self.storage.host == host, "{name} is on {place}, and the VM is not");
        if let Some(size) = self.volume.size.filter(|size| *size < disk.size.0) {
            bail!("{name} has {}, which is less than {}", Size(size), disk.size);
        }
        Ok(self.volume.volid)
    }
}

fn make(api: &Api, overview: &Overview, machine: &Machine, disk: &Disk, host: &str) -> Result<String> {
    let is_unowned = overview.vms.iter().all(|vm| vm.id.to_string() != KEEPER);
    ensure!(is_unowned, "a VM has the id {KEEPER}, and would take persistent disks with it when it is destroyed");
    let storage = overview.storage(host, storage_of(disk)?, "images").with_context(|| printable(host))?;
    let file = name(machine, disk) + if storage.has_files() { ".raw" } else { "" };
    let size = format!("{}G", disk.size.0 >> 30);
    let fields = [("vmid", KEEPER), ("filename", &file), ("size", &size), ("format", "raw")];
    api.ask(Method::POST, &storage.path("content"), &fields)
}

fn plug(api: &Api, vm: &mut Vm, disk: &Disk, volume: &str) -> Result<()> {
    let (key, options) = (vm.config.free_key("virtio", 0..16)?, format!("{volume},discard=on,serial={}", serial(disk)));
    vm.configure(api, &[(&key, &options)]).with_context(|| format!("cannot attach the disk for {}", disk.mount_path))
}

pub fn detach(api: &Api, machine: &Machine, vm: &mut Vm) -> Result<()> {
    for disk in &machine.slot.persistent_disks {
        while let Some(drive) = drive_of(&vm.config, machine, disk) {
            let (key, name) = (drive.key.to_owned(), name(machine, disk));
            ensure!(
                stem(drive.volume()) == name,
                Problem::new(format!(
                    "the persistent disk for {} was moved to {}, which Proxmox may destroy with the VM",
                    disk.mount_path,
                    printable(drive.volume())
                ))
                .help(format!("copy it to the volume {name} on its own storage, and attach that as {key} instead"))
            );
            vm.configure(api, &[("delete", &key)]).with_context(|| format!("cannot detach {name}"))?;
            ensure!(!vm.config.has(&key), "Proxmox has not detached {name}");
        }
    }
    Ok(())
}

/// Whether the VM can be destroyed without loss.
pub fn check_expendable(machine: &Machine, vm: &Vm) -> Result<()> {
    let id = vm.listed.id;
    if let Some(drive) = machine.slot.persistent_disks.iter().find_map(|disk| drive_of(&vm.config, machine, disk)) {
        bail!("the persistent disk {} is still attached to the VM {id}", printable(drive.volume()));
    }
    // A persistent disk that someone has moved and then detached looks like this, and has lost its serial.
    let unused = vm.config.drives().find(|drive| drive.is_on("unused"));
    if let Some(drive) = unused.filter(|_| !machine.slot.persistent_disks.is_empty()) {
        let volume = printable(drive.volume());
        bail!(
            Problem::new(format!("the VM {id} has the unused disk {volume}, which Proxmox would destroy with it"))
                .help("in Proxmox, remove that disk or give it to another VM")
        );
    }
    Ok(())
}

pub fn delete(api: &Api, machine: &Machine) -> Result<()> {
    let overview = Overview::read(api)?;
    check_free(api, &overview, machine, None)?;
    for disk in &machine.slot.persistent_disks {
        if let Some(kept) = find(api, &overview, machine, disk)? {
            kept.storage.delete(api, &kept.volume)?;
        }
    }
    Ok(())
}
