//! `slipway zone`.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use serde_json::json;
use slipway_messages::values::{HostName, Name};
use slipway_model::{
    api::zones,
    plan::{Plan, ZoneAction},
    records::ZonePhase,
    status::ZoneStatus,
};

use crate::{
    Session,
    apply::Apply,
    bad_input,
    client::Client,
    output::{Output, say, table},
    progress::Follow,
};

#[derive(Subcommand)]
pub enum Zone {
    /// Make a zone that the file lists, prove it with a canary, and open it to the pools
    Add(Change),
    /// Drain and remove a zone that the file no longer lists
    Remove(Change),
    /// Show a cluster's zones
    List {
        /// [default: the only one]
        cluster: Option<Name>,
    },
    /// Print OpenTofu import blocks for what Slipway has made of a cluster's zones
    Imports {
        /// [default: the only one]
        cluster: Option<Name>,
    },
}

#[derive(Args)]
pub struct Change {
    zone: HostName,
    #[command(flatten)]
    apply: Apply,
}

impl Zone {
    pub async fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::Add(Change { zone, apply }) => apply.change_zone(session, Some((ZoneAction::Add, &zone))).await,
            Self::Remove(Change { zone, apply }) => apply.change_zone(session, Some((ZoneAction::Remove, &zone))).await,
            Self::List { cluster } => {
                let listed = session.connect().await?.call(&zones::List { cluster }).await?;
                let row = |own: &ZoneStatus| {
                    let detail = own.failure.clone().unwrap_or_else(|| kept(own));
                    let (name, phase) = (own.zone.name.to_string(), format!("{:?}", own.phase));
                    [name, own.zone.node_cidr.to_string(), own.zone.pod_cidr.to_string(), phase, detail]
                };
                session.output.print(&listed, || {
                    table(["ZONE", "NODES", "PODS", "PHASE", "DETAIL"], listed.zones.iter().map(row))
                })
            }
            Self::Imports { cluster } => {
                let listed = session.connect().await?.call(&zones::List { cluster }).await?;
                let blocks: Vec<_> = listed.zones.iter().flat_map(imports).collect();
                session.output.print(&json!({"imports": blocks}), || blocks.join("\n\n"))
            }
        }
    }
}

fn imports(own: &ZoneStatus) -> impl Iterator<Item = &str> {
    own.resources
        .iter()
        .filter(|resource| resource.made)
        .filter_map(|resource| Some(resource.import.as_ref()?.trim_end()))
}

fn kept(own: &ZoneStatus) -> String {
    Vec::from_iter(own.kept.iter().map(|resource| format!("{} {} is in use, and was kept", resource.what, resource.id)))
        .join("; ")
}

/// Refuses a plan that is not about the zone that the command names.
pub fn ensure_planned(plan: &Plan, known: &[ZoneStatus], action: ZoneAction, name: &HostName) -> Result<()> {
    let is_planned = plan.zones.iter().any(|zone| zone.zone.name == *name && zone.action == action);
    match (is_planned || known.iter().any(|status| status.zone.name == *name), action) {
        (true, _) => Ok(()),
        (false, ZoneAction::Add) => Err(bad_input(format!("the file does not list {name} under spec.zones"))),
        (false, ZoneAction::Remove) => Err(bad_input(format!("{} has no zone {name}", plan.cluster))),
    }
}

/// An ACK cluster has no status but that of its zones.
pub async fn follow_ack(client: &Client, plan: &Plan, follow: &Follow, output: Output) -> Result<()> {
    if !follow.waits() {
        return output.print(&json!({"plan": plan}), || "Follow it with `slipway zone list`.".into());
    }
    let (began, mut said) = (Instant::now(), None);
    let zones = loop {
        let listed = client.poll(&zones::List { cluster: Some(plan.cluster.clone()) }).await?;
        let Some(busy) = listed.zones.iter().find(|zone| zone.phase.is_changing()) else { break listed.zones };
        let line = format!("zone {}: {:?}", busy.zone.name, busy.phase);
        if let Some(problem) = listed.problem {
            bail!("{problem}");
        } else if let Some(timeout) = follow.timeout().filter(|timeout| began.elapsed() > timeout.duration()) {
            bail!("{line} after {timeout}; the controller goes on with it");
        } else if output == Output::Text && said.replace(line.clone()).as_ref() != Some(&line) {
            say(&format!("{:>4}s  {line}", began.elapsed().as_secs()));
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    };
    if output == Output::Json {
        output.print(&json!({"plan": plan, "zones": zones}), String::new)?;
    }
    report(plan, &zones, output)
}

/// How the zones of a plan have ended.
pub fn report(plan: &Plan, zones: &[ZoneStatus], output: Output) -> Result<()> {
    for name in plan.zones.iter().map(|planned| &planned.zone.name) {
        let text = match zones.iter().find(|zone| zone.zone.name == *name) {
            None => format!("Zone {name} is removed."),
            Some(own) if own.phase == ZonePhase::Closed => {
                format!("Zone {name} is removed, but {}. To try again, repeat this command.", kept(own))
            }
            Some(own) if own.phase == ZonePhase::Open => {
                let proofs: String = own.proofs.iter().map(|proof| format!("\n  ok: {proof}")).collect();
                let blocks: String = imports(own).map(|block| format!("\n\n{block}")).collect();
                let intro = if blocks.is_empty() { "" } else { "\nTo have OpenTofu manage what was made:" };
                format!(
                    "Zone {name} is open.{proofs}\nAllow-lists that name the other zones' ranges need {} and {} too: those of \
                     databases, buckets, security groups and ACLs.{intro}{blocks}",
                    own.zone.node_cidr, own.zone.pod_cidr
                )
            }
            Some(own) => {
                bail!("{}", own.problem().unwrap_or_else(|| format!("zone {name} is still {:?}", own.phase).into()))
            }
        };
        if output == Output::Text {
            say(&text);
        }
    }
    Ok(())
}
