//! Which disk a volume gets, and whether it may be formatted. The planner and the agent both decide by this.

use crate::{
    command::{DiskSelector, Luks, Volume},
    facts::Disk,
    values::Size,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Choice<'a> {
    /// The disk already holds this very volume.
    Own(&'a Disk),
    /// The disk is blank.
    Format(&'a Disk),
    /// The disk was named outright and holds a filesystem of the wanted type.
    Adopt(&'a Disk),
}

impl<'a> Choice<'a> {
    pub fn disk(self) -> &'a Disk {
        let (Self::Own(disk) | Self::Format(disk) | Self::Adopt(disk)) = self;
        disk
    }
}

/// The disk whose filesystem has this UUID. Two such disks are an original and a copy, and nothing tells which.
pub fn find<'a>(volume: &Volume, uuid: &str, disks: &'a [Disk]) -> Result<Option<&'a Disk>, String> {
    let found: Vec<&Disk> = disks.iter().filter(|disk| disk.uuid() == Some(uuid)).collect();
    match found[..] {
        [] => Ok(None),
        [disk] if disk.format() == Some(volume.signature()) => Ok(Some(disk)),
        [_] => Err(refusal(volume, found, "a volume is never reformatted: give the format and encryption that it has")),
        _ => Err(refusal(volume, found, "these disks hold the same filesystem UUID: detach the copy")),
    }
}

/// Chooses among a node's `disks`, leaving alone those in `taken`, by device. The error lists every disk.
pub fn choose<'a>(volume: &Volume, disks: &'a [Disk], boot_id: &str, taken: &[&str]) -> Result<Choice<'a>, String> {
    if let Some(uuid) = volume.uuid
        && let Some(disk) = find(volume, &uuid.to_string(), disks)?
    {
        return Ok(Choice::Own(disk));
    }
    let refuse = |help: &str| refusal(volume, disks, help);
    let is_free = |disk: &Disk| !taken.contains(&disk.device.as_str());
    let is_planned = |disk: &Disk| volume.planned.as_ref().is_none_or(|planned| planned.is(disk, boot_id));
    if volume.planned.is_some() && disks.iter().filter(|disk| is_planned(disk)).count() != 1 {
        return Err(refuse(
            "the disk that the plan chose cannot be told any more; run `slipway apply` to choose again",
        ));
    }

    let disk = if let DiskSelector::Size(Size(wanted)) = volume.disk {
        let distance = |disk: &Disk| disk.size_bytes.abs_diff(wanted);
        // A disk that is mounted there already, as a deleted cluster leaves it, is as good as named.
        let is_in_place = |disk: &Disk| disk.used_by.iter().any(|user| user == volume.mount_path.as_str());
        let near = disks
            .iter()
            .filter(|disk| (disk.is_blank() || is_in_place(disk)) && is_free(disk) && selects(volume, disk, boot_id));
        near.min_by_key(|disk| {
            (!is_in_place(disk), distance(disk), &disk.wwn, &disk.serial, disk.device.len(), &disk.device)
        })
        .ok_or_else(|| {
            refuse(&format!(
                "attach a blank {} disk, name one by serial to keep its filesystem, or erase one with `slipway disk wipe`",
                Size(wanted)
            ))
        })?
    } else {
        match disks.iter().filter(|disk| is_named(&volume.disk, disk)).collect::<Vec<_>>()[..] {
            [] => return Err(refuse("no whole disk has that name")),
            [disk] if !is_free(disk) => return Err(refuse("that disk is named for another volume too")),
            [disk] if !is_planned(disk) => {
                return Err(refuse("that is not the disk that the plan showed; run `slipway apply`"));
            }
            [disk] => disk,
            _ => return Err(refuse("more than one disk has that name; name it in another way")),
        }
    };

    let mapping = disk.uuid().map(Luks::mapping);
    let is_elsewhere =
        disk.used_by.iter().any(|user| user != volume.mount_path.as_str() && Some(user) != mapping.as_ref());
    if disk.is_blank() && volume.bound {
        Err(refuse("this volume was mounted before, so no disk is formatted for it; attach its disk again"))
    } else if disk.is_blank() && Size(disk.size_bytes) < volume.smallest() {
        Err(refuse(&format!("{} needs a disk of at least {}", volume.format.as_str(), volume.smallest())))
    } else if disk.is_blank() {
        Ok(Choice::Format(disk))
    } else if disk.format() == Some(volume.signature()) && !is_elsewhere && !disk.read_only {
        Ok(Choice::Adopt(disk))
    } else {
        Err(refusal(
            volume,
            [disk],
            "Slipway formats only blank disks: name another, or erase this one with `slipway disk wipe`",
        ))
    }
}

/// Whether the volume's selector and its plan allow this disk, whatever is on it.
pub fn selects(volume: &Volume, disk: &Disk, boot_id: &str) -> bool {
    let is_selected = match volume.disk {
        DiskSelector::Size(Size(wanted)) => disk.size_bytes.abs_diff(wanted) <= wanted / 10,
        _ => is_named(&volume.disk, disk),
    };
    is_selected && volume.planned.as_ref().is_none_or(|planned| planned.is(disk, boot_id))
}

/// A size names no disk.
pub fn is_named(selector: &DiskSelector, disk: &Disk) -> bool {
    let plain = |wwn: &str| wwn.to_lowercase().trim_start_matches("0x").trim_start_matches("naa.").to_owned();
    match selector {
        DiskSelector::Size(_) => false,
        DiskSelector::Serial(serial) => disk.serial.as_ref() == Some(serial),
        DiskSelector::Wwn(wwn) => disk.wwn.as_deref().map(plain) == Some(plain(wwn)),
        DiskSelector::Path(path) => disk.device == path.as_str() || disk.links.iter().any(|link| link == path.as_str()),
    }
}

fn refusal<'a>(volume: &Volume, disks: impl IntoIterator<Item = &'a Disk>, help: &str) -> String {
    let listing: String = disks.into_iter().map(|disk| format!("\n  {disk}")).collect();
    format!("no usable disk for {} ({}){listing}\nhelp: {help}", volume.mount_path, volume.disk)
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;
    use crate::{
        command::{DiskIdentity, Format},
        facts::DiskContent,
    };

    fn disk(name: &str, gibibytes: u64, content: DiskContent) -> Disk {
        let (device, serial) = (format!("/dev/{name}"), Some(format!("s-{name}")));
        let (links, used_by, size_bytes) = (vec![], vec![], gibibytes << 30);
        Disk { device, links, size_bytes, serial, wwn: None, sequence: None, read_only: false, content, used_by }
    }

    fn holding(format: &str, uuid: Uuid) -> DiskContent {
        DiskContent::Signature { format: format.into(), uuid: Some(uuid.to_string()), label: Some("backups".into()) }
    }

    fn volume(disk: DiskSelector) -> Volume {
        Volume { uuid: Some(Uuid::max()), ..Volume::new("/data".parse().unwrap(), Format::Xfs, disk) }
    }

    fn sized(gibibytes: u64) -> Volume {
        volume(DiskSelector::Size(Size(gibibytes << 30)))
    }

    #[test]
    fn takes_the_closest_blank_disk_within_a_tenth() {
        let disks =
            [disk("a", 100, DiskContent::Data), disk("b", 108, DiskContent::Blank), disk("c", 95, DiskContent::Blank)];
        assert_eq!(choose(&sized(100), &disks, "", &[]), Ok(Choice::Format(&disks[2])));
        assert_eq!(choose(&sized(100), &disks, "", &["/dev/c"]), Ok(Choice::Format(&disks[1])));
        assert!(choose(&sized(80), &disks, "", &[]).is_err());
    }

    #[test]
    fn looks_for_its_own_filesystem_before_any_blank_disk() {
        let disks = [disk("a", 100, DiskContent::Blank), disk("b", 7, holding("xfs", Uuid::max()))];
        assert_eq!(choose(&sized(100), &disks, "", &[]), Ok(Choice::Own(&disks[1])));
    }

    #[test]
    fn adopts_a_filesystem_only_when_named_and_of_the_wanted_type() {
        let disks = [disk("a", 100, holding("xfs", Uuid::nil())), disk("b", 100, holding("ext4", Uuid::nil()))];
        let named = |serial: &str| choose(&volume(DiskSelector::Serial(serial.into())), &disks, "", &[]);
        assert_eq!(named("s-a"), Ok(Choice::Adopt(&disks[0])));
        assert!(named("s-b").unwrap_err().contains("/dev/b  100Gi  serial s-b  holds ext4, label \"backups\""));
        assert!(choose(&sized(100), &disks, "", &[]).is_err());
    }

    #[test]
    fn formats_nothing_for_a_volume_that_was_mounted_before() {
        let disks = [disk("a", 1, DiskContent::Blank)];
        assert!(choose(&Volume { bound: true, ..sized(1) }, &disks, "", &[]).unwrap_err().contains("mounted before"));
    }

    #[test]
    fn refuses_an_ambiguous_name_and_a_copied_filesystem() {
        let duplicates = [disk("a", 1, DiskContent::Blank), disk("a", 1, DiskContent::Blank)];
        let error = choose(&volume(DiskSelector::Serial("s-a".into())), &duplicates, "", &[]).unwrap_err();
        assert!(error.contains("more than one disk"));
        let copies = [disk("a", 1, holding("xfs", Uuid::max())), disk("b", 1, holding("xfs", Uuid::max()))];
        assert!(choose(&sized(1), &copies, "", &[]).unwrap_err().contains("detach the copy"));
    }

    #[test]
    fn formats_only_the_planned_disk_and_forgets_a_kernel_name_at_reboot() {
        let disks = ["a", "b"].map(|name| Disk { serial: None, ..disk(name, 1, DiskContent::Blank) });
        let planned = Volume { planned: Some(DiskIdentity::of(&disks[1], &disks, "boot-1")), ..sized(1) };
        assert_eq!(choose(&planned, &disks, "boot-1", &[]), Ok(Choice::Format(&disks[1])));
        assert!(choose(&planned, &disks, "boot-2", &[]).unwrap_err().contains("choose again"));
    }
}
