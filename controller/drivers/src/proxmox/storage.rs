//! The volumes of a storage.

use anyhow::{Context, Result};
use reqwest::Method;
use serde::Deserialize;
use slipway_messages::values::printable;

use super::{
    api::{Api, escape, host_path},
    overview::{Overview, Storage},
};

#[derive(Deserialize)]
pub struct Volume {
    /// `STORAGE:NAME`.
    pub volid: String,
    pub size: Option<u64>,
}

impl Storage {
    pub fn path(&self, collection: &str) -> String {
        path(&self.host, &self.id, collection)
    }

    pub fn volumes(&self, api: &Api, filter: &[(&str, &str)]) -> Result<Vec<Volume>> {
        api.get(&self.path("content"), filter)
    }

    pub fn delete(&self, api: &Api, volume: &Volume) -> Result<()> {
        api.change(Method::DELETE, &format!("{}/{}", self.path("content"), escape(&volume.volid)), &[])
            .with_context(|| format!("cannot delete {}", printable(&volume.volid)))
    }

    /// Whether a volume's name ends with its format.
    pub fn has_files(&self) -> bool {
        matches!(self.plugintype.as_str(), "dir" | "nfs" | "cifs" | "glusterfs" | "btrfs")
    }
}

pub fn path(host: &str, id: &str, collection: &str) -> String {
    format!("{}/storage/{}/{collection}", host_path(host), escape(id))
}

/// Each place where a storage of this id keeps volumes: one if it is shared, and otherwise one for each host.
pub fn places<'a>(overview: &'a Overview, id: &str) -> Vec<&'a Storage> {
    let mut places: Vec<_> = overview.storages.iter().filter(|storage| storage.id == id).collect();
    if overview.is_shared(id) {
        places.sort_by_key(|storage| !overview.is_usable(storage));
        places.truncate(1);
    }
    places
}
