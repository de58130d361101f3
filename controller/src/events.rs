//! Events: published for `nats sub`, and kept for `slipway events`. They hold names and states, never contents.

use std::{collections::VecDeque, sync::Mutex, time::Duration};

use anyhow::Result;
use async_nats::{Client, jetstream};
use slipway_installation::store::streams;
use slipway_model::{
    api::abridge,
    events::{Event, RECENT},
};
use tokio::sync::mpsc;
use tracing::{info, warn};

use crate::paging::newest_that_fit;

/// Past this many waiting to be stored, more are only logged.
const BACKLOG: usize = 20_000;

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
