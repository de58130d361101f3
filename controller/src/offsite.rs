//! Copies the installation off the site, after each change that matters and every six hours. No cluster waits for it.

use std::{
    os::unix::fs::MetadataExt,
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail};
use async_nats::jetstream;
use jiff::{SignedDuration, Timestamp};
use slipway_installation::{
    backup::Index,
    directory::Directory,
    offsite::{self, Remote},
    store::CURRENT,
};
use slipway_messages::values::Secret;
use slipway_model::{
    api::offsite::Summary,
    records::{Offsite, Place},
};
use tracing::{info, warn};

use crate::fleet::Fleet;

/// A copy follows once nothing has changed for so long.
const TICK: Duration = Duration::from_secs(3);
/// Or after so long, if changes never pause.
const LONGEST_DELAY: Duration = Duration::from_secs(300);
const EVERY: SignedDuration = SignedDuration::from_hours(6);
const FIRST_RETRY: Duration = Duration::from_secs(10);

pub struct Copier {
    fleet: Arc<Fleet>,
    directory: Directory,
    jetstream: jetstream::Context,
    /// Held while the place is used.
    alone: tokio::sync::Mutex<()>,
    /// Ends a copy that is under way, which may take hours, when the place is changed.
    superseded: tokio::sync::watch::Sender<bool>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The store's count of writes that the last copy has.
    copied_writes: Option<u64>,
    error: Option<String>,
    stays_here: bool,
}

impl Copier {
    pub fn new(fleet: Arc<Fleet>, directory: Directory, jetstream: jetstream::Context) -> Self {
        Self {
            fleet,
            directory,
            jetstream,
            alone: Default::default(),
            superseded: Default::default(),
            state: Default::default(),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("nothing panics with this lock")
    }

    fn record(&self) -> Option<Arc<Offsite>> {
        self.fleet.store.offsite.get(&CURRENT.into())
    }

    pub fn error(&self) -> Option<String> {
        self.state().error.clone()
    }

    pub fn summary(&self) -> Option<Summary> {
        let (record, state) = (self.record()?, self.state());
        Some(Summary {
            place: record.place.to_string(),
            last_copied: record.last_copied,
            up_to_date: state.copied_writes == Some(self.fleet.store.lasting_writes()),
            leaves_machine: !state.stays_here,
            error: state.error.clone(),
        })
    }

    async fn interrupt(&self) -> tokio::sync::MutexGuard<'_, ()> {
        self.superseded.send_replace(true);
        let alone = self.alone.lock().await;
        self.superseded.send_replace(false);
        alone
    }

    /// Nothing is stored unless the place has taken the key.
    pub async fn set(&self, place: Place, wrapped_key: Secret) -> Result<()> {
        let _alone = self.interrupt().await;
        let claimed = async { offsite::claim(&Remote::open(&place).await?, &self.fleet.keys, &wrapped_key).await };
        claimed.await.map_err(|error| match &place {
            Place::Directory(_) if !error.is::<offsite::Occupied>() => anyhow!(
                "cannot use {place}: {error:#}\nhelp: it must exist, and the controller must be let write there; see docs/backups.md"
            ),
            _ => anyhow!("cannot use {place}: {error:#}"),
        })?;
        let same = self.record().filter(|old| old.place.to_string() == place.to_string());
        let copied = same.map(|old| old.copied.clone()).unwrap_or_default();
        self.fleet
            .store
            .offsite
            .put(&CURRENT.into(), Offsite { place, wrapped_key, last_copied: None, copied })
            .await?;
        self.forget();
        Ok(())
    }

    pub async fn unset(&self) -> Result<()> {
        let _alone = self.interrupt().await;
        self.fleet.store.offsite.remove(&CURRENT.into()).await?;
        self.forget();
        Ok(())
    }

    fn forget(&self) {
        *self.state() = State::default();
        self.fleet.wakers.wake_all();
    }

    pub async fn copy(&self) -> Result<()> {
        let _alone = self.alone.lock().await;
        let record = self.record().context("no place is set")?;
        let mut superseded = self.superseded.subscribe();
        let copied = tokio::select! {
            copied = self.try_copy(&record) => copied,
            () = async { drop(superseded.wait_for(|is| *is).await) } => bail!("the place was changed meanwhile"),
        };
        let error = copied.err().map(|error| format!("the copy to {} failed: {error:#}", record.place));
        if std::mem::replace(&mut self.state().error, error.clone()) != error {
            match &error {
                Some(error) => warn!("{error}"),
                None => info!("copies reach {} again", record.place),
            }
            self.fleet.wakers.wake_all();
        }
        error.map_or(Ok(()), |error| Err(anyhow!(error)))
    }

    async fn try_copy(&self, record: &Offsite) -> Result<()> {
        let (store, remote) = (&self.fleet.store, Remote::open(&record.place).await?);
        if let Some(frozen) = self.frozen_cluster() {
            bail!("the cluster {frozen} is frozen, so what is there may be newer than this controller's records");
        }
        self.state().stays_here = remote.device == Some(self.directory.path().metadata()?.dev());
        let writes = store.lasting_writes();
        let mut index = Index::read(&self.jetstream, &self.directory, false).await?;
        index.apart = offsite::blobs(
            &self.directory,
            store.snapshots.all().values().map(|snapshot| &snapshot.sha256),
            crate::bundle_usage::files_in_use(store),
        );
        let (wanted, taken_at) = (index.apart.clone(), index.taken_at);
        // First, so that what a crash leaves there is deleted in its time.
        let record = Offsite { copied: &record.copied | &wanted, ..record.clone() };
        store.offsite.put(&CURRENT.into(), record.clone()).await?;
        offsite::copy(&remote, &self.directory, &self.fleet.keys, &record.wrapped_key, index).await?;
        let record = Offsite { last_copied: Some(taken_at), ..record };
        store.offsite.put(&CURRENT.into(), record.clone()).await?;
        self.state().copied_writes = Some(writes);

        offsite::prune(&remote, record.copied.difference(&wanted))
            .await
            .context("it is stored, but older ones stay")?;
        store.offsite.put(&CURRENT.into(), Offsite { copied: wanted, ..record }).await
    }

    fn frozen_cluster(&self) -> Option<slipway_messages::values::Name> {
        self.fleet
            .store
            .clusters
            .all()
            .into_iter()
            .find(|(_, cluster)| self.fleet.is_frozen(cluster))
            .map(|(name, _)| name)
    }

    pub async fn run(&self) -> ! {
        let (mut seen_writes, mut last_try, mut retry_after) = (0, Instant::now(), FIRST_RETRY);
        loop {
            tokio::time::sleep(TICK).await;
            let writes = self.fleet.store.lasting_writes();
            let is_calm = std::mem::replace(&mut seen_writes, writes) == writes;
            let Some(summary) = self.summary() else { continue };
            let is_due = match summary.error {
                Some(_) => last_try.elapsed() >= retry_after,
                None if summary.up_to_date => {
                    summary.last_copied.is_none_or(|time| Timestamp::now().duration_since(time).abs() >= EVERY)
                }
                // After a restore, the nodes have yet to confirm their clusters.
                None => (is_calm && self.frozen_cluster().is_none()) || last_try.elapsed() >= LONGEST_DELAY,
            };
            if is_due {
                let has_failed_again = self.copy().await.is_err() && summary.error.is_some();
                retry_after = if has_failed_again { (2 * retry_after).min(LONGEST_DELAY) } else { FIRST_RETRY };
                last_try = Instant::now();
            }
        }
    }
}
