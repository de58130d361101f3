//! DCSCluster, DCSMachineTemplate and DCSIpHostnamePool.

use super::{ASSIGNED, Infrastructure, Provider, hostname, in_order, mount, mount_options, size};
use crate::{
    endpoint::Endpoint,
    field::Field,
    native::{Native, map},
    objects::{Object, Objects},
    secrets::Secret,
};

pub fn cluster<'a>(objects: &Objects<'a>, object: &Object<'a>) -> Infrastructure<'a> {
    let spec = object.spec();
    let secret = Secret::named(objects, object, &spec.key("credentialSecretRef"));
    let user_type = secret.text("userType").map(|text| text.to_lowercase());
    if !matches!(user_type.as_deref(), None | Some("interconnect" | "domain")) {
        secret.field("userType").fault("expected interconnect or domain");
    }
    object.root.note(
        "its hosts must be enrolled already, since making a VM needs an isoShare, for which this kind has no field; \
         to have them made, add one to what `slipway convert` prints",
    );
    let site = spec.key("site");
    let dcs = map! {
        "endpoint": secret.setting("endpoint").or_stand_in("https://stand-in.invalid"),
        "user": secret.setting("authUser"),
        "password": secret.credential("authKey"),
        "userType": user_type.filter(|text| text == "domain"),
        "site": if site.is_given() { site.copy() } else { secret.text("site").into() },
    };

    let balancer = spec.key("controlPlaneLoadBalancer").required();
    let mut endpoint = Endpoint::new(balancer.key("host").required(), balancer.key("port").required());
    let (interface, id) = (balancer.key("interface"), balancer.key("vrid"));
    if balancer.key("type").required().one_of(&["internal", "external"]) == Some("internal") {
        let router = id.gives(id.number().filter(|id| *id > 0));
        endpoint.vip = Some(map! {"interface": interface.copy(), "routerId": router});
    } else {
        [interface, id].iter().for_each(|field| field.leave("has no effect with an external load balancer"));
    }
    let apart = spec.get("controlPlaneHA.enabled");
    Infrastructure {
        provider: Provider::Dcs,
        native: spec.gives(map! {"dcs": dcs}),
        endpoints: [endpoint].into_iter().chain(Endpoint::given(&spec.key("controlPlaneEndpoint"))).collect(),
        spread: apart.gives(apart.is_true().then_some("required")),
        ..Infrastructure::default()
    }
}

pub fn template(spec: &Field) -> Native {
    spec.key("vmUrn").refuse(ASSIGNED);
    let (config, location, resource) = (spec.key("vmConfig"), spec.key("location"), spec.key("resource"));
    let (folder, mut placement) = match place(&location, &["folder", "cluster", "host"]) {
        Some(("folder", name)) => (Some(name), None),
        other => (None, other.map(|(_, name)| name)),
    };
    if let Some((_, name)) = place(&resource, &["cluster", "host"])
        && placement.is_none()
    {
        placement = Some(name);
    } else {
        resource.refuse("location already says where the machine runs");
    }
    config.key("cdRomDatastoreClusterName").refuse("the ISO goes on one datastore; give cdRomDatastoreName");

    let list = config.key("dcsMachineDiskSpec");
    let (system, data): (Vec<_>, Vec<_>) =
        list.items().into_iter().partition(|disk| disk.key("systemVolume").is_true());
    system.iter().skip(1).for_each(|disk| disk.refuse("a machine has one system volume"));
    let data = data.iter().map(|disk| {
        disk.key("wipeFilesystem").leave("has no effect: the disk is new with each machine");
        data_disk(disk, "quantity")
    });
    let (cpus, memory) = (config.get("dcsMachineCpuSpec.quantity"), config.get("dcsMachineMemorySpec.quantity"));
    // The slots read these, as the defaults of their first NICs.
    for key in ["dvSwitchName", "portGroupName", "portGroupUrn"] {
        config.key(key).text();
    }
    map! {
        "image": spec.key("vmTemplateName").required().copy(),
        "cpus": cpus.gives(cpus.number()),
        "memory": if memory.is_given() { size(&memory, "Mi") } else { memory.copy() },
        "placement": placement,
        "folder": folder,
        "isoStorage": config.key("cdRomDatastoreName").copy(),
        "systemDisk": system.first().map(system_disk),
        "disks": list.gives(data.collect::<Vec<_>>()),
    }
}

/// The type and name of a location or resource.
fn place<'a>(field: &Field<'a>, types: &[&str]) -> Option<(&'a str, Native)> {
    field.is_given().then_some(())?;
    field.key("urn").leave("has no effect: it is found by its name");
    let name = field.key("name").required().copy();
    Some((field.key("type").required().one_of(types).unwrap_or_default(), name))
}

fn storage(disk: &Field) -> Native {
    let (one, cluster) = (disk.key("datastoreName"), disk.key("datastoreClusterName"));
    disk.key("datastoreUrn").refuse("a datastore is found by its name; give datastoreName");
    if one.is_given() {
        cluster.refuse("give datastoreName or datastoreClusterName, not both");
    }
    map! {"storage": one.copy(), "storageCluster": cluster.copy()}
}

/// A size of 0 is the VM template's.
fn system_disk(disk: &Field) -> Native {
    let quantity = disk.key("quantity");
    let size = quantity.number().filter(|size| *size > 0).map(|size| format!("{size}Gi"));
    for key in ["path", "format", "options", "mountOptions", "wipeFilesystem"] {
        disk.key(key).leave("has no effect: the system disk is as the VM template has it");
    }
    disk.gives(map! {"size": quantity.gives(size)}).and(storage(disk))
}

fn data_disk(disk: &Field, quantity: &str) -> Native {
    mount(disk, "path", Some("ext4")).and(map! {"size": size(&disk.key(quantity), "Gi")}).and(storage(disk)).and(map! {
        "mkfsOptions": disk.key("options").each(Field::copy),
        "mountOptions": mount_options(&disk.key("mountOptions")),
    })
}

pub fn slots<'a>(spec: &Field<'a>, template: &Field<'a>) -> Native {
    spec.key("pool").required().each(|entry| {
        entry.key("machineName").leave("has no effect: a VM is named after its host name");
        entry.key("ip").required();
        let others = entry.key("additionNic").items().into_iter().map(|other| nic(&other, &other));
        let disks = in_order(&entry.key("persistentDisk")).into_iter().map(|(_, disk)| {
            disk.key("pciType").only("VIRTIO", "Slipway attaches disks so");
            let thin = disk.key("isThin");
            data_disk(&disk, "quantityGB").and(map! {"thin": thin.gives(thin.boolean())})
        });
        entry.gives(map! {
            "hostname": hostname(&entry.key("hostname")),
            "nics": [nic(entry, &template.key("vmConfig"))].into_iter().chain(others).collect::<Vec<_>>(),
            "persistentDisks": entry.key("persistentDisk").gives(disks.collect::<Vec<_>>()),
        })
    })
}

fn nic<'a>(given: &Field<'a>, defaults: &Field<'a>) -> Native {
    given.key("ipv6").refuse("a second address on a NIC is not supported");
    let has_group = ["portGroupName", "portGroupUrn"].iter().any(|key| given.key(key).is_given());
    let group = if has_group { given } else { defaults };
    let (name, urn, mask, dns) =
        (group.key("portGroupName"), group.key("portGroupUrn"), given.key("mask"), given.key("dns"));
    if urn.is_given() {
        name.leave("has no effect beside portGroupUrn");
    }
    let length = mask.text().and_then(|text| text.parse::<u32>().ok().filter(|length| *length <= 128));
    if length.is_none() {
        mask.refuse("expected a prefix length with no '/', such as 24");
    }
    let servers = dns.text().unwrap_or_default().split([';', ',', ' ']).filter(|server| !server.is_empty());
    given.gives(map! {
        "network": name.gives(match name.text() { Some(text) if !urn.is_given() => Some(text), _ => None }),
        "networkID": urn.copy(),
        "switch": given.key("dvSwitchName").or(defaults.key("dvSwitchName")).copy(),
        "address": given.key("ip").copy(),
        "prefixLength": mask.gives(length),
        "gateway": given.key("gateway").copy(),
        "dns": dns.gives(servers.map(Native::from).collect::<Vec<_>>()),
    })
}
