//! Keeps one node from taking the controller from the others. A node that passes its allowance is shut out of the
//! broker for a while, since what the controller merely drops has filled its connection already.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard},
    time::{Duration, Instant},
};

use slipway_messages::values::NodeName;

/// In messages a second. An agent waits for each answer, and so stays far below.
const RATE: f64 = 500.0;
const BURST: f64 = 2500.0;
/// A message counts once more for each so many bytes.
const BYTES: usize = 32 << 10;
/// What a message that cannot be read counts as.
pub const GARBAGE: f64 = 125.0;
/// More than an agent has jobs and other requests at once.
const MAX_IN_HAND: u32 = 32;
pub const SUSPENSION: Duration = Duration::from_secs(60);
const WARNINGS_A_MINUTE: u32 = 10;

#[derive(Default)]
pub struct Throttle(Mutex<HashMap<NodeName, Account>>);

struct Account {
    left: f64,
    as_of: Instant,
    in_hand: u32,
    suspended_at: Option<Instant>,
    /// Since when, and how many.
    warnings: (Instant, u32),
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Allowed,
    Dropped,
    /// This very message has passed the limit.
    Suspended,
}

impl Account {
    fn is_suspended(&self) -> bool {
        self.suspended_at.is_some_and(|at| at.elapsed() < SUSPENSION)
    }

    fn charge(&mut self, cost: f64) -> Verdict {
        if self.is_suspended() {
            return Verdict::Dropped;
        }
        let passed = std::mem::replace(&mut self.as_of, Instant::now()).elapsed();
        self.left = (self.left + passed.as_secs_f64() * RATE).min(BURST) - cost;
        if self.left >= 0.0 {
            return Verdict::Allowed;
        }
        self.suspended_at = Some(Instant::now());
        Verdict::Suspended
    }
}

impl Throttle {
    fn accounts(&self) -> MutexGuard<'_, HashMap<NodeName, Account>> {
        self.0.lock().expect("nothing panics with this lock")
    }

    fn with<T>(&self, node: &NodeName, work: impl FnOnce(&mut Account) -> T) -> T {
        let now = Instant::now();
        let new = || Account { left: BURST, as_of: now, in_hand: 0, suspended_at: None, warnings: (now, 0) };
        work(self.accounts().entry(node.clone()).or_insert_with(new))
    }

    /// If it is allowed, [`Self::done`] must follow.
    pub fn admit(&self, node: &NodeName, bytes: usize) -> Verdict {
        self.with(node, |account| match account.charge((1 + bytes / BYTES) as f64) {
            Verdict::Allowed if account.in_hand == MAX_IN_HAND => Verdict::Dropped,
            verdict => {
                account.in_hand += u32::from(verdict == Verdict::Allowed);
                verdict
            }
        })
    }

    pub fn done(&self, node: &NodeName, penalty: f64) -> Verdict {
        self.with(node, |account| {
            account.in_hand -= 1;
            account.charge(penalty)
        })
    }

    pub fn may_warn(&self, node: &NodeName) -> bool {
        self.with(node, |Account { warnings, .. }| {
            if warnings.0.elapsed() > Duration::from_secs(60) {
                *warnings = (Instant::now(), 0);
            }
            warnings.1 = warnings.1.saturating_add(1);
            warnings.1 <= WARNINGS_A_MINUTE
        })
    }

    /// Such an account is as good as a new one.
    pub fn forget_idle(&self) {
        self.accounts().retain(|_, account| account.in_hand > 0 || account.as_of.elapsed() < SUSPENSION * 2);
    }

    pub fn suspended(&self) -> Vec<NodeName> {
        self.accounts().iter().filter(|(_, account)| account.is_suspended()).map(|(name, _)| name.clone()).collect()
    }
}
