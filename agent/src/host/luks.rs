//! LUKS2, through cryptsetup. Keys go by standard input.

use std::{path::Path, time::Duration};

use anyhow::{Result, ensure};
use uuid::Uuid;

use super::{Host, Program};

/// Unlocking is slow on purpose.
const PATIENCE: Duration = Duration::from_secs(300);

fn cryptsetup(arguments: &[&str], key: &[u8]) -> Program {
    Program::new("cryptsetup", ["--batch-mode", "--key-file=-"].iter().chain(arguments)).input(key).timeout(PATIENCE)
}

impl Host {
    /// Refuses a machine that could make a LUKS volume but not open it, now or at boot.
    pub fn ensure_luks(&self) -> Result<()> {
        ensure!(
            self.exists("/dev/mapper/control"),
            "LUKS needs the kernel's device mapper, and there is no /dev/mapper/control"
        );
        for tool in ["cryptsetup", "systemd-cryptsetup"] {
            ensure!(self.has_program(tool), "{tool} is not installed");
        }
        Ok(())
    }

    pub fn luks_format(device: &str, uuid: Uuid, key: &[u8]) -> Program {
        cryptsetup(&["luksFormat", "--type=luks2", &format!("--uuid={uuid}"), device], key)
    }

    pub fn luks_test_key(&self, device: &str, key: &[u8]) -> Result<()> {
        cryptsetup(&["open", "--test-passphrase", device], key).run().map(drop)
    }

    pub fn luks_open(&self, device: &str, mapping: &str, key: &[u8]) -> Result<()> {
        cryptsetup(&["open", device, mapping], key).run().map(drop)
    }

    pub fn luks_grow(&self, mapping: &str, key: &[u8]) -> Result<()> {
        cryptsetup(&["resize", mapping], key).run().map(drop)
    }

    pub fn luks_close(&self, mapping: &str) -> Result<()> {
        if self.exists(Path::new("/dev/mapper").join(mapping)) {
            Program::new("cryptsetup", ["close", mapping]).run()?;
        }
        Ok(())
    }
}
