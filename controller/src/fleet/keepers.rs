//! Has a few nodes keep the newest revocations, and takes them back after a restore.
//!
//! A backup knows nothing of what was revoked after it, and the nodes are all that outlives a lost controller. The
//! list is sealed, so a node can withhold it and cannot add to it.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use anyhow::{Result, anyhow};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::future::join_all;
use slipway_messages::{
    credentials::SealedRevocations,
    link::verb,
    sealed::Channel,
    values::{NodeName, digest},
};
use tracing::warn;

use crate::{
    broker::signers::Signers,
    controller::Controller,
    events::Event,
    plan::Presence,
    store::{
        CURRENT,
        records::{Node, Revoked},
    },
};

const KEEPERS: usize = 5;
/// Of nodes, and as many of users, so that no number of the one pushes out the other.
const MAX_KEPT: usize = 1000;
const INTERVAL: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(5);
/// What the list is sealed for, in the place of a subject.
const PURPOSE: &str = "revocations";

/// By public key.
type Revocations = BTreeMap<String, Revoked>;

pub async fn run(controller: &Controller) {
    loop {
        if let Err(error) = round(controller).await {
            warn!("cannot exchange revocations with the nodes: {error:#}");
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

async fn round(controller: &Controller) -> Result<()> {
    let (store, is_online) =
        (&controller.store, |name: &NodeName| controller.roster.presence(name) == Presence::Online);
    let mut keepers = store.reports.matching(|_, reported| reported.agent.revocations.is_some());
    keepers.retain(|name, _| is_online(name));
    let known = digest(&newest(controller));
    let is_current = |name: &NodeName| keepers[name].agent.revocations.as_ref() == Some(&known);

    let recalls = keepers.keys().filter(|name| !is_current(name)).map(|name| recall(controller, name));
    let recalled: BTreeMap<_, _> = join_all(recalls).await.into_iter().flatten().collect();
    for revocations in recalled.values() {
        take_in(controller, revocations).await?;
    }
    stop_waiting(controller, !recalled.is_empty() || keepers.keys().any(is_current)).await?;

    // Only a node whose list has been taken in may be given another.
    let mut updates = Vec::new();
    for (place, name) in keepers.keys().enumerate() {
        let stays = place < KEEPERS;
        if recalled.contains_key(name) || (!stays && is_current(name)) {
            updates.push((name.clone(), stays));
        }
    }
    if keepers.len() < KEEPERS && controller.signers().awaited.is_empty() {
        let able = store.reports.matching(|_, own| own.agent.issuer.is_some() && own.agent.revocations.is_none());
        let is_fit = |name: &NodeName| is_online(name) && store.nodes.get(name).is_some_and(|node| node.approved);
        updates.extend(able.into_keys().filter(is_fit).take(KEEPERS - keepers.len()).map(|name| (name, true)));
    }
    if !updates.is_empty() {
        let sealed = seal(controller)?;
        join_all(updates.iter().map(|(name, stays)| give(controller, name, stays.then_some(&sealed)))).await;
    }
    Ok(())
}

/// Join tokens do not come back with a backup.
fn newest(controller: &Controller) -> Revocations {
    let mut all = Vec::from_iter(controller.store.revoked.matching(|_, revoked| revoked.expires.is_none()));
    all.sort_by_key(|(_, revoked)| Reverse(revoked.at));
    let of = |is_node| all.iter().filter(move |(_, revoked)| revoked.generation.is_some() == is_node).take(MAX_KEPT);
    of(true).chain(of(false)).map(|(key, revoked)| (key.clone(), (**revoked).clone())).collect()
}

fn with_itself(controller: &Controller) -> Result<Channel> {
    let key = controller.keys.curve_key()?;
    Channel::new(&key, &key.public_key()).map_err(|error| anyhow!(error))
}

fn seal(controller: &Controller) -> Result<SealedRevocations> {
    let revocations = newest(controller);
    let sealed = BASE64_STANDARD.encode(with_itself(controller)?.seal(PURPOSE, &revocations));
    Ok(SealedRevocations { digest: digest(&revocations), sealed })
}

/// None if it does not answer with a list of this controller's.
async fn recall<'a>(controller: &Controller, name: &'a NodeName) -> Option<(&'a NodeName, Revocations)> {
    let kept: SealedRevocations = super::ask(controller, name, verb::RECALL_REVOCATIONS, &(), PATIENCE).await.ok()?;
    let sealed = BASE64_STANDARD.decode(kept.sealed).ok()?;
    Some((name, with_itself(controller).ok()?.open(PURPOSE, &sealed).ok()?))
}

/// One that does not take it is asked again in the next round.
async fn give(controller: &Controller, name: &NodeName, revocations: Option<&SealedRevocations>) {
    super::ask::<()>(controller, name, verb::KEEP_REVOCATIONS, &revocations, PATIENCE).await.ok();
}

async fn take_in(controller: &Controller, revocations: &Revocations) -> Result<()> {
    let store = &controller.store;
    for (key, revoked) in revocations.iter().filter(|(key, _)| store.revoked.get(key).is_none()) {
        let _alone = controller.decide().await?;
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
                controller.events.emit(Event::new("removed", why).node(&name));
            }
            Some(_) => {}
            None => store.revoked.put(key, revoked.clone()).await?,
        }
        controller.changed.notify_one();
    }
    Ok(())
}

/// Admits the users of a backup once a keeper has spoken, or none is left to.
async fn stop_waiting(controller: &Controller, has_heard: bool) -> Result<()> {
    let awaited = &controller.signers().awaited;
    if !awaited.is_empty() && (has_heard || awaited.iter().all(|name| controller.store.nodes.get(name).is_none())) {
        let _alone = controller.decide().await?;
        let signers = Signers { awaited: Default::default(), ..(*controller.signers()).clone() };
        controller.store.signers.put(&CURRENT.into(), signers).await?;
        controller.changed.notify_one();
    }
    Ok(())
}
