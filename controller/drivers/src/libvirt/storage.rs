//! A host's storage pools, and the making and deleting of volumes in them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use quick_xml::escape::escape;
use serde::Deserialize;
use slipway_messages::{
    Problem,
    values::{Size, printable},
};
use slipway_model::infrastructure::Disk;
use tracing::debug;

use super::{
    virsh::{INPUT, Virsh},
    volumes::Volume,
};

/// A backing file needs a pool of files.
const POOL_TYPES: &str = "dir,fs,netfs";
const MIB: u64 = 1 << 20;

/// The usable pools as they were when they were listed.
pub struct Storage<'a> {
    virsh: &'a Virsh<'a>,
    /// With the names of their volumes.
    pub pools: BTreeMap<String, BTreeSet<String>>,
}

#[derive(Deserialize)]
pub struct Details {
    pub capacity: u64,
    pub target: Target,
}

#[derive(Deserialize)]
pub struct Target {
    pub path: String,
    pub format: Format,
}

#[derive(Deserialize)]
pub struct Format {
    #[serde(rename = "@type")]
    pub name: String,
}

impl<'a> Storage<'a> {
    /// libvirt knows what was copied into a pool, or removed from it, only after a refresh.
    pub fn read(virsh: &'a Virsh<'a>, is_to_refresh: impl Fn(&str) -> bool) -> Result<Self> {
        let mut pools = BTreeMap::new();
        for pool in virsh.list(&["pool-list", "--name", "--type", POOL_TYPES])? {
            // It is refused while any volume of the pool is being made.
            if is_to_refresh(&pool)
                && let Err(error) = virsh.ask(&["pool-refresh", "--pool", &pool])
            {
                debug!("{error:#}");
            }
            // A row is a name, which may have spaces and never a slash, and then a path or the word "unknown".
            let rows = virsh.list(&["vol-list", "--pool", &pool])?;
            let names = rows.iter().map(|row| row.split_once('/').or(row.rsplit_once(' ')).unwrap_or_default().0);
            pools.insert(pool, names.map(|name| name.trim_end().into()).collect());
        }
        Ok(Self { virsh, pools })
    }

    /// The host's other pools are left in peace.
    pub fn of(virsh: &'a Virsh<'a>, volumes: &[Volume]) -> Result<Self> {
        Self::read(virsh, |pool| volumes.iter().any(|volume| volume.pool == pool))
    }

    fn holders(&self, name: &str) -> Vec<String> {
        self.pools.iter().filter(|(_, volumes)| volumes.contains(name)).map(|(pool, _)| pool.clone()).collect()
    }

    fn has(&self, volume: &Volume) -> bool {
        self.pools.get(volume.pool).is_some_and(|volumes| volumes.contains(&volume.name))
    }

    pub fn check_pool(&self, pool: &str) -> Result<()> {
        let known = printable(&Vec::from_iter(self.pools.keys().map(String::as_str)).join(", "));
        ensure!(
            self.pools.contains_key(pool),
            Problem::new(format!("host {} has no active storage pool {pool:?} of files", self.virsh.host.name)).help(
                format!("start or define one of the type dir, fs or netfs, or give `storage` one of these: [{known}]")
            )
        );
        Ok(())
    }

    fn details(&self, pool: &str, name: &str) -> Result<Details> {
        self.virsh.xml(&["vol-dumpxml", "--pool", pool, "--vol", name])
    }

    /// The one in the pool `preferred`, or else the only one of that name.
    pub fn image(&self, name: &str, preferred: &str) -> Result<Details> {
        let (host, mut holders) = (&self.virsh.host.name, self.holders(name));
        if holders.is_empty() {
            holders = Self::read(self.virsh, |_| true)?.holders(name);
        }
        let pool = match &holders[..] {
            [] => bail!(
                Problem::new(format!("image: no storage pool of host {host} has a volume {name:?}"))
                    .help("copy a cloud image into a pool's directory")
            ),
            [only] => only,
            several if several.iter().any(|pool| pool == preferred) => preferred,
            several => bail!("image: host {host} has a volume {name:?} in each of the pools {several:?}"),
        };
        let image = self.details(pool, name)?;
        let format = &image.target.format.name;
        ensure!(format == "qcow2" || format == "raw", "image: {name:?} is {format}, and must be qcow2 or raw");
        Ok(image)
    }

    /// Gives its path, as do the next two.
    pub fn system_disk(&self, volume: &Volume, image: &Details, size: u64) -> Result<String> {
        let Target { path, format } = &image.target;
        let (path, format) = (escape(path), escape(&format.name));
        let backing = format!("<backingStore><path>{path}</path><format type='{format}'/></backingStore>");
        self.ensure(volume, "qcow2", size, true, &backing).context("cannot make the system disk")
    }

    pub fn data_disk(&self, volume: &Volume, disk: &Disk) -> Result<String> {
        self.ensure(volume, "raw", disk.size.0, disk.thin.unwrap_or(true), "")
            .with_context(|| format!("cannot make the disk for {}", disk.mount_path))
    }

    /// It is written anew each time, since an earlier try may have been cut off halfway.
    pub fn seed(&self, volume: &Volume, iso: &[u8]) -> Result<String> {
        let path = self.ensure(volume, "raw", iso.len() as u64, true, "")?;
        self.virsh.change_with(&["vol-upload", "--pool", volume.pool, "--vol", &volume.name, "--file", INPUT], iso)?;
        Ok(path)
    }

    fn ensure(&self, volume: &Volume, format: &str, size: u64, is_thin: bool, more: &str) -> Result<String> {
        let Volume { pool, name } = volume;
        if !self.has(volume) {
            let capacity = size.div_ceil(MIB).saturating_mul(MIB);
            let allocation = if is_thin { 0 } else { capacity };
            let xml = format!(
                "<volume><name>{name}</name><capacity>{capacity}</capacity><allocation>{allocation}</allocation>\
                 <target><format type='{format}'/><permissions><mode>0600</mode></permissions></target>{more}</volume>"
            );
            self.virsh.change_with(&["vol-create", "--pool", pool, "--file", INPUT], xml.as_bytes())?;
        }
        let Details { capacity, target } = self.details(pool, name)?;
        ensure!(capacity >= size, "the volume {name} has {}, and {} is asked for", Size(capacity), Size(size));
        Ok(target.path)
    }

    pub fn delete(&self, volume: &Volume) -> Result<()> {
        let Volume { pool, name } = volume;
        if self.has(volume) {
            return self.virsh.change(&["vol-delete", "--pool", pool, "--vol", name]);
        }
        if !self.pools.contains_key(*pool) {
            let inactive = self.virsh.list(&["pool-list", "--name", "--inactive", "--type", POOL_TYPES])?;
            ensure!(
                inactive.iter().all(|other| other != pool),
                "the storage pool {pool:?} of host {} is not active, and may hold {name}",
                self.virsh.host.name
            );
        }
        Ok(())
    }
}
