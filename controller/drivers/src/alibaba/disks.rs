//! Cloud disks. A persistent one is made apart from any instance, and found by its name.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use slipway_messages::values::digest;
use slipway_model::infrastructure::{
    Disk, Machine,
    alibaba::{GIB, Product::Ecs},
};

use super::{
    calls::{PATIENCE, at_most_one, lettered},
    client::Client,
    instances::Instance,
};
use crate::http::wait_for;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct CloudDisk {
    disk_id: String,
    #[serde(default)]
    pub disk_name: String,
    status: String,
    zone_id: String,
    /// In Gi.
    size: u64,
    #[serde(default)]
    instance_id: String,
    #[serde(default)]
    serial_number: String,
    #[serde(default)]
    pub encrypted: bool,
    #[serde(default, rename = "KMSKeyId")]
    pub kms_key_id: String,
}

impl CloudDisk {
    /// As the guest reads it. Where ECS does not say, Alibaba's CSI driver too takes it from the id.
    pub fn serial(&self) -> String {
        let from_id = self.disk_id.strip_prefix("d-").unwrap_or(&self.disk_id);
        if self.serial_number.is_empty() { from_id.into() } else { self.serial_number.clone() }
    }
}

/// ECS's own default is a kind that today's instance types cannot use.
pub fn category(storage: &Option<String>) -> &str {
    storage.as_deref().unwrap_or("cloud_essd")
}

pub fn data_disk_name(machine: &Machine, disk: &Disk) -> String {
    lettered(format!("{}-{}", machine.name(), &digest(&disk.mount_path)[..8]))
}

pub fn persistent_disk_name(machine: &Machine, disk: &Disk) -> String {
    lettered(machine.disk_name(disk))
}

impl Client {
    fn disks(&self, filter: Value) -> Result<Vec<CloudDisk>> {
        self.follow("DescribeDisks", filter, "/Disks/Disk")
    }

    pub fn disks_of(&self, instance: &Instance) -> Result<Vec<CloudDisk>> {
        self.disks(json!({"InstanceId": instance.instance_id, "DiskType": "data"}))
    }

    pub fn system_disk_of(&self, instance: &Instance) -> Result<CloudDisk> {
        let mut disks = self.disks(json!({"InstanceId": instance.instance_id, "DiskType": "system"}))?;
        disks.pop().with_context(|| format!("ECS lists no system disk of {}", instance.instance_id))
    }

    pub fn persistent_disks_of(&self, machine: &Machine, instance: &Instance) -> Result<Vec<CloudDisk>> {
        let names: Vec<_> =
            machine.slot.persistent_disks.iter().map(|disk| persistent_disk_name(machine, disk)).collect();
        Ok(self.disks_of(instance)?.into_iter().filter(|disk| names.contains(&disk.disk_name)).collect())
    }

    fn disk(&self, name: &str) -> Result<Option<CloudDisk>> {
        let mut all = self.disks(json!({"DiskName": name}))?;
        all.retain(|disk| disk.disk_name == name);
        at_most_one(all, &format!("the disk {name}"))
    }

    fn await_disk(&self, name: &str, states: &[&str]) -> Result<CloudDisk> {
        wait_for(&format!("the disk {name} to be {}", states.join(" or ")), PATIENCE, || {
            let disk = self.disk(name)?.with_context(|| format!("the disk {name} is gone"))?;
            Ok(states.contains(&disk.status.as_str()).then_some(disk))
        })
    }

    /// The slot's persistent disks, made if need be. Each is free, or `holder`'s.
    pub fn provide_disks(&self, machine: &Machine, zone: &str, holder: Option<&Instance>) -> Result<Vec<CloudDisk>> {
        let provide = |wanted: &Disk| {
            let name = persistent_disk_name(machine, wanted);
            if self.disk(&name)?.is_none() {
                let order = json!({
                    "DiskName": name, "ZoneId": zone, "Size": wanted.size.0 / GIB, "DiskCategory": category(&wanted.storage),
                    "Encrypted": self.settings.encrypt_disks.then_some(true), "KMSKeyId": self.settings.kms_key_id,
                    "Tag": self.tags(&machine.owner),
                });
                self.make_once("CreateDisk", order, &format!("{} {name}", machine.id), || self.disk(&name))?;
            }
            let disk = self.await_disk(&name, &["Available", "In_use"])?;
            let is_ours = holder.is_some_and(|holder| holder.instance_id == disk.instance_id);
            ensure!(is_ours || disk.status == "Available", "the disk {name} is held by {}", disk.instance_id);
            // A regional disk is in no zone.
            let is_near = disk.zone_id.is_empty() || disk.zone_id == zone;
            ensure!(is_near, "the disk {name} is in {}, and cannot follow its slot to {zone}", disk.zone_id);
            let help = "help: grow it in the ECS console, or lower its size";
            ensure!(
                disk.size >= wanted.size.0 / GIB,
                "the disk {name} has {}Gi, not {}\n{help}",
                disk.size,
                wanted.size
            );
            Ok(disk)
        };
        machine.slot.persistent_disks.iter().map(provide).collect()
    }

    pub fn attach_disk(&self, disk: &CloudDisk, instance: &Instance) -> Result<()> {
        if disk.status == "Available" {
            let query =
                json!({"DiskId": disk.disk_id, "InstanceId": instance.instance_id, "DeleteWithInstance": false});
            self.change(Ecs, "AttachDisk", &query)?;
        }
        self.await_disk(&disk.disk_name, &["In_use"]).map(drop)
    }

    pub fn detach_disk(&self, disk: &CloudDisk, instance: &Instance) -> Result<()> {
        if self.await_disk(&disk.disk_name, &["Available", "In_use"])?.instance_id == instance.instance_id {
            let query =
                json!({"DiskId": disk.disk_id, "InstanceId": instance.instance_id, "DeleteWithInstance": false});
            self.change(Ecs, "DetachDisk", &query)?;
            self.await_disk(&disk.disk_name, &["Available"])?;
        }
        Ok(())
    }

    /// All of them, or none while one is attached.
    pub fn delete_persistent_disks(&self, machine: &Machine) -> Result<()> {
        let mut all = Vec::new();
        for wanted in &machine.slot.persistent_disks {
            all.extend(self.disk(&persistent_disk_name(machine, wanted))?);
        }
        for disk in &all {
            ensure!(disk.instance_id.is_empty(), "the disk {} is attached to {}", disk.disk_name, disk.instance_id);
        }
        for CloudDisk { disk_id, disk_name, .. } in &all {
            self.change(Ecs, "DeleteDisk", &json!({"DiskId": disk_id}))?;
            wait_for(&format!("the disk {disk_name} to go"), PATIENCE, || {
                Ok(self.disk(disk_name)?.is_none().then_some(()))
            })?;
        }
        Ok(())
    }
}
