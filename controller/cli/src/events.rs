//! `slipway events`.

use std::io::Write;

use anyhow::Result;
use clap::Args;
use futures::StreamExt;
use slipway_messages::values::{Name, NodeName, printable};
use slipway_model::{api::events, events::Event};

use crate::{Session, output::Output};

#[derive(Args)]
pub struct Events {
    /// Only those of this cluster and its nodes
    #[arg(long)]
    cluster: Option<Name>,
    /// Only those of this node
    #[arg(long)]
    node: Option<NodeName>,
    /// How many past events, at most 1000
    #[arg(short = 'n', long, default_value_t = events::DEFAULT_LIMIT)]
    limit: usize,
    /// Go on with new events; JSON is then one event a line
    #[arg(short, long)]
    follow: bool,
}

impl Events {
    pub async fn run(self, session: &Session) -> Result<()> {
        let (client, request) = (
            session.connect().await?,
            events::List { cluster: self.cluster, node: self.node, limit: Some(self.limit) },
        );
        // Before the past is asked for, so that nothing falls between.
        let mut news = client.nats.subscribe("slipway.event.>").await?;
        let past = client.call(&request).await?;
        if !self.follow {
            return session.output.print(&past, || match &past.events[..] {
                [] => "No recent event matches.".into(),
                events => events.iter().map(|event| line(event) + "\n").collect(),
            });
        }

        let last = past.events.last().map(|event| event.time);
        let news = news.by_ref().filter_map(async |message| serde_json::from_slice::<Event>(&message.payload).ok());
        let news = news.filter(|event| std::future::ready(Some(event.time) > last && request.wants(event)));
        let mut all = std::pin::pin!(futures::stream::iter(past.events).chain(news));
        while let Some(event) = all.next().await {
            let text =
                if session.output == Output::Json { serde_json::to_string(&event)? } else { printable(&line(&event)) };
            if writeln!(std::io::stdout(), "{text}").is_err() {
                break;
            }
        }
        Ok(())
    }
}

fn line(event: &Event) -> String {
    let (sort, name) = event.source();
    format!("{:.0}  {sort} {}: {}", event.time, name.replace('_', "."), event.message)
}
