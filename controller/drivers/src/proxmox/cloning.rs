//! Clones a VM template, under an id that somebody else may take at any moment.

use anyhow::{Context, Result, bail};
use reqwest::{Method, StatusCode};
use serde_json::Value;
use slipway_model::infrastructure::Machine;

use super::{
    api::{Api, Refusal},
    placement::Place,
    vm::{Vm, description, ids},
};

pub fn clone_template(api: &Api, machine: &Machine, place: &Place, pool: Option<&str>) -> Result<Vm> {
    for id in ids(machine).map(|id| id.to_string()) {
        if is_free(api, &id)? {
            match clone_to(api, machine, place, pool, &id) {
                Ok(()) => return Vm::settled(api, machine)?.context("Proxmox does not list the VM that it has made"),
                Err(error) if is_free(api, &id)? => return Err(error.context("cannot clone the VM template")),
                Err(_) => {}
            }
        }
        // It may be an earlier try that has the id, or this one if its answer was lost.
        if let Some(vm) = Vm::settled(api, machine)? {
            return Ok(vm);
        }
    }
    let ids: Vec<_> = ids(machine).map(|id| id.to_string()).collect();
    bail!("other guests have all the ids that this VM may have: {}", ids.join(", "))
}

/// It also knows of containers, and of VMs that the token may not see.
fn is_free(api: &Api, id: &str) -> Result<bool> {
    let is_taken = |refusal: &Refusal| refusal.status == StatusCode::BAD_REQUEST;
    match api.get::<Value>("/cluster/nextid", &[("vmid", id)]) {
        Err(error) if error.downcast_ref().is_some_and(is_taken) => Ok(false),
        answer => answer.map(|_| true),
    }
}

/// In full, since not every storage has linked clones, and one would keep its template from being deleted.
fn clone_to(api: &Api, machine: &Machine, place: &Place, pool: Option<&str>, id: &str) -> Result<()> {
    let (name, description) = (machine.name(), description(machine));
    let mut fields = vec![("newid", id), ("name", &name), ("description", &description), ("full", "1")];
    let storage = machine.template.system_disk.as_ref().and_then(|disk| disk.storage.as_deref());
    let target = Some(place.host.as_str()).filter(|host| *host != place.template.host);
    let optional = [("storage", storage), ("target", target), ("pool", pool)];
    fields.extend(optional.into_iter().filter_map(|(name, value)| Some((name, value?))));
    api.change(Method::POST, &format!("{}/clone", place.template.path()), &fields)
}
