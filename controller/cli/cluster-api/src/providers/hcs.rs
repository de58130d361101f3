//! HCSCluster, HCSMachineTemplate and HCSMachineConfigPool.

use super::{ASSIGNED, Infrastructure, LEFT, Provider, hostname, in_order, mount, mount_options, size};
use crate::{
    endpoint::Endpoint,
    field::Field,
    native::{Native, map},
    objects::{Object, Objects},
    secrets::Secret,
};

const VOLUME_TYPES: [&str; 3] = ["SSD", "SATA", "SAS"];
const BY_NAME: &str = "has no effect: it is found by its name";

/// Those that the HCSCluster lists.
pub struct Subnets<'a>(Vec<&'a str>);

impl Subnets<'_> {
    fn name(&self, field: &Field) -> Native {
        if let Some(name) = field.text().filter(|name| !self.0.contains(name)) {
            field.fault(format!("the subnet {name} is not in the HCSCluster's spec.network.subnets"));
        }
        field.copy()
    }
}

pub fn cluster<'a>(objects: &Objects<'a>, object: &Object<'a>) -> Infrastructure<'a> {
    let spec = object.spec();
    let secret = Secret::named(objects, object, &spec.key("identityRef"));
    if secret.text("schema").is_some_and(|scheme| scheme != "https") {
        secret.field("schema").fault("only https is supported");
    }
    let network = spec.key("network").required();
    let (vpc, list) = (network.key("vpc").required(), network.key("subnets").required());
    let subnets = Subnets(list.items().iter().map(|subnet| subnet.key("name").peek()).collect());
    let balancer = spec.key("controlPlaneLoadBalancer").required();
    let hcs = map! {
        "accessKey": secret.credential("accessKey"),
        "secretKey": secret.credential("secretKey"),
        "projectID": secret.setting("projectID"),
        "region": secret.setting("region"),
        "domain": secret.setting("externalGlobalDomain"),
        "vpc": existing(&vpc, &["cidr", "externalGatewayInfo"]).or_stand_in("stand-in"),
        "subnets": list.each(|subnet| {
            existing(subnet, &["cidr", "dhcp", "gatewayIp", "neutronSubnetId", "primaryDNS", "secondaryDNS"])
        }),
        "securityGroup": existing(&network.key("securityGroup").required(), &[]).or_stand_in("stand-in"),
        "loadBalancer": load_balancer(&balancer, &subnets),
    };
    balancer.key("vpcName").only(vpc.key("name").peek(), "the load balancer is in the cluster's VPC");

    let mut endpoints = vec![Endpoint::new(balancer.key("vipAddress"), balancer.nothing())];
    let given = spec.key("controlPlaneEndpoint");
    if given.key("host").is_given() && given.key("port").is_given() {
        endpoints.extend(Endpoint::given(&given));
    } else if given.is_present() {
        given.settle();
        given.fault("give both host and port, or leave this out: it follows from controlPlaneLoadBalancer");
    }
    let (apart, policy) = (spec.get("controlPlaneHA.enabled"), spec.get("controlPlaneHA.policy"));
    let policy = if apart.is_true() { policy.required() } else { policy };
    // Read in any case, or it would count as a field that is not supported.
    let chosen = policy.one_of(&["anti-affinity", "soft-anti-affinity"]);
    let spread = if apart.is_true() { chosen } else { None };
    Infrastructure {
        native: spec.gives(map! {"hcs": hcs}),
        endpoints,
        alias: Some(balancer.key("vipDomainName")),
        spread: policy.gives(spread.map(|policy| if policy == "anti-affinity" { "required" } else { "preferred" })),
        provider: Provider::Hcs(subnets),
        ..Infrastructure::default()
    }
}

/// The name of a VPC, subnet or security group. `facts` are the fields that describe it.
fn existing(field: &Field, facts: &[&str]) -> Native {
    if field.key("managed").is_true() {
        field.key("managed").fault("Slipway makes no VPC or subnet; name one that exists");
    }
    field.key("id").leave(BY_NAME);
    facts.iter().for_each(|key| field.key(key).leave(LEFT));
    field.key("name").required().copy()
}

fn load_balancer(given: &Field, subnets: &Subnets) -> Native {
    for key in ["vpcId", "vipSubnetId"] {
        given.key(key).leave(BY_NAME);
    }
    // The schema spells it so.
    for key in ["id", "name", "selector", "liseners", "pools"] {
        given.key(key).refuse("Slipway makes and names the load balancer itself, and takes over none");
    }
    given.key("publicIpOption").refuse("a public address for the load balancer is not supported");
    let addresses = |entry: &Field| {
        let (list, subnet) = (entry.key("ips"), entry.key("subnetName").required());
        if list.items().len() != 2 {
            list.fault(format!("expected two addresses, found {}", list.items().len()));
        }
        entry.gives(map! {"subnet": subnets.name(&subnet), "addresses": list.each(Field::copy)})
    };
    given.gives(map! {
        "address": given.key("vipAddress").required().copy(),
        "subnet": subnets.name(&given.key("vipSubnetName").required()).or_stand_in("stand-in"),
        "l4Addresses": given.key("elbVirsubnetL4Ips").each(addresses),
        "l7Addresses": given.key("elbVirsubnetL7Ips").each(addresses),
    })
}

pub fn template(spec: &Field) -> Native {
    for key in ["serverId", "serverName", "jobId"] {
        spec.key(key).refuse(ASSIGNED);
    }
    spec.key("adminPassword").refuse("a password is not supported; give keyPairName, or users with SSH keys");
    let volume = |volume: &Field| {
        let kind = volume.key("type").required();
        volume.gives(map! {"size": size(&volume.key("size"), "Gi"), "storage": kind.gives(kind.one_of(&VOLUME_TYPES))})
    };
    let (root, flavor) = (spec.key("rootVolume").required(), spec.key("flavorName").required());
    for key in ["mountPath", "format"] {
        root.key(key).leave("has no effect: the system disk is as the image has it");
    }
    map! {
        "image": spec.key("imageName").required().copy(),
        "flavors": flavor.gives(vec![flavor.copy()]),
        "zone": spec.key("availabilityZone").copy(),
        "keyPair": spec.key("keyPairName").copy(),
        "systemDisk": volume(&root),
        "disks": spec.key("dataVolumes").each(|disk| mount(disk, "mountPath", None).and(volume(disk))),
    }
}

/// `subnets` is None if the HCSCluster is missing.
pub fn slots(spec: &Field, subnets: Option<&Subnets>) -> Native {
    spec.key("configs").required().each(|config| {
        config.gives(map! {
            "hostname": hostname(&config.key("hostname")),
            "nics": config.key("networks").required().each(|network| nic(network, subnets)),
            "persistentDisks": persistent_disks(&config.key("persistentDisks")),
        })
    })
}

fn nic(given: &Field, subnets: Option<&Subnets>) -> Native {
    let (new, old, id) = (given.key("subnetName"), given.key("subenetName"), given.key("subnetId"));
    if old.text().zip(new.text()).is_some_and(|(old, new)| old != new) {
        old.fault("this old spelling must have the same value as subnetName; remove it");
    }
    let name = new.or(old);
    match (name.is_given(), id.is_given()) {
        (true, true) => id.refuse("give subnetName or subnetId, not both"),
        (false, false) => name.fault("give subnetName or subnetId"),
        _ => {}
    }
    given.gives(map! {
        "network": subnets.map_or(name.copy(), |subnets| subnets.name(&name)),
        "networkID": id.copy(),
        "address": given.key("ipAddress").required().copy(),
    })
}

/// Their types are any that the cloud has.
fn persistent_disks(list: &Field) -> Native {
    let disks = in_order(list).into_iter().zip(0..).map(|((slot, disk), expected)| {
        if slot.is_some_and(|slot| slot > expected) {
            disk.key("slot").fault(format!("expected {expected}: slots count from 0, with no gap"));
        }
        let options = disk.key("mountOptions");
        mount(&disk, "mountPath", Some("xfs")).and(map! {
            "size": size(&disk.key("size"), "Gi"),
            "storage": disk.key("type").required().copy(),
            "mountOptions": if options.is_given() { mount_options(&options) } else { vec!["noatime".into()].into() },
        })
    });
    list.gives(disks.collect::<Vec<_>>())
}
