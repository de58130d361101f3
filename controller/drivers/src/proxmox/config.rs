//! A VM's configuration, and the option strings in it.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::Value;

use super::{
    api::Api,
    overview::{Listed, is_set},
};

const BUSES: [&str; 4] = ["virtio", "scsi", "sata", "ide"];

#[derive(Deserialize)]
pub struct Config(BTreeMap<String, Value>);

/// A key that names a volume, such as `scsi0: local-lvm:vm-100-disk-0,size=8G`.
#[derive(Clone, Copy)]
pub struct Drive<'a> {
    pub key: &'a str,
    options: &'a str,
}

impl Config {
    /// As it is in force, without the changes that wait for a restart.
    pub fn read(api: &Api, vm: &Listed) -> Result<Self> {
        api.get(&format!("{}/config", vm.path()), &[("current", "1")])
    }

    pub fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    pub fn is_on(&self, key: &str) -> bool {
        self.0.get(key).is_some_and(is_set)
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.0.get(key)?.as_str()
    }

    /// With the unused ones, and those for firmware.
    pub fn drives(&self) -> impl Iterator<Item = Drive<'_>> {
        let drives = self.0.iter().filter_map(|(key, value)| Some(Drive { key, options: value.as_str()? }));
        drives.filter(|drive| BUSES.iter().chain(&["unused", "efidisk", "tpmstate"]).any(|bus| drive.is_on(bus)))
    }

    pub fn with_serial(&self, serial: &str) -> Option<Drive<'_>> {
        self.drives().find(|drive| option(drive.options, "serial") == Some(serial))
    }

    /// The first disk in the boot order, or else the only one.
    pub fn system_disk(&self) -> Result<Drive<'_>> {
        let is_disk = |drive: &Drive| BUSES.iter().any(|bus| drive.is_on(bus)) && !drive.is_cd();
        let disks: Vec<_> = self.drives().filter(is_disk).collect();
        let order = self.text("boot").and_then(|boot| option(boot, "order")).or(self.text("bootdisk"));
        let first = order.unwrap_or_default().split(';').find_map(|key| disks.iter().find(|disk| disk.key == key));
        let disk = first.or(disks.first().filter(|_| disks.len() == 1));
        disk.copied().context("the VM template has no disk in its boot order")
    }

    pub fn free_key(&self, bus: &str, numbers: impl IntoIterator<Item = u8>) -> Result<String> {
        let mut keys = numbers.into_iter().map(|number| format!("{bus}{number}"));
        keys.find(|key| !self.has(key)).with_context(|| format!("the VM's {bus} bus is full"))
    }

    /// Proxmox writes it as the model's value: `virtio=BC:24:11:00:00:01`.
    pub fn mac(&self, nic: usize) -> Option<&str> {
        let mut values = self.text(&format!("net{nic}"))?.split(',').filter_map(|part| Some(part.split_once('=')?.1));
        let is_octet = |part: &str| part.len() == 2 && part.bytes().all(|b| b.is_ascii_hexdigit());
        values.find(|value| value.len() == 17 && value.split(':').all(is_octet))
    }
}

impl<'a> Drive<'a> {
    pub fn is_on(self, bus: &str) -> bool {
        self.key.strip_prefix(bus).is_some_and(|number| number.parse::<u8>().is_ok())
    }

    pub fn is_cd(self) -> bool {
        option(self.options, "media") == Some("cdrom")
    }

    /// `STORAGE:NAME`, or else a path or `none`.
    pub fn volume(self) -> &'a str {
        let bare = self.options.split(',').find(|part| !part.contains('='));
        bare.or(option(self.options, "file")).unwrap_or_default()
    }

    pub fn storage(self) -> Option<&'a str> {
        Some(self.volume().split_once(':')?.0).filter(|storage| !storage.starts_with('/'))
    }

    pub fn bytes(self) -> Option<u64> {
        let size = option(self.options, "size")?;
        let unit = size.chars().last().and_then(|unit| "KMGT".find(unit)).map_or(0, |index| 10 * (index + 1));
        let number: f64 = size.trim_end_matches(['K', 'M', 'G', 'T']).parse().ok()?;
        Some((number * (1u64 << unit) as f64) as u64)
    }
}

pub fn option<'a>(options: &'a str, name: &str) -> Option<&'a str> {
    options.split(',').find_map(|part| part.strip_prefix(name)?.strip_prefix('='))
}

/// A volume's name without its storage, directory and format: `vm-100-disk-0` of `local:100/vm-100-disk-0.qcow2`.
pub fn stem(volume: &str) -> &str {
    let name = volume.rsplit([':', '/']).next().unwrap_or(volume);
    name.split('.').next().unwrap_or(name)
}
