//! Who asked for what, and how it ended.
//!
//! It has streams of its own, so that no flood of events pushes it out. `audit` has only what was carried out or tried
//! for an operator or an administrator. What was merely asked, was refused, or is a viewer's goes to `requests`, where a
//! flood pushes out nothing but its like.

use std::{collections::HashSet, time::Duration};

use anyhow::{Context, Result};
use async_nats::jetstream::{self, stream::Stream};
use slipway_installation::store::streams;
use slipway_model::{api::abridge, audit::Entry};

use crate::paging::newest_that_fit;

/// How far back one request looks.
const MAX_SEARCHED: u64 = 100_000;
const BATCH: u64 = 256;

pub struct Audit {
    pub trail: Log,
    pub requests: Log,
}

pub struct Log {
    state: jetstream::Context,
    stream: Stream,
    subject: String,
}

impl Audit {
    pub async fn open(state: jetstream::Context, replicas: usize) -> Result<Self> {
        let (trail, requests) = tokio::try_join!(
            Log::open(state.clone(), "audit", 256 << 20, replicas),
            Log::open(state, "requests", 32 << 20, replicas),
        )?;
        Ok(Self { trail, requests })
    }

    /// What the last controller had under way may have been carried out, so it belongs in the trail.
    pub async fn keep_unfinished(&self) -> Result<()> {
        let begun = self.requests.last(BATCH as usize, BATCH, &|_| true).await?;
        let kept = self.trail.last(usize::MAX, 2 * BATCH, &|_| true).await?;
        for entry in
            begun.iter().filter(|entry| entry.outcome.is_none() && kept.iter().all(|other| other.id != entry.id))
        {
            self.trail.store(entry).await?;
        }
        Ok(())
    }

    /// The last `limit` that are wanted and fit in a reply, oldest first. Those of `requests` get at most half of the
    /// places that the trail could fill.
    pub async fn last(&self, limit: usize, wanted: impl Fn(&Entry) -> bool) -> Result<Vec<Entry>> {
        let mut entries = self.trail.last(limit, MAX_SEARCHED, &wanted).await?;
        let (ids, places) = (HashSet::<_>::from_iter(entries.iter().map(|entry| entry.id)), limit - entries.len());
        let mut others = self.requests.last(limit, MAX_SEARCHED, &wanted).await?;
        others.retain(|entry| !ids.contains(&entry.id));
        others.truncate(places.max(limit.div_ceil(2)));
        entries.extend(others);
        entries.sort_by_key(|entry| std::cmp::Reverse(entry.time));
        Ok(newest_that_fit(entries.into_iter().take(limit)))
    }
}

impl Log {
    async fn open(state: jetstream::Context, name: &str, max_bytes: i64, replicas: usize) -> Result<Self> {
        let subject = format!("slipway.{name}");
        let config = jetstream::stream::Config {
            name: name.into(),
            subjects: vec![subject.clone()],
            max_age: Duration::from_secs(400 * 24 * 3600),
            max_bytes,
            num_replicas: replicas,
            ..Default::default()
        };
        Ok(Self { stream: streams::patiently(|| state.get_or_create_stream(config.clone())).await?, state, subject })
    }

    pub async fn store(&self, entry: &Entry) -> Result<()> {
        let body = serde_json::to_vec(entry)?;
        let stored = async { self.state.publish(self.subject.clone(), body.into()).await?.await }.await;
        stored.map(drop).context("cannot store the audit trail")
    }

    /// Newest first, from among the last `searched` messages.
    async fn last(&self, limit: usize, searched: u64, wanted: &impl Fn(&Entry) -> bool) -> Result<Vec<Entry>> {
        let state = streams::patiently(|| self.stream.get_info()).await?.state;
        let (mut before, mut seen, mut entries) = (state.last_sequence + 1, HashSet::new(), Vec::new());
        let first = state.first_sequence.max(before.saturating_sub(searched));
        while before > first && entries.len() < limit {
            for stored in streams::read_back(&self.stream, before, BATCH).await? {
                let entry: Entry =
                    serde_json::from_slice(&stored.payload).context("the audit trail needs a newer Slipway")?;
                if seen.insert(entry.id) && wanted(&entry) {
                    entries.push(Entry { request: abridge(entry.request), ..entry });
                }
            }
            before = before.saturating_sub(BATCH);
        }
        entries.truncate(limit);
        Ok(entries)
    }
}
