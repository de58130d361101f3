//! Takes what agents and new machines send.

mod certificates;
mod enrol;
mod grants;
mod reports;

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use async_nats::{Message, Subscriber};
use futures::StreamExt;
use prometheus::IntCounter;
use serde::{Serialize, de::DeserializeOwned};
use slipway_messages::{
    link::{CONNECTION_HEADER, Grant, GrantRequest, SignReply, verb},
    sealed::Channel,
    subject,
    values::NodeName,
};
use slipway_model::events::Event;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tracing::warn;

use crate::{
    clusters::Clusters,
    fleet::{
        Fleet, deliver, duplicates, limits,
        throttle::{self, Verdict},
    },
};

/// Past this many messages in hand, more wait in the subscription. Agents repeat whatever is lost.
const MAX_IN_HAND: usize = 256;

/// What no agent sends, of any version.
#[derive(Debug)]
struct Garbage(String);

impl std::fmt::Display for Garbage {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Garbage {}

pub async fn listen(clusters: &Arc<Clusters>, heard: IntCounter) -> Result<impl Future<Output = ()> + use<>> {
    let client = &clusters.fleet.client;
    let (agents, newcomers) =
        (client.subscribe("slipway.agent.*.*").await?, client.subscribe("slipway.enrol.*").await?);
    let clusters = clusters.clone();
    Ok(async move {
        tokio::select! {
            () = serve_agents(&clusters, agents, heard) => {}
            () = enrol::serve(&clusters.fleet, newcomers) => {}
        }
    })
}

async fn serve_agents(clusters: &Arc<Clusters>, mut messages: Subscriber, heard: IntCounter) {
    let (fleet, room) = (&clusters.fleet, Arc::new(Semaphore::new(MAX_IN_HAND)));
    while let Some(message) = messages.next().await {
        let Some(name) = subject::node_of(&message.subject) else { continue };
        if !fleet.store.lease.is_held() {
            continue;
        }
        heard.inc();
        if !heed(fleet, &name, fleet.throttle.admit(&name, message.length)) {
            continue;
        }
        let (clusters, place) = (clusters.clone(), room.clone().acquire_owned().await.ok());
        tokio::spawn(async move {
            let (fleet, error) = (&clusters.fleet, handle(&clusters, &name, &message, place).await.err());
            if let Some(error) = &error
                && fleet.throttle.may_warn(&name)
            {
                warn!("{}: {error:#}", message.subject);
            }
            let penalty = if error.is_some_and(|error| error.is::<Garbage>()) { throttle::GARBAGE } else { 0.0 };
            heed(fleet, &name, fleet.throttle.done(&name, penalty));
        });
    }
}

/// Whether the node may go on.
fn heed(fleet: &Fleet, name: &NodeName, verdict: Verdict) -> bool {
    if verdict == Verdict::Suspended {
        let why = format!("it floods or sends garbage, and is shut out for {} s", throttle::SUSPENSION.as_secs());
        fleet.events.emit(Event::new("limited", why).node(name));
        fleet.wakers.fleet.notify_one();
    }
    verdict == Verdict::Allowed
}

async fn handle(
    clusters: &Clusters,
    name: &NodeName,
    message: &Message,
    place: Option<OwnedSemaphorePermit>,
) -> Result<()> {
    let fleet = &clusters.fleet;
    let node = fleet.store.nodes.get(name).context("no such node is enrolled")?;
    let (verb, inbox) = (subject::verb_of(&message.subject), subject::node_inbox(name));
    let connection = message.headers.as_ref().and_then(|headers| headers.get(CONNECTION_HEADER));
    let connection = connection.map_or("", |value| value.as_str());
    duplicates::note(fleet, name, &connection[..connection.floor_char_boundary(64)]);
    if verb == verb::HEARTBEAT {
        fleet.heard(name);
        if let Some(reply) = message.reply.clone().filter(|reply| subject::is_in_inbox(reply, &inbox)) {
            fleet.client.publish(reply, Default::default()).await?;
        }
        return deliver(fleet, name).await;
    }

    let request = Boxed::new(&fleet.client, message, fleet.channel(name, &node)?, &inbox)?;
    match verb {
        verb::REPORT => {
            request.answer(&reports::store(fleet, name, limits::report(request.open()?)?).await?).await?;
            deliver(fleet, name).await
        }
        verb::GRANT if !is_trusted(fleet, name).await => request.answer(&Grant::Withheld).await,
        verb::SIGN if !is_trusted(fleet, name).await => {
            request.answer(&SignReply::Refused { reason: "this node has a duplicate, or awaits approval".into() }).await
        }
        verb::SNAPSHOT if is_trusted(fleet, name).await => {
            request.answer(&clusters.snapshots.part_for(name, request.open()?)).await
        }
        verb::GRANT => {
            let asked: GrantRequest = request.open()?;
            // It waits for its cluster, and must not hold up the nodes of others meanwhile.
            let _place = if asked.generation.is_some() {
                drop(place);
                None
            } else {
                place
            };
            request.answer(&grants::decide(clusters, name, asked).await?).await
        }
        verb::RESULT => request.answer(&grants::finish(&fleet.store, name, request.open()?).await?).await,
        verb::SIGN => request.answer(&certificates::sign(&fleet.store, name, request.open()?)).await,
        _ => bail!("not a known message"),
    }
}

async fn is_trusted(fleet: &Fleet, name: &NodeName) -> bool {
    fleet.duplicates.turns_out_alone(name).await && fleet.store.nodes.get(name).is_some_and(|node| node.approved)
}

/// A request whose answer is boxed, and goes to the asker's own inbox or nowhere.
struct Boxed<'a> {
    client: &'a async_nats::Client,
    message: &'a Message,
    channel: Arc<Channel>,
    reply: &'a async_nats::Subject,
}

impl<'a> Boxed<'a> {
    fn new(client: &'a async_nats::Client, message: &'a Message, channel: Arc<Channel>, inbox: &str) -> Result<Self> {
        let reply = message.reply.as_ref().filter(|reply| subject::is_in_inbox(reply, inbox));
        Ok(Self {
            client,
            message,
            channel,
            reply: reply.ok_or_else(|| Garbage("its reply subject is not in the sender's inbox".into()))?,
        })
    }

    fn open<T: DeserializeOwned>(&self) -> Result<T> {
        self.channel.open(&self.message.subject, &self.message.payload).map_err(|why| anyhow!(Garbage(why)))
    }

    async fn answer(&self, body: &impl Serialize) -> Result<()> {
        Ok(self.client.publish(self.reply.clone(), self.channel.seal(self.reply, body).into()).await?)
    }
}
