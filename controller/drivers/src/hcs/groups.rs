//! Server groups, which keep a pool's machines on different hosts.

use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use serde::Deserialize;
use serde_json::json;
use slipway_model::infrastructure::{Machine, Owner, Spread, hcs::Service};

use super::api::Cloud;

const GROUPS: &str = "v1/PROJECT/cloudservers/os-server-groups";

/// Machines that are made at the same time must not each make a group.
static MAKING: Mutex<()> = Mutex::new(());

#[derive(Deserialize)]
struct Group {
    id: String,
    name: String,
    policies: Vec<String>,
}

/// No owner has an underscore, so this starts no other owner's names.
fn prefix(owner: &Owner) -> String {
    format!("{owner}_")
}

impl Cloud {
    fn groups(&self) -> Result<Vec<Group>> {
        self.list(Service::Ecs, GROUPS, &[], "server_groups")
    }

    /// A group's policy cannot be changed, so a pool whose `spread` changes gets a second one.
    pub fn group(&self, machine: &Machine, spread: Spread) -> Result<String> {
        let name = prefix(&machine.owner) + &machine.pool;
        let policy = match spread {
            Spread::Required => "anti-affinity",
            Spread::Preferred => "soft-anti-affinity",
        };
        let _alone = MAKING.lock().unwrap_or_else(PoisonError::into_inner);
        let fitting = self.groups()?.into_iter().filter(|group| group.name == name && group.policies == [policy]);
        match fitting.map(|group| group.id).min() {
            Some(id) => Ok(id),
            None => self.make(Service::Ecs, GROUPS, "server_group", json!({"name": name, "policies": [policy]})),
        }
    }

    pub fn delete_groups(&self, owner: &Owner) -> Result<()> {
        for group in self.groups()?.iter().filter(|group| group.name.starts_with(&prefix(owner))) {
            self.remove(Service::Ecs, &format!("{GROUPS}/{}", group.id))?;
        }
        Ok(())
    }
}
