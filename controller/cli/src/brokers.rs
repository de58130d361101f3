//! `slipway broker`.

use anyhow::Result;
use clap::Subcommand;
use slipway_model::api::brokers::{self, Listed};

use crate::Session;

#[derive(Subcommand)]
pub enum Broker {
    /// List the brokers that nodes are to use, and the nodes that lack that list
    List,
    /// Have nodes use these brokers; each takes the list once one of them has let it in
    Announce {
        #[arg(value_name = "HOST[:PORT]", required_unless_present = "own")]
        brokers: Vec<String>,
        /// Go back to the installation's own
        #[arg(long, conflicts_with = "brokers")]
        own: bool,
    },
}

impl Broker {
    pub async fn run(self, session: &Session) -> Result<()> {
        let client = session.connect().await?;
        let listed = match self {
            Self::List => client.call(&brokers::List {}).await?,
            Self::Announce { brokers, .. } => client.call(&brokers::Announce { brokers }).await?,
        };
        let Listed { brokers, nodes, behind, reasons } = &listed;
        session.output.print(&listed, || {
            let reasons: String = reasons.iter().map(|(node, why)| format!("  {node}: {why}\n")).collect();
            format!("{}\n\n{} of {nodes} node(s) have this list.\n{reasons}", brokers.join("\n"), nodes - behind)
        })
    }
}
