//! Making a machine: its server is ordered with the power off, given its disks, and only then started.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::*;
use serde_json::{Value, json};
use slipway_messages::{Problem, values::Secret};
use slipway_model::infrastructure::{Machine, Nic, Power, Provider, hcs::Service};

use super::{
    api::{Cloud, Refusal},
    inventory::{Network, Subnet},
    servers::{self, Server},
    volumes::{self, Volume, Wanted},
};
use crate::http;

/// How long an order that was taken may need to show as a server.
const UNLISTED: Duration = Duration::from_secs(60);

fn description(machine: &Machine) -> String {
    format!("Slipway machine {} of {}", machine.id, machine.owner)
}

impl Cloud {
    pub fn make_machine(&self, machine: &Machine, join: &Secret) -> Result<()> {
        let faults = [self.settings.template_faults(&machine.template), self.settings.slot_faults(&machine.slot)];
        if let Some(fault) = faults.into_iter().flatten().next() {
            bail!(fault);
        }
        let wanted: Vec<_> = volumes::all(machine).collect();
        wanted.iter().try_for_each(|disk| disk.gibibytes().map(drop))?;

        let servers = self.settled_servers(machine)?;
        let found = wanted.iter().map(|disk| self.usable_volume(disk)).collect::<Result<Vec<_>>>()?;
        let zone = self.zone_for(machine, &servers, &found)?;
        for (disk, volume) in wanted.iter().zip(&found) {
            volume.as_ref().map(|volume| volume.check(disk, &servers, &zone)).transpose()?;
        }
        let server = match self.keep_one(machine, servers, &found)? {
            Some(server) => server,
            None => {
                self.order(machine, &self.describe(machine, &zone, join)?)?;
                let made = self.keep_one(machine, self.settled_servers(machine)?, &found)?;
                made.with_context(|| format!("HCS failed to make the server {}", machine.name()))?
            }
        };
        ensure!(!server.has_failed(), "the server {} is in the state ERROR", machine.name());

        let mut attached = Vec::new();
        for (disk, volume) in wanted.iter().zip(found) {
            let volume = volume.map_or_else(|| self.make_volume(disk, &zone), Ok)?;
            if !volume.is_on(&server) {
                self.attach(&server, disk, &volume)?;
            }
            attached.push((disk, volume));
        }
        if server.power() == Power::Stopped {
            self.check_told_apart(&server, &attached)?;
            self.power_on(&server)?;
        }
        Ok(())
    }

    /// Where none is asked for, it is that of what the machine has already.
    fn zone_for(&self, machine: &Machine, servers: &[Server], volumes: &[Option<Volume>]) -> Result<String> {
        let of_volumes = volumes.iter().flatten().next_back().map(|volume| volume.availability_zone.clone());
        let known = servers.iter().find_map(Server::zone).or(machine.zone.clone()).or(of_volumes);
        known.map_or_else(|| self.first_available_zone(), Ok)
    }

    /// Deletes the servers that failed to be made, and any second one. An order is not listed at once, so a process
    /// that dies just after placing one is followed by another that places it again. Neither has been started.
    fn keep_one(
        &self,
        machine: &Machine,
        mut servers: Vec<Server>,
        found: &[Option<Volume>],
    ) -> Result<Option<Server>> {
        let is_spare = |server: &Server| {
            let has_disks = found.iter().flatten().any(|volume| volume.is_on(server));
            server.power() == Power::Stopped && !has_disks && server.description == Some(description(machine))
        };
        servers.sort_by_key(|server| (is_spare(server), server.id.clone()));
        let mut kept = Vec::new();
        for server in servers {
            if is_spare(&server) && (server.has_failed() || !kept.is_empty()) {
                self.delete_server(machine, &server)?;
            } else {
                kept.push(server);
            }
        }
        servers::only(machine, kept)
    }

    pub fn subnet_of<'a>(&self, network: &'a Network, machine: &Machine, nic: &Nic) -> Result<&'a Subnet> {
        let lacks = |what: String| format!("the VPC {} has no subnet with {what}", network.name);
        match (&nic.network, &nic.network_id, machine.subnet, &self.settings.subnets[..]) {
            (Some(name), ..) | (None, None, None, [name]) => network.subnet(name),
            (None, Some(id), ..) => {
                network.subnets.iter().find(|subnet| subnet.id == *id).with_context(|| lacks(format!("the id {id:?}")))
            }
            (None, None, Some(range), _) => {
                network.subnet_with(range).with_context(|| lacks(format!("the range {range}")))
            }
            (None, None, None, _) => {
                bail!(Problem::new("it has no network").help("give one, list zones, or list just one subnet"))
            }
        }
    }

    fn nics(&self, network: &Network, machine: &Machine) -> Result<Vec<Value>> {
        let describe = |nic: &Nic| -> Result<Value> {
            let subnet = self.subnet_of(network, machine, nic)?;
            let mut fields = json!({"subnet_id": subnet.id});
            if let Some(address) = nic.address {
                subnet.check(address)?;
                fields["ip_address"] = json!(address);
            }
            Ok(fields)
        };
        let implied = machine.slot.nics.is_empty().then(Nic::default);
        let nics = machine.slot.nics.iter().chain(&implied).enumerate();
        nics.map(|(index, nic)| describe(nic).with_context(|| format!("nics[{index}]"))).collect()
    }

    /// Every name is looked up before anything is made.
    fn describe(&self, machine: &Machine, zone: &str, join: &Secret) -> Result<Value> {
        let template = &machine.template;
        ensure!(self.is_available(zone).context("zone")?, "zone: {zone} is not available now");
        let image = self.image(template.image.as_deref().unwrap_or_default()).context("image")?;
        let flavor = self.flavor(&template.flavors[0], zone).context("flavors")?;
        ensure!(!flavor.boots_from_local_disk(), "flavors: one that boots from a local disk is not supported");
        let (network, system) = (self.network()?, template.system_disk.clone().unwrap_or_default());
        let mut server = json!({
            "name": machine.name(),
            "description": description(machine),
            "imageRef": image.id,
            "flavorRef": flavor.id,
            "availability_zone": zone,
            "vpcid": network.id,
            "nics": self.nics(&network, machine)?,
            "security_groups": [{"id": self.security_group()?}],
            "root_volume": {"volumetype": system.storage},
            "user_data": BASE64_STANDARD.encode(machine.cloud_config(join)),
            "power_on": false,
        });
        if let Some(size) = system.size {
            let allowed = image.min_disk.unwrap_or_default().max(1)..=1024;
            server["root_volume"]["size"] = volumes::gibibytes("systemDisk", size, allowed)?.into();
        }
        if let Some(key_pair) = &template.key_pair {
            server["key_name"] = json!(key_pair);
        }
        if let Some(spread) = template.spread {
            server["os:scheduler_hints"] = json!({"group": self.group(machine, spread).context("spread")?});
        }
        Ok(json!({"server": server}))
    }

    fn order(&self, machine: &Machine, body: &Value) -> Result<()> {
        match self.post::<String>(Service::Ecs, "v1.1/PROJECT/cloudservers", body, "job_id") {
            Ok(job) => self.await_job(&job, &format!("make {}", machine.name())),
            Err(error) if Refusal::status(&error).is_some_and(|status| status.is_client_error()) => Err(error),
            // It may have been taken, and whoever comes next must be able to see that.
            Err(error) => {
                http::wait_for("the server", UNLISTED, || Ok(self.servers(machine)?.pop())).ok();
                Err(error)
            }
        }
    }

    /// A disk without a serial is told by its size, within 10%, and a persistent one must never be taken for another.
    fn check_told_apart(&self, server: &Server, disks: &[(&Wanted, Volume)]) -> Result<()> {
        let selectors = self.selectors(server)?;
        for (one, _) in disks.iter().filter(|(_, volume)| !selectors.contains_key(&volume.id)) {
            for (other, _) in disks.iter().filter(|(other, _)| other.name != one.name) {
                let (asked, made) = (one.disk.size.0, other.gibibytes()? << 30);
                ensure!(
                    !(one.is_persistent || other.is_persistent) || made.abs_diff(asked) > asked / 10,
                    Problem::new(format!(
                        "the disks for {} and {} cannot be told apart, since they are not on the virtio bus",
                        one.disk.mount_path, other.disk.mount_path
                    ))
                    .help("use an image whose disk bus is virtio, or sizes that differ by more than 10%")
                );
            }
        }
        Ok(())
    }
}
