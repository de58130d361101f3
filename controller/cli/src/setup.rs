//! `slipway init` and `slipway token`.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::json;
use slipway_installation::{
    broker,
    directory::{Keys, SiteFlags},
};
use slipway_messages::values::{HostName, Name, Period};
use slipway_model::{
    api::tokens,
    manifest::{self, Key, LabelValue},
};

use crate::{
    Session, bad_input, label,
    output::{remark, table},
};

#[derive(Args)]
pub struct Init {
    #[command(flatten)]
    site: SiteFlags,
    /// Join an installation of several servers, with a copy of controller/keys.json from one of them
    #[arg(long, value_name = "FILE", requires = "server", conflicts_with = "SiteFlags")]
    from: Option<PathBuf>,
    /// Which of its servers this machine is
    #[arg(long = "as", value_name = "HOST", requires = "from")]
    server: Option<HostName>,
}

impl Init {
    pub fn run(self, session: &Session) -> Result<()> {
        let directory = &session.directory;
        let keys = match self.from.zip(self.server) {
            None => Keys::generate(self.site.site().map_err(bad_input)?)?,
            Some((file, own)) => {
                let mut keys = Keys::read(&file).map_err(|error| bad_input(format!("{error:#}")))?;
                keys.site.become_server(&own).map_err(bad_input)?;
                keys
            }
        };
        directory.initialize(&keys)?;
        if let Err(error) = broker::find_server() {
            remark(&format!("warning: {error:#}"));
        }
        let (path, context, brokers) = (directory.path(), directory.context_file(), keys.site.brokers());
        session.output.print(&json!({"dir": path, "natsContext": context, "brokers": brokers}), || {
            let reach =
                if keys.site.loopback_only().is_some() { ", from this machine only (see --advertise)" } else { "" };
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
        /// Give its nodes nothing to do until `slipway node approve`
        #[arg(long)]
        require_approval: bool,
        #[arg(long, value_enum, default_value_t)]
        format: tokens::Format,
        /// Print the token alone
        #[arg(short, long, conflicts_with = "format")]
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
            Self::Create { labels, uses, ttl, require_approval, format, quiet } => {
                let created = client
                    .call(&tokens::Create {
                        labels: labels.into_iter().collect(),
                        uses: Some(uses),
                        ttl: Some(ttl),
                        require_approval,
                        format,
                    })
                    .await?;
                let (token, tokens::Summary { id, expires, .. }) = (created.token.expose(), &created.summary);
                session.output.print(&created, || {
                    if quiet {
                        return token.into();
                    }
                    if created.agents.is_empty() {
                        remark("warning: the controller has no slipway-agent beside it to hand out, so each machine must have one");
                    }
                    let how = if format == tokens::Format::Shell { "Run this on each machine" } else { "Give each machine this as user data" };
                    remark(&format!("Token {id} has {uses} use(s), until {expires:.0}. {how}:"));
                    created.join.expose().into()
                })
            }
            Self::List => {
                let mut listed = client.call(&tokens::List { after: None }).await?;
                while let after @ Some(_) = listed.next.take() {
                    let more = client.call(&tokens::List { after }).await?;
                    listed.tokens.extend(more.tokens);
                    listed.next = more.next;
                }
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
