//! The controller's side of the agents.

mod certificates;
pub mod credentials;
mod delivery;
mod enrol;
pub mod etcd;
mod grants;
pub mod keepers;
mod limits;
mod removal;
mod reports;
mod revoker;
mod roster;
pub mod snapshots;
mod survey;
mod throttle;
pub mod tokens;
mod twins;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use async_nats::{Message, Request, Subscriber};
pub use delivery::{deliver, offer_job};
use futures::StreamExt;
pub use removal::{finish_removals, revoke_node};
pub use revoker::{Revoker, update_broker};
pub use roster::Roster;
use serde::{Serialize, de::DeserializeOwned};
use slipway_messages::{
    link::{CONNECTION_HEADER, Grant, SignReply, verb},
    sealed::Channel,
    subject,
    values::NodeName,
};
pub use survey::{query, survey, survey_drift, survey_facts};
pub use throttle::Throttle;
use throttle::Verdict;
use tokio::sync::Semaphore;
use tracing::warn;
pub use twins::Twins;

use crate::{controller::Controller, events::Event, store::records::Node};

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

pub async fn listen(controller: &Arc<Controller>) -> Result<impl Future<Output = ()> + use<>> {
    let (agents, newcomers) = (
        controller.client.subscribe("slipway.agent.*.*").await?,
        controller.client.subscribe("slipway.enrol.*").await?,
    );
    let controller = controller.clone();
    Ok(async move {
        tokio::select! {
            () = serve_agents(&controller, agents) => {}
            () = enrol::serve(&controller, newcomers) => {}
        }
    })
}

async fn serve_agents(controller: &Arc<Controller>, mut messages: Subscriber) {
    let room = Arc::new(Semaphore::new(MAX_IN_HAND));
    while let Some(message) = messages.next().await {
        let Some(name) = subject::node_of(&message.subject).filter(|_| controller.lease.is_held()) else { continue };
        controller.metrics.agent_messages.inc();
        if !heed(controller, &name, controller.throttle.admit(&name, message.length)) {
            continue;
        }
        let (controller, permit) = (controller.clone(), room.clone().acquire_owned().await);
        tokio::spawn(async move {
            let error = handle(&controller, &name, &message).await.err();
            if let Some(error) = error.as_ref().filter(|_| controller.throttle.may_warn(&name)) {
                warn!("{}: {error:#}", message.subject);
            }
            let penalty = if error.is_some_and(|error| error.is::<Garbage>()) { throttle::GARBAGE } else { 0.0 };
            heed(&controller, &name, controller.throttle.done(&name, penalty));
            drop(permit);
        });
    }
}

/// Whether the node may go on.
fn heed(controller: &Controller, name: &NodeName, verdict: Verdict) -> bool {
    if verdict == Verdict::Suspended {
        let why = format!("it floods or sends garbage, and is shut out for {} s", throttle::SUSPENSION.as_secs());
        controller.events.emit(Event::new("limited", why).node(name));
        controller.changed.notify_one();
    }
    verdict == Verdict::Allowed
}

async fn handle(controller: &Arc<Controller>, name: &NodeName, message: &Message) -> Result<()> {
    let node = controller.store.nodes.get(name).context("no such node is enrolled")?;
    let (verb, inbox) = (subject::verb_of(&message.subject), subject::node_inbox(name));
    let connection = message.headers.as_ref().and_then(|headers| headers.get(CONNECTION_HEADER));
    let connection = connection.map_or("", |value| value.as_str());
    twins::note(controller, name, &connection[..connection.floor_char_boundary(64)]);
    if verb == verb::HEARTBEAT {
        controller.roster.heard(name, controller);
        if let Some(reply) = message.reply.clone().filter(|reply| subject::is_in_inbox(reply, &inbox)) {
            controller.client.publish(reply, Default::default()).await?;
        }
        return deliver(controller, name).await;
    }

    let request = Boxed::new(controller, message, channel(controller, name, &node)?, &inbox)?;
    match verb {
        verb::REPORT => {
            request.answer(&reports::store(controller, name, limits::report(request.open()?)?).await?).await?;
            deliver(controller, name).await
        }
        verb::GRANT if !is_trusted(controller, name).await => request.answer(&Grant::Withheld).await,
        verb::SIGN if !is_trusted(controller, name).await => {
            request.answer(&SignReply::Refused { reason: "this node has a twin, or awaits approval".into() }).await
        }
        verb::SNAPSHOT if is_trusted(controller, name).await => {
            request.answer(&snapshots::part_for(controller, name, request.open()?)).await
        }
        verb::GRANT => request.answer(&grants::decide(controller, name, request.open()?).await?).await,
        verb::RESULT => request.answer(&grants::finish(controller, name, request.open()?).await?).await,
        verb::SIGN => request.answer(&certificates::sign(controller, name, request.open()?)).await,
        _ => bail!("not a known message"),
    }
}

async fn is_trusted(controller: &Controller, name: &NodeName) -> bool {
    controller.twins.turns_out_alone(name).await && controller.store.nodes.get(name).is_some_and(|node| node.approved)
}

fn channel(controller: &Controller, name: &NodeName, node: &Node) -> Result<Arc<Channel>> {
    controller.roster.channel(name, &node.curve_key).map_err(anyhow::Error::msg)
}

/// A reply subject on which that node alone may answer.
fn inbox_for(name: &NodeName) -> String {
    format!("{}.{}", subject::controller_inbox(name), uuid::Uuid::new_v4().simple())
}

fn request_to(name: &NodeName, body: Vec<u8>) -> Request {
    Request::new().inbox(inbox_for(name)).payload(body.into())
}

/// Asks an agent, in a box.
pub async fn ask<T: DeserializeOwned>(
    controller: &Controller,
    name: &NodeName,
    verb: &str,
    request: &impl Serialize,
    patience: Duration,
) -> Result<T, String> {
    let node = controller.store.nodes.get(name).filter(|_| !controller.twins.are_known(name)).ok_or("it has a twin")?;
    let (channel, subject) =
        (channel(controller, name, &node).map_err(|error| error.to_string())?, subject::deliver(name, verb));
    let request = request_to(name, channel.seal(&subject, request)).timeout(Some(patience));
    let reply = controller.client.send_request(subject, request).await.map_err(|_| "its agent does not answer")?;
    channel.open(&reply.subject, &reply.payload)?
}

/// A request whose answer is boxed, and goes to the asker's own inbox or nowhere.
struct Boxed<'a> {
    controller: &'a Controller,
    message: &'a Message,
    channel: Arc<Channel>,
    reply: &'a async_nats::Subject,
}

impl<'a> Boxed<'a> {
    fn new(controller: &'a Controller, message: &'a Message, channel: Arc<Channel>, inbox: &str) -> Result<Self> {
        let reply = message.reply.as_ref().filter(|reply| subject::is_in_inbox(reply, inbox));
        Ok(Self {
            controller,
            message,
            channel,
            reply: reply.ok_or_else(|| Garbage("its reply subject is not in the sender's inbox".into()))?,
        })
    }

    fn open<T: DeserializeOwned>(&self) -> Result<T> {
        self.channel.open(&self.message.subject, &self.message.payload).map_err(|why| anyhow!(Garbage(why)))
    }

    async fn answer(&self, body: &impl Serialize) -> Result<()> {
        Ok(self.controller.client.publish(self.reply.clone(), self.channel.seal(self.reply, body).into()).await?)
    }
}
