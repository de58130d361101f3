//! Chooses a new VM's host, and the VM template to make it from.

use std::{
    cmp::Reverse,
    sync::{Mutex, MutexGuard, PoisonError},
};

use anyhow::{Context, Result, bail, ensure};
use slipway_messages::{Problem, values::printable};
use slipway_model::infrastructure::{Machine, Spread};

use super::{
    api::Api,
    config::Config,
    disks::{self, Kept},
    hardware, inventory,
    overview::{Listed, Overview},
    vm::{Vm, pool_tag},
};

/// The pool's tag and the host of each VM that this process is cloning. A clone cannot be tagged until it is whole,
/// and a pool's machines are made at the same time, so without this they would all choose the same host.
static CLONING: Mutex<Vec<(String, String)>> = Mutex::new(Vec::new());

fn cloning() -> MutexGuard<'static, Vec<(String, String)>> {
    CLONING.lock().unwrap_or_else(PoisonError::into_inner)
}

/// It counts as one of the pool's VMs on that host until it is dropped.
pub struct Place {
    pub host: String,
    pub template: Listed,
    pool: String,
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut cloning = cloning();
        if let Some(index) = cloning.iter().position(|(pool, host)| *pool == self.pool && *host == self.host) {
            cloning.swap_remove(index);
        }
    }
}

struct Needs<'a> {
    machine: &'a Machine,
    overview: &'a Overview,
    templates: Vec<(&'a Listed, Config)>,
    kept: Vec<Kept<'a>>,
}

pub fn choose(api: &Api, machine: &Machine) -> Result<Place> {
    let overview = Overview::read(api)?;
    let needs = Needs::of(api, &overview, machine)?;
    let zone = machine.zone.as_deref().map(|name| overview.host(name).context("zone")).transpose()?;
    let placement = machine.template.placement.as_deref();
    let placement = placement.map(|name| overview.host(name).context("template.placement")).transpose()?;
    let (mut fitting, mut reasons) = (Vec::new(), Vec::new());
    for host in overview.hosts.iter().filter(|host| zone.iter().chain(&placement).all(|it| it.name == host.name)) {
        match needs.template_on(api, &host.name) {
            Ok(template) => fitting.push((host, template)),
            Err(reason) => reasons.push(format!("{}: {reason:#}", printable(&host.name))),
        }
    }
    ensure!(!fitting.is_empty() || !reasons.is_empty(), "template.placement: is not the host of the machine's zone");

    // Under the lock, each of the pool's VMs is tagged or is in the list.
    let (pool, spread, mut cloning) = (pool_tag(machine), machine.template.spread, cloning());
    let vms = Overview::read(api)?.vms;
    let coming = |host: &str| cloning.iter().filter(|entry| entry.0 == pool && entry.1 == host).count();
    let tagged = |host: &str| vms.iter().filter(|vm| vm.host == host && vm.has_tag(&pool)).count();
    let crowd = |host: &str| coming(host) + if spread.is_some() { tagged(host) } else { 0 };
    let best = fitting.iter().min_by_key(|(host, _)| (crowd(&host.name), Reverse(host.free_memory())));
    let Some((host, template)) = best.filter(|(host, _)| spread != Some(Spread::Required) || crowd(&host.name) == 0)
    else {
        let taken = fitting.iter().map(|(host, _)| printable(&host.name));
        reasons.extend(taken.map(|host| format!("{host}: it has a VM of the pool, and `spread` is required")));
        bail!("no host can take the VM: {}", reasons.join("; "));
    };
    cloning.push((pool.clone(), host.name.clone()));
    Ok(Place { host: host.name.clone(), template: (*template).clone(), pool })
}

/// A clone that a controller before this one began was not counted when the others were placed.
pub fn is_crowded(api: &Api, machine: &Machine, vm: &Vm) -> Result<bool> {
    let (pool, own) = (pool_tag(machine), &vm.listed);
    let is_neighbour = |other: &Listed| other.id != own.id && other.host == own.host && other.has_tag(&pool);
    Ok(machine.template.spread == Some(Spread::Required) && Overview::read(api)?.vms.iter().any(is_neighbour))
}

impl<'a> Needs<'a> {
    fn of(api: &Api, overview: &'a Overview, machine: &'a Machine) -> Result<Self> {
        let (image, mut templates, mut kept) = (machine.template.image.as_ref(), Vec::new(), Vec::new());
        let named = overview.vms.iter().filter(|vm| vm.template && vm.name.as_ref() == image);
        for template in named.filter(|vm| overview.is_online(&vm.host)) {
            templates.push((template, Config::read(api, template)?));
        }
        let image = printable(image.map_or("", String::as_str));
        ensure!(
            !templates.is_empty(),
            Problem::new(format!("template.image: no host that is online has a VM template called {image}"))
                .help("`slipway machine inventory` lists those that the token may see")
        );
        for disk in &machine.slot.persistent_disks {
            kept.extend(disks::find(api, overview, machine, disk)?);
        }
        if !kept.is_empty() {
            disks::check_free(api, overview, machine, None)?;
        }
        Ok(Self { machine, overview, templates, kept })
    }

    /// The error says why the VM cannot be there.
    fn template_on(&self, api: &Api, host: &str) -> Result<&'a Listed> {
        let (Machine { template: wanted, slot, .. }, overview) = (self.machine, self.overview);
        overview.check_online(host)?;
        if let Some(kept) = self.kept.iter().find(|kept| !kept.storage.shared && kept.storage.host != host) {
            bail!("the slot's persistent disk is on {}", printable(&kept.storage.host));
        }
        let (template, config) = self.reachable_template(host)?;
        hardware::check(self.machine, config)?;

        let system = self.system_storage().or(config.system_disk()?.storage());
        let data = wanted.disks.iter().chain(&slot.persistent_disks).filter_map(|disk| disk.storage.as_deref());
        for storage in data.chain(system) {
            overview.storage(host, storage, "images")?;
        }
        overview.storage(host, wanted.iso_storage.as_deref().context("template.isoStorage: is needed")?, "iso")?;
        let bridges = inventory::bridges(api, host)?;
        for network in slot.nics.iter().filter_map(|nic| nic.network.as_ref()) {
            ensure!(bridges.iter().any(|bridge| bridge.name == *network), "it has no bridge or VNet {network}");
        }
        Ok(template)
    }

    /// The host's own, or else one that Proxmox can clone to it, which it does only from and to shared storage.
    fn reachable_template(&self, host: &str) -> Result<(&'a Listed, &Config)> {
        let has_own = self.templates.iter().any(|(template, _)| template.host == host);
        let travels = |config: &Config| {
            let used = config.drives().filter(|drive| !drive.is_on("unused")).filter_map(|drive| drive.storage());
            used.chain(self.system_storage()).all(|storage| self.overview.is_shared(storage))
        };
        let all = self.templates.iter();
        let mut usable = all.filter(|(template, config)| if has_own { template.host == host } else { travels(config) });
        match (usable.next(), usable.next()) {
            (Some((template, config)), None) => Ok((template, config)),
            (Some((first, _)), Some((second, _))) => {
                bail!("the VM templates {} and {} have the same name", first.id, second.id)
            }
            _ => bail!("it lacks the VM template, and a clone goes to another host only from and to shared storage"),
        }
    }

    fn system_storage(&self) -> Option<&'a str> {
        self.machine.template.system_disk.as_ref()?.storage.as_deref()
    }
}
