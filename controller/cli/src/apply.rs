//! `slipway validate`, `plan`, `apply` and `schema`.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};
use serde_json::{Value, json};
use slipway_messages::{
    query::Error,
    values::{HostName, digest, printable},
};
use slipway_model::{
    addons::{Selection, catalogue},
    alibaba_ack,
    api::{clusters, operations},
    manifest,
    plan::{ZoneAction, volume_refusal},
};

use crate::{
    Session, bad_input,
    consent::{Consent, GiveUp, Stakes},
    files::{self, AckFile, ManifestFile},
    output::{Output, say},
    progress::{Follow, Ordered},
    zones,
};

#[derive(Args)]
pub struct File {
    /// The manifest; `-` is standard input
    #[arg(short, long)]
    file: PathBuf,
}

#[derive(Args)]
pub struct Apply {
    #[command(flatten)]
    file: File,
    /// Do not ask first; with no terminal, a plan that destroys anything needs this
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    give_up: GiveUp,
    #[command(flatten)]
    follow: Follow,
}

#[derive(Args)]
pub struct Schema {
    #[arg(value_enum, ignore_case = true, default_value_t)]
    kind: Kind,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum Kind {
    #[default]
    #[value(name = "Cluster")]
    Cluster,
    #[value(name = "ACKZones")]
    AckZones,
}

impl Schema {
    pub fn run(self) -> Result<()> {
        let schema = match self.kind {
            Kind::Cluster => manifest::schema::<manifest::Manifest>(),
            Kind::AckZones => manifest::schema::<alibaba_ack::Manifest>(),
        };
        Output::Json.print(&schema, String::new)
    }
}

enum Loaded {
    Cluster(Box<ManifestFile>),
    AckZones(Box<AckFile>),
}

fn wrong(lines: Vec<String>) -> anyhow::Error {
    bad_input(lines.join("\nerror: "))
}

impl Loaded {
    fn json(&self) -> Value {
        match self {
            Self::Cluster(file) => json!(file.manifest),
            Self::AckZones(file) => json!(file.manifest),
        }
    }

    /// The controller knows fields, and only this side knows their lines.
    fn with_lines(&self, error: anyhow::Error) -> anyhow::Error {
        match (error.downcast_ref::<Error>().filter(|refusal| !refusal.faults.is_empty()), self) {
            (Some(refusal), Self::Cluster(file)) => wrong(file.describe(refusal.faults.clone())),
            (Some(refusal), Self::AckZones(file)) => wrong(file.describe(refusal.faults.clone())),
            (None, _) => error,
        }
    }
}

impl File {
    fn bytes(&self) -> Result<Vec<u8>> {
        let path = if self.file == Path::new("-") { Path::new("/dev/stdin") } else { &self.file };
        files::read_file(path).map_err(bad_input)
    }

    fn load(&self) -> Result<Loaded> {
        let bytes = self.bytes()?;
        Ok(match AckFile::parse(&self.file, &bytes).map_err(wrong)? {
            Some(file) => Loaded::AckZones(file.into()),
            None => Loaded::Cluster(self.parse(&bytes)?.into()),
        })
    }

    pub fn cluster(&self) -> Result<ManifestFile> {
        self.parse(&self.bytes()?)
    }

    fn parse(&self, bytes: &[u8]) -> Result<ManifestFile> {
        let file = ManifestFile::parse(&self.file, bytes).map_err(wrong)?;
        file.notes.iter().for_each(|note| eprintln!("note: {}", printable(note)));
        file.warnings.iter().for_each(|warning| eprintln!("warning: {}", printable(warning)));
        Ok(file)
    }

    pub fn validate(self, session: &Session) -> Result<()> {
        // The digest shows whether two files mean the same, and nothing of what they hold.
        match self.load()? {
            Loaded::Cluster(file) => {
                let (name, spec, digest) = (&file.manifest.metadata.name, &file.manifest.spec, digest(&file.manifest));
                let nodes: u32 = spec.all_pools().map(|(_, pool)| u32::from(pool.replicas())).sum();
                session.output.print(
                    &json!({"valid": true, "cluster": name, "nodes": nodes, "digest": digest, "warnings": file.warnings}),
                    || format!("Valid: cluster {name}, Kubernetes {}, {nodes} node(s).", spec.kubernetes_version),
                )
            }
            Loaded::AckZones(file) => {
                let (name, zones) = (&file.manifest.metadata.name, file.manifest.spec.zones.len());
                session.output.print(
                    &json!({"valid": true, "cluster": name, "zones": zones, "digest": digest(&file.manifest), "warnings": []}),
                    || format!("Valid: {zones} zone(s) for the ACK cluster {name}."),
                )
            }
        }
    }

    pub async fn plan(self, session: &Session) -> Result<()> {
        let file = self.load()?;
        let request = clusters::Propose { manifest: file.json(), remove_zone: None, give_up_volumes: BTreeSet::new() };
        let plan = session.connect().await?.call(&request).await.map_err(|error| file.with_lines(error))?;
        session.output.print(&plan, || plan.to_string())
    }
}

impl Apply {
    pub async fn run(self, session: &Session) -> Result<()> {
        self.change_zone(session, None).await
    }

    /// The same, with a zone that the plan must be about.
    pub async fn change_zone(self, session: &Session, zone: Option<(ZoneAction, &HostName)>) -> Result<()> {
        let remove_zone = zone.filter(|(action, _)| *action == ZoneAction::Remove).map(|(_, name)| name.clone());
        let (file, client) = (self.file.load()?, session.connect().await?);
        let (manifest, give_up_volumes) = (file.json(), self.give_up.names());
        let plan = client
            .call(&clusters::Propose {
                manifest: manifest.clone(),
                remove_zone: remove_zone.clone(),
                give_up_volumes: give_up_volumes.clone(),
            })
            .await
            .map_err(|error| file.with_lines(error))?;
        let list = slipway_model::api::zones::List { cluster: Some(plan.cluster.clone()) };
        if let Some((action, name)) = zone {
            let known = if plan.creates { Vec::new() } else { client.call(&list).await?.zones };
            zones::ensure_planned(&plan, &known, action, name)?;
        }
        let text = if plan.empty { plan.to_string().trim_end().into() } else { plan.to_string() };
        for name in give_up_volumes.iter().filter(|name| plan.volumes.iter().all(|loss| loss.volume != **name)) {
            eprintln!("warning: the plan loses no PersistentVolume {}", printable(name));
        }
        if let Some(why) = volume_refusal(&plan.volumes) {
            session.output.print(&plan, || text)?;
            bail!(why);
        }
        let has_read_stdin = [Path::new("-"), Path::new("/dev/stdin")].contains(&self.file.file.as_path());
        let stakes = if plan.destroys { Stakes::Destructive { has_read_stdin } } else { Stakes::Harmless };
        Consent { plan: false, yes: self.yes || plan.empty }.to(stakes, session.output, &plan, &text)?;
        if !plan.empty {
            client
                .call(&clusters::Apply { manifest, remove_zone, give_up_volumes, digest: Some(plan.digest.clone()) })
                .await
                .map_err(|error| file.with_lines(error))?;
        }
        let Loaded::Cluster(file) = file else {
            return zones::follow_ack(&client, &plan, &self.follow, session.output).await;
        };
        let name = &plan.cluster;
        let selections = file.manifest.spec.all_addons();
        let asked = selections.iter().filter_map(Selection::name);
        let engine = plan.policy.is_some().then(catalogue::network_policy);
        let addons: BTreeSet<_> = asked.chain(&plan.addons).chain(&engine).cloned().collect();
        let kind = plan.nodes.iter().any(|node| node.leaves).then_some(operations::Kind::Removal);
        let order = Ordered { cluster: name, addons: &Vec::from_iter(addons), may_lapse: plan.destroys, kind };
        self.follow.with_addons(&client, order, session.output, json!({"plan": plan})).await?;
        if self.follow.waits() && !plan.zones.is_empty() {
            zones::report(&plan, &client.poll(&list).await?.zones, session.output)?;
        }
        if session.output == Output::Text && plan.creates && self.follow.waits() {
            say(&format!("Use it with: slipway kubeconfig {name} > {name}.kubeconfig"));
        }
        Ok(())
    }
}
