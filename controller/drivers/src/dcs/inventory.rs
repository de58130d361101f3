//! Finds what an administrator has made in DCS, by its name.

use anyhow::{Result, bail};
use serde::Deserialize;
use slipway_messages::Problem;
use slipway_model::infrastructure::{Inventory, Nic, Offer};

use super::api::Api;

#[derive(Clone, Deserialize)]
pub struct Named {
    pub urn: String,
    pub uri: String,
    pub name: String,
}

impl Named {
    pub fn id(&self) -> &str {
        id(&self.urn)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Host {
    pub urn: String,
    pub name: String,
    pub cluster_urn: Option<String>,
}

pub fn id(urn: &str) -> &str {
    urn.rsplit(':').next().unwrap_or(urn)
}

/// DCS's own filters match any part of a name, and it lets names repeat.
pub fn at_most_one<T>(kind: &str, name: &str, items: Vec<T>, is_it: impl Fn(&T) -> bool) -> Result<Option<T>> {
    let mut matches: Vec<_> = items.into_iter().filter(is_it).collect();
    if matches.len() > 1 {
        bail!(Problem::new(format!("DCS has more than one {kind} {name:?}")).help("rename or delete all but one"));
    }
    Ok(matches.pop())
}

pub fn only<T>(kind: &str, name: &str, items: Vec<T>, is_it: impl Fn(&T) -> bool) -> Result<T> {
    let Some(found) = at_most_one(kind, name, items, is_it)? else { bail!("DCS has no {kind} {name:?}") };
    Ok(found)
}

pub fn clusters(api: &Api) -> Result<Vec<Named>> {
    api.list(&api.site("clusters")?, "clusters", &[])
}

/// A manifest's zones are in lower case, and compute clusters need not be.
pub fn zone(api: &Api, name: &str) -> Result<Named> {
    only("compute cluster", name, clusters(api)?, |cluster| cluster.name.eq_ignore_ascii_case(name))
}

pub fn hosts(api: &Api, filter: (&str, &str)) -> Result<Vec<Host>> {
    api.pages(&api.site("hosts")?, "hosts", &[filter])
}

pub fn datastore(api: &Api, name: &str) -> Result<String> {
    let stores: Vec<Named> = api.pages(&api.site("datastores")?, "datastores", &[("name", name)])?;
    Ok(only("datastore", name, stores, |store| store.name == name)?.urn)
}

/// DCS lists one level of folders at a time.
pub fn folder(api: &Api, path: &str) -> Result<Option<String>> {
    let mut parent: Option<String> = None;
    for name in path.split('/').filter(|name| !name.is_empty()) {
        let query: Vec<_> = parent.iter().map(|urn| ("parentObjUrn", urn.as_str())).chain([("type", "1")]).collect();
        let folders: Vec<Named> = api.list(&api.site("folder")?, "folders", &query)?;
        parent = Some(only("VM folder", name, folders, |folder| folder.name == name)?.urn);
    }
    Ok(parent)
}

/// Those of the NIC's switch, or of all switches.
pub fn port_groups(api: &Api, nic: &Nic) -> Result<Vec<Named>> {
    let mut switches: Vec<Named> = api.list(&api.site("dvswitchs")?, "dvSwitchs", &[])?;
    if let Some(name) = &nic.switch {
        switches = vec![only("switch", name, switches, |switch| switch.name == *name)?];
    }
    let mut groups = Vec::new();
    for switch in switches {
        groups.extend(api.pages::<Named>(&format!("{}/portgroups", switch.uri), "portGroups", &[])?);
    }
    Ok(groups)
}

/// DCS has no flavours.
pub fn all(api: &Api) -> Result<Inventory> {
    let by_name = |all: Vec<Named>| all.into_iter().map(|named| Offer::named(named.name)).collect();
    let templates = api.pages(&api.site("vms")?, "vms", &[("isTemplate", "true"), ("detail", "2")])?;
    let groups = port_groups(api, &Nic::default())?.into_iter();
    Ok(Inventory {
        images: Some(by_name(templates)),
        flavors: None,
        networks: Some(groups.map(|group| Offer { id: Some(group.urn), ..Offer::named(group.name) }).collect()),
        storage: Some(by_name(api.pages(&api.site("datastores")?, "datastores", &[])?)),
    })
}
