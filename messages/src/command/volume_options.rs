//! The options of mkfs and mount that a volume may have: those that touch nothing but its own disk.

use super::Format;
use crate::{checked_string, document::Fault};

/// Each of these would mount something else, or not at boot.
const NOT_FOR_MOUNT: [&str; 13] = [
    "bind",
    "rbind",
    "move",
    "remount",
    "loop",
    "offset",
    "ro",
    "noauto",
    "nouuid",
    "logdev",
    "rtdev",
    "x-systemd.automount",
    "x-systemd.makefs",
];
/// Each of these would write elsewhere, or take away the UUID by which the volume is found.
const NOT_FOR_MKFS: [&str; 8] = ["uuid", "name", "file", "logdev", "rtdev", "device", "offset", "journal_dev"];

checked_string!(
    /// One option of mount(8): `noatime`.
    MountOption,
    |text| {
        let name = text.split('=').next().unwrap_or_default().to_lowercase();
        if name.is_empty() || text.len() > 200 || !text.bytes().all(|b| b.is_ascii_alphanumeric() || b"=:._-+/".contains(&b)) {
            Err(format!("{text:?} is not one mount option, such as noatime; give several as a list"))
        } else if NOT_FOR_MOUNT.contains(&name.as_str()) || name.starts_with("x-mount.") {
            Err(format!("{name} is not an option for a volume, which is mounted whole and writable at each boot"))
        } else {
            Ok(text.into())
        }
    }
);

/// A flag and its value may be two items, or one: `-L data`.
pub(super) fn mkfs_arguments(format: Format, options: &[String]) -> Result<Vec<String>, Fault> {
    let (with_value, alone, longest_label) = match format {
        Format::Xfs => ("bdilLmns", "K", 12),
        Format::Ext4 => ("bCEgGiIJLmNOT", "Dj", 16),
    };
    let (mut arguments, mut rest) = (Vec::new(), options.iter().enumerate());
    while let Some((index, option)) = rest.next() {
        let fault = |cause: String| Fault::new(format!("mkfsOptions[{index}]"), cause);
        let mut letters = option.strip_prefix('-').unwrap_or_default().chars();
        let (flag, attached) = (letters.next().unwrap_or('-'), letters.as_str().trim_start());
        if alone.contains(flag) && attached.is_empty() {
            arguments.push(option.clone());
            continue;
        }
        if !with_value.contains(flag) {
            let allowed: String = with_value.chars().chain(alone.chars()).map(|flag| format!(" -{flag}")).collect();
            return Err(fault(format!(
                "{option:?} is not among the flags allowed for mkfs.{}:{allowed}",
                format.as_str()
            )));
        }
        let value =
            Some(attached).filter(|value| !value.is_empty()).or_else(|| rest.next().map(|(_, value)| value.as_str()));
        let value =
            value.filter(|value| !value.is_empty() && !value.starts_with('-') && !value.contains(char::is_control));
        let value = value.ok_or_else(|| fault(format!("-{flag} needs a value")))?;
        let mut names = value.split([',', ' ']).map(|part| part.split('=').next().unwrap_or_default().to_lowercase());
        if flag == 'L' && value.len() > longest_label {
            return Err(fault(format!("a label of {} has at most {longest_label} bytes", format.as_str())));
        } else if flag != 'L' && (value.contains('/') || names.any(|name| NOT_FOR_MKFS.contains(&name.as_str()))) {
            return Err(fault(format!(
                "-{flag} {value} would name another device or set the UUID, which is Slipway's"
            )));
        }
        arguments.extend([format!("-{flag}"), value.into()]);
    }
    Ok(arguments)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn xfs(options: &[&str]) -> Result<String, String> {
        let options: Vec<String> = options.iter().map(ToString::to_string).collect();
        mkfs_arguments(Format::Xfs, &options).map(|arguments| arguments.join("|")).map_err(|fault| fault.to_string())
    }

    #[test]
    fn takes_a_flag_and_its_value_together_or_apart() {
        assert_eq!(
            xfs(&["-L my data", "-m", "reflink=1", "-isize=512", "-K"]).unwrap(),
            "-L|my data|-m|reflink=1|-i|size=512|-K"
        );
    }

    #[test]
    fn refuses_force_other_devices_and_a_long_label() {
        for options in [
            &["-f"][..],
            &["-Kf"],
            &["/dev/vda"],
            &["-l", "logdev=/dev/vda"],
            &["-m crc=1,uuid=x"],
            &["-d name=vda"],
            &["-L"],
        ] {
            assert!(xfs(options).is_err(), "{options:?}");
        }
        assert_eq!(
            xfs(&["-K", "-L", "thirteen-long"]).unwrap_err(),
            "mkfsOptions[1]: a label of xfs has at most 12 bytes"
        );
    }

    #[test]
    fn refuses_mount_options_that_would_break_fstab_or_the_boot() {
        for option in ["noauto", "a b", "a,b", "", "X-mount.subdir=a", "logdev=/dev/vda"] {
            assert!(option.parse::<MountOption>().is_err(), "{option}");
        }
    }
}
