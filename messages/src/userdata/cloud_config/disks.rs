//! `disk_setup`, `fs_setup` and `mounts`.

use serde::{Deserialize, de::IntoDeserializer};

use super::fields::{Fields, each};
use crate::{
    command::{Command, Device, Filesystem, FilesystemFormat, Mount, Partition, Partitions, Table, WhichPartition},
    document::{Fault, Node},
    userdata::lowering::{Lowering, parse},
};

/// The MBR types that cloud-init also takes for a GPT.
const GPT_TYPES: [(&str, &str); 5] = [
    ("82", "0657fd6d-a4ab-43c4-84e5-0933c84b4f4f"),
    ("83", "0fc63daf-8483-4772-8e79-3d69d8477de4"),
    ("8e", "e6d6d379-f507-44c2-a23c-238f2a3df928"),
    ("ef", "c12a7328-f81f-11d2-ba4b-00a0c93ec93b"),
    ("fd", "a19d880f-05fc-4d3b-a006-743f0f84911e"),
];

/// `vdb` is /dev/vdb.
fn device(field: &str, text: &str) -> Result<Device, Fault> {
    let is_kernel_name = ["sd", "vd", "xvd", "hd", "nvme", "loop"].iter().any(|prefix| text.starts_with(prefix));
    if text.starts_with("ephemeral") || text == "swap" {
        return Err(Fault::new(field, "a cloud's own names for disks are not supported\nhelp: give the device's path"));
    }
    parse(field, &if is_kernel_name { format!("/dev/{text}") } else { text.into() })
}

pub fn disk_setup(disks: &Node, lowering: &mut Lowering) -> Result<Vec<Command>, Fault> {
    for (name, disk) in disks.entries().ok_or_else(|| disks.fault("expected a map of devices"))? {
        lowering.entry(name, |_| {
            let fields = Fields::of(disk)?;
            let (table, wipe) = (fields.take("table_type")?.unwrap_or(Table::Mbr), fields.flag("overwrite")?);
            let partitions = fields.node("layout").map_or(Ok(Vec::new()), |node| layout(node, table));
            let partitions = partitions.map_err(|fault| fault.under("layout"))?;
            let disk = Partitions { device: device("", name)?, table, partitions, wipe, planned: None };
            Ok(if disk.partitions.is_empty() { Vec::new() } else { vec![disk.into()] })
        });
    }
    Ok(Vec::new())
}

fn layout(node: &Node, table: Table) -> Result<Vec<Partition>, Fault> {
    let Some(items) = node.items() else {
        let is_one = node.read().map_err(|_| node.fault("expected true, false or a list; a table is never removed"))?;
        return Ok(if is_one { vec![Partition::default()] } else { Vec::new() });
    };
    let mut partitions = Vec::new();
    for item in items.iter().take(129) {
        let (percent, kind) = match item.items() {
            None => (item.read()?, None),
            Some([percent, kind]) => (percent.read()?, Some(kind.read::<String>()?.to_lowercase())),
            Some(_) => return Err(item.fault("expected a percentage, or a percentage and a type")),
        };
        let in_gpt = |code: &str| {
            GPT_TYPES.iter().find(|(mbr, _)| table == Table::Gpt && [*mbr, &format!("{mbr}00")].contains(&code))
        };
        let kind = kind.map(|kind| parse("", in_gpt(&kind).map_or(&kind, |(_, guid)| guid))).transpose()?;
        partitions.push(Partition { percent: Some(percent), kind, ..Partition::default() });
    }
    let percentages = partitions.iter().filter_map(|partition| partition.percent).map(u32::from);
    if percentages.clone().any(|percent| percent == 0) || percentages.sum::<u32>() > 100 {
        return Err(node.fault("the percentages must each be above 0, and come to at most 100"));
    }
    // As in cloud-init, the last takes the rest.
    partitions.iter_mut().rev().take(1).for_each(|last| last.percent = None);
    Ok(partitions)
}

pub fn fs_setup(list: &Node, lowering: &mut Lowering) -> Result<Vec<Command>, Fault> {
    each(list, lowering, |item, _| {
        let fields = Fields::of(item)?;
        let partition = match fields.take::<String>("partition")?.map(|text| text.to_lowercase()).as_deref() {
            None | Some("auto" | "any") => Some(WhichPartition::Auto),
            Some("none") => None,
            Some(number) => Some(WhichPartition::Number(
                number.parse().map_err(|_| Fault::new("partition", "expected a number, auto, any or none"))?,
            )),
        };
        let filesystem = Filesystem {
            planned: None,
            device: device("device", &fields.require::<String>("device")?)?,
            partition,
            format: fields.require("filesystem")?,
            label: fields.take::<String>("label")?.filter(|label| !label.is_empty() && label != "None"),
            uuid: None,
            options: fields.texts("extra_opts")?,
            wipe: fields.flag("overwrite")?,
        };
        Ok(vec![filesystem.into()])
    })
}

/// Each is the fields of a line of fstab.
pub fn mounts(list: &Node, lowering: &mut Lowering) -> Result<Vec<Command>, Fault> {
    each(list, lowering, |item, lowering| {
        let fields: Vec<Option<String>> = item.read()?;
        let field = |index: usize| fields.get(index).and_then(Option::as_deref);
        let (Some(source), Some(path), ..=6) = (field(0), field(1), fields.len()) else {
            if !(1..=2).contains(&fields.len()) {
                return Err(
                    item.fault("expected the fields of a line of fstab: a device, a path, and at most four more")
                );
            }
            lowering.warn("", "with no path this has no effect: no line is taken out of /etc/fstab");
            return Ok(Vec::new());
        };
        let format = match field(2).unwrap_or("auto") {
            "auto" => None,
            "swap" => return Err(Fault::new("[2]", "swap is not turned on, since it stops the kubelet")),
            name => Some(
                FilesystemFormat::deserialize(name.into_deserializer()).map_err(|fault: Fault| fault.under("[2]"))?,
            ),
        };
        // They would make the mount wait for a cloud-init that is not there.
        let options = field(3)
            .unwrap_or_default()
            .split(',')
            .filter(|option| !option.is_empty() && !option.contains("=cloud-init"));
        let options = options.map(|option| parse("[3]", option.trim())).collect::<Result<_, _>>()?;
        Ok(vec![Mount { device: device("[0]", source)?, path: parse("[1]", path)?, format, options }.into()])
    })
}
