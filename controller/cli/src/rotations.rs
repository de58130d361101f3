//! `slipway rotate`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::json;
use slipway_installation::backup;
use slipway_model::api::{clusters, operations::Kind, rollouts};

use crate::{
    Session,
    backups::Passphrase,
    bad_input,
    consent::{Consent, Stakes},
    progress::Follow,
    rollouts::{Now, Which},
    snapshot_files,
};

#[derive(Subcommand)]
pub enum Rotate {
    /// Bring the Secrets in etcd under a new key
    EncryptionKey(OfCluster),
    /// Replace a cluster's three CAs and its service-account key, which ends every kubeconfig
    Ca(OfCluster),
    /// Write a backup in which the broker's CA and all the controller's keys are new; restoring it puts them to use
    ControllerKeys {
        file: PathBuf,
        #[command(flatten)]
        passphrase: Passphrase,
    },
}

#[derive(Args)]
pub struct OfCluster {
    #[command(flatten)]
    which: Which,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    now: Now,
    #[command(flatten)]
    follow: Follow,
}

impl Rotate {
    pub async fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::EncryptionKey(flags) => encryption_key(session, flags).await,
            Self::Ca(flags) => authorities(session, flags).await,
            Self::ControllerKeys { file, passphrase } => controller_keys(session, &file, &passphrase).await,
        }
    }
}

async fn encryption_key(session: &Session, OfCluster { which, consent, now, follow }: OfCluster) -> Result<()> {
    let client = session.connect().await?;
    let request = clusters::Status { cluster: which.cluster, after: None, drift: false, whole: false, brief: true };
    let cluster = client.call(&request).await?.status.name;
    let plan = format!(
        "Rotate the encryption key of {cluster}\n\
         \x20   restart each kube-apiserver in turn, to read with the new key\n\
         \x20   restart each kube-apiserver in turn, to write with it\n\
         \x20   rewrite every Secret\n\
         \x20   restart each kube-apiserver in turn, without the old key; snapshots keep it"
    );
    if consent.to(Stakes::Harmless, session.output, &json!({"cluster": cluster}), &plan)? {
        let ordered = client.call(&rollouts::RotateKey { cluster: Some(cluster.clone()) }).await?;
        now.tell(&client, &cluster).await?;
        follow.to_its_end(&client, &cluster, None, session.output, json!(ordered)).await?;
    }
    Ok(())
}

async fn authorities(session: &Session, OfCluster { which, consent, now, follow }: OfCluster) -> Result<()> {
    let client = session.connect().await?;
    let planned = client.call(&rollouts::RotateCa { cluster: which.cluster, dry_run: true }).await?;
    let cluster = &planned.cluster;
    let plan = format!(
        "Rotate the CAs and the service-account key of {cluster}\n\
         \x20   restart each control plane and kubelet in turn, to trust the new ones too\n\
         \x20   restart each control plane in turn, to sign with them\n\
         \x20   REPLACE the token in each Secret of a service account, which ends the old one at once\n\
         \x20   restart each kubelet in turn, for new certificates and new tokens for its pods\n\
         \x20   restart each control plane and kubelet in turn, without the old ones\n\n\
         No node is drained. EVERY KUBECONFIG ENDS, and so does each token that was copied out of the cluster; fetch new ones.\n\
         Every control plane gets the new keys, so first replace any that you do not trust."
    );
    if consent.to(Stakes::Destructive { has_read_stdin: false }, session.output, &planned, &plan)? {
        let ordered = client.call(&rollouts::RotateCa { cluster: Some(cluster.clone()), dry_run: false }).await?;
        now.tell(&client, cluster).await?;
        follow.to_its_end(&client, cluster, Some(Kind::CaRotation), session.output, json!(ordered)).await?;
    }
    Ok(())
}

async fn controller_keys(session: &Session, file: &Path, passphrase: &Passphrase) -> Result<()> {
    let (keys, passphrase) = (snapshot_files::keys(session)?, passphrase.read()?);
    if file.exists() {
        return Err(bad_input(format!("{} exists\nhelp: name a new file", file.display())));
    }
    let contents = backup::create_with_new_keys(&session.directory, file, &passphrase).await?;
    session.output.print(&contents, || {
        let (file, directory) = (file.display(), session.directory.path());
        let others = if keys.site.servers.is_empty() { "" } else { ", on every server" };
        let mut steps = vec![
            format!("Stop slipway-controller and slipway-broker, and move {} aside{others}.", directory.display()),
            format!("`slipway restore {file}`, with the same passphrase."),
        ];
        steps.extend(session.directory.drivers().exists().then(|| "Copy drivers/ from the old directory.".into()));
        steps.extend((!others.is_empty()).then(|| "`slipway init --from` the new keys.json on the others.".into()));
        steps.push("Start both again. Nodes and users take the new keys by themselves.".into());
        steps.push(
            "`slipway offsite set` a new place, if you had one. Earlier backups are of no use after that.".into(),
        );
        let steps: String = steps.iter().zip(1..).map(|(step, number)| format!("\n  {number}. {step}")).collect();
        format!(
            "Wrote {file}, a backup with new keys. Nothing has changed yet. Put them to use at once, since what changes meanwhile is lost:{steps}\n\
             Each cluster is frozen until all its members have reported, so first start or remove those that are offline.\n\
             Each run makes other keys, and nodes follow only the file that is restored first. Delete any other.\n\
             As at any restore, join tokens, API tokens, runs, events and the audit trail stay behind."
        )
    })
}
