//! Finds a machine's VM, and tells whether it really is off.

use anyhow::{Context, Result, bail, ensure};
use reqwest::Method;
use serde::Deserialize;
use slipway_messages::{Problem, values::printable};
use slipway_model::infrastructure::{Machine, Power};

use super::{
    api::{Api, PATIENCE, host_path, task_path},
    config::Config,
    overview::{Listed, Overview, check_quorum},
};
use crate::{Denied, http};

pub struct Vm {
    pub listed: Listed,
    pub config: Config,
    status: Status,
    /// Those that are changing it.
    tasks: Vec<Task>,
    /// Its host is starting VMs, from a list that it made before this one may have been stopped.
    may_be_started: bool,
}

#[derive(Deserialize)]
struct Status {
    status: String,
    qmpstatus: Option<String>,
    lock: Option<String>,
}

#[derive(Deserialize)]
struct Task {
    upid: String,
    #[serde(rename = "type")]
    kind: String,
    endtime: Option<u64>,
}

/// The ids that its VM may have, in order of preference. A clone has no name while it is made, so only an id that
/// follows from the machine lets a second try find the first. They lie above those that Proxmox offers to people.
pub fn ids(machine: &Machine) -> impl Iterator<Item = u32> {
    let first = 1_000_000 + machine.id.as_fields().0 % 98_000_000;
    first..first + 8
}

pub fn description(machine: &Machine) -> String {
    format!("Slipway machine {} of {}", machine.id, machine.owner)
}

pub fn pool_tag(machine: &Machine) -> String {
    format!("{}.pool.{}", machine.owner, machine.pool)
}

pub fn slot_tag(machine: &Machine) -> String {
    format!("{}.slot.{}", machine.owner, machine.slot.hostname)
}

impl Vm {
    pub fn find(api: &Api, machine: &Machine) -> Result<Option<Self>> {
        // A VM may be deleted or migrated between the list and the look at it.
        let found = match Self::look(api, machine) {
            Err(error) if !error.is::<Denied>() => Self::look(api, machine)?,
            found => found?,
        };
        if found.is_none() {
            ids(machine).take(1).try_for_each(|id| api.require("VM.Audit", &format!("/vms/{id}")))?;
        }
        if found.as_ref().is_none_or(|vm| vm.power() == Power::Stopped) {
            check_quorum(api)?;
        }
        Ok(found)
    }

    /// Waits for what an earlier try, or a backup, is doing to it.
    pub fn settled(api: &Api, machine: &Machine) -> Result<Option<Self>> {
        let what = format!("the VM {} to be unlocked, and its tasks to end", machine.name());
        http::wait_for(&what, PATIENCE, || {
            let found = Self::find(api, machine)?;
            found.iter().try_for_each(Self::check_awake)?;
            Ok(found.as_ref().is_none_or(|vm| !vm.is_busy()).then_some(found))
        })
    }

    fn look(api: &Api, machine: &Machine) -> Result<Option<Self>> {
        let (overview, name, slot) = (Overview::read(api)?, machine.name(), slot_tag(machine));
        let mut found: Option<Self> = None;
        for listed in &overview.vms {
            let has_its_id = ids(machine).any(|id| id == listed.id);
            // One that was restored from a backup may have any id.
            if !has_its_id && listed.name.as_ref().map_or(!listed.has_tag(&slot), |listed| *listed != name) {
                continue;
            }
            let unknown = || format!("cannot tell the state of the VM {name} ({})", listed.id);
            overview.check_online(&listed.host).with_context(unknown)?;
            let vm = Self::read(api, listed).with_context(unknown)?;
            let has_its_name = vm.config.text("name") == Some(&name);
            let is_described = vm.config.text("description").is_some_and(|text| text.contains(&machine.id.to_string()));
            let is_half_made = !vm.config.has("name") && vm.config.has("lock");
            if has_its_name && !is_described && !listed.has_tag(&slot) {
                bail!("the VM {} is called {name}, but Slipway did not make it", listed.id);
            }
            if has_its_name || (has_its_id && (is_described || is_half_made)) {
                if let Some(first) = &found {
                    bail!("there are two VMs for {name}: {} and {}", first.listed.id, listed.id);
                }
                found = Some(vm);
            }
        }
        Ok(found)
    }

    /// Tasks come first: a start that ends between the two looks must show in one of them.
    fn read(api: &Api, listed: &Listed) -> Result<Self> {
        let active = |filter| -> Result<Vec<Task>> {
            api.get(&format!("{}/tasks", host_path(&listed.host)), &[("source", "active"), filter])
        };
        let may_be_started = active(("typefilter", "startall"))?.iter().any(|task| task.endtime.is_none());
        let id = listed.id.to_string();
        let mut tasks = active(("vmid", &id))?;
        // An open console is a task too.
        let changes = |kind: &str| ["qm", "ha", "resize"].iter().any(|prefix| kind.starts_with(prefix));
        tasks.retain(|task| task.endtime.is_none() && changes(&task.kind));
        let status = api.get(&format!("{}/status/current", listed.path()), &[])?;
        Ok(Self { listed: listed.clone(), config: Config::read(api, listed)?, status, tasks, may_be_started })
    }

    pub fn power(&self) -> Power {
        // The HA manager starts again what it finds stopped.
        let stays_off = matches!(self.listed.hastate.as_deref(), None | Some("stopped" | "disabled" | "ignored"));
        match self.status.status.as_str() {
            "running" if !self.is_shutting_down() => Power::Running,
            "stopped" if !self.is_busy() && stays_off && !self.may_be_started => Power::Stopped,
            _ => Power::Changing,
        }
    }

    /// Whether it has a process, even a paused one.
    pub fn is_on(&self) -> bool {
        self.status.status == "running"
    }

    pub fn is_paused(&self) -> bool {
        self.is_on() && self.status.qmpstatus.as_deref().is_some_and(|state| state != "running")
    }

    pub fn is_shutting_down(&self) -> bool {
        self.tasks.iter().any(|task| matches!(task.kind.as_str(), "qmshutdown" | "qmreboot" | "qmstop"))
    }

    fn is_busy(&self) -> bool {
        self.status.lock.is_some() || self.config.has("lock") || !self.tasks.is_empty()
    }

    /// A hibernated VM would wake with its old view of its disks, and no wait ends that.
    pub fn check_awake(&self) -> Result<()> {
        ensure!(
            self.status.lock.as_deref() != Some("suspended"),
            Problem::new(format!("the VM {} is hibernated", self.listed.id)).help("resume it in Proxmox")
        );
        Ok(())
    }

    /// Such a task holds the VM's lock while it waits for the guest, and a stop would not get it.
    pub fn abort_shutdown(&self, api: &Api) -> Result<()> {
        for task in self.tasks.iter().filter(|task| matches!(task.kind.as_str(), "qmshutdown" | "qmreboot")) {
            api.change(Method::DELETE, &task_path(&self.listed.host, &task.upid), &[])
                .with_context(|| format!("cannot abort the task {}", printable(&task.upid)))?;
        }
        Ok(())
    }

    /// So that one which was stopped stays off when its host reboots. A busy one would refuse, and is asked by the next call.
    pub fn start_with_host(&mut self, api: &Api, starts: bool) -> Result<()> {
        if self.config.is_on("onboot") == starts || self.is_busy() {
            return Ok(());
        }
        self.configure(api, &[("onboot", if starts { "1" } else { "0" })])
    }

    pub fn power_path(&self, verb: &str) -> String {
        format!("{}/status/{verb}", self.listed.path())
    }

    /// The digest has Proxmox refuse if the configuration is no longer the one that this was decided on.
    pub fn configure(&mut self, api: &Api, fields: &[(&str, &str)]) -> Result<()> {
        let digest = self.config.text("digest").context("Proxmox gave a configuration with no digest")?;
        api.change(Method::POST, &format!("{}/config", self.listed.path()), &[fields, &[("digest", digest)]].concat())?;
        self.reload(api)
    }

    pub fn reload(&mut self, api: &Api) -> Result<()> {
        self.config = Config::read(api, &self.listed)?;
        Ok(())
    }
}
