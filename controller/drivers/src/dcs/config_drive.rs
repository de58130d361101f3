//! Puts a machine's ISO on the share that DCS reads, and takes it off again.

use std::{
    fs::{self, File, Permissions},
    io::{self, ErrorKind, Write},
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::PathBuf,
};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use slipway_messages::Problem;
use slipway_model::infrastructure::{Machine, dcs::IsoShare};

use crate::iso;

/// It holds the join token. The group is for a file server on the controller's own machine.
const MODE: u32 = 0o640;

pub struct Share(pub IsoShare);

impl Share {
    pub(super) fn check_writable(&self) -> Result<()> {
        tempfile::tempfile_in(self.0.directory.as_path()).map(drop).map_err(|error| {
            anyhow::anyhow!(
                Problem::new(format!("isoShare.directory: cannot write to {}: {error}", self.0.directory))
                    .help("mount the share there, and add it to the controller's ReadWritePaths")
            )
        })
    }

    /// Gives what DCS needs to attach it.
    pub(super) fn write(&self, machine: &Machine, config: &Value) -> Result<Value> {
        self.remove(machine)?;
        let path = self.file(machine);
        let write = || -> io::Result<()> {
            // Others write to the share, so no link that is found there is followed.
            let mut file = File::options().write(true).create_new(true).mode(MODE).open(&path)?;
            // The umask may have narrowed it. A CIFS mount has modes of its own, and may refuse.
            file.set_permissions(Permissions::from_mode(MODE)).ok();
            let text = config.to_string();
            file.write_all(&iso::image("config-2", &["OPENSTACK", "LATEST"], &[("USER_DATA", text.as_bytes())]))?;
            file.sync_all()
        };
        write().with_context(|| format!("cannot write {}", path.display()))?;

        let remote = format!("{}/{}", self.0.path.trim_end_matches('/'), file_name(machine));
        let mut insertion = json!({"protocol": "cifs", "devicePath": remote});
        if let Some(user) = &self.0.user {
            insertion["username"] = json!(user);
        }
        if let Some(password) = &self.0.password {
            insertion["password"] = password.line().into();
        }
        Ok(insertion)
    }

    pub(super) fn remove(&self, machine: &Machine) -> Result<()> {
        let path = self.file(machine);
        match fs::remove_file(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            outcome => outcome.with_context(|| format!("cannot delete {}", path.display())),
        }
    }

    fn file(&self, machine: &Machine) -> PathBuf {
        self.0.directory.as_path().join(file_name(machine))
    }
}

fn file_name(machine: &Machine) -> String {
    format!("{}.iso", machine.name())
}
