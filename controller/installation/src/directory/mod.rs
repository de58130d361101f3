//! The directory that `slipway init` makes: keys, the broker's configuration, and the first user's credentials.

mod broker_files;
mod context;
mod keys;
mod site;

use std::{
    fs::{self, DirBuilder, File, Permissions},
    io::{ErrorKind, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
pub use context::{NatsContext, creds_text, write_context};
pub(crate) use keys::CERTIFICATE_LIFE;
pub use keys::Keys;
use nkeys::KeyPair;
pub use site::{Site, SiteFlags};
use slipway_messages::values::Name;
use slipway_model::{api::users::Access, role::FIRST_USER};

use crate::blobs::BlobStore;

#[derive(Clone, clap::Args)]
pub struct Directory {
    /// The installation's directory [default: /var/lib/slipway for root, else ~/.local/share/slipway]
    #[arg(long, env = "SLIPWAY_DIR", global = true)]
    dir: Option<PathBuf>,
}

impl Directory {
    pub fn path(&self) -> PathBuf {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let personal = variable("XDG_DATA_HOME").or_else(|| Some(variable("HOME")?.join(".local/share")));
        let base = match personal {
            Some(personal) if !nix::unistd::geteuid().is_root() => personal,
            _ => "/var/lib".into(),
        };
        let path = self.dir.clone().unwrap_or(base.join("slipway"));
        std::path::absolute(&path).unwrap_or(path)
    }

    pub fn ca(&self) -> PathBuf {
        self.path().join("ca.crt")
    }

    pub fn broker_config(&self) -> PathBuf {
        self.path().join("broker/nats-server.conf")
    }

    pub fn broker_data(&self) -> PathBuf {
        self.path().join("broker/data")
    }

    /// Copies of the broker's files that were found damaged.
    pub fn damaged_blocks(&self) -> PathBuf {
        self.broker_data().join("damaged")
    }

    /// What the controller keeps for itself, and no backup holds.
    pub fn state(&self) -> PathBuf {
        self.path().join("state")
    }

    pub fn witness(&self) -> PathBuf {
        self.state().join("witness.json")
    }

    pub fn context_file(&self) -> PathBuf {
        self.path().join("nats-context.json")
    }

    /// The files of the bundles that have been imported.
    pub fn blobs(&self) -> BlobStore {
        BlobStore(self.path().join("files"))
    }

    pub fn snapshots(&self) -> BlobStore {
        BlobStore(self.path().join("snapshots"))
    }

    /// The records of a backup, until the controller has put them in the broker.
    pub fn restored_records(&self) -> PathBuf {
        self.path().join("restored/records.json")
    }

    /// Where an operator puts agents for other architectures.
    pub fn agents(&self) -> PathBuf {
        self.path().join("agents")
    }

    /// The programs that the driver `exec` may run.
    pub fn drivers(&self) -> PathBuf {
        self.path().join("drivers")
    }

    pub fn is_controllers(&self) -> bool {
        self.keys_file().exists()
    }

    fn keys_file(&self) -> PathBuf {
        self.path().join("controller/keys.json")
    }

    pub fn context(&self) -> Result<NatsContext> {
        Ok(read::<NatsContext>(&self.context_file())?.beside(&self.path()))
    }

    pub fn keys(&self) -> Result<Keys> {
        Keys::read(&self.keys_file())
    }

    /// The keys, and a lock that keeps a second controller from using them.
    pub fn claim_keys(&self) -> Result<(Keys, File)> {
        let (keys, lock) = (self.keys()?, File::open(self.keys_file())?);
        lock.try_lock()
            .ok()
            .with_context(|| format!("another controller is running with {}", self.path().display()))?;
        Ok((keys, lock))
    }

    pub fn ensure_unused(&self) -> Result<()> {
        let root = self.path();
        if self.keys_file().exists() || self.broker_data().join("jetstream").exists() || self.witness().exists() {
            bail!(
                "{} already holds an installation, and other keys would shut out its nodes\nhelp: give another --dir; or, to replace it, stop its controller and broker and move it aside",
                root.display()
            );
        }
        Ok(())
    }

    pub fn initialize(&self, keys: &Keys) -> Result<()> {
        self.ensure_unused()?;
        ensure!(!self.restored_records().exists(), "a restore was cut short here\nhelp: run `slipway restore` again");
        self.install(keys)
    }

    /// Writes the keys, and all that follows from them.
    pub fn install(&self, keys: &Keys) -> Result<()> {
        let (admin, key): (Name, _) = (FIRST_USER.parse().map_err(anyhow::Error::msg)?, KeyPair::new_user());
        let jwt = keys.accounts.first_user_jwt(&key.public_key())?;
        let https_port = Some(keys.site.https_port);
        let access = Access { user: admin, jwt, brokers: keys.site.own_brokers(), ca: keys.ca().into(), https_port };
        write_context(&access, &key, &self.path())?;
        // The controller's unit may write there, and could not make it.
        DirBuilder::new().recursive(true).mode(0o700).create(self.snapshots().0)?;
        self.write_broker(keys)?;
        // Last, so that what was cut short can simply be run again.
        write(&self.keys_file(), &serde_json::to_string_pretty(keys)?)
    }
}

fn read<T: serde::de::DeserializeOwned>(file: &Path) -> Result<T> {
    match fs::read(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let help = "on the controller's machine, use sudo, and run `slipway-controller setup` first; \
                        elsewhere, point --dir or SLIPWAY_DIR at your credentials, or at where you ran `slipway init`";
            bail!("there is no {}\nhelp: {help}", file.display())
        }
        Err(error) => bail!("cannot read {}: {error}", file.display()),
        Ok(bytes) => serde_json::from_slice(&bytes)
            .map_err(|error| anyhow::anyhow!("{} is damaged at line {}", file.display(), error.line())),
    }
}

/// Atomic, durable, and private to the owner.
pub fn write(path: &Path, text: &str) -> Result<()> {
    write_as(path, format!("{}\n", text.trim_end()).as_bytes(), 0o600)
}

/// Likewise, but the file keeps its owner and its mode, and a link to it stays one.
pub fn replace(path: &Path, text: &str) -> Result<()> {
    let path = fs::canonicalize(path)?;
    let (old, mut file) = (fs::metadata(&path)?, tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?);
    std::os::unix::fs::fchown(file.as_file(), Some(old.uid()), Some(old.gid()))?;
    file.as_file().set_permissions(old.permissions())?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    Ok(file.persist(path).map(drop)?)
}

pub fn write_as(path: &Path, bytes: &[u8], mode: u32) -> Result<()> {
    let parent = path.parent().context("a file has a directory")?;
    let attempt = || {
        DirBuilder::new().recursive(true).mode(0o700).create(parent)?;
        let mut file = tempfile::NamedTempFile::new_in(parent)?;
        file.write_all(bytes)?;
        file.as_file().set_permissions(Permissions::from_mode(mode))?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        File::open(parent)?.sync_all()
    };
    attempt().with_context(|| format!("cannot write {}", path.display()))
}
