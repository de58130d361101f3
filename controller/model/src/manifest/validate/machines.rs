//! The rules for the infrastructure, and for the machines of pools.

use std::{collections::HashMap, net::IpAddr};

use slipway_messages::values::NodeName;

use super::Findings;
use crate::{
    infrastructure::{Disk, Slot},
    manifest::{Machines, Pool, Spec, address_of, spec::Volume},
};

/// They are all in the cluster's one record.
const MAX_MACHINES: usize = 1000;

pub fn check(spec: &Spec, findings: &mut Findings) {
    let pools = || spec.all_pools().filter_map(|(field, pool)| Some((field, pool, pool.machines.as_ref()?)));
    if let Some(infrastructure) = &spec.infrastructure {
        findings.under(&format!("spec.infrastructure.{}", infrastructure.name()), |findings| {
            findings.faults = infrastructure.provider().faults()
        });
        let count = |(_, pool, own): (_, &Pool, &Machines)| {
            own.slots.len().max(usize::from(pool.most_replicas()) + usize::from(own.max_surge))
        };
        match pools().map(count).sum() {
            _ if pools().next().is_none() => findings.fault("spec.infrastructure", "no pool has `machines`"),
            count @ 0.. if count > MAX_MACHINES => {
                findings.fault("spec.infrastructure", format!("{count} machines pass the limit of {MAX_MACHINES}"))
            }
            _ => {}
        }
    }
    let endpoint = spec.endpoint_name().and_then(|name| name.address()).map(|address| (address, "the endpoint".into()));
    let balancer = spec.infrastructure.iter().flat_map(|infrastructure| infrastructure.provider().addresses());
    let balancer = balancer.map(|address| (address, "the load balancer".into()));
    let mut taken = Taken { hostnames: HashMap::new(), addresses: balancer.chain(endpoint).collect() };
    for (field, pool, machines) in pools() {
        findings.under(&field, |findings| {
            check_pool(spec, pool, machines, findings);
            for (index, slot) in machines.slots.iter().enumerate() {
                findings.under(&format!("machines.slots[{index}]"), |findings| {
                    taken.claim(pool, slot, findings);
                    check_slot(spec, pool, machines, slot, findings);
                });
            }
        });
    }
}

fn check_pool(spec: &Spec, pool: &Pool, machines: &Machines, findings: &mut Findings) {
    let (slots, surge) = (machines.slots.len(), machines.max_surge);
    // Nothing is replaced where no driver makes machines.
    let needed = usize::from(pool.most_replicas()) + if spec.infrastructure.is_some() { surge.into() } else { 0 };
    if slots < needed && (slots > 0 || pool.zones.is_empty()) {
        let cause =
            format!("there are {slots}, and replicas {} with maxSurge {surge} need {needed}", pool.most_replicas());
        findings.fault("machines.slots", cause);
    }
    if pool.is_control_plane() && surge > 1 {
        findings.fault("machines.maxSurge", "control planes are replaced one at a time; give 0 or 1");
    } else if surge > 0 && machines.slots.iter().any(|slot| !slot.persistent_disks.is_empty()) {
        findings.fault("machines.maxSurge", "a persistent disk can pass to the next machine only with 0");
    }
    if let Some(infrastructure) = &spec.infrastructure {
        findings.under("machines.template", |findings| {
            findings.faults = infrastructure.provider().template_faults(&machines.template)
        });
    }
    findings.under("machines.template", |findings| disks("disks", &machines.template.disks, &[], pool, findings));
}

fn disks(field: &str, own: &[Disk], others: &[Disk], pool: &Pool, findings: &mut Findings) {
    for (index, disk) in own.iter().enumerate() {
        findings.under(&format!("{field}[{index}]"), |findings| {
            super::nodes::volumes(&[Volume::on(disk, None)], findings);
            for fault in &mut findings.faults {
                fault.field = fault.field.replace("volumes[0].", "").replace("disk.size", "size");
            }
            let paths = own[..index].iter().chain(others).map(|other| &other.mount_path);
            if paths.chain(pool.volumes.iter().map(|volume| &volume.mount_path)).any(|path| *path == disk.mount_path) {
                findings.fault("mountPath", format!("{} is the mount path of another disk too", disk.mount_path));
            }
        });
    }
}

fn check_slot(spec: &Spec, pool: &Pool, machines: &Machines, slot: &Slot, findings: &mut Findings) {
    findings
        .faults
        .extend(spec.infrastructure.iter().flat_map(|infrastructure| infrastructure.provider().slot_faults(slot)));
    disks("persistentDisks", &slot.persistent_disks, &machines.template.disks, pool, findings);
    for (index, nic) in slot.nics.iter().enumerate() {
        let Some(address) = nic.address else { continue };
        for (name, range) in spec.network.virtual_ranges().filter(|(_, range)| range.0.contains(&address)) {
            findings.fault(format!("nics[{index}].address"), format!("{address} lies in {name} {range}"));
        }
        match nic.prefix_length.map(|length| ipnet::IpNet::new(address, length)) {
            Some(Err(_)) => findings.fault(format!("nics[{index}].prefixLength"), "it is longer than the address"),
            Some(Ok(subnet)) if nic.gateway.is_some_and(|gateway| !subnet.contains(&gateway)) => {
                findings.fault(format!("nics[{index}].gateway"), format!("it is not in {}", subnet.trunc()))
            }
            Some(Ok(ipnet::IpNet::V4(subnet)))
                if subnet.prefix_len() < 31 && [subnet.network(), subnet.broadcast()].contains(&subnet.addr()) =>
            {
                findings.fault(
                    format!("nics[{index}].address"),
                    format!("it is the first or the last of {}", subnet.trunc()),
                )
            }
            _ if nic.gateway == Some(address) => {
                findings.fault(format!("nics[{index}].gateway"), "it is the NIC's own address")
            }
            _ => {}
        }
    }
    let mut zones = spec.zones.iter().filter(|zone| pool.zones.contains(&zone.name));
    if let Some(address) = address_of(slot)
        && !pool.zones.is_empty()
        && !zones.any(|zone| zone.node_cidr.contains(&address))
    {
        findings.fault("nics[0].address", format!("{address} is in the nodeCIDR of none of the pool's zones"));
    }
}

/// Who has each name and address.
struct Taken {
    hostnames: HashMap<NodeName, String>,
    addresses: HashMap<IpAddr, String>,
}

impl Taken {
    fn claim(&mut self, pool: &Pool, slot: &Slot, findings: &mut Findings) {
        if let Some(other) = self.hostnames.insert(slot.hostname.clone(), pool.name().into()) {
            findings.fault("hostname", format!("{} is already a slot of {other}", slot.hostname));
        }
        for (index, address) in slot.nics.iter().enumerate().filter_map(|(index, nic)| Some((index, nic.address?))) {
            // The only control plane may be the endpoint itself.
            let may_be_endpoint = pool.is_control_plane() && pool.replicas() == 1;
            match self.addresses.insert(address, slot.hostname.to_string()) {
                Some(other) if !(may_be_endpoint && other == "the endpoint") => {
                    findings.fault(format!("nics[{index}].address"), format!("{address} is also given to {other}"))
                }
                _ => {}
            }
        }
    }
}
