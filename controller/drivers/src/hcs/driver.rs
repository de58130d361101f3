//! The driver's calls, in terms of servers, volumes, subnets and the load balancer.

use std::{collections::BTreeMap, net::IpAddr};

use anyhow::{Context, Result, ensure};
use slipway_messages::values::Secret;
use slipway_model::infrastructure::{
    Balancer, Found, Inventory, Machine, Owner, Power, Resource, Stock, Vpc, Zone, ZoneNetwork,
};

use super::{
    api::Cloud,
    balancer::Parts,
    servers::{Server, only},
    volumes,
};
use crate::Driver;

fn existing(machine: &Machine, servers: Vec<Server>) -> Result<Server> {
    only(machine, servers)?.with_context(|| format!("HCS has no server {}", machine.name()))
}

impl Cloud {
    fn first_address(&self, machine: &Machine, server: &Server) -> Result<Option<IpAddr>> {
        let mut addresses = server.addresses();
        let Some((first, others)) = machine.slot.nics.split_first() else { return Ok(addresses.first().copied()) };
        addresses.retain(|&address| match first.address {
            Some(fixed) => address == fixed,
            None => others.iter().all(|nic| nic.address != Some(address)),
        });
        if first.address.is_none() && others.iter().any(|nic| nic.address.is_none()) {
            let range = self.subnet_of(&self.network()?, machine, first)?.cidr;
            addresses.retain(|address| range.contains(address));
        }
        Ok(addresses.first().copied())
    }

    /// HCS itself would take a disk from a running server.
    fn stopped_servers(&self, machine: &Machine) -> Result<Vec<Server>> {
        let servers = self.settled_servers(machine)?;
        let are_stopped = servers.iter().all(|server| server.power() == Power::Stopped);
        ensure!(are_stopped, "the server {} is still running", machine.name());
        Ok(servers)
    }
}

impl Driver for Cloud {
    fn find(&self, machine: &Machine) -> Result<Option<Found>> {
        let Some(server) = only(machine, self.servers(machine)?)? else { return Ok(None) };
        let mut held = Vec::new();
        for wanted in volumes::all(machine) {
            held.extend(self.volume(&wanted)?.filter(|volume| volume.is_on(&server)).map(|volume| (wanted, volume)));
        }
        let mut selectors = if held.is_empty() { BTreeMap::new() } else { self.selectors(&server)? };
        let (mut attached, mut disks) = (Vec::new(), BTreeMap::new());
        for (wanted, volume) in held {
            let path = &wanted.disk.mount_path;
            attached.extend(wanted.is_persistent.then(|| path.clone()));
            disks.extend(selectors.remove(&volume.id).map(|selector| (path.clone(), selector)));
        }
        Ok(Some(Found {
            provider_id: format!("hcs://{}/{}", machine.owner, machine.name()),
            power: server.power(),
            zone: server.zone(),
            address: self.first_address(machine, &server)?,
            attached,
            disks,
        }))
    }

    fn create(&self, machine: &Machine, join: &Secret) -> Result<()> {
        self.make_machine(machine, join)
    }

    fn stop(&self, machine: &Machine, force: bool) -> Result<()> {
        let server = match only(machine, self.servers(machine)?)? {
            Some(server) if server.is_shutting_down() => force.then_some(server),
            _ => only(machine, self.settled_servers(machine)?)?
                .filter(|server| server.power() == Power::Running || (force && server.has_failed())),
        };
        // It can be deleted like a stopped one, but its guest may run on, as after a failed migration.
        ensure!(
            !server.as_ref().is_some_and(Server::has_failed),
            "HCS cannot say whether {} is off: it is in ERROR",
            machine.name()
        );
        server.map_or(Ok(()), |server| self.shut_down(&server, force))
    }

    fn start(&self, machine: &Machine) -> Result<()> {
        let server = existing(machine, self.settled_servers(machine)?)?;
        if server.power() == Power::Running { Ok(()) } else { self.power_on(&server) }
    }

    fn reboot(&self, machine: &Machine) -> Result<()> {
        let server = existing(machine, self.servers(machine)?)?;
        ensure!(server.power() == Power::Running, "the server {} is not running", machine.name());
        self.restart(&server)
    }

    fn inventory(&self) -> Result<Inventory> {
        self.offers()
    }

    fn detach(&self, machine: &Machine) -> Result<()> {
        for server in self.stopped_servers(machine)? {
            volumes::persistent(machine).try_for_each(|wanted| self.take_off(&server, &wanted))?;
        }
        Ok(())
    }

    fn delete(&self, machine: &Machine) -> Result<()> {
        for server in self.stopped_servers(machine)? {
            for wanted in volumes::persistent(machine) {
                let is_held = self.settled_volume(&wanted)?.is_some_and(|volume| volume.is_on(&server));
                ensure!(!is_held, "the server {} still has the disk for {}", machine.name(), wanted.disk.mount_path);
            }
            // A server may go to a recycle bin, and would take them along.
            if !server.has_failed() {
                volumes::transient(machine).try_for_each(|wanted| self.take_off(&server, &wanted))?;
            }
            self.delete_server(machine, &server)?;
        }
        volumes::transient(machine).try_for_each(|wanted| self.delete_volume(&wanted))
    }

    fn delete_disks(&self, machine: &Machine) -> Result<()> {
        volumes::persistent(machine).try_for_each(|wanted| self.delete_volume(&wanted))
    }

    fn balance(&self, balancer: &Balancer) -> Result<()> {
        let Some(settings) = &self.settings.load_balancer else { return Ok(()) };
        Parts::of(self, &balancer.owner).balance(settings, balancer).context("loadBalancer")
    }

    fn clear(&self, owner: &Owner) -> Result<()> {
        Parts::of(self, owner).delete()?;
        self.delete_groups(owner)
    }

    fn vpc(&self) -> Result<Option<Vpc>> {
        self.ranges().map(Some)
    }

    fn stock(&self, zone: &str, flavors: &[String]) -> Result<Vec<Stock>> {
        self.stock_of(zone, flavors)
    }

    fn open_zone(&self, owner: &Owner, zone: &Zone, others: &[Zone]) -> Result<ZoneNetwork> {
        self.open(owner, zone, others)
    }

    fn close_zone(&self, owner: &Owner, zone: &Zone) -> Result<Vec<Resource>> {
        self.close(owner, zone)
    }
}
