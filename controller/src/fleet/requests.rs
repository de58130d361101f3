//! Asks nodes. All answers come over one subscription, each on a subject that only its node may publish on.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard},
    time::Duration,
};

use async_nats::{Message, StatusCode, Subscriber};
use futures::StreamExt;
use serde::{Serialize, de::DeserializeOwned};
use slipway_messages::{subject, values::NodeName};
use tokio::sync::oneshot;

use super::Fleet;

#[derive(Default)]
pub struct Requests(Mutex<HashMap<String, oneshot::Sender<Message>>>);

#[derive(Clone, Copy, PartialEq)]
pub enum NoAnswer {
    /// The broker says that its agent is not connected.
    Absent,
    Silent,
}

/// Gives up its place also if the asker stops waiting.
struct Waiting<'a>(&'a Requests, String);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.waiting().remove(&self.1);
    }
}

impl Requests {
    fn waiting(&self) -> MutexGuard<'_, HashMap<String, oneshot::Sender<Message>>> {
        self.0.lock().expect("nothing panics with this lock")
    }

    pub async fn take_answers(&self, mut answers: Subscriber) {
        while let Some(answer) = answers.next().await {
            if let Some(asker) = self.waiting().remove(answer.subject.as_str()) {
                asker.send(answer).ok();
            }
        }
    }
}

/// A reply subject on which that node alone may answer.
pub fn inbox_for(name: &NodeName) -> String {
    format!("{}.{}", subject::controller_inbox(name), uuid::Uuid::new_v4().simple())
}

pub async fn request(
    fleet: &Fleet,
    name: &NodeName,
    subject: String,
    body: Vec<u8>,
    patience: Duration,
) -> Result<Message, NoAnswer> {
    let (waiting, (answered, answer)) = (Waiting(&fleet.requests, inbox_for(name)), oneshot::channel());
    fleet.requests.waiting().insert(waiting.1.clone(), answered);
    let asked = async {
        fleet.client.publish_with_reply(subject, waiting.1.clone(), body.into()).await.ok()?;
        answer.await.ok()
    };
    match tokio::time::timeout(patience, asked).await {
        Ok(Some(answer)) if answer.status == Some(StatusCode::NO_RESPONDERS) => Err(NoAnswer::Absent),
        Ok(Some(answer)) => Ok(answer),
        _ => Err(NoAnswer::Silent),
    }
}

/// Asks an agent, in a box.
pub async fn ask<T: DeserializeOwned>(
    fleet: &Fleet,
    name: &NodeName,
    verb: &str,
    question: &impl Serialize,
    patience: Duration,
) -> Result<T, String> {
    if fleet.duplicates.are_known(name) {
        return Err("two live machines hold its key".into());
    }
    let node = fleet.store.nodes.get(name).ok_or("it is not enrolled")?;
    let (channel, subject) =
        (fleet.channel(name, &node).map_err(|error| error.to_string())?, subject::deliver(name, verb));
    let sealed = channel.seal(&subject, question);
    let reply = request(fleet, name, subject, sealed, patience).await.map_err(|_| "its agent does not answer")?;
    channel.open(&reply.subject, &reply.payload)?
}
