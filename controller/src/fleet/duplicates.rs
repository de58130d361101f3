//! Finds two live machines with one key, as cloning an enrolled VM makes.
//!
//! Whenever a node speaks on a new connection, its name is pinged once and the answers are counted. Nothing is sent
//! or granted to it until the count is in.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use anyhow::Result;
use futures::StreamExt;
use slipway_messages::{link::HEARTBEAT_INTERVAL, subject, values::NodeName};
use slipway_model::events::Event;
use tracing::warn;

use super::Fleet;

/// A duplicate that answers later than this is counted again at its next heartbeat.
const WINDOW: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Duplicates(Mutex<HashMap<NodeName, Watch>>);

#[derive(Default)]
struct Watch {
    connection: Option<String>,
    is_counting: bool,
    /// Whether a connection has appeared since the last ping went out.
    is_outdated: bool,
    /// When two last answered, unless one has been alone for long enough since.
    seen_twice: Option<Instant>,
}

impl Duplicates {
    fn watches(&self) -> MutexGuard<'_, HashMap<NodeName, Watch>> {
        self.0.lock().expect("nothing panics with this lock")
    }

    pub fn are_known(&self, name: &NodeName) -> bool {
        self.watches().get(name).is_some_and(|watch| watch.seen_twice.is_some())
    }

    /// False also while that is being found out.
    pub fn is_alone(&self, name: &NodeName) -> bool {
        self.watches().get(name).is_none_or(|watch| !watch.is_counting && watch.seen_twice.is_none())
    }

    /// Waits for a count that is under way.
    pub async fn turns_out_alone(&self, name: &NodeName) -> bool {
        while !self.is_alone(name) && !self.are_known(name) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        self.is_alone(name)
    }

    pub fn forget(&self, name: &NodeName) {
        self.watches().remove(name);
    }
}

/// For each message from a node, before it is acted on.
pub fn note(fleet: &Arc<Fleet>, name: &NodeName, connection: &str) {
    let mut watches = fleet.duplicates.watches();
    let watch = watches.entry(name.clone()).or_default();
    watch.is_outdated |= watch.connection.replace(connection.into()).as_deref() != Some(connection);
    if (watch.is_outdated || watch.seen_twice.is_some()) && !std::mem::replace(&mut watch.is_counting, true) {
        let (fleet, name) = (fleet.clone(), name.clone());
        tokio::spawn(async move {
            if let Err(error) = settle(&fleet, &name).await {
                warn!("{name}: {error:#}");
            }
        });
    }
}

async fn settle(fleet: &Fleet, name: &NodeName) -> Result<()> {
    let duplicates = &fleet.duplicates;
    let were_known = duplicates.are_known(name);
    loop {
        duplicates.watches().entry(name.clone()).and_modify(|watch| watch.is_outdated = false);
        let answers = count(fleet, name).await;
        let mut watches = duplicates.watches();
        let Some(watch) = watches.get_mut(name) else { return Ok(()) };
        watch.seen_twice = if answers > 1 {
            Some(Instant::now())
        } else {
            watch.seen_twice.filter(|at| at.elapsed() < HEARTBEAT_INTERVAL * 2)
        };
        if !watch.is_outdated || watch.seen_twice.is_some() {
            watch.is_counting = false;
            break;
        }
    }
    match (were_known, duplicates.are_known(name)) {
        (false, true) => fleet.events.emit(Event::new("twinned", "two live machines hold its key").node(name)),
        (true, false) => {
            fleet.events.emit(Event::new("alone", "one machine holds its key again").node(name));
            // The stored report may be the duplicate's. A question for facts makes an agent report.
            super::survey(fleet, vec![name.clone()]).await;
        }
        _ => {}
    }
    fleet.node_changed(name);
    super::deliver(fleet, name).await
}

/// Up to two. A node that answers twice harms only itself.
async fn count(fleet: &Fleet, name: &NodeName) -> usize {
    let (client, inbox) = (&fleet.client, super::requests::inbox_for(name));
    let Ok(answers) = client.subscribe(inbox.clone()).await else { return 0 };
    client.publish_with_reply(subject::node(name, "ping"), inbox, Default::default()).await.ok();
    let answers = answers.filter(|answer| std::future::ready(answer.status.is_none()));
    answers.take_until(tokio::time::sleep(WINDOW)).take(2).count().await
}
