//! The driver's verbs. Each step first looks whether an earlier try has taken it.

use anyhow::{Context, Result, anyhow, bail, ensure};
use slipway_messages::{
    Problem,
    command::DiskSelector,
    values::{Secret, Size},
};
use slipway_model::infrastructure::{
    Found, Inventory, Machine, Owner, Resource, Stock, Vpc, Zone, ZoneNetwork, libvirt::Libvirt,
};

use super::{
    definition::{self, DataDrive, Drives},
    domain::{Domain, Neighbours, State},
    inventory,
    storage::Storage,
    virsh::{INPUT, Virsh},
    volumes::{self, Volume},
};
use crate::{Driver, nocloud};

pub struct Hosts(pub Libvirt);

impl Hosts {
    fn host(&self, zone: Option<&str>) -> Result<Virsh<'_>> {
        Virsh::new(&self.0, self.0.host(zone).map_err(|cause| anyhow!(cause))?)
    }

    fn host_of(&self, machine: &Machine) -> Result<Virsh<'_>> {
        self.host(machine.zone.as_deref())
    }

    fn all(&self) -> Result<Vec<Virsh<'_>>> {
        self.0.hosts.iter().map(|host| Virsh::new(&self.0, host)).collect()
    }

    /// The machine's domain. One that somebody has migrated must pass neither for gone nor for off, since its disks may be
    /// on storage that the hosts share. A migration may leave a definition behind on either host.
    fn domain<'a>(&self, virsh: &'a Virsh<'a>, machine: &Machine) -> Result<Option<Domain<'a>>> {
        let own = Domain::find(virsh, machine)?;
        if own.as_ref().is_some_and(|domain| domain.state != State::Off) {
            return Ok(own);
        }
        let (all, is_defined) = (self.all()?, own.is_some());
        let check = |other: &Virsh| match Domain::find(other, machine) {
            Ok(Some(domain)) if !is_defined || domain.state != State::Off => {
                let cause = format!(
                    "the domain {} is on host {}, and belongs on {}",
                    domain.name, other.host.name, virsh.host.name
                );
                bail!(Problem::new(cause).help("migrate it back"))
            }
            Ok(_) => Ok(()),
            // Without shared storage it can harm no disk from there, and a dead host must not hold up all the others.
            Err(_)
                if other.ask(&["hostname"]).is_err()
                    && virsh.list(&["pool-list", "--name", "--type", "netfs"])?.is_empty() =>
            {
                Ok(())
            }
            Err(error) => Err(error.context(format!("{} may have been migrated", machine.name()))),
        };
        std::thread::scope(|scope| {
            let others = all.iter().filter(|other| other.host.name != virsh.host.name);
            let looks = Vec::from_iter(others.map(|other| scope.spawn(|| check(other))));
            looks.into_iter().try_for_each(|look| look.join().map_err(|_| anyhow!("a look at a host has panicked"))?)
        })?;
        Ok(own)
    }

    /// Its host's next boot will not start it either.
    fn stopped<'a>(&self, virsh: &'a Virsh<'a>, machine: &Machine) -> Result<Option<Domain<'a>>> {
        let Some(domain) = self.domain(virsh, machine)? else { return Ok(None) };
        ensure!(domain.state == State::Off, "the VM {} is not stopped", domain.name);
        domain.start_with_host(false)?;
        Ok(Some(domain))
    }
}

/// All that can be checked is checked before the first volume is made.
fn make_drives(virsh: &Virsh, machine: &Machine, join: &Secret) -> Result<Drives> {
    let (template, system) = (&machine.template, Volume::system(machine));
    let all = Vec::from_iter(volumes::own(machine).chain(volumes::persistent(machine).map(|(_, volume)| volume)));
    let (storage, neighbours) = (Storage::of(virsh, &all)?, Neighbours::read(virsh, Some(machine))?);
    all.iter().try_for_each(|volume| storage.check_pool(volume.pool).and_then(|()| neighbours.check_free(volume)))?;
    let image = storage.image(template.image.as_deref().unwrap_or_default(), system.pool)?;
    neighbours.check_unwritten(&image.target.path)?;
    let least = Size(image.capacity);
    let size = template.system_disk.as_ref().and_then(|disk| disk.size).unwrap_or(least);
    ensure!(size >= least, "systemDisk.size: {size} is less than the image's {least}");

    let mut data = Vec::new();
    for (disk, volume) in volumes::data(machine) {
        let path = storage.data_disk(&volume, disk)?;
        data.push(DataDrive { path, serial: volume.serial(), is_thin: disk.thin.unwrap_or(true) });
    }
    let system = storage.system_disk(&system, &image, size.0)?;
    let seed = storage.seed(&Volume::seed(machine), &nocloud::image(machine, join, &definition::nics(machine)));
    Ok(Drives { system, seed: seed.context("cannot write the user data")?, data })
}

fn run(domain: &Domain) -> Result<()> {
    domain.start_with_host(true)?;
    match domain.state {
        State::Running => Ok(()),
        State::Off | State::Saved => domain.order("start", &[]),
        State::Paused => domain.order("resume", &[]),
        State::Other => bail!("the VM {} neither runs nor is off", domain.name),
    }
}

fn delete_volumes(virsh: &Virsh, volumes: &[Volume]) -> Result<()> {
    let (storage, neighbours) = (Storage::of(virsh, volumes)?, Neighbours::read(virsh, None)?);
    volumes.iter().try_for_each(|volume| neighbours.check_free(volume))?;
    volumes.iter().try_for_each(|volume| storage.delete(volume))
}

impl Driver for Hosts {
    fn find(&self, machine: &Machine) -> Result<Option<Found>> {
        let virsh = self.host_of(machine)?;
        let Some(domain) = self.domain(&virsh, machine)? else { return Ok(None) };
        let definition = domain.definition()?;
        let attached = volumes::persistent(machine).filter(|(_, volume)| definition.holds(volume));
        let disks = volumes::data(machine);
        Ok(Some(Found {
            provider_id: format!("libvirt://{}", domain.name),
            power: domain.power(),
            zone: Some(virsh.host.name.to_string()),
            address: machine.slot.nics.first().and_then(|nic| nic.address),
            attached: attached.map(|(disk, _)| disk.mount_path.clone()).collect(),
            disks: disks
                .map(|(disk, volume)| (disk.mount_path.clone(), DiskSelector::Serial(volume.serial())))
                .collect(),
        }))
    }

    fn create(&self, machine: &Machine, join: &Secret) -> Result<()> {
        let virsh = self.host_of(machine)?;
        if let Some(domain) = self.domain(&virsh, machine)?.filter(|domain| domain.state != State::Off) {
            return run(&domain);
        }
        let xml = definition::xml(virsh.host, machine, &make_drives(&virsh, machine, join)?)?;
        virsh.change_with(&["define", "--file", INPUT], xml.as_bytes())?;
        run(&Domain::find(&virsh, machine)?.context("libvirt does not list the domain that it has defined")?)
    }

    fn stop(&self, machine: &Machine, force: bool) -> Result<()> {
        let virsh = self.host_of(machine)?;
        let Some(domain) = self.domain(&virsh, machine)? else { return Ok(()) };
        // First, so that a VM which is then seen to be off stays off when its host reboots.
        domain.start_with_host(false)?;
        let outcome = match (domain.state, force) {
            (State::Off, _) | (State::Paused | State::Saved | State::Other, false) => return Ok(()),
            (State::Running, false) => domain.order("shutdown", &[]),
            (State::Saved, true) => domain.order("managedsave-remove", &[]),
            (_, true) => domain.order("destroy", &[]),
        };
        match outcome {
            // It may have stopped by itself since it was looked at.
            Err(error) if Domain::find(&virsh, machine)?.is_some_and(|now| now.state != State::Off) => Err(error),
            _ => Ok(()),
        }
    }

    fn start(&self, machine: &Machine) -> Result<()> {
        let virsh = self.host_of(machine)?;
        let domain = self.domain(&virsh, machine)?.with_context(|| format!("there is no VM {}", machine.name()))?;
        run(&domain)
    }

    fn reboot(&self, machine: &Machine) -> Result<()> {
        let virsh = self.host_of(machine)?;
        let domain = self.domain(&virsh, machine)?.with_context(|| format!("there is no VM {}", machine.name()))?;
        ensure!(domain.state == State::Running, "the VM {} does not run", domain.name);
        domain.order("reboot", &[])
    }

    fn inventory(&self) -> Result<Inventory> {
        inventory::of(&self.all()?)
    }

    fn detach(&self, machine: &Machine) -> Result<()> {
        let virsh = self.host_of(machine)?;
        let Some(domain) = self.stopped(&virsh, machine)? else { return Ok(()) };
        let definition = domain.definition()?;
        for (_, volume) in volumes::persistent(machine) {
            for target in definition.targets_of(&volume)? {
                domain.order("detach-disk", &["--target", target, "--config"])?;
            }
        }
        Ok(())
    }

    fn delete(&self, machine: &Machine) -> Result<()> {
        let virsh = self.host_of(machine)?;
        if let Some(domain) = self.stopped(&virsh, machine)? {
            let definition = domain.definition()?;
            if let Some((disk, _)) = volumes::persistent(machine).find(|(_, volume)| definition.holds(volume)) {
                bail!("the persistent disk for {} is still attached to the VM {}", disk.mount_path, domain.name);
            }
            // The domain goes first, since libvirt refuses that while it has snapshots, and they need its volumes.
            domain.order("undefine", &[])?;
        }
        delete_volumes(&virsh, &Vec::from_iter(volumes::own(machine)))
    }

    fn delete_disks(&self, machine: &Machine) -> Result<()> {
        let volumes = Vec::from_iter(volumes::persistent(machine).map(|(_, volume)| volume));
        delete_volumes(&self.host_of(machine)?, &volumes)
    }

    fn vpc(&self) -> Result<Option<Vpc>> {
        Ok(None)
    }

    fn stock(&self, zone: &str, _: &[String]) -> Result<Vec<Stock>> {
        self.host(Some(zone))?.ask(&["version"]).map(|_| Vec::new())
    }

    fn open_zone(&self, _: &Owner, zone: &Zone, _: &[Zone]) -> Result<ZoneNetwork> {
        self.stock(zone.name.as_str(), &[]).map(|_| ZoneNetwork::default())
    }

    fn close_zone(&self, _: &Owner, _: &Zone) -> Result<Vec<Resource>> {
        Ok(Vec::new())
    }
}
