//! Finds, starts, stops and deletes ECS instances.

use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use slipway_model::infrastructure::{Machine, Power, alibaba::Product::Ecs};

use super::{
    calls::{PATIENCE, at_most_one},
    client::{Client, Refusal, part},
};
use crate::http::wait_for;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Instance {
    pub instance_id: String,
    instance_name: String,
    pub status: String,
    pub zone_id: String,
    #[serde(default)]
    vpc_attributes: Value,
    #[serde(default)]
    public_ip_address: Value,
    #[serde(default)]
    eip_address: Value,
    #[serde(default)]
    tags: Value,
}

impl Instance {
    pub fn power(&self) -> Power {
        match self.status.as_str() {
            "Running" => Power::Running,
            "Stopped" => Power::Stopped,
            _ => Power::Changing,
        }
    }

    pub fn address(&self) -> Option<IpAddr> {
        part(&self.vpc_attributes, "/PrivateIpAddress/IpAddress/0").ok()
    }

    /// Its own, or an elastic one.
    pub fn public_address(&self) -> Option<&str> {
        let both = [&self.public_ip_address["IpAddress"][0], &self.eip_address["IpAddress"]];
        both.into_iter().filter_map(Value::as_str).find(|address| !address.is_empty())
    }

    pub fn has_tag(&self, key: &str, value: &str) -> bool {
        self.tags["Tag"].as_array().into_iter().flatten().any(|tag| tag["TagKey"] == key && tag["TagValue"] == value)
    }
}

impl Client {
    pub fn instances(&self, filter: Value) -> Result<Vec<Instance>> {
        self.follow("DescribeInstances", filter, "/Instances/Instance")
    }

    pub fn instance(&self, machine: &Machine) -> Result<Option<Instance>> {
        let name = machine.name();
        let mut all = self.instances(json!({"InstanceName": name}))?;
        all.retain(|instance| instance.instance_name == name);
        at_most_one(all, &format!("the instance {name}"))
    }

    /// Once it is running or stopped.
    pub fn settled_instance(&self, machine: &Machine) -> Result<Instance> {
        wait_for(&format!("{} to start", machine.name()), PATIENCE, || {
            let instance = self.instance(machine)?.with_context(|| format!("ECS has released {}", machine.name()))?;
            Ok((instance.power() != Power::Changing).then_some(instance))
        })
    }

    pub fn start_instance(&self, machine: &Machine, instance: &Instance) -> Result<()> {
        if instance.power() == Power::Running {
            return Ok(());
        }
        let query = json!({"InstanceId": instance.instance_id});
        unless_in_another_state(self.change(Ecs, "StartInstance", &query))?;
        let help = "help: see the instance's events in the ECS console";
        ensure!(self.settled_instance(machine)?.power() == Power::Running, "{} did not start\n{help}", machine.name());
        Ok(())
    }

    pub fn stop_instance(&self, machine: &Machine, instance: &Instance, force: bool) -> Result<()> {
        // The other mode gives up the instance's capacity, so that it might not start again.
        let query = json!({"InstanceId": instance.instance_id, "ForceStop": force, "StoppedMode": "KeepCharging"});
        match instance.status.as_str() {
            "Stopping" if force => unless_in_another_state(self.change(Ecs, "StopInstance", &query)),
            "Stopping" | "Stopped" => Ok(()),
            "Running" => self.change(Ecs, "StopInstance", &query),
            _ => self.stop_instance(machine, &self.settled_instance(machine)?, force),
        }
    }

    pub fn reboot_instance(&self, instance: &Instance) -> Result<()> {
        self.change(Ecs, "RebootInstance", &json!({"InstanceId": instance.instance_id, "ForceStop": false}))
    }

    pub fn delete_instance(&self, machine: &Machine, instance: &Instance) -> Result<()> {
        self.release(instance, false)?;
        wait_for(&format!("{} to go", machine.name()), PATIENCE, || Ok(self.instance(machine)?.is_none().then_some(())))
    }

    /// Does not wait.
    pub fn release(&self, instance: &Instance, force: bool) -> Result<()> {
        match self.change(Ecs, "DeleteInstance", &json!({"InstanceId": instance.instance_id, "Force": force})) {
            Err(error) if Refusal::code_of(&error) == "InvalidInstanceId.NotFound" => Ok(()),
            answer => answer,
        }
    }
}

/// For a caller that looks again, since ECS may have got there first.
pub fn unless_in_another_state(answer: Result<()>) -> Result<()> {
    answer.or_else(|error| if Refusal::code_of(&error) == "IncorrectInstanceStatus" { Ok(()) } else { Err(error) })
}
