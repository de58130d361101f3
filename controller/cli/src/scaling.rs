//! `slipway scale`.

use anyhow::Result;
use clap::Args;
use slipway_messages::values::Name;
use slipway_model::api::scaling::{self, Scaled};

use crate::Session;

#[derive(Args)]
pub struct Scale {
    pool: Name,
    /// Within the pool's autoscale
    replicas: u16,
    /// [default: the only one]
    #[arg(long)]
    cluster: Option<Name>,
}

impl Scale {
    pub async fn run(self, session: &Session) -> Result<()> {
        let Self { pool, replicas, cluster } = self;
        let scaled = session.connect().await?.call(&scaling::Scale { cluster, pool, replicas }).await?;
        let Scaled { cluster, pool, from, to } = &scaled;
        session.output.print(&scaled, || match from == to {
            true => format!("Pool {pool} of {cluster} is set to {to} node(s) already."),
            false => format!("Pool {pool} of {cluster} goes from {from} to {to} node(s)."),
        })
    }
}
