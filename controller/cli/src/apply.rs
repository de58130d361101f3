//! `slipway validate`, `plan`, `apply` and `schema`.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail, ensure};
use clap::{Args, ValueEnum};
use serde_json::{Value, json};
use slipway_cluster_api::Options;
use slipway_messages::{
    query::Error,
    values::{HostName, digest},
};
use slipway_model::{
    addons::{Selection, catalogue},
    alibaba_ack,
    api::{clusters, operations},
    manifest::{self, Manifest},
    plan::{Plan, ZoneAction, volume_refusal},
};

use crate::{
    Session, bad_input,
    client::Client,
    consent::{Consent, GiveUp, Stakes},
    files::{self, AckFile, ManifestFile},
    output::{Output, remark, say},
    progress::{Follow, Ordered},
    rollouts::Now,
    zones,
};

#[derive(Args)]
pub struct File {
    /// The manifest; `-` is standard input
    #[arg(short, long)]
    file: PathBuf,
}

#[derive(Args)]
pub struct Propose {
    #[command(flatten)]
    file: File,
    /// Exit with status 1 if anything would change, or a node does not say what was changed on it by hand
    #[arg(long)]
    check: bool,
    /// List each file that a new node gets
    #[arg(short, long)]
    verbose: bool,
}

#[derive(Args)]
pub struct Apply {
    #[command(flatten)]
    file: File,
    #[command(flatten)]
    manner: Manner,
}

#[derive(Args)]
pub struct Manner {
    /// Do not ask first; with no terminal, a plan that destroys anything or undoes another user's change needs this
    #[arg(short, long)]
    yes: bool,
    /// List each file that a new node gets
    #[arg(short, long)]
    verbose: bool,
    #[command(flatten)]
    now: Now,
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
            Kind::Cluster => manifest::schema::<Manifest>(),
            Kind::AckZones => manifest::schema::<alibaba_ack::Manifest>(),
        };
        Output::Json.print(&schema, String::new)
    }
}

/// What is planned or applied.
pub enum Subject {
    Cluster(Box<ManifestFile>),
    AckZones(Box<AckFile>),
    Revision { number: u64, manifest: Box<Manifest> },
}

fn wrong(lines: Vec<String>) -> anyhow::Error {
    bad_input(lines.join("\nerror: "))
}

impl Subject {
    fn json(&self) -> Value {
        match self {
            Self::Cluster(file) => json!(file.manifest),
            Self::AckZones(file) => json!(file.manifest),
            Self::Revision { manifest, .. } => json!(manifest),
        }
    }

    fn cluster(&self) -> Option<&Manifest> {
        match self {
            Self::Cluster(file) => Some(&file.manifest),
            Self::AckZones(_) => None,
            Self::Revision { manifest, .. } => Some(manifest),
        }
    }

    fn stakes(&self, plan: &Plan) -> Stakes {
        let is_stdin = |path: &Path| path == "-" || path == "/dev/stdin";
        match self {
            Self::Cluster(file) if plan.needs_consent() => Stakes::Destructive { has_read_stdin: is_stdin(&file.path) },
            Self::AckZones(file) if plan.needs_consent() => {
                Stakes::Destructive { has_read_stdin: is_stdin(&file.path) }
            }
            Self::Cluster(_) | Self::AckZones(_) => Stakes::Harmless,
            // Nobody has read that manifest just now.
            Self::Revision { .. } => Stakes::Destructive { has_read_stdin: false },
        }
    }

    /// The controller knows fields, and only this side knows their lines.
    fn with_lines(&self, error: anyhow::Error) -> anyhow::Error {
        match (error.downcast_ref::<Error>().filter(|refusal| !refusal.faults.is_empty()), self) {
            (Some(refusal), Self::Cluster(file)) => wrong(file.describe(refusal.faults.clone())),
            (Some(refusal), Self::AckZones(file)) => wrong(file.describe(refusal.faults.clone())),
            (Some(refusal), Self::Revision { number, .. }) => {
                wrong(refusal.faults.iter().map(|fault| fault.in_file(format!("revision {number}"))).collect())
            }
            (None, _) => error,
        }
    }
}

impl File {
    fn bytes(&self) -> Result<Vec<u8>> {
        let path = if self.file == Path::new("-") { Path::new("/dev/stdin") } else { &self.file };
        files::read_file(path).map_err(bad_input)
    }

    fn load(&self) -> Result<Subject> {
        let bytes = self.bytes()?;
        Ok(match AckFile::parse(&self.file, &bytes).map_err(wrong)? {
            Some(file) => Subject::AckZones(file.into()),
            None => Subject::Cluster(self.parse(&bytes, &Options::default())?.into()),
        })
    }

    pub fn cluster(&self) -> Result<ManifestFile> {
        self.cluster_with(&Options::default())
    }

    /// `options` are for a file that is converted.
    pub fn cluster_with(&self, options: &Options) -> Result<ManifestFile> {
        self.parse(&self.bytes()?, options)
    }

    fn parse(&self, bytes: &[u8], options: &Options) -> Result<ManifestFile> {
        let file = ManifestFile::parse(&self.file, bytes, options).map_err(wrong)?;
        file.notes.iter().for_each(|note| remark(&format!("note: {note}")));
        file.warnings.iter().for_each(|warning| remark(&format!("warning: {warning}")));
        Ok(file)
    }

    pub fn validate(self, session: &Session) -> Result<()> {
        // The digest shows whether two files mean the same, and nothing of what they hold.
        let bytes = self.bytes()?;
        match AckFile::parse(&self.file, &bytes).map_err(wrong)? {
            None => {
                let file = self.parse(&bytes, &Options::default())?;
                let (name, spec, digest) = (&file.manifest.metadata.name, &file.manifest.spec, digest(&file.manifest));
                let nodes: u32 = spec.all_pools().map(|(_, pool)| u32::from(pool.replicas())).sum();
                session.output.print(
                    &json!({"valid": true, "cluster": name, "nodes": nodes, "digest": digest, "warnings": file.warnings}),
                    || format!("Valid: cluster {name}, Kubernetes {}, {nodes} node(s).", spec.kubernetes_version),
                )
            }
            Some(file) => {
                let (name, zones) = (&file.manifest.metadata.name, file.manifest.spec.zones.len());
                session.output.print(
                    &json!({"valid": true, "cluster": name, "zones": zones, "digest": digest(&file.manifest), "warnings": []}),
                    || format!("Valid: {zones} zone(s) for the ACK cluster {name}."),
                )
            }
        }
    }
}

fn describe(plan: &Plan, verbose: bool) -> String {
    if verbose { format!("{plan:#}") } else { plan.to_string() }
}

impl Propose {
    pub async fn run(self, session: &Session) -> Result<()> {
        let file = self.file.load()?;
        let request = clusters::Propose { manifest: file.json(), remove_zone: None, give_up_volumes: BTreeSet::new() };
        let plan = session.connect().await?.call(&request).await.map_err(|error| file.with_lines(error))?;
        session.output.print(&plan, || describe(&plan, self.verbose))?;
        ensure!(plan.empty || !self.check, "applying this would change cluster {}", plan.cluster);
        ensure!(plan.uncompared.is_empty() || !self.check, "cluster {} could not be compared whole", plan.cluster);
        Ok(())
    }
}

impl Apply {
    pub async fn run(self, session: &Session) -> Result<()> {
        self.change_zone(session, None).await
    }

    /// The same, with a zone that the plan must be about.
    pub async fn change_zone(self, session: &Session, zone: Option<(ZoneAction, &HostName)>) -> Result<()> {
        let (file, client) = (self.file.load()?, session.connect().await?);
        self.manner.carry_out(file, zone, false, &client, session.output).await
    }
}

impl Manner {
    pub async fn carry_out(
        self,
        file: Subject,
        zone: Option<(ZoneAction, &HostName)>,
        only_plans: bool,
        client: &Client,
        output: Output,
    ) -> Result<()> {
        let remove_zone = zone.filter(|(action, _)| *action == ZoneAction::Remove).map(|(_, name)| name.clone());
        let (manifest, give_up_volumes) = (file.json(), self.give_up.names());
        let mut plan = client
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
        if self.now.is_given() {
            plan.window_opens = None;
        }
        let text = if plan.empty { plan.to_string().trim_end().into() } else { describe(&plan, self.verbose) };
        for name in give_up_volumes.iter().filter(|name| plan.volumes.iter().all(|loss| loss.volume != **name)) {
            remark(&format!("warning: the plan loses no PersistentVolume {name}"));
        }
        if only_plans {
            return output.print(&plan, || text);
        } else if let Some(why) = volume_refusal(&plan.volumes) {
            output.print(&plan, || text)?;
            bail!(why);
        }
        Consent { plan: false, yes: self.yes || plan.empty }.to(file.stakes(&plan), output, &plan, &text)?;
        if !plan.empty {
            client
                .call(&clusters::Apply { manifest, remove_zone, give_up_volumes, digest: Some(plan.digest.clone()) })
                .await
                .map_err(|error| file.with_lines(error))?;
        }
        let Some(manifest) = file.cluster() else {
            return zones::follow_ack(client, &plan, &self.follow, output).await;
        };
        let name = &plan.cluster;
        self.now.tell(client, name).await?;
        let selections = manifest.spec.all_addons();
        let asked = selections.iter().filter_map(Selection::name);
        let engine = plan.policy.is_some().then(catalogue::network_policy);
        let addons: BTreeSet<_> = asked.chain(&plan.addons).chain(&engine).cloned().collect();
        let kind = plan.nodes.iter().any(|node| node.leaves).then_some(operations::Kind::Removal);
        let order = Ordered { cluster: name, addons: &Vec::from_iter(addons), may_lapse: plan.destroys, kind };
        self.follow.with_addons(client, order, output, json!({"plan": plan})).await?;
        if self.follow.waits() && !plan.zones.is_empty() {
            zones::report(&plan, &client.poll(&list).await?.zones, output)?;
        }
        if output == Output::Text && plan.creates && self.follow.waits() {
            say(&format!("Use it with: slipway kubeconfig {name} > {name}.kubeconfig"));
        }
        Ok(())
    }
}
