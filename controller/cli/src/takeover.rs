//! `slipway import` and `slipway release`.

use anyhow::{Result, bail, ensure};
use clap::Args;
use slipway_messages::values::{Name, NodeName, Period};
use slipway_model::{api::takeover, manifest::Cidrs};

use crate::{
    Session,
    consent::confirm_by_name,
    output::{Output, remark, write_out},
    progress,
    rollouts::Now,
};

#[derive(Args)]
pub struct Import {
    /// The name that it is to have in Slipway
    cluster: Name,
    /// One of its control planes, by the name that it is enrolled with
    #[arg(long, value_name = "CONTROL-PLANE")]
    node: NodeName,
    /// The pods' range, if kubeadm was given none
    #[arg(long, value_name = "CIDR")]
    pod_cidr: Option<Cidrs>,
}

impl Import {
    pub async fn run(self, session: &Session) -> Result<()> {
        let request = takeover::Import { cluster: self.cluster, node: self.node, pod_cidr: self.pod_cidr };
        let imported = session.connect().await?.call(&request).await?;
        if session.output == Output::Json {
            session.output.print(&imported, String::new)?;
        } else {
            imported.manifest.iter().try_for_each(|manifest| write_out(&slipway_cluster_api::yaml(manifest)))?;
            imported.notes.iter().for_each(|note| remark(&format!("note: {note}")));
            imported
                .losses
                .iter()
                .for_each(|loss| remark(&format!("warning: a conversion would not keep this: {loss}")));
        }
        let lines: String = imported.obstacles.iter().map(|why| format!("\n  {why}")).collect();
        ensure!(lines.is_empty(), "the cluster cannot be taken over as it is:{lines}");
        Ok(())
    }
}

#[derive(Args)]
pub struct Release {
    cluster: Name,
    /// Let go at once, whatever is under way, and restart nothing
    #[arg(long)]
    as_is: bool,
    /// Show what would be done, and do nothing
    #[arg(long)]
    plan: bool,
    /// Do not ask for the cluster's name again
    #[arg(short, long)]
    yes: bool,
    /// Stop following after this long; the controller goes on
    #[arg(long)]
    timeout: Option<Period>,
    #[command(flatten)]
    now: Now,
}

impl Release {
    pub async fn run(self, session: &Session) -> Result<()> {
        let (client, name) = (session.connect().await?, &self.cluster);
        let request = |dry_run| takeover::Release { cluster: name.clone(), as_is: self.as_is, dry_run };
        let planned = client.call(&request(true)).await?;
        let restarts = match planned.restarts.len() {
            0 => "Nothing restarts.".into(),
            count => {
                format!("First its {count} control plane(s) restart in turn, so that plain kubeadm can join nodes.")
            }
        };
        let warning = format!(
            "Slipway stops managing cluster {name}, and forgets its keys and history. No node is reset. {restarts}"
        );
        if self.plan {
            return session.output.print(&planned, || format!("{warning}\n\n{}", duties(&planned)));
        }
        confirm_by_name(self.yes, &format!("{warning}\n\n{}", duties(&planned)), name)?;
        let releasing = client.call(&request(false)).await?;
        if !releasing.restarts.is_empty() {
            self.now.tell(&client, name).await?;
        }
        if let Some(status) = progress::follow(&client, name, session.output, self.timeout, true).await? {
            progress::ensure_not_stuck(&status)?;
            bail!(
                "cluster {name} is not released yet, and the controller goes on with that\nhelp: see `slipway status`"
            );
        }
        session.output.print(&releasing, || format!("Released cluster {name}.\n\n{}", duties(&releasing)))
    }
}

fn duties(releasing: &takeover::Releasing) -> String {
    releasing.duties.iter().fold("From then on:".into(), |text, duty| format!("{text}\n- {duty}"))
}
