//! Has a few nodes keep the newest revocations, and takes them back after a restore.
//!
//! A backup knows nothing of what was revoked after it, and the nodes are all that outlives a lost controller. The
//! list is sealed, so a node can withhold it and cannot add to it.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::future::join_all;
use nkeys::XKey;
use slipway_installation::{
    accounts::signers::{KEEPERS, LEGACY, Signers},
    store::CURRENT,
};
use slipway_messages::{
    credentials::SealedRevocations,
    link::verb,
    sealed::Channel,
    values::{NodeName, digest},
};
use slipway_model::{
    events::Event,
    records::{Node, Revoked},
};
use slipway_planner::Presence;
use tracing::warn;

use super::Fleet;

/// Of nodes, and as many of users, so that no number of the one pushes out the other.
const MAX_KEPT: usize = 1000;
const INTERVAL: Duration = Duration::from_secs(2);
/// While users wait.
const SHORT_INTERVAL: Duration = Duration::from_millis(200);
/// Long enough for a keeper that was chosen after the backup to reconnect.
const GRACE: Duration = Duration::from_secs(15);
const PATIENCE: Duration = Duration::from_secs(5);
/// What the list is sealed for, in the place of a subject.
const PURPOSE: &str = "revocations";

/// By public key.
type Revocations = BTreeMap<String, Revoked>;

pub async fn run(fleet: &Fleet) {
    let mut most_heard_at = None;
    loop {
        if let Err(error) = round(fleet, &mut most_heard_at).await {
            warn!("cannot exchange revocations with the nodes: {error:#}");
        }
        tokio::time::sleep(if fleet.store.signers().awaited.is_empty() { INTERVAL } else { SHORT_INTERVAL }).await;
    }
}

async fn round(fleet: &Fleet, most_heard_at: &mut Option<Instant>) -> Result<()> {
    let (reports, current) = (&fleet.store.reports, Some(digest(&newest(fleet))));
    let is_online = |name: &NodeName| fleet.roster.presence(name) == Presence::Online;
    let holders = reports.matching(|_, reported| reported.agent.revocations.is_some());
    let has_other = |name: &NodeName| holders.get(name).is_some_and(|holder| holder.agent.revocations != current);

    // Any node's list is taken in, since a list can only add revocations that this controller has made.
    let recalls = holders.keys().filter(|name| has_other(name) && is_online(name)).map(|name| recall(fleet, name));
    let recalled: BTreeMap<_, _> = join_all(recalls).await.into_iter().flatten().collect();
    for revocations in recalled.values() {
        take_in(fleet, revocations).await?;
    }
    let is_taken_in = |name: &NodeName| match holders.contains_key(name) {
        true => !has_other(name) || recalled.contains_key(name),
        false => reports.get(name).is_some_and(|report| report.agent.revocations.is_none()),
    };
    match fleet.store.signers().awaited.is_empty() {
        true => choose_keepers(fleet).await?,
        false => stop_waiting(fleet, is_taken_in, most_heard_at).await?,
    }

    // Only a list that has been taken in may be replaced.
    let signers = fleet.store.signers();
    let is_to_keep = |name: &NodeName| signers.keepers.contains(name) || !signers.awaited.is_empty();
    let is_due = |name: &NodeName| has_other(name) || holders.contains_key(name) != is_to_keep(name);
    let concerned: BTreeSet<_> = holders.keys().chain(&signers.keepers).collect();
    let due = Vec::from_iter(concerned.into_iter().filter(|name| is_due(name) && is_online(name) && is_taken_in(name)));
    if !due.is_empty() {
        let sealed = seal(fleet)?;
        join_all(due.into_iter().map(|name| give(fleet, name, is_to_keep(name).then_some(&sealed)))).await;
    }
    Ok(())
}

/// The nodes that enrolled first, so that none can put itself forward. One that is offline stays until another can
/// take its place.
async fn choose_keepers(fleet: &Fleet) -> Result<()> {
    let (store, old) = (&fleet.store, fleet.store.signers().keepers.clone());
    let is_approved = |name: &NodeName| store.nodes.get(name).is_some_and(|node| node.approved);
    let approved = old.iter().filter(|name| is_approved(name)).cloned();
    let (offline, mut keepers): (Vec<_>, Vec<_>) =
        approved.partition(|name| fleet.roster.presence(name) == Presence::Offline);
    if keepers.len() < KEEPERS {
        let mut able = Vec::from_iter(store.reports.matching(|_, report| report.agent.issuer.is_some()).into_keys());
        able.retain(|name| !old.contains(name) && is_approved(name));
        able.retain(|name| fleet.roster.presence(name) == Presence::Online);
        able.sort_by_cached_key(|name| store.nodes.get(name).map(|node| node.enrolled_at));
        keepers.extend(able.into_iter().chain(offline));
    }
    let keepers: BTreeSet<_> = keepers.into_iter().take(KEEPERS).collect();
    if keepers != old {
        let _alone = fleet.store.lock_fleet().await?;
        store.signers.put(&CURRENT.into(), Signers { keepers, ..(*fleet.store.signers()).clone() }).await?;
    }
    Ok(())
}

/// Join tokens do not come back with a backup.
fn newest(fleet: &Fleet) -> Revocations {
    let mut all = Vec::from_iter(fleet.store.revoked.matching(|_, revoked| revoked.expires.is_none()));
    all.sort_by_key(|(_, revoked)| Reverse(revoked.at));
    let of = |is_node| all.iter().filter(move |(_, revoked)| revoked.generation.is_some() == is_node).take(MAX_KEPT);
    of(true).chain(of(false)).map(|(key, revoked)| (key.clone(), (**revoked).clone())).collect()
}

fn with_itself(key: &XKey) -> Result<Channel> {
    Channel::new(key, &key.public_key()).map_err(|error| anyhow!(error))
}

fn seal(fleet: &Fleet) -> Result<SealedRevocations> {
    let revocations = newest(fleet);
    let sealed = BASE64_STANDARD.encode(with_itself(&fleet.keys.curve_key()?)?.seal(PURPOSE, &revocations));
    Ok(SealedRevocations { digest: digest(&revocations), sealed })
}

/// None if it does not answer with a list of this controller's.
async fn recall<'a>(fleet: &Fleet, name: &'a NodeName) -> Option<(&'a NodeName, Revocations)> {
    let kept: SealedRevocations = super::ask(fleet, name, verb::RECALL_REVOCATIONS, &(), PATIENCE).await.ok()?;
    let sealed = BASE64_STANDARD.decode(kept.sealed).ok()?;
    let open = |key: &XKey| with_itself(key).ok()?.open::<Revocations>(PURPOSE, &sealed).ok();
    if let Some(revocations) = open(&fleet.keys.curve_key().ok()?) {
        return Some((name, revocations));
    }
    // Whoever has a retired key could have made it. So it counts only at the restore that brings the new keys in, and
    // later it is just replaced.
    let (revocations, signers) = (fleet.keys.retired_curve_keys().ok()?.iter().find_map(open)?, fleet.store.signers());
    Some((name, if signers.follows_rotation && !signers.awaited.is_empty() { revocations } else { Revocations::new() }))
}

/// One that does not take it is asked again in the next round.
async fn give(fleet: &Fleet, name: &NodeName, revocations: Option<&SealedRevocations>) {
    super::ask::<()>(fleet, name, verb::KEEP_REVOCATIONS, &revocations, PATIENCE).await.ok();
}

async fn take_in(fleet: &Fleet, revocations: &Revocations) -> Result<()> {
    let store = &fleet.store;
    let is_known = |key: &String| {
        !store.users.matching(|_, user| user.public_key == *key).is_empty()
            || !store.nodes.matching(|_, node| node.public_key == *key).is_empty()
    };
    for (key, revoked) in revocations.iter().filter(|(key, _)| store.revoked.get(key).is_none()) {
        // This controller may have dropped it itself.
        if super::revoker::is_spent(revoked, &fleet.store.signers()) && !is_known(key) {
            continue;
        }
        let _alone = fleet.store.lock_fleet().await?;
        let enrolled = revoked.name.parse().ok().and_then(|name: NodeName| Some((store.nodes.get(&name)?, name)));
        let in_cluster = enrolled.filter(|(node, name)| {
            let clusters = store.clusters.matching(|_, cluster| cluster.members.contains_key(name));
            node.public_key == *key && (node.machine.is_some() || !clusters.is_empty())
        });
        match in_cluster {
            // Its tombstone would delete a Node, a member of etcd and a VM, on the word of an old record.
            Some((node, name)) if node.approved => {
                store.nodes.put(&name, Node { approved: false, ..(*node).clone() }).await?;
                let why = "it was removed after the backup, and is given nothing; remove it again";
                fleet.events.emit(Event::new("removed", why).node(&name));
            }
            Some(_) => {}
            None => {
                // Until now, a node of the backup could fetch a JWT of the generation that the restore began.
                let newest = if is_known(key) { fleet.store.signers().newest } else { LEGACY };
                let generation = revoked.generation.map(|generation| generation.max(newest));
                store.revoked.put(key, Revoked { generation, ..revoked.clone() }).await?;
            }
        }
        fleet.wakers.wake_all();
    }
    Ok(())
}

/// Admits the users of a backup once most of its keepers have been heard, since any one of them may have been away,
/// or removed, when a user was revoked.
async fn stop_waiting(
    fleet: &Fleet,
    is_taken_in: impl Fn(&NodeName) -> bool,
    most_heard_at: &mut Option<Instant>,
) -> Result<()> {
    let (store, nodes) = (&fleet.store, fleet.store.nodes.matching(|_, node| node.approved));
    let (heard, silent): (Vec<_>, Vec<_>) =
        fleet.store.signers().awaited.iter().filter(|name| nodes.contains_key(*name)).cloned().partition(&is_taken_in);
    if !silent.is_empty() && heard.len() <= silent.len() {
        return Ok(());
    }
    if most_heard_at.get_or_insert_with(Instant::now).elapsed() > GRACE || nodes.keys().all(is_taken_in) {
        let _alone = fleet.store.lock_fleet().await?;
        let signers =
            Signers { awaited: Default::default(), follows_rotation: false, ..(*fleet.store.signers()).clone() };
        store.signers.put(&CURRENT.into(), signers).await?;
        fleet.wakers.wake_all();
    }
    Ok(())
}
