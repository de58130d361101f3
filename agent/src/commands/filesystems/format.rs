//! A filesystem: made on a blank device, or found to match.

use anyhow::{Context, Result, bail, ensure};
use slipway_messages::{
    command::{Device, Filesystem, FilesystemFormat, Format, WhichPartition},
    facts::{Disk, DiskContent},
    values::digest,
};
use uuid::Uuid;

use super::{
    binding::{Binding, Record},
    devices::{self, Block},
    table,
};
use crate::{commands::Pass, host::Program};

pub fn with_uuid(uuid: &str) -> Result<Option<Block>> {
    devices::with_tag(&format!("UUID={uuid}"))
}

/// That of the filesystem on a device itself, which a mount of that device shares.
pub fn binding<'a>(pass: &Pass<'a>, device: &Device) -> Result<Binding<'a>> {
    Binding::load(pass.journal, "filesystems", device)
}

pub fn filesystem(pass: &mut Pass, wanted: &Filesystem) -> Result<()> {
    let (host, format) = (pass.host, wanted.format.as_str());
    if !host.is_live() {
        return super::under_root(pass, format!("format {} as {format}", wanted.device));
    }
    let mut binding = match wanted.partition {
        None => binding(pass, &wanted.device)?,
        Some(_) => Binding::load(pass.journal, "filesystems", &wanted.to_string())?,
    };
    let Some(block) = binding.find(with_uuid)?.map_or_else(|| locate(pass, wanted), |block| Ok(Some(block)))? else {
        require_mkfs(pass, wanted)?;
        promise(pass, wanted, None);
        return pass
            .fix(format!("format its new partition as {format}"), || bail!("{} has not appeared", wanted.device));
    };
    super::take(pass, &block)?;
    let (disk, entry) = (block.probe(host)?, digest(&(wanted.format, &wanted.label, &wanted.uuid, &wanted.options)));

    if disk.is_blank() {
        super::require_planned(host, &block.path(), wanted.planned.as_ref())?;
        require_mkfs(pass, wanted)?;
        let smallest = Format::Xfs.smallest();
        ensure!(
            wanted.format != FilesystemFormat::Xfs || disk.size_bytes >= smallest.0,
            "xfs needs at least {smallest}: {disk}"
        );
        let uuid = uuid(wanted)?;
        if let Some(other) = with_uuid(&uuid)? {
            bail!("{other} already has the uuid {uuid}");
        }
        promise(pass, wanted, Some(&block));
        return pass.fix(format!("format {} as {format}", disk.title()), || {
            let mkfs = mkfs(wanted, &uuid, &block);
            binding.store(Record { uuid, made_from: Some(entry.clone()), seen: false })?;
            block.write(host, &disk, mkfs)?;
            // An option may have overridden the UUID, or kept mkfs from writing at all.
            let made = block.probe(host)?;
            let uuid = made.uuid().with_context(|| format!("mkfs made no filesystem: {made}"))?.into();
            binding.store(Record { uuid, made_from: Some(entry), seen: true })
        });
    }

    let record = if matches(wanted, &disk) { disk.uuid().map(|uuid| binding.found(uuid)) } else { None };
    let help = match record {
        Some(record) if !wanted.wipe || record.made_from == Some(entry) => {
            return if pass.applying { binding.store(record) } else { Ok(()) };
        }
        Some(_) => "to keep that filesystem, do not ask for a wipe; to lose it, erase the device yourself",
        None => "name a blank device, or erase this one yourself",
    };
    bail!("only a blank device is formatted\n  {disk}\nhelp: {help}")
}

fn matches(wanted: &Filesystem, disk: &Disk) -> bool {
    let DiskContent::Signature { format, uuid, label } = &disk.content else { return false };
    let digits = |uuid: &String| uuid.replace('-', "").to_lowercase();
    format == wanted.format.as_str()
        && (wanted.label.is_none() || wanted.label == *label)
        && (wanted.uuid.is_none() || wanted.uuid.as_ref().map(digits) == uuid.as_ref().map(digits))
}

/// None for a partition that an earlier command would make.
fn locate(pass: &Pass, wanted: &Filesystem) -> Result<Option<Block>> {
    if pass.promised.contains(&format!("device {}", wanted.device)) {
        return Ok(None);
    }
    let named = table::bound_disk(pass, &wanted.device)?.map_or_else(|| devices::require(&wanted.device), Ok)?;
    let partitions = named.partitions(pass.host)?;
    match wanted.partition {
        None => Ok(Some(named)),
        Some(WhichPartition::Auto) if pass.promised.contains(&format!("table {named}")) => Ok(None),
        Some(WhichPartition::Auto) => {
            let free = partitions.into_iter().filter(|(_, block)| !pass.taken.contains(&block.path()));
            let probed = free.map(|(_, block)| Ok((block.probe(pass.host)?, block))).collect::<Result<Vec<_>>>()?;
            let first = |fits: &dyn Fn(&Disk) -> bool| {
                probed.iter().find(|(disk, _)| fits(disk)).map(|(_, block)| block.clone())
            };
            Ok(first(&|disk| matches(wanted, disk)).or(first(&Disk::is_blank)).or(Some(named)))
        }
        Some(WhichPartition::Number(number)) => {
            let [name, _] = devices::partition_names(&named.path(), number);
            match partitions.into_iter().find(|(known, _)| *known == number) {
                _ if pass.promised.contains(&format!("device {name}")) => Ok(None),
                Some((_, block)) => Ok(Some(block)),
                None => bail!("{named} has no partition {number}"),
            }
        }
    }
}

/// A new partition needs no promise under its own names: it has them already.
fn promise(pass: &mut Pass, wanted: &Filesystem, block: Option<&Block>) {
    let tags = [("LABEL", &wanted.label), ("UUID", &wanted.uuid)];
    let tags = tags.into_iter().filter_map(|(tag, value)| Some(format!("{tag}={}", value.as_ref()?)));
    pass.promised.extend(tags.chain(block.map(Block::path)).map(|name| format!("filesystem {name}")));
}

fn program(format: FilesystemFormat) -> String {
    if format == FilesystemFormat::Swap { "mkswap".into() } else { format!("mkfs.{}", format.as_str()) }
}

fn require_mkfs(pass: &Pass, wanted: &Filesystem) -> Result<()> {
    ensure!(pass.host.has_program(&program(wanted.format)), "{} is not installed", program(wanted.format));
    Ok(())
}

/// As blkid will show it.
fn uuid(wanted: &Filesystem) -> Result<String> {
    let digits = wanted.uuid.clone().unwrap_or_else(|| Uuid::new_v4().to_string()).replace('-', "");
    match (wanted.format, digits.get(..4).zip(digits.get(4..8))) {
        (FilesystemFormat::Vfat, Some((high, low))) => Ok(format!("{high}-{low}").to_uppercase()),
        _ => Ok(Uuid::parse_str(&digits).context("the uuid is not valid")?.to_string()),
    }
}

/// With no option to force it, so that mkfs makes its own check for a signature too.
fn mkfs(wanted: &Filesystem, uuid: &str, block: &Block) -> Program {
    let (option, value, label_option) = match wanted.format {
        FilesystemFormat::Xfs => ("-m", format!("uuid={uuid}"), "-L"),
        FilesystemFormat::Vfat => ("-i", uuid.replace('-', ""), "-n"),
        _ => ("-U", uuid.into(), "-L"),
    };
    let mut arguments = vec![option.into(), value];
    arguments.extend(wanted.label.iter().flat_map(|label| [label_option.into(), label.clone()]));
    arguments.extend(wanted.options.iter().cloned().chain([block.path()]));
    Program::new(program(wanted.format), arguments)
}
