//! What a host says of its domains: their states, and the disks that they hold.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use slipway_messages::{Problem, values::printable};
use slipway_model::infrastructure::{Machine, Power};
use uuid::Uuid;

use super::{virsh::Virsh, volumes::Volume};
use crate::http::wait_for;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Running,
    Paused,
    /// Suspended to a file of the host's, from which its next start goes on.
    Saved,
    /// QEMU is there, and the guest is asleep, has crashed or is shutting down.
    Other,
    Off,
}

/// A machine's own domain.
pub struct Domain<'a> {
    virsh: &'a Virsh<'a>,
    pub name: String,
    pub state: State,
    starts_with_host: Option<bool>,
}

impl<'a> Domain<'a> {
    /// virsh fails alike for a domain that is not there and for one that it could not ask about. So only a list that
    /// lacks it counts.
    pub fn find(virsh: &'a Virsh<'a>, machine: &Machine) -> Result<Option<Self>> {
        let (name, id, host) = (machine.name(), machine.id.to_string(), &virsh.host.name);
        let rows = virsh.list(&["list", "--all", "--uuid", "--name"])?;
        let mut all = rows.iter().filter_map(|row| row.split_once(' ')).map(|(id, name)| (id, name.trim_start()));
        match all.find(|other| other.0 == id || other.1 == name) {
            None => return Ok(None),
            Some((other, _)) if other != id => bail!("the domain {name} on host {host} was not made for this machine"),
            Some((_, other)) if other != name => bail!("the domain {name} on host {host} was renamed to {other:?}"),
            Some(_) => {}
        }
        let info = virsh.ask(&["dominfo", "--domain", &id])?;
        let field = |label| info.lines().find_map(|line| line.strip_prefix(label)).map(str::trim);
        let state = match (field("State:").context("virsh dominfo gives no state")?, field("Managed save:")) {
            ("running" | "idle", _) => State::Running,
            ("paused", _) => State::Paused,
            ("shut off", Some("no")) => State::Off,
            ("shut off", _) => State::Saved,
            _ => State::Other,
        };
        Ok(Some(Self { virsh, name, state, starts_with_host: field("Autostart:").map(|word| word == "enable") }))
    }

    pub fn power(&self) -> Power {
        match self.state {
            State::Running => Power::Running,
            State::Off => Power::Stopped,
            State::Paused | State::Saved | State::Other => Power::Changing,
        }
    }

    pub fn order(&self, verb: &str, more: &[&str]) -> Result<()> {
        self.virsh.change(&[&[verb, "--domain", &self.name], more].concat())
    }

    pub fn start_with_host(&self, wanted: bool) -> Result<()> {
        match self.starts_with_host == Some(wanted) {
            true => Ok(()),
            false => self.order("autostart", if wanted { &[] } else { &["--disable"] }),
        }
    }

    pub fn definition(&self) -> Result<Definition> {
        self.virsh.xml(&["dumpxml", "--domain", &self.name])
    }
}

#[derive(Deserialize)]
pub struct Definition {
    name: String,
    uuid: Uuid,
    #[serde(default)]
    devices: Devices,
}

#[derive(Default, Deserialize)]
struct Devices {
    #[serde(default)]
    disk: Vec<Drive>,
}

/// A disk, or a layer under one.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Drive {
    source: Option<Source>,
    backing_store: Option<Box<Drive>>,
    target: Option<Target>,
    serial: Option<String>,
}

#[derive(Deserialize)]
struct Source {
    #[serde(rename = "@file")]
    file: Option<String>,
    #[serde(rename = "@volume")]
    volume: Option<String>,
}

#[derive(Deserialize)]
struct Target {
    #[serde(rename = "@dev")]
    name: String,
}

impl Drive {
    fn file(&self) -> Option<&str> {
        let source = self.source.as_ref()?;
        source.file.as_deref().or(source.volume.as_deref())
    }

    /// A volume's name is unique, and a directory can have several paths.
    fn is(&self, volume: &Volume) -> bool {
        self.file().and_then(|file| file.rsplit('/').next()) == Some(&volume.name)
    }

    /// An external snapshot puts another file on top, and keeps the serial.
    fn uses(&self, volume: &Volume) -> bool {
        let is_below = self.backing_store.as_ref().is_some_and(|layer| layer.uses(volume));
        self.is(volume) || is_below || self.serial == Some(volume.serial())
    }
}

impl Definition {
    pub fn holds(&self, volume: &Volume) -> bool {
        self.devices.disk.iter().any(|drive| drive.uses(volume))
    }

    /// The names to detach it by.
    pub fn targets_of(&self, volume: &Volume) -> Result<Vec<&str>> {
        let drives = || self.devices.disk.iter().filter(|drive| drive.uses(volume));
        ensure!(
            drives().all(|drive| drive.is(volume)),
            Problem::new(format!(
                "{} has a snapshot of {}, so the volume lacks the latest data",
                self.name, volume.name
            ))
            .help("merge the snapshot into the volume, with `virsh blockcommit`")
        );
        Ok(drives().filter_map(|drive| Some(drive.target.as_ref()?.name.as_str())).collect())
    }
}

/// The host's domains, whoever's they are: each as it runs, and as it will next start.
#[derive(Deserialize)]
pub struct Neighbours {
    #[serde(default)]
    domain: Vec<Definition>,
}

impl Neighbours {
    pub fn read(virsh: &Virsh, except: Option<&Machine>) -> Result<Self> {
        let mut failure = None;
        // Another call may delete one meanwhile.
        let look = || {
            let ids = virsh.list(&["list", "--all", "--uuid"])?.into_iter().map(|id| id.parse());
            let ids: Vec<Uuid> = ids.collect::<Result<_, _>>().context("cannot read virsh list")?;
            Ok(Self::of(virsh, &ids).map_err(|error| failure = Some(error)).ok())
        };
        let mut all = wait_for("the host's domains", Duration::from_secs(5), look)
            .map_err(|error| failure.unwrap_or(error))
            .context("cannot tell which disks are in use")?;
        all.domain.retain(|other| except.is_none_or(|machine| machine.id != other.uuid));
        Ok(all)
    }

    /// Many commands share a connection, and virsh then tells only whether the last has failed.
    fn of(virsh: &Virsh, ids: &[Uuid]) -> Result<Self> {
        let mut xml = String::new();
        for some in ids.chunks(100) {
            let script = Vec::from_iter(some.iter().map(|id| format!("dumpxml {id}; dumpxml --inactive {id}")));
            xml += &virsh.ask(&[&script.join("; ")])?;
        }
        let all: Self = quick_xml::de::from_str(&format!("<all>{xml}</all>")).context("cannot read virsh dumpxml")?;
        ensure!(all.domain.len() == 2 * ids.len(), "a domain that is listed cannot be read");
        Ok(all)
    }

    pub fn check_free(&self, volume: &Volume) -> Result<()> {
        match self.domain.iter().find(|other| other.holds(volume)) {
            Some(other) => bail!("the volume {} is attached to the domain {}", volume.name, printable(&other.name)),
            None => Ok(()),
        }
    }

    /// A write to a backing file would ruin every disk that stands on it.
    pub fn check_unwritten(&self, path: &str) -> Result<()> {
        // A drive may give only a volume's name, and a directory can have several paths.
        let is_it = |drive: &Drive| drive.file().is_some_and(|file| file.rsplit('/').next() == path.rsplit('/').next());
        match self.domain.iter().find(|other| other.devices.disk.iter().any(is_it)) {
            Some(other) => bail!("image: {path:?} is a disk of the domain {}", printable(&other.name)),
            None => Ok(()),
        }
    }
}
