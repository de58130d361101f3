//! Which of several controllers is the active one.
//!
//! No clocks are compared. The holder counts its term from before it sent a renewal, and a standby counts a longer
//! one from after it saw that renewal.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow, ensure};
use async_nats::jetstream::{self, kv};
use serde_json::json;
use tokio::time::sleep;
use tracing::warn;
use uuid::Uuid;

use super::streams;

const KEY: &str = "controller";
const RENEW_EVERY: Duration = Duration::from_secs(1);
const TERM: Duration = Duration::from_secs(8);
const TAKE_AFTER: Duration = Duration::from_secs(9);
const LOOK_EVERY: Duration = Duration::from_millis(250);

/// An installation of one server needs none: there, the lock on the directory keeps a second controller out.
#[derive(Default)]
pub struct Lease(Option<Held>);

struct Held {
    bucket: kv::Store,
    /// Differs for each process.
    value: String,
    /// The revision, and when its write was sent.
    renewed: Mutex<(u64, Instant)>,
    is_over: AtomicBool,
}

impl Lease {
    /// Waits for as long as another controller is active.
    pub async fn take(client: async_nats::Client, replicas: usize) -> Self {
        let mut jetstream = jetstream::new(client);
        jetstream.set_timeout(RENEW_EVERY);
        let bucket = loop {
            match streams::bucket(&jetstream, "lease", replicas).await {
                Ok(bucket) => break bucket,
                Err(error) => warn!("waiting for the other brokers: {error}"),
            }
        };
        let (value, mut seen) = (json!({"format": 1, "holder": Uuid::new_v4()}).to_string(), (0, Instant::now()));
        loop {
            if let Ok(entry) = streams::read_one(&bucket, KEY).await {
                let revision = entry.as_ref().map_or(0, |entry| entry.revision);
                if revision != seen.0 {
                    seen = (revision, Instant::now());
                }
                let is_free = entry.is_none_or(|entry| entry.value.is_empty() || entry.value == value.as_bytes());
                let sent = Instant::now();
                if (is_free || seen.1.elapsed() > TAKE_AFTER)
                    && let Ok(revision) = bucket.update(KEY, value.clone().into(), revision).await
                {
                    return Self(Some(Held {
                        bucket,
                        value,
                        renewed: Mutex::new((revision, sent)),
                        is_over: false.into(),
                    }));
                }
            }
            sleep(LOOK_EVERY).await;
        }
    }

    pub fn is_held(&self) -> bool {
        self.0.as_ref().is_none_or(|held| !held.is_over.load(Ordering::Relaxed) && held.last().1.elapsed() < TERM)
    }

    pub fn ensure_held(&self) -> Result<()> {
        ensure!(self.is_held(), "this controller is no longer the active one");
        Ok(())
    }

    /// Asks the brokers too. A virtual machine that was paused may have had its clock stopped with it.
    pub async fn confirm(&self) -> Result<()> {
        let Some(held) = &self.0 else { return Ok(()) };
        let entry = streams::patiently(|| streams::read_one(&held.bucket, KEY)).await?;
        if entry.is_none_or(|entry| entry.value != held.value.as_bytes()) {
            held.end();
        }
        self.ensure_held()
    }

    /// Ends only when the lease is lost. What the process remembers is then out of date, so it must end too.
    pub async fn keep(&self) -> anyhow::Error {
        let Some(held) = &self.0 else { return std::future::pending().await };
        while self.is_held() {
            let ((revision, renewed), sent) = (held.last(), Instant::now());
            if let Ok(revision) = held.bucket.update(KEY, held.value.clone().into(), revision).await
                && self.is_held()
            {
                held.set(revision, sent);
                sleep(RENEW_EVERY).await;
                continue;
            }
            // It may have landed all the same.
            match streams::read_one(&held.bucket, KEY).await {
                Ok(Some(entry)) if entry.value == held.value.as_bytes() && self.is_held() => {
                    held.set(entry.revision, renewed)
                }
                Ok(_) => break,
                Err(_) => {}
            }
            sleep(LOOK_EVERY).await;
        }
        held.end();
        anyhow!("the lease is lost, so this controller ends, to start again as a standby")
    }

    /// Lets a standby take over at once.
    pub async fn give_up(&self) {
        if let Some(held) = self.0.as_ref()
            && self.is_held()
        {
            let (revision, _) = held.last();
            held.end();
            held.bucket.update(KEY, Default::default(), revision).await.ok();
        }
    }
}

impl Held {
    fn last(&self) -> (u64, Instant) {
        *self.renewed.lock().expect("nothing panics with this lock")
    }

    fn end(&self) {
        self.is_over.store(true, Ordering::Relaxed);
    }

    fn set(&self, revision: u64, sent: Instant) {
        *self.renewed.lock().expect("nothing panics with this lock") = (revision, sent);
    }
}
