//! The controller's side of the agents.

mod certificates;
mod delivery;
mod enrol;
pub mod etcd;
mod grants;
mod limits;
mod removal;
mod reports;
mod roster;
pub mod snapshots;
mod survey;
mod twins;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use async_nats::{Message, Request};
pub use delivery::{deliver, offer_job};
use futures::{StreamExt, stream};
pub use removal::{Revoker, finish_removals};
pub use roster::Roster;
use serde::{Serialize, de::DeserializeOwned};
use slipway_messages::{
    link::{CONNECTION_HEADER, Grant, SignReply, verb},
    sealed::Channel,
    subject,
    values::NodeName,
};
pub use survey::{query, survey, survey_drift, survey_facts};
use tokio::sync::Semaphore;
use tracing::warn;
pub use twins::Twins;

use crate::{controller::Controller, store::records::Node};

/// Past this many messages in hand, more wait in the subscription. Agents repeat whatever is lost.
const MAX_IN_HAND: usize = 256;

pub async fn listen(controller: &Arc<Controller>) -> Result<impl Future<Output = ()> + use<>> {
    let (agents, newcomers) = (
        controller.client.subscribe("slipway.agent.*.*").await?,
        controller.client.subscribe("slipway.enrol.*").await?,
    );
    let (controller, mut messages, room) =
        (controller.clone(), stream::select(agents, newcomers), Arc::new(Semaphore::new(MAX_IN_HAND)));
    Ok(async move {
        while let (Some(message), Ok(permit)) = (messages.next().await, room.clone().acquire_owned().await) {
            let controller = controller.clone();
            tokio::spawn(async move {
                let is_enrolment = message.subject.starts_with("slipway.enrol.");
                let handled = if is_enrolment {
                    enrol::handle(&controller, &message).await
                } else {
                    handle(&controller, &message).await
                };
                if let Err(error) = handled {
                    warn!("{}: {error:#}", message.subject);
                }
                drop(permit);
            });
        }
    })
}

async fn handle(controller: &Arc<Controller>, message: &Message) -> Result<()> {
    let name = subject::node_of(&message.subject).context("not a node's name")?;
    let node = controller.store.nodes.get(&name).context("no such node is enrolled")?;
    let verb = subject::verb_of(&message.subject);
    let connection = message.headers.as_ref().and_then(|headers| headers.get(CONNECTION_HEADER));
    twins::note(controller, &name, connection.map_or("", |value| value.as_str()));
    if verb == verb::HEARTBEAT {
        controller.roster.heard(&name, controller);
        return deliver(controller, &name).await;
    }

    let request = Boxed::new(controller, message, channel(controller, &node)?, &subject::node_inbox(&name))?;
    match verb {
        verb::REPORT => {
            request.answer(&reports::store(controller, &name, limits::report(request.open()?)?).await?).await?;
            deliver(controller, &name).await
        }
        verb::GRANT if !is_trusted(controller, &name).await => request.answer(&Grant::Withheld).await,
        verb::SIGN if !is_trusted(controller, &name).await => {
            request.answer(&SignReply::Refused { reason: "this node has a twin, or awaits approval".into() }).await
        }
        verb::SNAPSHOT if is_trusted(controller, &name).await => {
            request.answer(&snapshots::part_for(controller, &name, request.open()?)).await
        }
        verb::GRANT => request.answer(&grants::decide(controller, &name, request.open()?).await?).await,
        verb::RESULT => request.answer(&grants::finish(controller, &name, request.open()?).await?).await,
        verb::SIGN => request.answer(&certificates::sign(controller, &name, request.open()?)).await,
        _ => bail!("not a known message"),
    }
}

async fn is_trusted(controller: &Controller, name: &NodeName) -> bool {
    controller.twins.turns_out_alone(name).await && controller.store.nodes.get(name).is_some_and(|node| node.approved)
}

fn channel(controller: &Controller, node: &Node) -> Result<Channel> {
    Channel::new(controller.keys.curve_key()?, &node.curve_key).map_err(anyhow::Error::msg)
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
        (channel(controller, &node).map_err(|error| error.to_string())?, subject::deliver(name, verb));
    let request = Request::new().payload(channel.seal(&subject, request).into()).timeout(Some(patience));
    let reply = controller.client.send_request(subject, request).await.map_err(|_| "its agent does not answer")?;
    channel.open(&reply.subject, &reply.payload)?
}

/// A request whose answer is boxed, and goes to the asker's own inbox or nowhere.
struct Boxed<'a> {
    controller: &'a Controller,
    message: &'a Message,
    channel: Channel,
    reply: &'a async_nats::Subject,
}

impl<'a> Boxed<'a> {
    fn new(controller: &'a Controller, message: &'a Message, channel: Channel, inbox: &str) -> Result<Self> {
        let reply = message.reply.as_ref().filter(|reply| subject::is_in_inbox(reply, inbox));
        Ok(Self {
            controller,
            message,
            channel,
            reply: reply.context("its reply subject is not in the sender's inbox")?,
        })
    }

    fn open<T: DeserializeOwned>(&self) -> Result<T> {
        self.channel.open(&self.message.subject, &self.message.payload).map_err(anyhow::Error::msg)
    }

    async fn answer(&self, body: &impl Serialize) -> Result<()> {
        Ok(self.controller.client.publish(self.reply.clone(), self.channel.seal(self.reply, body).into()).await?)
    }
}
