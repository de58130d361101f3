//! A program of the operator's: a verb as its argument, JSON in, and JSON out. docs/drivers.md is its contract.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{Read, Seek, SeekFrom},
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::unistd::{AccessFlags, access};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use slipway_messages::{
    Problem,
    values::{Period, Secret, last_lines, shorten},
};
use slipway_model::infrastructure::{
    Balancer, Found, Inventory, Machine, Owner, Resource, Stock, Vpc, Zone, ZoneNetwork, exec::Exec,
};
use tracing::debug;

use crate::{Denied, Driver, Unsupported, process::Process};

const MAX_OUTPUT: u64 = 1 << 20;
/// The exit status by which a program says that it has no such verb.
const UNSUPPORTED: i32 = 3;
/// That by which it says that its credentials are refused: `EX_NOPERM`, which few programs give by chance.
const DENIED: i32 = 77;

struct Program {
    path: PathBuf,
    exec: Exec,
}

fn tail(mut file: File) -> Result<(u64, Vec<u8>)> {
    let (size, mut bytes) = (file.metadata()?.len(), Vec::new());
    file.seek(SeekFrom::Start(size.saturating_sub(MAX_OUTPUT)))?;
    file.take(MAX_OUTPUT).read_to_end(&mut bytes)?;
    Ok((size, bytes))
}

impl Program {
    fn secrets(&self) -> BTreeMap<&String, String> {
        self.exec.secrets.iter().map(|(name, source)| (name, source.line())).collect()
    }

    /// What it printed, or None if it has no such verb.
    fn run(&self, verb: &str, mut request: Value, join: Option<&Secret>) -> Result<Option<Vec<u8>>> {
        let secrets = self.secrets();
        (request["version"], request["settings"], request["secrets"]) =
            (1.into(), json!(self.exec.settings), json!(secrets));
        let mut process = Process::start(Command::new(&self.path).arg(verb), request.to_string().as_bytes())
            .with_context(|| format!("cannot run {}", self.path.display()))?;
        let patience = self.exec.timeout.map_or(Duration::from_secs(900), Period::duration);
        let status = process.finish(&format!("{} {verb}", self.exec.program), patience)?;
        debug!("ran {} {verb}: {status}", self.path.display());
        match (status.code(), tail(process.output)?) {
            (Some(0), (size, _)) if size > MAX_OUTPUT => bail!("{} {verb} printed over 1 MiB", self.exec.program),
            (Some(0), (_, printed)) => Ok(Some(printed)),
            (Some(UNSUPPORTED), _) => Ok(None),
            _ => {
                let said = String::from_utf8_lossy(&tail(process.errors)?.1).into_owned();
                let said = last_lines(&redact(said, secrets.values(), join.is_some()), 5).join("\n  ");
                let error = anyhow!("{} {verb} failed ({status}):\n  {said}", self.exec.program);
                Err(if status.code() == Some(DENIED) { error.context(Denied) } else { error })
            }
        }
    }

    fn ask<T: DeserializeOwned>(&self, verb: &str, request: Value) -> Result<Option<T>> {
        let read = |body: Vec<u8>| {
            serde_json::from_slice(&body).map_err(|error| {
                let why = match error.is_data() {
                    true => {
                        format!(
                            "a wrong answer: {}",
                            shorten(&redact(error.to_string(), self.secrets().values(), true), 300)
                        )
                    }
                    false if body.trim_ascii().is_empty() => "nothing, where JSON is expected".into(),
                    false => "what is not JSON; its log belongs on standard error".into(),
                };
                anyhow!("{} {verb} printed {why}", self.exec.program)
            })
        };
        self.run(verb, request, None)?.map(read).transpose()
    }

    fn required<T>(&self, verb: &str, answer: Option<T>) -> Result<T> {
        answer.ok_or_else(|| Unsupported(format!("{} does not support `{verb}`", self.exec.program)).into())
    }

    fn order(&self, verb: &str, request: Value) -> Result<()> {
        self.required(verb, self.run(verb, request, None)?).map(drop)
    }
}

/// A program may print its input. The join token is in that in several encodings, each of them one long word.
fn redact<'a>(said: String, secrets: impl Iterator<Item = &'a String>, had_token: bool) -> String {
    let spellings = secrets.flat_map(|secret| secret.lines()).filter(|line| !line.is_empty());
    let spellings = spellings.flat_map(|line| [line.to_owned(), json!(line).to_string().trim_matches('"').into()]);
    let said = spellings.fold(said, |said, secret| said.replace(&secret, "<secret>"));
    let words = said.split_inclusive(char::is_whitespace);
    words.map(|word| if had_token && word.len() > 200 { "<secret> " } else { word }).collect()
}

fn about(machine: &Machine) -> Value {
    let mut described = json!(machine);
    described["name"] = machine.name().into();
    for (index, disk) in machine.slot.persistent_disks.iter().enumerate() {
        described["slot"]["persistentDisks"][index]["name"] = machine.disk_name(disk).into();
    }
    json!({"machine": described})
}

impl Driver for Program {
    fn find(&self, machine: &Machine) -> Result<Option<Found>> {
        self.required("find", self.ask("find", about(machine))?)
    }

    fn create(&self, machine: &Machine, join: &Secret) -> Result<()> {
        let mut request = about(machine);
        request["userData"] = json!({
            "cloudConfig": machine.cloud_config(join),
            "ignition": machine.ignition(join).to_string(),
            "shell": join,
        });
        self.required("create", self.run("create", request, Some(join))?).map(drop)
    }

    fn stop(&self, machine: &Machine, force: bool) -> Result<()> {
        let mut request = about(machine);
        request["force"] = force.into();
        self.order("stop", request)
    }

    fn start(&self, machine: &Machine) -> Result<()> {
        self.order("start", about(machine))
    }

    fn reboot(&self, machine: &Machine) -> Result<()> {
        self.order("reboot", about(machine))
    }

    fn inventory(&self) -> Result<Inventory> {
        Ok(self.ask("inventory", json!({}))?.unwrap_or_default())
    }

    fn detach(&self, machine: &Machine) -> Result<()> {
        self.order("detach", about(machine))
    }

    fn delete(&self, machine: &Machine) -> Result<()> {
        self.order("delete", about(machine))
    }

    fn delete_disks(&self, machine: &Machine) -> Result<()> {
        self.order("delete-disks", about(machine))
    }

    fn balance(&self, balancer: &Balancer) -> Result<()> {
        self.run("balance", json!(balancer), None).map(drop)
    }

    fn clear(&self, owner: &Owner) -> Result<()> {
        self.run("clear", json!({"owner": owner}), None).map(drop)
    }

    fn vpc(&self) -> Result<Option<Vpc>> {
        self.ask("vpc", json!({}))
    }

    fn stock(&self, zone: &str, flavors: &[String]) -> Result<Vec<Stock>> {
        Ok(self.ask("stock", json!({"zone": zone, "flavors": flavors}))?.unwrap_or_default())
    }

    fn open_zone(&self, owner: &Owner, zone: &Zone, others: &[Zone]) -> Result<ZoneNetwork> {
        Ok(self.ask("open-zone", json!({"owner": owner, "zone": zone, "others": others}))?.unwrap_or_default())
    }

    fn close_zone(&self, owner: &Owner, zone: &Zone) -> Result<Vec<Resource>> {
        Ok(self.ask("close-zone", json!({"owner": owner, "zone": zone}))?.unwrap_or_default())
    }
}

pub fn connect(exec: &Exec, programs: &Path) -> Result<Box<dyn Driver>> {
    let path = programs.join(exec.program.as_str());
    ensure!(
        path.is_file(),
        Problem::new(format!("there is no {}", path.display())).help("install the driver there, on each controller")
    );
    ensure!(
        access(&path, AccessFlags::X_OK).is_ok(),
        Problem::new(format!("{} cannot be run", path.display())).help("chmod +x it")
    );
    Ok(Box::new(Program { path, exec: exec.clone() }))
}
