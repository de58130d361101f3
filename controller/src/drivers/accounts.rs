//! Keeps credentials that a platform has refused from being tried again and again, which would lock their account.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use jiff::{SignedDuration, Timestamp};
use slipway_messages::{Problem, values::digest};
use slipway_model::infrastructure::Infrastructure;
use tokio::sync::Semaphore;

/// It doubles with each refusal in a row.
const FIRST_PAUSE: SignedDuration = SignedDuration::from_mins(15);
const LONGEST_PAUSE: SignedDuration = SignedDuration::from_hours(8);
/// A refusal that comes so long after a pause has ended is not the next in a row.
const MEMORY: SignedDuration = SignedDuration::from_hours(1);
const QUESTIONS_AT_ONCE: usize = 8;

/// By a digest of all of a driver's settings, so that any change of them is tried at once. None of it is stored.
#[derive(Default)]
pub struct Accounts(Mutex<BTreeMap<String, Arc<Account>>>);

pub struct Account {
    pub questions: Arc<Semaphore>,
    login: Mutex<()>,
    refused: Mutex<Option<Refused>>,
}

struct Refused {
    why: Problem,
    pause: SignedDuration,
    until: Timestamp,
}

impl Refused {
    fn problem(&self) -> Problem {
        let (until, why) = (self.until.strftime("%F %H:%M UTC"), &self.why);
        let cause = format!("the driver is not called until its settings change, or until {until}: {}", why.cause);
        Problem { cause, help: why.help.clone() }.or_help("correct the credentials, and apply the manifest")
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Accounts {
    pub fn of(&self, infrastructure: &Infrastructure) -> Arc<Account> {
        let (mut all, now) = (lock(&self.0), Timestamp::now());
        all.retain(|_, account| Arc::strong_count(account) > 1 || account.remembers(now));
        all.entry(digest(infrastructure)).or_insert_with(|| Account::new().into()).clone()
    }
}

impl Account {
    fn new() -> Self {
        Self { questions: Semaphore::new(QUESTIONS_AT_ONCE).into(), login: Mutex::default(), refused: Mutex::default() }
    }

    fn remembers(&self, now: Timestamp) -> bool {
        lock(&self.refused).as_ref().is_some_and(|refused| now < refused.until + MEMORY)
    }

    pub fn refusal(&self, now: Timestamp) -> Option<Problem> {
        lock(&self.refused).as_ref().filter(|refused| now < refused.until).map(Refused::problem)
    }

    /// One at a time, so that calls which begin together cost one failed login between them.
    pub fn log_in(&self, attempt: impl FnOnce() -> Result<(), Problem>) -> Result<(), Problem> {
        let _alone = lock(&self.login);
        self.refusal(Timestamp::now()).map_or_else(attempt, Err)
    }

    /// Gives what to tell of it.
    pub fn note_refusal(&self, why: Problem, now: Timestamp) -> Problem {
        let mut refused = lock(&self.refused);
        let pause = match &*refused {
            // That of another call, which was under way.
            Some(known) if now < known.until => return known.problem(),
            Some(known) if now < known.until + MEMORY => (known.pause * 2).min(LONGEST_PAUSE),
            _ => FIRST_PAUSE,
        };
        refused.insert(Refused { why, pause, until: now + pause }).problem()
    }
}

#[test]
fn the_pause_doubles_for_refusals_in_a_row_and_not_for_those_that_come_together() {
    let (account, mut now) = (Account::new(), Timestamp::UNIX_EPOCH);
    for minutes in [15, 30, 60, 120, 240, 480, 480] {
        for _ in 0..3 {
            account.note_refusal("no".into(), now);
        }
        now += SignedDuration::from_mins(minutes);
        assert!(account.refusal(now - SignedDuration::from_secs(1)).is_some() && account.refusal(now).is_none());
    }
    account.note_refusal("no".into(), now + MEMORY);
    assert!(account.refusal(now + MEMORY + FIRST_PAUSE).is_none());
}
