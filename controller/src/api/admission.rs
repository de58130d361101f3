//! What keeps one user's requests from harming the others, and what is still taken when the disk is full.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard},
    time::{Duration, Instant},
};

use slipway_installation::store::streams;
use slipway_messages::{query::Error, values::Name};

use super::Api;

const MAX_IN_HAND: usize = 64;
/// Of one user's refused requests, so many a minute are events. The audit trail has them all.
const REFUSAL_EVENTS: u32 = 10;

#[derive(Default)]
pub struct Admission(Mutex<HashMap<Name, Account>>);

#[derive(Default)]
struct Account {
    in_hand: usize,
    /// Since when, and how many.
    refusals: Option<(Instant, u32)>,
}

impl Account {
    fn recent_refusals(&self) -> Option<(Instant, u32)> {
        self.refusals.filter(|(since, _)| since.elapsed() < Duration::from_secs(60))
    }
}

/// A request that counts against its user until this is dropped.
pub struct InHand<'a>(&'a Admission, &'a Name);

impl Drop for InHand<'_> {
    fn drop(&mut self) {
        let mut accounts = self.0.accounts();
        accounts.entry(self.1.clone()).and_modify(|account| account.in_hand -= 1);
        accounts.retain(|_, account| account.in_hand > 0 || account.recent_refusals().is_some());
    }
}

impl Admission {
    fn accounts(&self) -> MutexGuard<'_, HashMap<Name, Account>> {
        self.0.lock().expect("nothing panics with this lock")
    }

    pub fn admit<'a>(&'a self, user: &'a Name) -> Result<InHand<'a>, Error> {
        let mut accounts = self.accounts();
        let account = accounts.entry(user.clone()).or_default();
        if account.in_hand == MAX_IN_HAND {
            let help = "help: nothing was done; ask again when some have been answered";
            return Err(Error::new(429, format!("{user} has the limit of {MAX_IN_HAND} requests under way\n{help}")));
        }
        account.in_hand += 1;
        Ok(InHand(self, user))
    }

    /// Counts a refusal, and says whether it may be an event.
    pub fn may_tell_of_refusal(&self, user: &Name) -> bool {
        let mut accounts = self.accounts();
        let account = accounts.entry(user.clone()).or_default();
        let (since, earlier) = account.recent_refusals().unwrap_or((Instant::now(), 0));
        account.refusals = Some((since, earlier.saturating_add(1)));
        earlier < REFUSAL_EVENTS
    }
}

/// For a verb that stores something.
pub async fn ensure_room(api: &Api, is_urgent: bool) -> Result<(), Error> {
    let Some(shortage) = api.disk.blocking_shortage() else { return Ok(()) };
    if !is_urgent {
        return Err(Error::new(507, format!("nothing was done, since {shortage}")));
    }
    if api.disk.make_room() {
        // A broker that has run out of space is restarted now, and that must not come in the middle of the request.
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
    api.disk.ensure_writable().map_err(|error| Error::new(507, format!("nothing was done, since {error}")))?;
    let probed = streams::patiently(|| api.store.bucket.probe()).await;
    probed.map_err(|error| Error::new(507, format!("nothing was done: {error:#}")))
}
