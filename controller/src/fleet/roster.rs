//! Who is there. This is kept in memory only: a heartbeat is never a write.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard},
    time::Instant,
};

use slipway_messages::{
    link::{HEARTBEAT_INTERVAL, Routes},
    values::NodeName,
};
use uuid::Uuid;

use crate::{
    controller::Controller,
    plan::{self, Presence},
    store::records::Cluster,
};

pub struct Roster(Mutex<State>);

type DigestedRoutes = Option<Arc<(String, Routes)>>;

struct State {
    listening_since: Instant,
    /// No time means that the broker has said that the node is not connected.
    heard: HashMap<NodeName, Option<Instant>>,
    /// The session and number of each node's newest report.
    reports: HashMap<NodeName, (Uuid, u64)>,
    /// By cluster, as of a revision. Every heartbeat is compared with these.
    routes: HashMap<Uuid, (u64, DigestedRoutes)>,
}

impl Roster {
    pub fn new() -> Self {
        Self(Mutex::new(State {
            listening_since: Instant::now(),
            heard: HashMap::new(),
            reports: HashMap::new(),
            routes: HashMap::new(),
        }))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("nothing panics with this lock")
    }

    /// Silence while the controller was itself cut off says nothing of the nodes.
    pub fn listen_anew(&self) {
        self.state().listening_since = Instant::now();
    }

    pub fn presence(&self, node: &NodeName) -> Presence {
        let (state, patience) = (self.state(), HEARTBEAT_INTERVAL * 3);
        match state.heard.get(node) {
            Some(Some(time)) if time.elapsed() < patience => Presence::Online,
            Some(None) => Presence::Offline,
            _ if state.listening_since.elapsed() < patience => Presence::Unknown,
            _ => Presence::Offline,
        }
    }

    pub fn heard(&self, node: &NodeName, controller: &Controller) {
        if self.presence(node) != Presence::Online {
            controller.changed.notify_one();
        }
        self.state().heard.insert(node.clone(), Some(Instant::now()));
    }

    pub fn found_absent(&self, node: &NodeName) {
        self.state().heard.insert(node.clone(), None);
    }

    pub fn forget(&self, node: &NodeName) {
        let mut state = self.state();
        state.heard.remove(node);
        state.reports.remove(node);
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

    pub fn routes(&self, cluster: &Cluster) -> DigestedRoutes {
        let mut state = self.state();
        let known = state.routes.entry(cluster.uid).or_default();
        if known.0 != cluster.revision {
            *known = (cluster.revision, plan::routes(cluster).map(|routes| Arc::new((routes.digest(), routes))));
        }
        known.1.clone()
    }
}
