//! A partition table: written to a blank disk, or found to match.

use anyhow::{Context, Error, Result, bail, ensure};
use serde::Deserialize;
use slipway_messages::{
    command::{Device, Partition, Partitions, Table},
    facts::{Disk, DiskContent},
    values::{Size, digest},
};
use uuid::Uuid;

use super::{
    binding::{Binding, Record},
    devices::{self, Block},
};
use crate::{
    commands::Pass,
    host::{Host, Program},
};

/// As `sfdisk --json` gives it, in sectors.
#[derive(Deserialize)]
struct Written {
    label: String,
    id: String,
    #[serde(default)]
    partitions: Vec<Entry>,
}

#[derive(Deserialize)]
struct Entry {
    node: String,
    start: u64,
    size: u64,
    #[serde(rename = "type")]
    kind: String,
    uuid: Option<String>,
    name: Option<String>,
}

impl Entry {
    fn number(&self) -> Option<u8> {
        self.node.rsplit(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
    }

    /// As in Ignition, only what is given must match, and one with no number is known by its label.
    fn is(&self, number: u8, wanted: &Partition, sector: u64) -> bool {
        let same = |wanted: Option<String>, found: Option<&str>| {
            wanted.is_none_or(|wanted| found.is_some_and(|found| found.eq_ignore_ascii_case(&wanted)))
        };
        (self.number() == Some(number) || (wanted.number.is_none() && wanted.label.is_some()))
            && wanted.label.as_ref().is_none_or(|label| self.name.as_deref() == Some(label.as_str()))
            && wanted.start.is_none_or(|Size(bytes)| bytes / sector == self.start)
            && wanted.size.is_none_or(|Size(bytes)| bytes / sector == self.size)
            && same(wanted.kind.as_ref().map(ToString::to_string), Some(&self.kind))
            && same(wanted.guid.map(|guid| guid.to_string()), self.uuid.as_deref())
    }
}

fn read(device: &str) -> Result<Written> {
    #[derive(Deserialize)]
    struct Listing {
        partitiontable: Written,
    }
    let json = Program::new("sfdisk", ["--json", device]).run()?;
    let table = serde_json::from_str::<Listing>(&json).context("cannot read sfdisk's output")?.partitiontable;
    Ok(Written { id: table.id.to_lowercase(), ..table })
}

fn with_id(host: &Host, id: &str) -> Result<Option<Block>> {
    let partitioned = host.disks()?.into_iter().filter(|disk| matches!(disk.content, DiskContent::Partitions { .. }));
    match &partitioned.filter(|disk| read(&disk.device).is_ok_and(|table| table.id == id)).collect::<Vec<_>>()[..] {
        [] => Ok(None),
        [disk] => devices::at(&disk.device),
        [one, other, ..] => bail!("{} and {} each have the table {id}\nhelp: detach one", one.device, other.device),
    }
}

fn label(table: Table) -> &'static str {
    if table == Table::Gpt { "gpt" } else { "dos" }
}

/// The disk that an entry for this device was bound to, wherever it is now.
pub fn bound_disk(pass: &Pass, device: &Device) -> Result<Option<Block>> {
    Binding::load(pass.journal, "tables", device)?.find(|id| with_id(pass.host, id))
}

pub fn partitions(pass: &mut Pass, wanted: &Partitions) -> Result<()> {
    let host = pass.host;
    if !host.is_live() {
        return super::under_root(pass, format!("partition {}", wanted.device));
    } else if wanted.partitions.is_empty() {
        return if wanted.wipe { require_blank_once(pass, wanted) } else { Ok(()) };
    }
    ensure!(host.has_program("sfdisk"), "sfdisk is not installed\nhelp: install the package fdisk");
    let mut binding = Binding::load(pass.journal, "tables", &wanted.device)?;
    let block = bound_disk(pass, &wanted.device)?.map_or_else(|| devices::require(&wanted.device), Ok)?;
    ensure!(!block.is_partition(host), "{block} is a partition, not a disk");
    super::take(pass, &block)?;
    let (disk, entry) = (block.probe(host)?, digest(&(wanted.table, &wanted.partitions)));
    let numbered = wanted.numbered().map_err(Error::msg)?;

    if disk.is_blank() {
        super::require_planned(host, &block.path(), wanted.planned.as_ref())?;
        let id = if wanted.table == Table::Gpt {
            Uuid::new_v4().to_string()
        } else {
            format!("{:#010x}", rand::random::<u32>())
        };
        let script = script(wanted.table, &id, &numbered, &disk, block.sector_bytes(host));
        let sfdisk = |options: &[&str]| {
            let usual = ["--quiet", "--wipe=never", "--wipe-partitions=never", &disk.device];
            Program::new("sfdisk", [options, &usual].concat()).input(script.clone())
        };
        sfdisk(&["--no-act", "--no-reread"])
            .run()
            .with_context(|| format!("these partitions do not fit on {}", disk.title()))?;
        promise(pass, wanted, &block, &numbered);
        return pass.fix(format!("partition {}", disk.title()), || {
            let record = Record { uuid: id, made_from: Some(entry), seen: false };
            binding.store(record.clone())?;
            block.write(host, &disk, sfdisk(&[]))?;
            binding.store(Record { seen: true, ..record })?;
            block.reveal(host, &numbered.iter().map(|(number, _)| *number).collect::<Vec<_>>())
        });
    }

    if !matches!(disk.content, DiskContent::Partitions { .. }) {
        return Err(not_blank(&disk));
    }
    let table = read(&disk.device)?;
    let record = binding.found(&table.id);
    if wanted.wipe && record.made_from != Some(entry) {
        return Err(not_blank(&disk));
    }
    let mut numbers = Vec::new();
    for (number, partition) in &numbered {
        let found = table.partitions.iter().find(|found| found.is(*number, partition, block.sector_bytes(host)));
        let found = if table.label == label(wanted.table) { found.and_then(Entry::number) } else { None };
        numbers
            .push(found.ok_or_else(|| not_blank(&disk).context(format!("partition {number} is missing or differs")))?);
    }
    if pass.applying {
        binding.store(record)?;
    }
    if !block.hidden(host, &numbers)?.is_empty() {
        promise(pass, wanted, &block, &numbered);
        pass.fix(format!("show the partitions of {block}"), || block.reveal(host, &numbers))?;
    }
    Ok(())
}

fn not_blank(disk: &Disk) -> Error {
    anyhow::anyhow!("only a blank disk is partitioned\n  {disk}\nhelp: name a blank disk, or erase this one yourself")
}

/// A wipe with no partitions usually comes before a filesystem on the whole disk, which it must not refuse later.
fn require_blank_once(pass: &mut Pass, wanted: &Partitions) -> Result<()> {
    let key = format!("blank-disks/{}", &digest(&wanted.device)[..32]);
    if pass.journal.get::<bool>(&key)?.is_some() {
        return Ok(());
    }
    match devices::require(&wanted.device)?.probe(pass.host)? {
        disk if !disk.is_blank() => Err(not_blank(&disk)),
        _ if pass.applying => pass.journal.put(&key, &true),
        _ => Ok(()),
    }
}

/// Under every name by which a later entry may ask for them.
fn promise(pass: &mut Pass, wanted: &Partitions, block: &Block, numbered: &[(u8, &Partition)]) {
    pass.promised.insert(format!("table {block}"));
    for (number, partition) in numbered {
        let paths = [wanted.device.to_string(), block.path()]
            .into_iter()
            .flat_map(|disk| devices::partition_names(&disk, *number));
        let label = partition.label.iter().map(|label| format!("PARTLABEL={label}"));
        let names = paths.chain(label).chain(partition.guid.map(|guid| format!("PARTUUID={guid}")));
        pass.promised.extend(names.map(|name| format!("device {name}")));
    }
}

/// In sectors, which sfdisk takes to the letter: it would round or shrink a size with a unit.
fn script(table: Table, id: &str, numbered: &[(u8, &Partition)], disk: &Disk, sector: u64) -> String {
    let mut script = format!("label: {}\nlabel-id: {id}\n\n", label(table));
    let linux = if table == Table::Gpt { "0fc63daf-8483-4772-8e79-3d69d8477de4" } else { "83" };
    for (number, partition) in numbered {
        let share = partition.percent.map(|percent| Size(((disk.size_bytes >> 20) * u64::from(percent) / 100) << 20));
        let fields = [
            partition.start.map(|Size(bytes)| format!("start={}", bytes / sector)),
            partition.size.or(share).map(|Size(bytes)| format!("size={}", bytes / sector)),
            Some(format!("type={}", partition.kind.as_ref().map_or(linux, |kind| kind.as_str()))),
            partition.guid.map(|guid| format!("uuid={guid}")),
            partition.label.as_ref().map(|label| format!("name=\"{label}\"")),
        ];
        script += &format!("p{number} : {}\n", fields.into_iter().flatten().collect::<Vec<_>>().join(", "));
    }
    script
}
