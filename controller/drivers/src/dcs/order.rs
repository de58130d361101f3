//! Turns a machine into what DCS is asked for. Whatever is wrong with it shows here, before anything is made.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use slipway_messages::{Problem, values::Size};
use slipway_model::infrastructure::{Disk, Machine, Nic};

use super::{
    api::Api,
    inventory::{self, Named, at_most_one, only},
    spread,
    vm::{BUS, Drive, Vm},
};

const GIB: u64 = 1 << 30;

pub struct Order {
    /// The template's action.
    pub uri: String,
    pub body: Value,
}

/// Refuses what no published source shows how to ask of DCS.
pub fn check_supported(machine: &Machine) -> Result<()> {
    let template = &machine.template;
    ensure!(
        template.iso_storage.is_none(),
        Problem::new(
            "template.isoStorage: Slipway cannot upload an ISO to a datastore, since that API is not published"
        )
        .help("remove it; the ISO goes to the driver's `isoShare`")
    );
    let no_cluster = |field: &str, cluster: &Option<String>| {
        ensure!(
            cluster.is_none(),
            Problem::new(format!(
                "{field}.storageCluster: Slipway cannot use a datastore cluster, since that API is not published"
            ))
            .help("name one of its datastores in `storage`")
        );
        Ok(())
    };
    no_cluster("template.systemDisk", &template.system_disk.clone().unwrap_or_default().storage_cluster)?;
    for (field, disk) in data_disks(machine).chain(persistent_disks(machine)) {
        no_cluster(&field, &disk.storage_cluster)?;
        // The node tells the disk by its size, so that is not rounded.
        ensure!(
            disk.size.0 > 0 && disk.size.0.is_multiple_of(GIB),
            Problem::new(format!("{field}.size: DCS makes disks in whole Gi"))
                .help(format!("write {}Gi", disk.size.0.div_ceil(GIB).max(1)))
        );
    }
    Ok(())
}

fn data_disks(machine: &Machine) -> impl Iterator<Item = (String, &Disk)> {
    machine.template.disks.iter().enumerate().map(|(index, disk)| (format!("template.disks[{index}]"), disk))
}

/// Each with its field.
pub fn persistent_disks(machine: &Machine) -> impl Iterator<Item = (String, &Disk)> {
    machine.slot.persistent_disks.iter().enumerate().map(|(index, disk)| (format!("persistentDisks[{index}]"), disk))
}

pub fn system_gibibytes(machine: &Machine) -> Option<u64> {
    Some(machine.template.system_disk.as_ref()?.size?.0.div_ceil(GIB))
}

/// What a disk does not say, it takes from the system disk.
pub fn volume(api: &Api, field: &str, disk: &Disk, system: &Drive) -> Result<Value> {
    let (datastore, is_thin) = (datastore(api, field, &disk.storage, system)?, disk.thin.unwrap_or(system.is_thin));
    Ok(json!({"quantityGB": disk.size.0 / GIB, "datastoreUrn": datastore, "isThin": is_thin, "type": "normal"}))
}

fn datastore(api: &Api, field: &str, name: &Option<String>, system: &Drive) -> Result<String> {
    let Some(name) = name else { return Ok(system.datastore_urn.clone()) };
    inventory::datastore(api, name).with_context(|| format!("{field}.storage"))
}

impl Order {
    pub fn new(api: &Api, machine: &Machine) -> Result<Self> {
        let template = &machine.template;
        let (Some(image), Some(cpus), Some(memory)) = (&template.image, template.cpus, template.memory) else {
            bail!("template: dcs needs image, cpus and memory")
        };
        let source = Vm::template(api, image).context("template.image")?;
        let mut body = json!({
            "name": machine.name(),
            "description": format!("Made by Slipway for {}", machine.owner),
            "group": spread::group(machine),
            "isTemplate": false,
            "autoBoot": false,
            "vmConfig": {
                "cpu": {"quantity": cpus, "coresPerSocket": 1},
                "memory": {"quantityMB": memory.0.div_ceil(1 << 20)},
                "disks": disks(api, machine, &source)?,
                "nics": nics(api, machine, &source)?,
            },
        });
        let location = location(api, machine)?;
        if let Some(Location { urn, cluster }) = &location {
            (body["location"], body["isBindingHost"]) = (json!(urn), json!(cluster.as_ref() != Some(urn)));
        }
        let cluster = location.map_or(source.cluster_urn, |location| location.cluster);
        spread::check(api, machine, cluster.as_deref()).context("template.spread")?;
        let path = template.folder.as_deref().unwrap_or_default();
        if let Some(folder) = inventory::folder(api, path).context("template.folder")? {
            body["parentObjUrn"] = folder.into();
        }
        Ok(Self { uri: format!("{}/action/clone", source.uri), body })
    }
}

fn disks(api: &Api, machine: &Machine, source: &Vm) -> Result<Vec<Value>> {
    let (name, count) = (&source.name, source.vm_config.disks.len());
    ensure!(
        count == 1,
        Problem::new(format!("template.image: {name} has {count} disks"))
            .help("use a template with only its system disk")
    );
    let original = source.system_drive().context("template.image")?;
    let size = system_gibibytes(machine).unwrap_or(original.gibibytes);
    ensure!(
        size >= original.gibibytes,
        Problem::new(format!(
            "template.systemDisk.size: {} is less than the {} of the VM template {name}",
            Size(size.saturating_mul(GIB)),
            Size(original.gibibytes.saturating_mul(GIB))
        ))
        .help("raise it, or leave it out")
    );
    let storage = machine.template.system_disk.clone().unwrap_or_default().storage;
    let system =
        Drive { datastore_urn: datastore(api, "template.systemDisk", &storage, original)?, ..original.clone() };
    let mut disks = vec![json!({
        "sequenceNum": 1, "pciType": system.pci_type.as_deref().unwrap_or(BUS), "isDataCopy": true,
        "quantityGB": size, "datastoreUrn": system.datastore_urn, "isThin": system.is_thin,
    })];
    for (field, disk) in data_disks(machine) {
        let mut shape = volume(api, &field, disk, &system)?;
        (shape["sequenceNum"], shape["pciType"]) = (json!(disks.len() + 1), BUS.into());
        disks.push(shape);
    }
    // These are made later, but a slip in them should cost no clone.
    for (field, disk) in persistent_disks(machine) {
        volume(api, &field, disk, &system)?;
    }
    Ok(disks)
}

fn nics(api: &Api, machine: &Machine, source: &Vm) -> Result<Vec<Value>> {
    let (ports, plain) = (source.ports(), [Nic::default()]);
    let wanted = if machine.slot.nics.is_empty() { &plain[..] } else { &machine.slot.nics[..] };
    let order = |(index, nic): (usize, &Nic)| {
        let original = ports.get(index);
        let zone = if index == 0 { machine.zone.as_deref() } else { None };
        let group = port_group(api, nic, zone).with_context(|| format!("nics[{index}]"))?;
        let Some(group) = group.or(original.map(|port| port.port_group_urn.clone())) else {
            bail!("nics[{index}].network: is needed, since the VM template {} has no such NIC", source.name)
        };
        let mut order = json!({"portGroupUrn": group});
        // DCS wants a NIC that the template has too to keep its name.
        if let Some(name) = original.and_then(|port| port.name.as_deref()) {
            order["name"] = name.into();
        }
        if let Some(model) = original.or(ports.first()).and_then(|port| port.virt_io) {
            order["virtIo"] = model.into();
        }
        Ok(order)
    };
    wanted.iter().enumerate().map(order).collect()
}

/// None leaves it to the template.
fn port_group(api: &Api, nic: &Nic, zone: Option<&str>) -> Result<Option<String>> {
    let Some(name) = nic.network.as_ref().or(nic.network_id.as_ref()) else {
        let Some(zone) = zone else {
            ensure!(nic.switch.is_none(), "`switch` needs `network` too");
            return Ok(None);
        };
        let groups = inventory::port_groups(api, nic)?;
        let found = at_most_one("port group", zone, groups, |group| group.name.eq_ignore_ascii_case(zone))?;
        ensure!(found.is_some() || nic.switch.is_none(), "that switch has no port group {zone:?}; give `network`");
        return Ok(found.map(|group| group.urn));
    };
    let is_it = |group: &Named| {
        nic.network.iter().all(|name| group.name == *name) && nic.network_id.iter().all(|urn| group.urn == *urn)
    };
    let groups: Vec<_> = inventory::port_groups(api, nic)?.into_iter().filter(is_it).collect();
    ensure!(
        groups.len() < 2,
        Problem::new(format!("several switches have a port group {name:?}")).help("give `switch`")
    );
    Ok(Some(only("port group", name, groups, |_| true)?.urn))
}

/// A compute cluster, or a host.
struct Location {
    urn: String,
    cluster: Option<String>,
}

fn location(api: &Api, machine: &Machine) -> Result<Option<Location>> {
    let whole = |cluster: Named| Location { urn: cluster.urn.clone(), cluster: Some(cluster.urn) };
    let zone = machine.zone.as_ref().map(|name| inventory::zone(api, name)).transpose().context("zone")?;
    let Some(name) = &machine.template.placement else { return Ok(zone.map(whole)) };

    let clusters = inventory::clusters(api)?.into_iter().filter(|cluster| cluster.name == *name).map(whole);
    let hosts = inventory::hosts(api, ("name", name))?.into_iter().filter(|host| host.name == *name);
    let both = clusters.chain(hosts.map(|host| Location { urn: host.urn, cluster: host.cluster_urn })).collect();
    let placed = only("compute cluster or host", name, both, |_| true).context("template.placement")?;
    if let Some(zone) = zone.filter(|zone| placed.cluster.as_ref() != Some(&zone.urn)) {
        bail!(
            Problem::new(format!("template.placement: {name} is not in the zone {}", zone.name))
                .help("leave it out, and the zone decides")
        );
    }
    Ok(Some(placed))
}
