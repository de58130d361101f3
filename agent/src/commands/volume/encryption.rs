//! A volume inside LUKS2: unlocking it now, and at each boot from a key on the root disk.

use anyhow::{Context, Result, bail};
use slipway_messages::{command::Luks, facts::DiskContent, values::Mode};

use super::{Bound, Phase, boot::BOOT_OPTIONS};
use crate::{commands::Pass, host::Host};

const CRYPTTAB: &str = "/etc/crypttab";
const KEYS: &str = "/etc/slipway/volume-keys";
const WRONG_KEY: &str = "give the key that it has; to change one, add the new key with `cryptsetup luksAddKey` first";

fn key_file(uuid: &str) -> String {
    format!("{KEYS}/{uuid}")
}

pub fn unlock(pass: &mut Pass, bound: &Bound) -> Result<()> {
    let (host, disk) = (bound.host, &bound.disk.device);
    if bound.record.phase <= Phase::Formatting {
        return Ok(());
    }
    let Some(Luks { key }) = bound.volume.luks.as_ref() else {
        return Ok(());
    };
    // Only a key that opens it may replace the one that the next boot will use.
    if host.is_live()
        && !bound.record.is_unused()
        && host.read(key_file(&bound.record.uuid_on_disk))?.as_deref() != Some(key.bytes())
    {
        host.luks_test_key(disk, key.bytes())
            .map_err(|error| anyhow::anyhow!("the key does not open {disk}: {error:#}\nhelp: {WRONG_KEY}"))?;
    }
    if host.device_number(&bound.device).is_some() {
        return Ok(());
    }
    pass.fix(format!("unlock {disk}"), || {
        host.luks_open(disk, &bound.mapping(), key.bytes())?;
        match host.probe(bound.device.trim_start_matches("/dev/"))? {
            DiskContent::Signature { format, .. } if format == bound.volume.format.as_str() => Ok(()),
            other => {
                host.luks_close(&bound.mapping())?;
                bail!("inside its encryption, {disk} is not {}: it {other}", bound.volume.format.as_str())
            }
        }
    })
}

pub fn unlock_at_boot(pass: &mut Pass, bound: &Bound) -> Result<()> {
    let Some(Luks { key }) = &bound.volume.luks else { return Ok(()) };
    let (host, uuid) = (bound.host, &bound.record.uuid_on_disk);
    let file = key_file(uuid);
    if host.read(&file)?.as_deref() != Some(key.bytes()) {
        pass.fix(format!("keep its key in {KEYS}"), || {
            host.make_directory(KEYS, Mode::from_bits(0o700))?;
            host.write(&file, key.bytes(), Mode::PRIVATE)
        })?;
    }
    let line = format!("{} UUID={uuid} {file} luks,{BOOT_OPTIONS}", bound.mapping());
    if !host.text(CRYPTTAB).unwrap_or_default().lines().any(|known| known == line) {
        pass.fix(format!("add it to {CRYPTTAB}"), || edit_crypttab(host, uuid, Some(&line)))?;
    }
    Ok(())
}

/// For a disk that is about to be wiped.
pub fn forget(host: &Host, uuid: &str) -> Result<()> {
    if host.exists(key_file(uuid)) {
        edit_crypttab(host, uuid, None)?;
        host.remove(key_file(uuid))?;
    }
    Ok(())
}

fn edit_crypttab(host: &Host, uuid: &str, own: Option<&str>) -> Result<()> {
    let old = String::from_utf8(host.read(CRYPTTAB)?.unwrap_or_default()).context("/etc/crypttab is not UTF-8")?;
    let others = old.lines().filter(|line| line.split_whitespace().next() != Some(&Luks::mapping(uuid)));
    let text: String = others.chain(own).map(|line| format!("{line}\n")).collect();
    host.write(CRYPTTAB, text.as_bytes(), host.entry(CRYPTTAB)?.map_or(Mode::PUBLIC, |old| old.mode))?;
    host.reload_systemd()
}
