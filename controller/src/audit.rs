//! Who asked for what, and how it ended. It has a stream of its own, so that no flood of events pushes it out.

use std::{collections::HashSet, time::Duration};

use anyhow::{Context, Result};
use async_nats::jetstream::{self, stream::Stream};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::values::{CommandId, Name};
use uuid::Uuid;

use crate::store::streams;

const FORMAT: u32 = 1;
const SUBJECT: &str = "slipway.audit";
/// How far back one request looks.
const MAX_SEARCHED: u64 = 100_000;
const BATCH: u64 = 256;

/// Stored before the request is acted on, and again with its outcome.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Entry {
    pub format: u32,
    pub id: Uuid,
    pub time: Timestamp,
    pub user: Name,
    pub verb: String,
    pub request: String,
    /// Unset while it is under way, and for good if the controller stopped meanwhile.
    pub outcome: Option<String>,
    /// The run that it started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<CommandId>,
}

impl Entry {
    pub fn new(user: &Name, verb: &str, request: String) -> Self {
        let (id, time, user) = (Uuid::new_v4(), Timestamp::now(), user.clone());
        Self { format: FORMAT, id, time, user, verb: verb.into(), request, outcome: None, run: None }
    }
}

pub struct Audit {
    state: jetstream::Context,
    stream: Stream,
}

impl Audit {
    pub async fn open(state: jetstream::Context, replicas: usize) -> Result<Self> {
        let config = jetstream::stream::Config {
            name: "audit".into(),
            subjects: vec![SUBJECT.into()],
            max_age: Duration::from_secs(400 * 24 * 3600),
            max_bytes: 256 << 20,
            num_replicas: replicas,
            ..Default::default()
        };
        Ok(Self { stream: streams::patiently(|| state.get_or_create_stream(config.clone())).await?, state })
    }

    pub async fn store(&self, entry: &Entry) -> Result<()> {
        let body = serde_json::to_vec(entry)?;
        let stored = async { self.state.publish(SUBJECT, body.into()).await?.await }.await;
        stored.map(drop).context("cannot store the audit trail")
    }

    /// The last `limit` that are wanted, oldest first.
    pub async fn last(&self, limit: usize, wanted: impl Fn(&Entry) -> bool) -> Result<Vec<Entry>> {
        let state = self.stream.get_info().await?.state;
        let (mut before, mut seen, mut entries) = (state.last_sequence + 1, HashSet::new(), Vec::new());
        let first = state.first_sequence.max(before.saturating_sub(MAX_SEARCHED));
        while before > first && entries.len() < limit {
            for stored in streams::read_back(&self.stream, before, BATCH).await? {
                let entry: Entry =
                    serde_json::from_slice(&stored.payload).context("the audit trail needs a newer Slipway")?;
                if seen.insert(entry.id) && wanted(&entry) {
                    entries.push(entry);
                }
            }
            before = before.saturating_sub(BATCH);
        }
        entries.truncate(limit);
        entries.sort_by_key(|entry| entry.time);
        Ok(entries)
    }
}
