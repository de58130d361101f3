//! `slipway cluster`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Subcommand;
use slipway_messages::values::{HostName, Name};
use slipway_model::{
    api::{
        clusters,
        registered::{Forget, Register, Summary},
    },
    manifest::Cidrs,
};

use crate::{Session, bad_input, files::kubeconfig, output::table};

#[derive(Subcommand)]
pub enum Cluster {
    /// List the clusters, built and registered
    List,
    /// Let Slipway install add-ons in a cluster that it did not build; run it again for new credentials
    Register {
        name: Name,
        /// The controller keeps its certificate or token, which needs the rights of cluster-admin
        #[arg(long, value_name = "FILE")]
        kubeconfig: PathBuf,
        /// [default: the current one]
        #[arg(long)]
        context: Option<String>,
        /// [default: kubeadm's note of it, or K3s's default, or 10.244.0.0/16]
        #[arg(long, value_name = "CIDR")]
        pod_cidr: Option<Cidrs>,
        /// [default: likewise, or 10.96.0.0/12]
        #[arg(long, value_name = "CIDR")]
        service_cidr: Option<Cidrs>,
        /// [default: likewise, or cluster.local]
        #[arg(long, value_name = "DOMAIN")]
        dns_domain: Option<HostName>,
    },
    /// Drop a registered cluster's credentials and records; nothing in it changes
    Forget { name: Name },
}

impl Cluster {
    pub async fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::List => {
                let listed = session.connect().await?.call(&clusters::List {}).await?;
                let built = listed.clusters.iter().map(|name| [name.to_string(), "built by Slipway".into()]);
                let others = listed
                    .registered
                    .iter()
                    .map(|other| [other.cluster.to_string(), format!("registered, at {}", other.server)]);
                session.output.print(&listed, || table(["CLUSTER", "ORIGIN"], built.chain(others)))
            }
            Self::Register { name, kubeconfig, context, pod_cidr, service_cidr, dns_domain } => {
                let access = kubeconfig::read(&kubeconfig, context.as_deref())
                    .map_err(|error| bad_input(format!("{error:#}")))?;
                let request = Register { cluster: name, access, pod_cidr, service_cidr, dns_domain };
                let own = session.connect().await?.call(&request).await?;
                let Summary { cluster, server, pod_cidr, service_cidr, dns_domain } = &own;
                session.output.print(&own, || {
                    format!("Registered {cluster} at {server}, with pods in {pod_cidr}, Services in {service_cidr} and the domain {dns_domain}.")
                })
            }
            Self::Forget { name } => {
                let own = session.connect().await?.call(&Forget { cluster: name }).await?;
                session.output.print(&own, || format!("Forgot {}. Its add-ons stay in it.", own.cluster))
            }
        }
    }
}
