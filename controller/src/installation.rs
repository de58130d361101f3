//! The directory that `slipway init` makes: keys, the broker's configuration, and the first user's credentials.

use std::{
    fs::{self, DirBuilder, File},
    io::{ErrorKind, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use nkeys::{KeyPair, XKey};
use serde::{Deserialize, Serialize};
use slipway_messages::{
    enrolment::Installation,
    subject,
    values::{HostName, Name, Secret, Url},
};

use crate::{
    broker::{Accounts, Role},
    bundle::Shelf,
    pki::{self, Authority, Credential, Subject},
};

const FORMAT: u32 = 1;
const LOOPBACK: &str = "127.0.0.1";
const SERVER_CERTIFICATE_LIFE: Duration = Duration::from_secs(3650 * 24 * 3600);

#[derive(Clone, clap::Args)]
pub struct Directory {
    /// The installation's directory [default: /var/lib/slipway for root, else ~/.local/share/slipway]
    #[arg(long, env = "SLIPWAY_DIR", global = true)]
    dir: Option<PathBuf>,
}

/// All of the controller's secrets. Whoever has them controls every node.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Keys {
    format: u32,
    pub accounts: Accounts,
    curve_seed: Secret,
    /// Encrypts the records in the broker.
    pub store_key: Secret,
    broker_ca: Authority,
    /// Where nodes reach the broker and the controller.
    advertised: Vec<HostName>,
    port: u16,
    pub https_port: u16,
}

/// A context file of the `nats` CLI, which the `slipway` command reads too.
#[derive(Serialize, Deserialize)]
pub struct NatsContext {
    #[serde(default)]
    pub description: String,
    pub url: String,
    pub creds: PathBuf,
    pub ca: PathBuf,
    pub inbox_prefix: String,
}

impl Keys {
    pub fn curve_key(&self) -> Result<XKey> {
        Ok(XKey::from_seed(self.curve_seed.expose())?)
    }

    pub fn local_broker(&self) -> String {
        format!("tls://{LOOPBACK}:{}", self.port)
    }

    /// What a join token tells a node.
    pub fn installation(&self) -> Result<Installation> {
        let brokers = self.advertised.iter().map(|host| format!("tls://{}", host.with_port(self.port))).collect();
        Ok(Installation {
            brokers,
            ca: self.broker_ca.certificate.clone(),
            controller_key: self.curve_key()?.public_key(),
        })
    }

    /// Where nodes reach the controller's HTTPS server, and the CA that it is known by.
    pub fn https(&self) -> (Url, String) {
        let url = format!("https://{}", self.advertised[0].with_port(self.https_port));
        (url.parse().expect("a checked host and a port"), self.broker_ca.certificate.clone())
    }

    /// For a server on this machine, under all its names.
    pub fn server_credential(&self, name: &str) -> Result<Credential> {
        let hosts =
            self.advertised.iter().map(HostName::as_str).chain([LOOPBACK, "localhost"]).map(Into::into).collect();
        self.broker_ca.issue(Subject::Server { name, hosts }, SERVER_CERTIFICATE_LIFE)
    }

    pub fn is_local_only(&self) -> bool {
        self.advertised.iter().all(|host| [LOOPBACK, "localhost"].contains(&host.as_str()))
    }
}

impl Directory {
    pub fn path(&self) -> PathBuf {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let personal = variable("XDG_DATA_HOME").or_else(|| Some(variable("HOME")?.join(".local/share")));
        let base = personal.filter(|_| !nix::unistd::geteuid().is_root()).unwrap_or("/var/lib".into());
        let path = self.dir.clone().unwrap_or(base.join("slipway"));
        std::path::absolute(&path).unwrap_or(path)
    }

    pub fn ca(&self) -> PathBuf {
        self.path().join("ca.crt")
    }

    pub fn broker_config(&self) -> PathBuf {
        self.path().join("broker/nats-server.conf")
    }

    pub fn context_file(&self) -> PathBuf {
        self.path().join("nats-context.json")
    }

    /// The files of the bundles that have been imported.
    pub fn shelf(&self) -> Shelf {
        Shelf(self.path().join("files"))
    }

    pub fn snapshots(&self) -> Shelf {
        Shelf(self.path().join("snapshots"))
    }

    /// The records of a backup, until the controller has put them in the broker.
    pub fn restored_records(&self) -> PathBuf {
        self.path().join("restored/records.json")
    }

    /// Where an operator puts agents for other architectures.
    pub fn agents(&self) -> PathBuf {
        self.path().join("agents")
    }

    pub fn is_controllers(&self) -> bool {
        self.keys_file().exists()
    }

    fn keys_file(&self) -> PathBuf {
        self.path().join("controller/keys.json")
    }

    fn read<T: serde::de::DeserializeOwned>(&self, file: &Path) -> Result<T> {
        match fs::read(file) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                bail!(
                    "there is no {}\nhelp: run `slipway init`, or point --dir or SLIPWAY_DIR at where you did",
                    file.display()
                )
            }
            Err(error) => bail!("cannot read {}: {error}", file.display()),
            Ok(bytes) => serde_json::from_slice(&bytes)
                .map_err(|error| anyhow::anyhow!("{} is damaged at line {}", file.display(), error.line())),
        }
    }

    pub fn context(&self) -> Result<NatsContext> {
        self.read(&self.context_file())
    }

    pub fn keys(&self) -> Result<Keys> {
        let keys: Keys = self.read(&self.keys_file())?;
        ensure!(
            keys.format == FORMAT,
            "{} has format {}, which needs a newer Slipway",
            self.keys_file().display(),
            keys.format
        );
        Ok(keys)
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
        if self.keys_file().exists() || root.join("broker/jetstream").exists() {
            bail!(
                "{} already holds an installation, and other keys would shut out its nodes\nhelp: give another --dir",
                root.display()
            );
        }
        Ok(())
    }

    pub fn initialize(&self, mut advertised: Vec<HostName>, port: u16, https_port: u16) -> Result<Keys> {
        self.ensure_unused()?;
        ensure!(!self.restored_records().exists(), "a restore was cut short here\nhelp: run `slipway restore` again");
        if advertised.is_empty() {
            advertised.push(LOOPBACK.parse().map_err(anyhow::Error::msg)?);
        }
        let (accounts, curve_seed, broker_ca) =
            (Accounts::generate()?, XKey::new().seed()?.into(), Authority::generate("Slipway broker CA")?);
        let keys = Keys {
            format: FORMAT,
            accounts,
            curve_seed,
            store_key: pki::random_key(),
            broker_ca,
            advertised,
            port,
            https_port,
        };
        self.install(&keys)?;
        Ok(keys)
    }

    /// Writes the keys, and all that follows from them.
    pub fn install(&self, keys: &Keys) -> Result<()> {
        write(&self.ca(), &keys.broker_ca.certificate)?;
        // The controller's unit may write there, and could not make it.
        DirBuilder::new().recursive(true).mode(0o700).create(self.snapshots().0)?;
        self.write_broker(keys)?;
        self.write_admin(keys)?;
        // Last, so that what was cut short can simply be run again.
        write(&self.keys_file(), &serde_json::to_string_pretty(keys)?)
    }

    fn write_broker(&self, keys: &Keys) -> Result<()> {
        let broker = self.path().join("broker");
        let server = keys.server_credential("Slipway broker")?;
        write(&broker.join("server.crt"), &server.certificate)?;
        write(&broker.join("server.key"), server.key.expose())?;

        let mut values = keys.accounts.for_config()?;
        values.push((
            "listen".into(),
            format!("{}:{}", if keys.is_local_only() { LOOPBACK } else { "0.0.0.0" }, keys.port),
        ));
        for (name, file) in
            [("certificate", "server.crt"), ("key", "server.key"), ("store", ""), ("accounts", "accounts")]
        {
            values.push((name.into(), broker.join(file).to_str().context("the directory's name is not UTF-8")?.into()));
        }
        // In one sweep, so that a value which itself holds braces stays as it is.
        let template = include_str!("../../broker-config/nats-server.conf");
        let parts = template.split("{{").map(|part| match part.split_once("}}") {
            None => Ok(part.to_owned()),
            Some((name, rest)) => {
                let (_, value) =
                    values.iter().find(|(known, _)| known == name).with_context(|| format!("no value for {name}"))?;
                Ok(format!("{}{rest}", serde_json::to_string(value)?))
            }
        });
        write(&self.broker_config(), &parts.collect::<Result<String>>()?)
    }

    fn write_admin(&self, keys: &Keys) -> Result<()> {
        let (admin, key): (Name, _) = ("admin".parse().map_err(anyhow::Error::msg)?, KeyPair::new_user());
        let jwt = keys.accounts.user_jwt(Role::Admin(&admin), &key.public_key())?;
        let block = |what: &str, text: &str| format!("-----BEGIN {what}-----\n{text}\n------END {what}------\n");
        let creds = self.path().join("admin.creds");
        write(&creds, &format!("{}\n{}", block("NATS USER JWT", &jwt), block("USER NKEY SEED", &key.seed()?)))?;
        let (description, inbox_prefix) = ("Slipway, as admin".into(), subject::user_inbox(&admin));
        let context = NatsContext { description, url: keys.local_broker(), creds, ca: self.ca(), inbox_prefix };
        write(&self.context_file(), &serde_json::to_string_pretty(&context)?)
    }
}

/// Atomic, durable, and private to the owner.
pub fn write(path: &Path, text: &str) -> Result<()> {
    let parent = path.parent().context("a file has a directory")?;
    let attempt = || {
        DirBuilder::new().recursive(true).mode(0o700).create(parent)?;
        let mut file = tempfile::NamedTempFile::new_in(parent)?;
        writeln!(file, "{}", text.trim_end())?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        File::open(parent)?.sync_all()
    };
    attempt().with_context(|| format!("cannot write {}", path.display()))
}
