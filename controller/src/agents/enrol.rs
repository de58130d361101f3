//! Gives a machine that holds a join token a name and credentials.

use std::{collections::HashMap, sync::Arc, time::Instant};

use anyhow::{Context, Result, ensure};
use async_nats::{Message, Subscriber};
use futures::StreamExt;
use jiff::Timestamp;
use slipway_messages::{
    credentials::Credentials,
    enrolment::{Enrol, EnrolReply},
    sealed::Channel,
    subject,
    values::Name,
};
use slipway_model::{
    events::Event,
    records::{Node, Token},
};
use tokio::sync::mpsc;
use tracing::warn;

use super::Boxed;
use crate::fleet::{Fleet, credentials};

/// More from one token are dropped, and their senders ask again.
const MAX_IN_HAND: usize = 256;

pub async fn serve(fleet: &Arc<Fleet>, mut messages: Subscriber) {
    // Each task holds a clone of its token's counter.
    let mut in_hand: HashMap<String, Arc<()>> = HashMap::new();
    let mut warned: Option<Instant> = None;
    let (failed, mut failures) = mpsc::channel(1);
    loop {
        let message = tokio::select! {
            message = messages.next() => message,
            Some(failure) = failures.recv() => {
                if warned.is_none_or(|at| at.elapsed().as_secs() > 0) {
                    warn!("{failure}");
                    warned = Some(Instant::now());
                }
                continue;
            }
        };
        let Some(message) = message else { return };
        in_hand.retain(|_, counter| Arc::strong_count(counter) > 1);
        let counter = in_hand.entry(message.subject.to_string()).or_default().clone();
        if Arc::strong_count(&counter) <= MAX_IN_HAND && fleet.store.lease.is_held() {
            let (fleet, failed) = (fleet.clone(), failed.clone());
            tokio::spawn(async move {
                if let Err(error) = handle(&fleet, &message).await {
                    failed.try_send(format!("{}: {error:#}", message.subject)).ok();
                }
                drop(counter);
            });
        }
    }
}

async fn handle(fleet: &Fleet, message: &Message) -> Result<()> {
    let token: Name = subject::verb_of(&message.subject).parse().map_err(anyhow::Error::msg)?;
    let request: Enrol = serde_json::from_slice(&message.payload).ok().context("not a request to enrol")?;
    ensure!(request.is_signed(&token), "not signed by the key that it names");
    let channel = Channel::new(&fleet.keys.curve_key()?, &request.curve_key).map_err(anyhow::Error::msg)?;
    let asker = Boxed::new(&fleet.client, message, channel.into(), &subject::token_inbox(&token))?;
    asker.answer(&decide(fleet, &token, &request).await?).await
}

async fn decide(fleet: &Fleet, id: &Name, request: &Enrol) -> Result<EnrolReply> {
    let _alone = fleet.store.lock_fleet().await?;
    let (store, Enrol { name, public_key, curve_key, .. }) = (&fleet.store, request);
    let refuse = |reason: String| Ok(EnrolReply::Refused { reason });
    let generation = fleet.store.signers().newest;
    let enrolled = |approved| {
        let Credentials { jwt, issuer } = credentials::issue(fleet, name, public_key)?;
        Ok(EnrolReply::Enrolled { jwt, issuer, approved })
    };
    let another = "help: make another with `slipway token create`";

    if store.revoked.get(public_key).is_some() {
        return Ok(EnrolReply::Revoked);
    }
    match store.nodes.get(name) {
        Some(known) if known.public_key == *public_key && known.curve_key == *curve_key => {
            store.nodes.put(name, Node { generation, ..(*known).clone() }).await?;
            return enrolled(known.approved);
        }
        Some(_) => {
            return refuse(format!(
                "the name {name} is taken\nhelp: pass --name, or free it with `slipway node remove {name}`"
            ));
        }
        None => {}
    }
    if fleet.roster.has_seen_key(public_key)
        && let Some(other) = store.nodes.matching(|_, node| node.public_key == *public_key).keys().next()
    {
        return refuse(format!(
            "this machine's key is enrolled as {other}\nhelp: to rename it, `slipway node remove {other}`; on a clone, remove the agent's directory; before cloning, run `slipway-agent seal`"
        ));
    }
    let token = store.tokens.get(id).filter(|token| !token.author.iter().any(|author| fleet.store.is_disowned(author)));
    let Some(token) = token else { return refuse(format!("the join token was revoked\n{another}")) };
    if Timestamp::now() >= token.expires {
        return refuse(format!("the join token expired at {:.0}\n{another}", token.expires));
    }
    let clusters = store.clusters.all();
    let ordered = clusters.values().find_map(|cluster| cluster.provisioned.machines.get(name));
    match (token.machine, ordered) {
        (None, None) => {}
        (Some(id), Some(vm)) if vm.order.id == id && vm.is_wanted() => {}
        (Some(_), _) => {
            return refuse("the join token is for a machine of another name, or for one that is gone".into());
        }
        (None, Some(_)) => return refuse(format!("the name {name} is kept for a machine that Slipway makes")),
    }
    if token.last_user.as_ref() != Some(public_key) {
        if token.used >= token.uses {
            return refuse(format!("the join token is used up ({0} of {0} uses)\n{another}", token.uses));
        }
        store
            .tokens
            .put(id, Token { used: token.used + 1, last_user: Some(public_key.clone()), ..(*token).clone() })
            .await?;
    }

    // A report may have been on its way while an earlier node of this name was removed.
    store.reports.remove(name).await?;
    let node = Node {
        public_key: public_key.clone(),
        curve_key: curve_key.clone(),
        labels: token.labels.clone(),
        enrolled_at: Timestamp::now(),
        approved: !token.requires_approval,
        machine: token.machine,
        generation,
        legacy: false,
    };
    fleet.roster.note_key(public_key);
    store.nodes.put(name, node).await?;
    fleet.node_changed(name);
    fleet.events.emit(Event::new("enrolled", format!("enrolled with token {id}")).node(name));
    enrolled(!token.requires_approval)
}
