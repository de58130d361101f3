//! Says in the terms of spec 3 what a config of spec 2 means.

use std::{
    collections::{HashMap, HashSet},
    mem::take,
};

use super::{
    config::{Config, Disk, Filesystem, Node, Units, Written},
    merge::{Key, Keyed, Merge},
};
use crate::document::Fault;

/// Each repeat of a unit or user is merged into all that came before it.
const MOST_REPEATS: usize = 20;
const SECTORS_IN_MIB: u64 = 2048;

pub fn upgrade(config: &mut Config, warnings: &mut Vec<Fault>) -> Result<(), Fault> {
    for unit in config.systemd.units.iter_mut() {
        unit.enabled = unit.enabled.or(unit.enable.take().filter(|enable| *enable));
    }
    for user in config.passwd.users.iter_mut() {
        let name = user.name.clone();
        let create = user.create.take().unwrap_or_default();
        user.merge(super::config::User { name, ..*create });
    }
    fold(&mut config.systemd.units, "systemd.units")?;
    fold(&mut config.networkd.units, "networkd.units")?;
    fold(&mut config.passwd.users, "passwd.users")?;
    fold(&mut config.passwd.groups, "passwd.groups")?;
    for (index, disk) in &mut config.storage.disks.0 {
        partitions(disk, &format!("storage.disks[{index}]"), warnings);
    }
    place_nodes(config)?;
    fold(&mut config.storage.directories, "storage.directories")?;
    config.storage.files = files(take(&mut config.storage.files))?;
    Ok(())
}

/// Spec 2 applies its entries one after another, so one may come again and add to itself.
fn fold<T: Key>(list: &mut Keyed<T>, field: &str) -> Result<(), Fault> {
    if list.0.len() - list.iter().map(Key::key).collect::<HashSet<_>>().len() > MOST_REPEATS {
        return Err(Fault::new(field, format!("entries are repeated more than the limit of {MOST_REPEATS} times")));
    }
    let given = take(list);
    list.merge(given);
    Ok(())
}

fn partitions(disk: &mut Disk, field: &str, warnings: &mut Vec<Fault>) {
    let taken: HashSet<u8> = disk.partitions.iter().filter_map(|partition| partition.number).collect();
    let mut free = (1..=u8::MAX).filter(|number| !taken.contains(number));
    for (index, partition) in &mut disk.partitions.0 {
        // Spec 3 tells partitions apart by number or label, and spec 2 needs neither.
        if partition.number.unwrap_or(0) == 0 && partition.label.is_none() {
            partition.number = free.next();
        }
        let extents = [
            ("size", partition.size.take(), &mut partition.size_mib),
            ("start", partition.start.take(), &mut partition.start_mib),
        ];
        for (key, sectors, mib) in extents {
            if mib.is_some() {
                continue;
            }
            let Some(sectors) = sectors else { continue };
            *mib = Some(Written::Number(sectors.div_ceil(SECTORS_IN_MIB)));
            if !sectors.is_multiple_of(SECTORS_IN_MIB) {
                warnings.push(Fault::new(format!("{field}.partitions[{index}].{key}"), "rounded up to a whole MiB"));
            }
        }
    }
}

/// Spec 2 gives a path within a named filesystem, and never says where that is mounted. A mount unit does.
fn place_nodes(config: &mut Config) -> Result<(), Fault> {
    let storage = &mut config.storage;
    let nodes = [&storage.files, &storage.directories, &storage.links].into_iter().flat_map(Keyed::iter);
    let used: HashSet<String> = nodes.filter_map(|node| node.filesystem.clone()).collect();
    let mount_points = mount_points(&config.systemd);
    let mut places = HashMap::from([("root".to_owned(), Some(String::new()))]);
    for (index, entry) in take(&mut storage.filesystems).0 {
        let name = entry.name.unwrap_or_default();
        let place = match (entry.mount, entry.path) {
            (Some(_), None) if name == "root" => {
                let cause = "the root filesystem cannot be made anew on a running system";
                return Err(Fault::new(format!("storage.filesystems[{index}]"), cause));
            }
            (Some(mut mount), None) => {
                let mkfs = mount.create.take().unwrap_or_default();
                mount.options.extend(mkfs.options);
                mount.wipe_filesystem = mount.wipe_filesystem.or(mkfs.force);
                let by_label = mount.label.as_ref().map(|label| format!("/dev/disk/by-label/{label}"));
                let path = mount_points.get(&mount.device).or(by_label.and_then(|link| mount_points.get(&link)));
                let path = if used.contains(&name) { path.cloned() } else { None };
                storage.filesystems.0.push((index, Filesystem { path: path.clone(), ..*mount }));
                path
            }
            (None, Some(path)) => path.strip_prefix("/sysroot").map(Into::into),
            _ => return Err(Fault::new(format!("storage.filesystems[{index}]"), "give either mount or path")),
        };
        places.insert(name, place.filter(|place| place.len() <= 255));
    }

    let lists =
        [("files", &mut storage.files), ("directories", &mut storage.directories), ("links", &mut storage.links)];
    for (section, list) in lists {
        for (index, node) in &mut list.0 {
            let name = node.filesystem.take().unwrap_or("root".into());
            let place = places.get(&name).and_then(Option::as_ref).ok_or_else(|| {
                let cause = format!("nothing says where the filesystem {name:?} is on a running system");
                let help = "add a mount unit whose What= is its device, or use \"root\" and the whole path";
                Fault::new(format!("storage.{section}[{index}].filesystem"), format!("{cause}\nhelp: {help}"))
            })?;
            let target = if node.hard == Some(true) { node.target.as_mut() } else { None };
            target
                .into_iter()
                .chain([&mut node.path])
                .filter(|path| path.starts_with('/'))
                .for_each(|path| path.insert_str(0, place));
        }
    }
    Ok(())
}

/// `Where=` by `What=`.
fn mount_points(systemd: &Units) -> HashMap<String, String> {
    let mounts = systemd.units.iter().filter(|unit| unit.name.ends_with(".mount"));
    let pairs = mounts.filter_map(|unit| {
        let settings = || unit.contents.iter().flat_map(|text| text.lines()).filter_map(|line| line.split_once('='));
        let setting = |name| settings().find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim().to_owned());
        setting("What").zip(setting("Where"))
    });
    pairs.collect()
}

/// A later entry for a path appends to the earlier one, or else takes its place.
fn files(given: Keyed<Node>) -> Result<Keyed<Node>, Fault> {
    let (mut files, mut places) = (Keyed::<Node>::default(), HashMap::new());
    for (index, mut file) in given.0 {
        let appends = file.append.flag.take() == Some(true);
        if !file.append.parts.is_empty() || (appends && file.overwrite == Some(true)) {
            let cause = "in spec 2 this is true or false, and not true beside overwrite";
            return Err(Fault::new(format!("storage.files[{index}].append"), cause));
        }
        file.contents.source.get_or_insert_default();
        match appends {
            true => (file.append.parts, file.overwrite) = (vec![take(&mut file.contents)], None),
            false => file.overwrite = file.overwrite.or(Some(true)),
        }
        match *places.entry(file.key()).or_insert(files.0.len()) {
            place if place == files.0.len() => files.0.push((index, file)),
            place if appends => files.0[place].1.merge(file),
            place => files.0[place] = (index, file),
        }
    }
    Ok(files)
}
