//! Servers that exist: finding, starting, stopping and deleting them.

use std::{collections::BTreeMap, net::IpAddr};

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};
use slipway_model::infrastructure::{Machine, Power, hcs::Service};

use super::api::{Cloud, PATIENCE, named};
use crate::http;

#[derive(Deserialize)]
pub struct Server {
    pub id: String,
    name: String,
    pub description: Option<String>,
    pub status: String,
    #[serde(rename = "OS-EXT-STS:task_state")]
    task: Option<String>,
    #[serde(rename = "OS-EXT-AZ:availability_zone")]
    zone: Option<String>,
    addresses: Option<BTreeMap<String, Vec<Address>>>,
}

#[derive(Deserialize)]
struct Address {
    addr: IpAddr,
    #[serde(rename = "OS-EXT-IPS:type")]
    kind: Option<String>,
}

impl Server {
    pub fn power(&self) -> Power {
        match (self.status.as_str(), self.task.as_deref().unwrap_or_default()) {
            ("ACTIVE", "") => Power::Running,
            ("SHUTOFF" | "ERROR", "") => Power::Stopped,
            _ => Power::Changing,
        }
    }

    pub fn has_failed(&self) -> bool {
        self.status == "ERROR"
    }

    pub fn is_shutting_down(&self) -> bool {
        self.task.as_deref() == Some("powering-off")
    }

    pub fn zone(&self) -> Option<String> {
        self.zone.clone().filter(|zone| !zone.is_empty())
    }

    /// Those of its NICs, in no known order.
    pub fn addresses(&self) -> Vec<IpAddr> {
        let all = self.addresses.iter().flat_map(|networks| networks.values().flatten());
        let own = all.filter(|address| address.addr.is_ipv4() && address.kind.as_deref() != Some("floating"));
        own.map(|address| address.addr).collect()
    }
}

pub fn only(machine: &Machine, servers: Vec<Server>) -> Result<Option<Server>> {
    named("server", &machine.name(), servers, |server| [&server.name, &server.id])
}

impl Cloud {
    /// All that have the machine's name.
    pub fn servers(&self, machine: &Machine) -> Result<Vec<Server>> {
        let name = machine.name();
        let mut servers: Vec<Server> =
            self.list(Service::Ecs, "v1/PROJECT/cloudservers/detail", &[("name", &name)], "servers")?;
        servers.retain(|server| server.name == name && !matches!(server.status.as_str(), "DELETED" | "SOFT_DELETED"));
        Ok(servers)
    }

    /// The same, once whatever an earlier call began has ended.
    pub fn settled_servers(&self, machine: &Machine) -> Result<Vec<Server>> {
        http::wait_for(&format!("the server {} to be running or stopped", machine.name()), PATIENCE, || {
            Ok(Some(self.servers(machine)?).filter(|all| all.iter().all(|server| server.power() != Power::Changing)))
        })
    }

    fn act(&self, action: &Value) -> Result<String> {
        self.post(Service::Ecs, "v1/PROJECT/cloudservers/action", action, "job_id")
    }

    pub fn power_on(&self, server: &Server) -> Result<()> {
        let job = self.act(&json!({"os-start": {"servers": [{"id": server.id}]}}))?;
        self.await_job(&job, &format!("start {}", server.name))
    }

    pub fn shut_down(&self, server: &Server, force: bool) -> Result<()> {
        let kind = if force { "HARD" } else { "SOFT" };
        self.act(&json!({"os-stop": {"type": kind, "servers": [{"id": server.id}]}})).map(drop)
    }

    pub fn restart(&self, server: &Server) -> Result<()> {
        self.act(&json!({"reboot": {"type": "SOFT", "servers": [{"id": server.id}]}})).map(drop)
    }

    /// With its system disk alone: another volume may be a persistent disk, or a pod's.
    pub fn delete_server(&self, machine: &Machine, server: &Server) -> Result<()> {
        let body = json!({"servers": [{"id": server.id}], "delete_volume": false, "delete_publicip": false});
        let job: String = self.post(Service::Ecs, "v1/PROJECT/cloudservers/delete", &body, "job_id")?;
        self.await_job(&job, &format!("delete {}", server.name))?;
        http::wait_for(&format!("the server {} to be gone", server.name), PATIENCE, || {
            Ok(self.servers(machine)?.iter().all(|other| other.id != server.id).then_some(()))
        })
    }
}
