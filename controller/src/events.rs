//! Events: published for `nats sub`, and kept for `slipway events`. They hold names and states, never contents.

use std::{collections::VecDeque, sync::Mutex, time::Duration};

use anyhow::Result;
use async_nats::{Client, jetstream};
use jiff::Timestamp;
use slipway_installation::store::streams;
use slipway_messages::values::NodeName;
use slipway_model::{
    api::{abridge, events::Stored},
    events::{Event, RECENT},
};
use tokio::sync::mpsc;
use tracing::{info, warn};

use crate::paging::{newest_that_fit, page};

/// Past this many waiting to be stored, more are only logged.
const BACKLOG: usize = 20_000;
/// How many stored ones a request looks at.
const READ_AT_ONCE: u64 = 1000;

pub struct Events {
    recent: Mutex<VecDeque<Event>>,
    outbox: mpsc::Sender<Event>,
    stream: jetstream::stream::Stream,
    /// One reader at a time, so that viewers cannot keep the broker busy.
    reading: tokio::sync::Mutex<()>,
}

fn read(payload: &[u8]) -> Option<Event> {
    serde_json::from_slice::<Event>(payload).ok().map(|event| Event { message: abridge(event.message), ..event })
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
        let recent = stored.iter().rev().filter_map(|stored| read(&stored.payload)).collect();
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
        Ok(Self { recent: Mutex::new(recent), outbox, stream, reading: Default::default() })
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

    /// Those from `time` on that are wanted, among the next that are stored after the sequence `after`.
    pub async fn since(&self, time: Timestamp, after: Option<u64>, wanted: impl Fn(&Event) -> bool) -> Result<Stored> {
        let _in_line = self.reading.lock().await;
        let state = streams::patiently(|| self.stream.get_info()).await?.state;
        let (oldest, newest) = (state.first_sequence.saturating_sub(1), state.last_sequence);
        let after = match after {
            Some(after) => after.clamp(oldest.min(newest), newest),
            None => self.last_before(time, oldest, newest).await?,
        };
        let last = newest.min(after + READ_AT_ONCE);
        let stored = streams::read_back(&self.stream, last + 1, last - after).await?;
        let events = stored.iter().rev().filter_map(|stored| Some((stored.sequence, read(&stored.payload)?)));
        let (events, cut) =
            page(events.filter(|(_, event)| event.time >= time && wanted(event)), None, |(sequence, _)| sequence);
        let after = cut.unwrap_or(last);
        Ok(Stored { events: events.into_iter().map(|(_, event)| event).collect(), after, more: after < newest })
    }

    /// The sequence of the last one before `time`, by bisection.
    async fn last_before(&self, time: Timestamp, mut low: u64, mut high: u64) -> Result<u64> {
        while low < high {
            let middle = high - (high - low) / 2;
            let stored = streams::read_back(&self.stream, middle + 1, 1).await?;
            // One that is gone has aged out since the stream was looked at.
            match stored.first().and_then(|stored| read(&stored.payload)).is_none_or(|event| event.time < time) {
                true => low = middle,
                false => high = middle - 1,
            }
        }
        Ok(high)
    }

    /// When a node was last found offline, unless it has been back since.
    pub async fn offline_since(&self, node: &NodeName) -> Option<Timestamp> {
        let last = async |kind: &str| {
            let stored = self.stream.get_last_raw_message_by_subject(&Event::new(kind, "").node(node).subject()).await;
            Some(read(&stored.ok()?.payload)?.time)
        };
        let (offline, online) = tokio::join!(last("offline"), last("online"));
        offline.filter(|_| offline > online)
    }

    /// The last `limit` that are wanted and fit in a reply, oldest first.
    pub fn last(&self, limit: usize, wanted: impl Fn(&Event) -> bool) -> Vec<Event> {
        let recent = self.recent.lock().expect("nothing panics with this lock");
        newest_that_fit(recent.iter().rev().filter(|event| wanted(event)).take(limit).cloned())
    }
}
