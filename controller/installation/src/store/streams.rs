//! Reads JetStream's streams from their leaders. A replica, and so a consumer or a direct get, may be behind.

use std::time::Duration;

use anyhow::{Result, anyhow};
use async_nats::jetstream::{
    self, kv,
    message::StreamMessage,
    stream::{RawMessageError, RawMessageErrorKind, Stream},
};
use futures::future::try_join_all;

/// How many parts of a stream are read side by side.
const READERS: u64 = 32;
/// The header that holds [`Entry::writes`].
pub const WRITES: &str = "Slipway-Writes";

/// Asks again for about as long as the brokers may take to elect a leader.
pub async fn patiently<T, E: Into<anyhow::Error>, F: Future<Output = Result<T, E>>>(ask: impl Fn() -> F) -> Result<T> {
    let began = std::time::Instant::now();
    loop {
        let answer = tokio::time::timeout(Duration::from_secs(2), ask()).await;
        match answer.map_or(Err(anyhow!("the broker does not answer")), |answer| answer.map_err(Into::into)) {
            Err(_) if began.elapsed() < Duration::from_secs(20) => tokio::time::sleep(Duration::from_millis(200)).await,
            answer => return answer,
        }
    }
}

/// Makes it only if it is not there, since that needs a majority of the brokers' own group as well.
pub async fn bucket(jetstream: &jetstream::Context, name: &str, replicas: usize) -> Result<kv::Store> {
    let config = kv::Config { bucket: name.into(), history: 1, num_replicas: replicas, ..Default::default() };
    patiently(|| async {
        match jetstream.get_key_value(name).await {
            Ok(bucket) => Ok(bucket),
            Err(_) => jetstream.create_key_value(config.clone()).await,
        }
    })
    .await
}

pub fn found(answer: Result<StreamMessage, RawMessageError>) -> Result<Option<StreamMessage>> {
    match answer {
        Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => Ok(None),
        other => Ok(Some(other?)),
    }
}

pub struct Entry {
    pub key: String,
    pub revision: u64,
    /// How often the key has been written, this time included, unless its writer did not count.
    pub writes: Option<u64>,
    /// Empty if it was removed.
    pub value: Vec<u8>,
}

impl Entry {
    /// What it adds to the [ledger's](super::ledger) sum.
    pub fn count(&self) -> u64 {
        self.writes.unwrap_or(1)
    }
}

fn entry(bucket: &kv::Store, message: StreamMessage) -> Entry {
    let key = message.subject.strip_prefix(&bucket.prefix).unwrap_or_default().into();
    let writes = message.headers.get(WRITES).and_then(|count| count.as_str().parse().ok());
    Entry { key, revision: message.sequence, writes, value: message.payload.into() }
}

pub async fn read_one(bucket: &kv::Store, key: &str) -> Result<Option<Entry>> {
    let message = found(bucket.stream.get_last_raw_message_by_subject(&format!("{}{key}", bucket.prefix)).await)?;
    Ok(message.map(|message| entry(bucket, message)))
}

/// In the order of their writes, from `first` and past `last`, up to an instant at which there was no later one.
pub async fn read_from(bucket: &kv::Store, first: u64, last: u64) -> Result<Vec<Entry>> {
    let end = first.max(last + 1);
    let border = |part: u64| first + (end - first) * part / READERS;
    let mut parts = try_join_all((0..READERS).map(|part| read_part(bucket, border(part), border(part + 1)))).await?;
    parts.push(read_part(bucket, end, u64::MAX).await?);
    Ok(parts.into_iter().flatten().collect())
}

async fn read_part(bucket: &kv::Store, mut next: u64, end: u64) -> Result<Vec<Entry>> {
    let (mut entries, all) = (Vec::new(), format!("{}>", bucket.prefix));
    while next < end {
        let message =
            patiently(|| async { found(bucket.stream.get_first_raw_message_by_subject(&all, next).await) }).await?;
        let Some(message) = message.filter(|message| message.sequence < end) else { break };
        next = message.sequence + 1;
        entries.push(entry(bucket, message));
    }
    Ok(entries)
}

/// Up to `count` messages that come before the sequence `before`, newest first.
pub async fn read_back(stream: &Stream, before: u64, count: u64) -> Result<Vec<StreamMessage>> {
    let (sequences, mut messages) = (Vec::from_iter((before.saturating_sub(count).max(1)..before).rev()), Vec::new());
    for part in sequences.chunks(READERS as usize) {
        let reads = part
            .iter()
            .map(|&sequence| patiently(move || async move { found(stream.get_raw_message(sequence).await) }));
        messages.extend(try_join_all(reads).await?.into_iter().flatten());
    }
    Ok(messages)
}
