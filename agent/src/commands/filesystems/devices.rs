//! Finds block devices and their partitions, with or without udev.

use std::{
    fmt, fs,
    io::ErrorKind,
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::stat::{Mode, SFlag, major, makedev, minor, mknod};
use slipway_messages::{
    command::Device,
    facts::{Disk, DiskContent},
};

use crate::host::{Host, Program};

/// A disk or a partition, by the name that the kernel has for it now.
#[derive(Clone, PartialEq)]
pub struct Block(String);

impl fmt::Display for Block {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "/dev/{}", self.0)
    }
}

pub fn find(device: &Device) -> Result<Option<Block>> {
    if device.is_path() { at(device.as_str()) } else { with_tag(device.as_str()) }
}

pub fn require(device: &Device) -> Result<Block> {
    find(device)?.with_context(|| format!("there is no device {device}\nhelp: `lsblk` lists those that there are"))
}

pub fn at(path: &str) -> Result<Option<Block>> {
    let found = match fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        found => found.with_context(|| format!("cannot look at {path}"))?,
    };
    ensure!(found.file_type().is_block_device(), "{path} is not a block device");
    let known = fs::read_link(format!("/sys/dev/block/{}:{}", major(found.rdev()), minor(found.rdev())));
    Ok(known.ok().and_then(|link| Some(Block(link.file_name()?.to_str()?.into()))))
}

/// The one device with `LABEL=x` or the like. With no cache, blkid reads each device anew.
pub fn with_tag(tag: &str) -> Result<Option<Block>> {
    let output = Program::new("blkid", ["--cache-file=/dev/null", "--output=device", "--match-token", tag]).output()?;
    ensure!(matches!(output.exit_code, Some(0 | 2)), "blkid failed: {}", output.stderr.trim());
    match output.stdout.lines().collect::<Vec<_>>()[..] {
        [] => Ok(None),
        [path] => at(path),
        ref paths => bail!("{} each have {tag}\nhelp: detach all but one", paths.join(" and ")),
    }
}

/// The names that partition `number` of a disk may come to have.
pub fn partition_names(disk: &str, number: u8) -> [String; 2] {
    let infix = if disk.ends_with(|c: char| c.is_ascii_digit()) { "p" } else { "" };
    [format!("{disk}{infix}{number}"), format!("{disk}-part{number}")]
}

impl Block {
    pub fn path(&self) -> String {
        self.to_string()
    }

    fn attribute(&self, host: &Host, name: &str) -> Option<String> {
        host.text(format!("/sys/class/block/{}/{name}", self.0))
    }

    pub fn number(&self, host: &Host) -> Option<String> {
        self.attribute(host, "dev")
    }

    pub fn is_partition(&self, host: &Host) -> bool {
        self.attribute(host, "partition").is_some()
    }

    pub fn sector_bytes(&self, host: &Host) -> u64 {
        self.attribute(host, "queue/logical_block_size").and_then(|text| text.parse().ok()).unwrap_or(512)
    }

    /// What is on it now.
    pub fn probe(&self, host: &Host) -> Result<Disk> {
        let number = self.number(host);
        let mounts = host.mounts()?.into_iter().filter(|mount| mount.is_whole(number.as_deref()));
        let mut used_by: Vec<String> = mounts.map(|mount| mount.path.display().to_string()).collect();
        used_by.extend(host.list(format!("/sys/class/block/{}/holders", self.0))?);
        let count = |name| self.attribute(host, name).and_then(|text| text.parse::<u64>().ok());
        Ok(Disk {
            device: self.path(),
            links: Vec::new(),
            size_bytes: count("size").unwrap_or(0) * 512,
            serial: self.attribute(host, "serial"),
            wwn: None,
            sequence: count("diskseq").or(count("../diskseq")),
            read_only: count("ro") == Some(1),
            content: self.content(host).unwrap_or_else(|error| DiskContent::Unreadable { error: format!("{error:#}") }),
            used_by,
        })
    }

    fn content(&self, host: &Host) -> Result<DiskContent> {
        let mut content = host.probe(&self.0)?;
        // A label is compared here, not just shown, so it must be as it was written and not as blkid escapes it.
        if let DiskContent::Signature { label: Some(label), .. } = &mut content {
            let arguments = ["--probe", "--no-encoding", "--match-tag=LABEL", "--output=value", &self.path()];
            *label = Program::new("blkid", arguments).run()?.trim_end_matches('\n').into();
        }
        Ok(content)
    }

    /// Locks it, makes sure that it is still the blank device that was seen, and has `program` write to it.
    pub fn write(&self, host: &Host, seen: &Disk, program: Program) -> Result<()> {
        let held = host.hold_disk(&self.path())?;
        ensure!(seen.is_blank() && self.probe(host)? == *seen, "{self} changed just before it was to be written");
        held.write_with(program)
    }

    /// Those that the kernel knows of, by number.
    pub fn partitions(&self, host: &Host) -> Result<Vec<(u8, Block)>> {
        let names =
            host.list(format!("/sys/class/block/{}", self.0))?.into_iter().filter(|name| name.starts_with(&self.0));
        let mut found: Vec<(u8, Block)> = names
            .map(Block)
            .filter_map(|block| Some((block.attribute(host, "partition")?.parse().ok()?, block)))
            .collect();
        found.sort_by_key(|(number, _)| *number);
        Ok(found)
    }

    /// Those of `numbers` that the kernel does not know of, or that have no node in /dev.
    pub fn hidden(&self, host: &Host, numbers: &[u8]) -> Result<Vec<u8>> {
        let known = self.partitions(host)?;
        let shows = |number: &u8| known.iter().any(|(known, block)| known == number && host.exists(block.path()));
        Ok(numbers.iter().copied().filter(|number| !shows(number)).collect())
    }

    /// The kernel does not read the table of every device by itself, and in a container it makes no nodes.
    pub fn reveal(&self, host: &Host, numbers: &[u8]) -> Result<()> {
        settle()?;
        let known = self.partitions(host)?;
        // One by one: `partx --update` stops at a gap in the numbers.
        for number in numbers.iter().filter(|number| !known.iter().any(|(known, _)| known == *number)) {
            Program::new("partx", ["--add", "--nr", &number.to_string(), &self.path()]).run()?;
            settle()?;
        }
        for (_, block) in self.partitions(host)?.iter().filter(|(_, block)| !host.exists(block.path())) {
            let number = block.number(host).unwrap_or_default();
            let (major, minor) = number.split_once(':').with_context(|| format!("{block} has no device number"))?;
            let node = makedev(major.parse()?, minor.parse()?);
            mknod(Path::new(&block.path()), SFlag::S_IFBLK, Mode::S_IRUSR | Mode::S_IWUSR, node)
                .with_context(|| format!("cannot make {block}"))?;
        }
        ensure!(self.hidden(host, numbers)?.is_empty(), "the kernel does not show the partitions of {self}");
        Ok(())
    }
}

/// udev removes and adds a disk's partitions once more after its table is written.
fn settle() -> Result<()> {
    if Path::new("/run/udev/control").exists() {
        Program::new("udevadm", ["settle", "--timeout=50"]).run()?;
    }
    Ok(())
}
