//! `slipway example`.

use std::net::IpAddr;

use anyhow::Result;
use clap::Args;
use slipway_messages::values::{HostName, Name, Version};
use slipway_model::api::example;

use crate::Session;

#[derive(Args)]
pub struct Example {
    /// The cluster's [default: cluster-1]
    name: Option<Name>,
    /// [default: that of the nodes' kubeadm, or the newest that they can run]
    #[arg(long, value_name = "VERSION")]
    kubernetes_version: Option<Version>,
    /// For several control planes: a free address on their subnet
    #[arg(long, value_name = "ADDRESS")]
    vip: Option<IpAddr>,
    /// In the place of --vip: your load balancer in front of their port 6443
    #[arg(long, value_name = "HOST", conflicts_with = "vip")]
    endpoint: Option<HostName>,
}

impl Example {
    pub async fn run(self, session: &Session) -> Result<()> {
        let Self { name, kubernetes_version, vip, endpoint } = self;
        let written =
            session.connect().await?.call(&example::Example { name, kubernetes_version, vip, endpoint }).await?;
        session.output.print(&written, || written.manifest.clone())
    }
}
