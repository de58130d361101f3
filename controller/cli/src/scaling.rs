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
    #[arg(value_parser = size)]
    replicas: u16,
    /// [default: the only one]
    #[arg(long)]
    cluster: Option<Name>,
}

/// Rust would read `+1` as 1, and so shrink a pool that was meant to grow.
fn size(text: &str) -> Result<u16, &'static str> {
    text.parse().ok().filter(|_| !text.starts_with('+')).ok_or("expected the number of nodes that the pool is to have")
}

impl Scale {
    pub async fn run(self, session: &Session) -> Result<()> {
        let Self { pool, replicas, cluster } = self;
        let scaled = session.connect().await?.call(&scaling::Scale { cluster, pool, replicas }).await?;
        let Scaled { cluster, pool, from, to, leaving } = &scaled;
        let leaving = Vec::from_iter(leaving.iter().map(|name| name.as_str())).join(", ");
        let leaving = if leaving.is_empty() { leaving } else { format!(" Leaving: {leaving}.") };
        session.output.print(&scaled, || match from == to {
            true => format!("Pool {pool} of {cluster} is set to {to} node(s) already."),
            false => format!("Pool {pool} of {cluster} goes from {from} to {to} node(s).{leaving}"),
        })
    }
}

#[test]
fn a_size_with_a_sign_is_refused() {
    assert!(size("+1").is_err() && size("1") == Ok(1));
}
