//! Events: published for `nats sub`, and kept for `slipway events`. They hold names and states, never contents.

use std::{collections::VecDeque, sync::Mutex, time::Duration};

use anyhow::Result;
use async_nats::{Client, jetstream};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::{
    subject,
    values::{Name, NodeName},
};
use tokio::sync::mpsc;
use tracing::{info, warn};

use crate::{
    api::{abridge, newest_that_fit},
    store::streams,
};

const FORMAT: u32 = 1;
/// How many `slipway events` can show.
pub const RECENT: usize = 1000;
/// Past this many waiting to be stored, more are only logged.
const BACKLOG: usize = 20_000;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Event {
    pub format: u32,
    pub time: Timestamp,
    /// The last token of the subject.
    pub kind: String,
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<NodeName>,
    /// Set on what an operator asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<Name>,
}

impl Event {
    pub fn new(kind: &str, message: impl Into<String>) -> Self {
        Self {
            format: FORMAT,
            time: Timestamp::now(),
            kind: kind.into(),
            message: abridge(message.into()),
            cluster: None,
            node: None,
            user: None,
        }
    }

    pub fn cluster<'a>(self, cluster: impl Into<Option<&'a Name>>) -> Self {
        Self { cluster: cluster.into().cloned(), ..self }
    }

    pub fn node(self, node: &NodeName) -> Self {
        Self { node: Some(node.clone()), ..self }
    }

    pub fn by(self, user: &Name) -> Self {
        Self { user: Some(user.clone()), ..self }
    }

    /// `user`, `node` or `cluster`, and its name.
    pub fn source(&self) -> (&'static str, String) {
        match (&self.user, &self.node, &self.cluster) {
            (Some(user), ..) => ("user", user.to_string()),
            (_, Some(node), _) => ("node", subject::spell(node)),
            (.., cluster) => ("cluster", cluster.as_ref().map_or("-".into(), Name::to_string)),
        }
    }

    fn subject(&self) -> String {
        let (sort, name) = self.source();
        format!("slipway.event.{sort}.{name}.{}", self.kind)
    }
}

pub struct Events {
    recent: Mutex<VecDeque<Event>>,
    outbox: mpsc::Sender<Event>,
}

impl Events {
    pub async fn open(fleet: Client, state: jetstream::Context, replicas: usize) -> Result<Self> {
        let config = jetstream::stream::Config {
            name: "events".into(),
            subjects: vec!["slipway.event.>".into()],
            max_age: Duration::from_secs(90 * 24 * 3600),
            max_bytes: 256 << 20,
            num_replicas: replicas,
            ..Default::default()
        };
        let stream = streams::patiently(|| state.get_or_create_stream(config.clone())).await?;
        let stored = streams::read_back(&stream, stream.cached_info().state.last_sequence + 1, RECENT as u64).await?;
        let recent = stored.iter().rev().filter_map(|stored| serde_json::from_slice::<Event>(&stored.payload).ok());
        let recent = recent.map(|event| Event { message: abridge(event.message), ..event }).collect();

        let (outbox, mut waiting) = mpsc::channel::<Event>(BACKLOG);
        tokio::spawn(async move {
            while let Some(event) = waiting.recv().await {
                let body = serde_json::to_vec(&event).expect("an event has only text keys");
                fleet.publish(event.subject(), body.clone().into()).await.ok();
                if let Err(error) = async { state.publish(event.subject(), body.into()).await?.await }.await {
                    warn!("an event was not stored: {error}");
                }
            }
        });
        Ok(Self { recent: Mutex::new(recent), outbox })
    }

    pub fn emit(&self, event: Event) {
        let (sort, name) = event.source();
        info!("{sort} {name}: {}", event.message);
        self.outbox.try_send(event.clone()).ok();
        let mut recent = self.recent.lock().expect("nothing panics with this lock");
        if recent.len() == RECENT {
            recent.pop_front();
        }
        recent.push_back(event);
    }

    /// The last `limit` that are wanted and fit in a reply, oldest first.
    pub fn last(&self, limit: usize, wanted: impl Fn(&Event) -> bool) -> Vec<Event> {
        let recent = self.recent.lock().expect("nothing panics with this lock");
        newest_that_fit(recent.iter().rev().filter(|event| wanted(event)).take(limit).cloned())
    }
}
