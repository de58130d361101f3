//! Lowers disks and filesystems.

use serde::{Deserialize, de::IntoDeserializer};
use uuid::Uuid;

use super::{
    config::{self, Written},
    sections::optional,
};
use crate::{
    command::{Command, Device, Filesystem, FilesystemFormat, Mount, Partition, Partitions, Table},
    document::Fault,
    userdata::lowering::parse,
    values::Size,
};

const MIB: u64 = 1 << 20;
const ROOT: &str = "the root filesystem cannot be made anew on a running system\nhelp: use another disk";

/// Fedora CoreOS and Flatcar find their root by this label, so a config that uses it means to replace that.
fn is_root(label: Option<&str>) -> bool {
    label.is_some_and(|label| label.eq_ignore_ascii_case("root"))
}

pub fn disk(disk: &config::Disk) -> Result<Vec<Command>, Fault> {
    let mut given: Vec<_> = disk.partitions.0.iter().collect();
    // As in Ignition, those with a number have the first choice of a place.
    given.sort_by_key(|(_, partition)| partition.number.unwrap_or(0) == 0);
    let partitions = given
        .iter()
        .map(|(index, given)| partition(given).map_err(|fault| fault.under(&format!("partitions[{index}]"))));
    Ok(vec![Command::Partitions(Partitions {
        planned: None,
        device: parse("device", &disk.device)?,
        table: Table::Gpt,
        partitions: partitions.collect::<Result<_, _>>()?,
        wipe: disk.wipe_table.unwrap_or(false),
    })])
}

fn partition(given: &config::Partition) -> Result<Partition, Fault> {
    let number = given.number.filter(|number| *number > 0);
    if given.resize == Some(true) {
        return Err(Fault::new("resize", "a partition is not resized on a running system"));
    } else if given.should_exist == Some(false) {
        return Err(Fault::new("shouldExist", "a partition is not deleted on a running system"));
    } else if is_root(given.label.as_deref()) {
        return Err(Fault::new("label", ROOT));
    } else if number.is_none() && given.label.is_none() {
        return Err(Fault::new("", "a partition needs a number or a label"));
    }
    let guid = |field, text: &Option<String>| {
        let text = text.as_deref().filter(|text| !text.is_empty());
        text.map(Uuid::parse_str).transpose().map_err(|_| Fault::new(field, "not a GUID"))
    };
    Ok(Partition {
        number,
        label: optional("label", &given.label)?,
        start: extent("startMiB", &given.start_mib)?,
        size: extent("sizeMiB", &given.size_mib)?,
        percent: None,
        kind: optional("typeGuid", &guid("typeGuid", &given.type_guid)?.map(|guid| guid.to_string()))?,
        guid: guid("guid", &given.guid)?,
    })
}

/// None for 0, which leaves the choice open.
fn extent(field: &str, given: &Option<Written>) -> Result<Option<Size>, Fault> {
    let mib = match given {
        None => 0,
        Some(Written::Number(mib)) => *mib,
        Some(Written::Text(text)) => {
            text.parse().or_else(|_| parse(field, text).map(|Size(bytes)| bytes.div_ceil(MIB)))?
        }
    };
    let bytes = mib.checked_mul(MIB).ok_or_else(|| Fault::new(field, "no disk is this large"))?;
    Ok((bytes > 0).then_some(Size(bytes)))
}

pub fn filesystem(given: &config::Filesystem) -> Result<Vec<Command>, Fault> {
    let device: Device = parse("device", &given.device)?;
    let text = |text: &Option<String>| text.clone().filter(|text| !text.is_empty());
    let (label, uuid, path, wipe) =
        (text(&given.label), text(&given.uuid), text(&given.path), given.wipe_filesystem == Some(true));
    let found_by = device.as_str().split_once("LABEL=").map(|(_, label)| label);
    if is_root(found_by) || is_root(label.as_deref()) || path.as_deref() == Some("/") {
        return Err(Fault::new("", ROOT));
    }
    let format = match given.format.as_deref() {
        None | Some("" | "none") if wipe => {
            return Err(Fault::new("wipeFilesystem", "erasing a device is not supported; give a format"));
        }
        None | Some("" | "none")
            if label.is_some() || uuid.is_some() || path.is_some() || !given.options.is_empty() =>
        {
            return Err(Fault::new("format", "is needed beside a path, a label, a uuid or options"));
        }
        None | Some("" | "none") => return Ok(Vec::new()),
        Some(name) => {
            FilesystemFormat::deserialize(name.into_deserializer()).map_err(|fault: Fault| fault.under("format"))?
        }
    };
    let options = given.options.clone();
    let mut commands = vec![
        Filesystem { device: device.clone(), partition: None, format, label, uuid, options, wipe, planned: None }
            .into(),
    ];
    // Ignition passes over the path of swap.
    if let Some(path) = path
        && format != FilesystemFormat::Swap
    {
        let options =
            given.mount_options.iter().map(|option| parse("mountOptions", option)).collect::<Result<_, _>>()?;
        commands.push(Mount { device, path: parse("path", &path)?, format: Some(format), options }.into());
    }
    Ok(commands)
}
