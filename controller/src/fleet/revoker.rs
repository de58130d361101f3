//! Tells the broker whom to admit.

use std::{cmp::Reverse, collections::BTreeSet};

use anyhow::{Context, Result};
use async_nats::Client;
use jiff::{SignedDuration, Timestamp};
use slipway_installation::{
    accounts::{
        self, Accounts, Admitted, MAX_USERS, Person, Revocation,
        signers::{LEGACY, Legacy, ROTATE_AFTER, Signers},
    },
    broker,
    store::CURRENT,
};
use slipway_model::records::Revoked;
use tokio::sync::Mutex;
use tracing::warn;

use super::{Fleet, credentials};

/// How long a tombstone that the broker no longer needs is kept, to tell a machine that comes back to make a new key.
const KEEP_TOMBSTONES: SignedDuration = SignedDuration::from_hours(90 * 24);

pub struct Revoker {
    /// In the system account.
    client: Client,
    /// What the broker is known to have been told.
    sent: Mutex<Option<Admitted>>,
}

impl Revoker {
    pub fn new(client: Client) -> Self {
        Self { client, sent: Mutex::default() }
    }

    /// For when the store cannot be read. A broker that has lost the account too has only the JWT in its configuration,
    /// which in an installation made by Slipway 0.1 admits every key that was ever revoked.
    pub async fn close_if_untold(&self, accounts: &Accounts) -> Result<()> {
        let subject = format!("$SYS.REQ.ACCOUNT.{}.CLAIMS.LOOKUP", accounts.fleet_key()?);
        let held = self.client.request(subject, Default::default()).await?;
        match accounts::is_preloaded(&String::from_utf8_lossy(&held.payload)) {
            true => self.send(accounts, &Admitted::default()).await,
            false => Ok(()),
        }
    }

    async fn send(&self, accounts: &Accounts, admitted: &Admitted) -> Result<()> {
        let order = broker::order(&self.client, "$SYS.REQ.CLAIMS.UPDATE".into(), accounts.fleet_jwt(admitted)?);
        order.await.context("cannot tell the broker whom to admit")
    }

    /// A broker that comes back may have lost what it was told.
    pub async fn send_again(&self) {
        *self.sent.lock().await = None;
    }
}

/// The caller holds the fleet's lock.
pub async fn update_broker(fleet: &Fleet) -> Result<()> {
    let (store, accounts) = (&fleet.store, &fleet.keys.accounts);
    credentials::note_taken(fleet).await?;
    let mut signers = (*fleet.store.signers()).clone();
    if store.revoked.matching(|_, revoked| revoked.generation >= Some(signers.newest)).len() >= ROTATE_AFTER {
        signers = signers.rotated(Timestamp::now());
    }
    let behind = store.nodes.matching(|_, node| node.generation != signers.newest);
    let held: BTreeSet<u64> = behind.values().map(|node| node.generation).collect();
    signers = signers.pruned(&held);

    let mut sent = fleet.revoker.sent.lock().await;
    let mut wanted = admitted(fleet, &signers);
    if sent.as_ref() == Some(&wanted) {
        return store.signers.put(&CURRENT.into(), signers).await;
    }
    let pinned = behind.iter().filter(|(name, node)| credentials::cannot_renew(fleet, name, node));
    let pinned: BTreeSet<u64> = pinned.map(|(_, node)| node.generation).collect();
    while wanted.revoked.len() > accounts.room_for_revocations(&wanted)?
        && let Some(fewer) = signers.clone().shed(&pinned)
    {
        signers = fewer;
        wanted = admitted(fleet, &signers);
    }
    store.signers.put(&CURRENT.into(), signers).await?;

    let mut fitted = wanted.clone();
    fitted.revoked.truncate(accounts.room_for_revocations(&wanted)?);
    if let left_out @ 1.. = wanted.revoked.len() - fitted.revoked.len() {
        warn!("the broker has no room for the {left_out} least urgent revocations; `slipway agent upgrade` makes room");
    }
    *sent = None;
    fleet.revoker.send(accounts, &fitted).await?;
    *sent = Some(wanted);
    Ok(())
}

/// Whether the broker would take one of its JWTs, unless it is told not to.
fn needs_revocation(revoked: &Revoked, signers: &Signers, now: Timestamp) -> bool {
    (revoked.legacy && signers.legacy != Legacy::Retired)
        || revoked.generation.is_some_and(|generation| signers.honours_any_up_to(generation))
        || revoked.expires.is_some_and(|expires| now < expires)
}

fn admitted(fleet: &Fleet, signers: &Signers) -> Admitted {
    let (store, now) = (&fleet.store, Timestamp::now());
    let mut users = Vec::from_iter(store.users.all());
    users.retain(|(name, _)| signers.awaited.is_empty() && fleet.store.user(name).is_some());
    users.sort_by_key(|(_, user)| user.created_at);
    let people = users.into_iter().take(MAX_USERS);
    let people = people.map(|(name, user)| Person { name, role: user.role, public_key: user.public_key.clone() });

    // The most urgent come first. The controller refuses a revoked join token itself.
    let mut tombstones = Vec::from_iter(store.revoked.matching(|_, revoked| needs_revocation(revoked, signers, now)));
    tombstones.sort_by_key(|(_, revoked)| (revoked.expires.is_some(), Reverse(revoked.at)));
    let suspended = fleet.throttle.suspended().into_iter().filter_map(|name| store.nodes.get(&name));
    let shut_out = suspended.map(|node| node.public_key.clone()).chain(tombstones.into_iter().map(|(key, _)| key));
    let legacy = signers.legacy != Legacy::Retired;
    let renewed = store.nodes.matching(|_, node| legacy && node.legacy && node.generation != LEGACY);
    let renewed = renewed.values().map(|node| (node.public_key.clone(), Revocation::LegacyOnly));

    Admitted {
        generations: signers.generations(),
        people: people.collect(),
        legacy,
        legacy_roles: signers.legacy == Legacy::Honoured && signers.awaited.is_empty(),
        revoked: shut_out.map(|key| (key, Revocation::All)).chain(renewed).collect(),
    }
}

/// Whether nothing needs this tombstone any more.
pub(super) fn is_spent(revoked: &Revoked, signers: &Signers) -> bool {
    let now = Timestamp::now();
    revoked.at < now - KEEP_TOMBSTONES && !needs_revocation(revoked, signers, now)
}

/// Only after the records that the tombstones stand for are gone.
pub(super) async fn drop_old_tombstones(fleet: &Fleet) -> Result<()> {
    let (store, signers) = (&fleet.store, fleet.store.signers());
    for key in store.revoked.matching(|_, revoked| is_spent(revoked, &signers)).keys() {
        if store.nodes.matching(|_, node| node.public_key == *key).is_empty() {
            store.revoked.remove(key).await?;
        }
    }
    Ok(())
}
