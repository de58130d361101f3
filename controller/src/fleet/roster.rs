//! Who is there. This is kept in memory only: a heartbeat is never a write.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex, MutexGuard},
    time::Instant,
};

use jiff::Timestamp;
use nkeys::XKey;
use slipway_installation::store::Store;
use slipway_messages::{link::HEARTBEAT_INTERVAL, sealed::Channel, values::NodeName};
use slipway_planner::Presence;
use uuid::Uuid;

pub struct Roster {
    curve_key: XKey,
    state: Mutex<State>,
}

/// How a node stood until it was heard.
pub struct Before {
    pub was_online: bool,
    pub was_told_offline: bool,
    /// This controller has never heard it, though it has listened for long enough.
    pub was_missed: bool,
}

struct State {
    listening_since: Instant,
    /// Of every node, and of some that are gone. It spares each enrolment a search of all nodes.
    public_keys: HashSet<String>,
    /// With the curve key that each was made for.
    channels: HashMap<NodeName, (String, Arc<Channel>)>,
    heard: HashMap<NodeName, Heard>,
    /// Those that an event has called offline.
    told_offline: HashSet<NodeName>,
    /// The session and number of each node's newest report.
    reports: HashMap<NodeName, (Uuid, u64)>,
}

#[derive(Default)]
struct Heard {
    last: Option<(Instant, Timestamp)>,
    /// Whether the broker has said since that the node is not connected.
    is_absent: bool,
}

impl State {
    fn judge(&self, heard: Option<&Heard>, now: Instant) -> Presence {
        let is_recent = |time: Instant| now.duration_since(time) < HEARTBEAT_INTERVAL * 3;
        match heard {
            Some(Heard { is_absent: true, .. }) => Presence::Offline,
            Some(Heard { last: Some((time, _)), .. }) if is_recent(*time) => Presence::Online,
            _ if is_recent(self.listening_since) => Presence::Unknown,
            _ => Presence::Offline,
        }
    }
}

impl Roster {
    pub fn new(curve_key: XKey, public_keys: HashSet<String>) -> Self {
        let state = Mutex::new(State {
            public_keys,
            channels: HashMap::new(),
            listening_since: Instant::now(),
            heard: HashMap::new(),
            told_offline: HashSet::new(),
            reports: HashMap::new(),
        });
        Self { curve_key, state }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("nothing panics with this lock")
    }

    /// Silence while the controller was itself cut off says nothing of the nodes.
    pub fn listen_anew(&self) {
        self.state().listening_since = Instant::now();
    }

    pub fn presence(&self, node: &NodeName) -> Presence {
        let state = self.state();
        state.judge(state.heard.get(node), Instant::now())
    }

    pub fn last_heard(&self, node: &NodeName) -> Option<Timestamp> {
        self.state().heard.get(node)?.last.map(|(_, time)| time)
    }

    pub fn heard(&self, node: &NodeName) -> Before {
        let (mut state, now) = (self.state(), Instant::now());
        let presence = state.judge(state.heard.get(node), now);
        let last = state.heard.insert(node.clone(), Heard { last: Some((now, Timestamp::now())), is_absent: false });
        Before {
            was_online: presence == Presence::Online,
            was_told_offline: state.told_offline.remove(node),
            was_missed: presence == Presence::Offline && last.is_none(),
        }
    }

    /// Those that have gone silent since this was last asked.
    pub fn newly_offline(&self) -> Vec<NodeName> {
        let (mut state, now) = (self.state(), Instant::now());
        let offline = state.heard.iter().filter(|(_, heard)| state.judge(Some(heard), now) == Presence::Offline);
        let names: Vec<_> =
            offline.map(|(name, _)| name).filter(|name| !state.told_offline.contains(*name)).cloned().collect();
        state.told_offline.extend(names.clone());
        names
    }

    pub fn channel(&self, node: &NodeName, curve_key: &str) -> Result<Arc<Channel>, String> {
        if let Some((_, channel)) = self.state().channels.get(node).filter(|(known, _)| known == curve_key) {
            return Ok(channel.clone());
        }
        let channel = Arc::new(Channel::new(&self.curve_key, curve_key)?);
        self.state().channels.insert(node.clone(), (curve_key.into(), channel.clone()));
        Ok(channel)
    }

    pub fn note_key(&self, public_key: &str) {
        self.state().public_keys.insert(public_key.into());
    }

    pub fn has_seen_key(&self, public_key: &str) -> bool {
        self.state().public_keys.contains(public_key)
    }

    pub fn found_absent(&self, node: &NodeName) {
        self.state().heard.entry(node.clone()).or_default().is_absent = true;
    }

    pub fn forget(&self, node: &NodeName) {
        let mut state = self.state();
        state.channels.remove(node);
        state.heard.remove(node);
        state.told_offline.remove(node);
        state.reports.remove(node);
    }

    /// Forgets the nodes that the store no longer has.
    pub fn forget_absent(&self, store: &Store) {
        let (nodes, mut state) = (store.nodes.all(), self.state());
        // A message that was in hand while its node was removed puts the node back here.
        state.channels.retain(|name, _| nodes.contains_key(name));
        state.heard.retain(|name, _| nodes.contains_key(name));
        state.told_offline.retain(|name| nodes.contains_key(name));
        state.reports.retain(|name, _| nodes.contains_key(name));
        if state.public_keys.len() > nodes.len() {
            state.public_keys = nodes.values().map(|node| node.public_key.clone()).collect();
        }
    }

    /// Whether no later report of the same agent process has been seen.
    pub fn is_newest(&self, node: &NodeName, session: Uuid, number: u64) -> bool {
        let mut state = self.state();
        let is_newest = state.reports.get(node).is_none_or(|(known, newest)| *known != session || number >= *newest);
        if is_newest {
            state.reports.insert(node.clone(), (session, number));
        }
        is_newest
    }
}
