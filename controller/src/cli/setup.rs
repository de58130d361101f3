//! `slipway init` and `slipway token`.

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::json;
use slipway_messages::values::{Name, Period};

use super::{Session, label, output::table};
use crate::{
    api::tokens,
    broker,
    manifest::{self, HostName, Key, LabelValue},
};

#[derive(Args)]
pub struct Init {
    /// A name or address at which nodes reach this machine; may be repeated [default: this machine only]
    #[arg(long, value_name = "HOST")]
    advertise: Vec<HostName>,
    /// The broker's port
    #[arg(long, default_value_t = 4222, value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,
}

impl Init {
    pub fn run(self, session: &Session) -> Result<()> {
        let directory = &session.directory;
        let keys = directory.initialize(self.advertise, self.port)?;
        if let Err(error) = broker::find_server() {
            eprintln!("warning: {error:#}");
        }
        let (path, context, brokers) = (directory.path(), directory.context_file(), keys.installation()?.brokers);
        session.output.print(&json!({"dir": path, "natsContext": context, "brokers": brokers}), || {
            let reach = if keys.is_local_only() { ", from this machine only (see --advertise)" } else { "" };
            format!(
                "Initialized {path}. Keep it secret: its keys control every node.\n\
                 Nodes connect to {}{reach}.\n\n\
                 Start it:            slipway-controller --dir {path} --with-broker\n\
                 Enrol a machine:     slipway token create --dir {path}\n\
                 Use the nats CLI:    export NATS_CONTEXT={}",
                brokers.join(" or "),
                context.display(),
                path = path.display(),
            )
        })
    }
}

#[derive(Subcommand)]
pub enum Token {
    /// Print the line to run on a machine to enrol it
    Create {
        /// A label for the nodes that use it; may be repeated
        #[arg(short, long = "label", value_name = "KEY=VALUE", value_parser = label, value_delimiter = ',')]
        labels: Vec<(Key, LabelValue)>,
        /// How many nodes may use it
        #[arg(long, default_value_t = tokens::DEFAULT_USES)]
        uses: u32,
        /// How long it can be used
        #[arg(long, default_value_t = tokens::DEFAULT_TTL)]
        ttl: Period,
        /// Print the token alone
        #[arg(short, long)]
        quiet: bool,
    },
    /// List the tokens that can still be used
    List,
    /// Stop a token from enrolling any more nodes
    Revoke { id: Name },
}

impl Token {
    pub async fn run(self, session: &Session) -> Result<()> {
        let client = session.connect().await?;
        match self {
            Self::Create { labels, uses, ttl, quiet } => {
                let created = client
                    .call(&tokens::Create { labels: labels.into_iter().collect(), uses: Some(uses), ttl: Some(ttl) })
                    .await?;
                let (token, tokens::Summary { id, expires, .. }) = (created.token.expose(), &created.summary);
                session.output.print(&created, || {
                    if quiet {
                        return token.into();
                    }
                    eprintln!("Token {id} has {uses} use(s), until {expires:.0}. Run this on each machine:");
                    // `echo` is built into the shell, so the token is in no argument list and not in sudo's log.
                    format!("echo {token} | sudo slipway-agent join -")
                })
            }
            Self::List => {
                let listed = client.call(&tokens::List {}).await?;
                let row = |token: &tokens::Summary| {
                    [
                        token.id.to_string(),
                        format!("{:.0}", token.expires),
                        format!("{}/{}", token.used, token.uses),
                        manifest::spell(&token.labels),
                    ]
                };
                session
                    .output
                    .print(&listed, || table(["ID", "EXPIRES", "USED", "LABELS"], listed.tokens.iter().map(row)))
            }
            Self::Revoke { id } => {
                let revoked = client.call(&tokens::Revoke { id }).await?;
                session.output.print(&revoked, || format!("Revoked token {}.", revoked.id))
            }
        }
    }
}
