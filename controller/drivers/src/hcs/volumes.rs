//! Data disks. Each is made apart from its server, under a name, so that it is known which is for which mount path.

use std::{collections::BTreeMap, ops::RangeInclusive};

use anyhow::{Result, bail, ensure};
use serde::Deserialize;
use serde_json::json;
use slipway_messages::{Problem, command::DiskSelector, values::Size};
use slipway_model::infrastructure::{Disk, Machine, hcs::Service};

use super::{
    api::{Cloud, PATIENCE, field, named},
    servers::Server,
};
use crate::http;

/// A disk that a machine is to have.
pub struct Wanted<'a> {
    pub disk: &'a Disk,
    pub name: String,
    pub is_persistent: bool,
}

impl Wanted<'_> {
    pub fn gibibytes(&self) -> Result<u64> {
        gibibytes(self.disk.mount_path.as_str(), self.disk.size, 10..=32768)
    }
}

pub fn transient(machine: &Machine) -> impl Iterator<Item = Wanted<'_>> {
    let disks = machine.template.disks.iter().enumerate();
    disks.map(|(index, disk)| Wanted { disk, name: format!("{}-data-{index}", machine.name()), is_persistent: false })
}

pub fn persistent(machine: &Machine) -> impl Iterator<Item = Wanted<'_>> {
    machine.slot.persistent_disks.iter().map(|disk| Wanted { disk, name: machine.disk_name(disk), is_persistent: true })
}

pub fn all(machine: &Machine) -> impl Iterator<Item = Wanted<'_>> {
    transient(machine).chain(persistent(machine))
}

/// Rounded up.
pub fn gibibytes(what: &str, size: Size, allowed: RangeInclusive<u64>) -> Result<u64> {
    let (whole, least, most) = (size.0.div_ceil(1 << 30), allowed.start(), allowed.end());
    ensure!(allowed.contains(&whole), "{what}: the size must be from {least}Gi to {most}Gi, not {size}");
    Ok(whole)
}

#[derive(Deserialize)]
pub struct Volume {
    pub id: String,
    name: String,
    status: String,
    /// In GiB.
    size: u64,
    pub availability_zone: String,
    attachments: Vec<Attachment>,
}

#[derive(Deserialize)]
struct Attachment {
    server_id: String,
}

impl Volume {
    pub fn holder(&self) -> Option<&str> {
        self.attachments.first().map(|attachment| attachment.server_id.as_str())
    }

    pub fn is_on(&self, server: &Server) -> bool {
        self.attachments.iter().any(|attachment| attachment.server_id == server.id)
    }

    /// Whether it can be the disk of a machine with these servers, in this zone.
    pub fn check(&self, wanted: &Wanted, servers: &[Server], zone: &str) -> Result<()> {
        let Self { status, size, availability_zone, .. } = self;
        let it = format!("{}: the volume {}", wanted.disk.mount_path, wanted.name);
        if let Some(holder) = self.holder()
            && !servers.iter().any(|server| self.is_on(server))
        {
            bail!(
                Problem::new(format!("{it} is attached to another server, {holder}"))
                    .help("detach it, if that server is done with it")
            );
        }
        ensure!(availability_zone == zone, "{it} is in the zone {availability_zone}, and cannot move to {zone}");
        let is_sound = matches!(status.as_str(), "available" | "in-use");
        ensure!(
            is_sound,
            Problem::new(format!("{it} is in the state {status}"))
                .help("have it fixed, or delete it if it holds nothing")
        );
        ensure!(
            *size >= wanted.gibibytes()?,
            Problem::new(format!("{it} has only {size}Gi")).help(format!("expand it to {}", wanted.disk.size))
        );
        Ok(())
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct BlockDevice {
    volume_id: String,
    bus: Option<String>,
}

impl Cloud {
    pub fn volume(&self, wanted: &Wanted) -> Result<Option<Volume>> {
        let name = &wanted.name;
        let all: Vec<Volume> = self.list(Service::Evs, "v2/PROJECT/volumes/detail", &[("name", name)], "volumes")?;
        named("volume", name, all, |volume| [&volume.name, &volume.id])
    }

    /// The same, once whatever an earlier call began has ended.
    pub fn settled_volume(&self, wanted: &Wanted) -> Result<Option<Volume>> {
        const BUSY: [&str; 6] = ["creating", "reserved", "attaching", "detaching", "extending", "deleting"];
        http::wait_for(&format!("the volume {} to be idle", wanted.name), PATIENCE, || {
            let volume = self.volume(wanted)?;
            Ok(volume.as_ref().is_none_or(|volume| !BUSY.contains(&volume.status.as_str())).then_some(volume))
        })
    }

    /// A transient one that could not be made is deleted. A persistent one might hold data, whatever its state.
    pub fn usable_volume(&self, wanted: &Wanted) -> Result<Option<Volume>> {
        match self.settled_volume(wanted)? {
            Some(volume) if volume.status == "error" && !wanted.is_persistent => {
                self.delete_volume(wanted).map(|()| None)
            }
            volume => Ok(volume),
        }
    }

    pub fn make_volume(&self, wanted: &Wanted, zone: &str) -> Result<Volume> {
        let Wanted { name, disk, .. } = wanted;
        let fields =
            json!({"name": name, "size": wanted.gibibytes()?, "volume_type": disk.storage, "availability_zone": zone});
        self.make(Service::Evs, "v2/PROJECT/volumes", "volume", fields)?;
        let volume = http::wait_for(&format!("the volume {name}"), PATIENCE, || self.settled_volume(wanted))?;
        if volume.status == "error" {
            self.delete_volume(wanted)?;
            let (path, kind) = (&disk.mount_path, disk.storage.as_deref().unwrap_or_default());
            bail!(
                Problem::new(format!("{path}: HCS failed to make the volume {name}"))
                    .help(format!("see that {zone} has room on the type {kind}"))
            );
        }
        Ok(volume)
    }

    pub fn delete_volume(&self, wanted: &Wanted) -> Result<()> {
        let Some(volume) = self.settled_volume(wanted)? else { return Ok(()) };
        if let Some(holder) = volume.holder() {
            bail!("the volume {} is still attached to the server {holder}", wanted.name);
        }
        self.remove(Service::Evs, &format!("v2/PROJECT/volumes/{}", volume.id))?;
        http::wait_for(&format!("the volume {} to be gone", wanted.name), PATIENCE, || match self.volume(wanted)? {
            Some(left) if left.status == "error_deleting" => bail!("HCS failed to delete the volume {}", wanted.name),
            left => Ok(left.is_none().then_some(())),
        })
    }

    pub fn attach(&self, server: &Server, wanted: &Wanted, volume: &Volume) -> Result<()> {
        let path = format!("v1/PROJECT/cloudservers/{}/attachvolume", server.id);
        let body = json!({"volumeAttachment": {"volumeId": volume.id}});
        let job: String = self.post(Service::Ecs, &path, &body, "job_id")?;
        self.await_job(&job, &format!("attach {}", wanted.name))
    }

    /// One that another server holds is left there.
    pub fn take_off(&self, server: &Server, wanted: &Wanted) -> Result<()> {
        let Some(volume) = self.settled_volume(wanted)?.filter(|volume| volume.is_on(server)) else { return Ok(()) };
        let path = format!("v1/PROJECT/cloudservers/{}/detachvolume/{}", server.id, volume.id);
        match self.remove(Service::Ecs, &path)? {
            Some(answer) => self.await_job(&field::<String>(&answer, "job_id")?, &format!("detach {}", wanted.name)),
            None => Ok(()),
        }
    }

    /// By volume id. A virtio disk's serial is the start of that; on another bus it varies with the hypervisor.
    pub fn selectors(&self, server: &Server) -> Result<BTreeMap<String, DiskSelector>> {
        let path = format!("v1/PROJECT/cloudservers/{}/block_device", server.id);
        let devices: Vec<BlockDevice> = self.get(Service::Ecs, &path, "volumeAttachments")?;
        let virtio = devices.into_iter().filter(|device| device.bus.as_deref() == Some("virtio"));
        let serial = |id: &str| DiskSelector::Serial(id.chars().take(20).collect());
        Ok(virtio.map(|device| (device.volume_id.clone(), serial(&device.volume_id))).collect())
    }
}
