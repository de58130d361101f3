//! Asks nodes how they are now, so that a plan does not rest on old facts.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use serde::de::DeserializeOwned;
use slipway_messages::{
    facts::Facts,
    query::{Checked, Finding, Refusal},
    subject,
    values::NodeName,
};
use slipway_model::records::{Cluster, Reported};
use slipway_planner::{Observed, Presence};

use super::{
    Fleet, limits,
    requests::{NoAnswer, request},
};

const AT_ONCE: usize = 512;
/// A node that does not answer a ping in this time is planned from what it last reported.
const PING_PATIENCE: Duration = Duration::from_millis(3500);
const PING_AFTER: Duration = Duration::from_millis(500);
/// For one that is there, and may be busy.
const PATIENCE: Duration = Duration::from_secs(40);
const PATIENCE_WHEN_BUSY: Duration = Duration::from_secs(15);
const PAUSE_WHEN_BUSY: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Survey(BTreeMap<NodeName, Answers>);

#[derive(Clone)]
struct Answers {
    facts: Option<(Facts, SignedDuration)>,
    /// Unset if it was not asked, or has not said.
    drift: Option<Vec<Finding>>,
}

pub async fn survey(fleet: &Fleet, names: Vec<NodeName>) -> Survey {
    each(names, |name| async move {
        let (facts, drift) = tokio::join!(facts(fleet, &name), drift(fleet, &name));
        (name, Answers { facts, drift })
    })
    .await
}

pub async fn survey_facts(fleet: &Fleet, names: Vec<NodeName>) -> Survey {
    each(names, |name| async move { (name.clone(), Answers { facts: facts(fleet, &name).await, drift: None }) }).await
}

pub async fn survey_drift(fleet: &Fleet, names: Vec<NodeName>) -> Survey {
    each(names, |name| async move { (name.clone(), Answers { facts: None, drift: drift(fleet, &name).await }) }).await
}

async fn each<F: Future<Output = (NodeName, Answers)>>(names: Vec<NodeName>, ask: impl Fn(NodeName) -> F) -> Survey {
    Survey(stream::iter(names).map(ask).buffer_unordered(AT_ONCE).collect().await)
}

async fn facts(fleet: &Fleet, name: &NodeName) -> Option<(Facts, SignedDuration)> {
    // A refusal would read as facts that are all empty.
    let facts =
        query::<Facts>(fleet, name, "facts", String::new()).await.filter(|facts| !facts.agent_version.is_empty())?;
    let skew = facts.clock.now.duration_since(Timestamp::now());
    Some((limits::facts(facts), skew))
}

async fn drift(fleet: &Fleet, name: &NodeName) -> Option<Vec<Finding>> {
    let checked = query::<Checked>(fleet, name, "check", r#"{"check":"drift"}"#.into()).await?;
    Some(limits::findings(checked.checks.into_iter().flat_map(|check| check.faults).collect()))
}

/// One of the questions that anyone may ask an agent.
pub async fn query<T: DeserializeOwned>(fleet: &Fleet, name: &NodeName, verb: &str, body: String) -> Option<T> {
    let ask = |verb, body: String, patience| request(fleet, name, subject::node(name, verb), body.into(), patience);
    // Most answer at once, and need no ping.
    let gives_up = async {
        tokio::time::sleep(PING_AFTER).await;
        match ask("ping", String::new(), PING_PATIENCE).await {
            Ok(_) => std::future::pending().await,
            Err(why) => Err(why),
        }
    };
    // An agent answers only a few questions at once, and refuses the rest.
    let insists = async {
        let began = Instant::now();
        loop {
            let answer = ask(verb, body.clone(), PATIENCE.saturating_sub(began.elapsed())).await?;
            let is_busy = serde_json::from_slice(&answer.payload).is_ok_and(|Refusal { error }| error.code == 429);
            if !is_busy || began.elapsed() > PATIENCE_WHEN_BUSY {
                return Ok(answer);
            }
            tokio::time::sleep(PAUSE_WHEN_BUSY).await;
        }
    };
    let answer = tokio::select! {
        answer = insists => answer,
        none = gives_up => none,
    };
    match answer {
        Ok(answer) => {
            fleet.heard(name);
            serde_json::from_slice(&answer.payload).ok()
        }
        // Just after a restart of the broker, agents are on their way back.
        Err(NoAnswer::Absent) if fleet.roster.presence(name) != Presence::Unknown => {
            fleet.found_absent(name);
            None
        }
        Err(_) => None,
    }
}

impl Survey {
    pub fn and(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    pub fn has_facts_of(&self, name: &NodeName) -> bool {
        self.0.get(name).is_some_and(|answers| answers.facts.is_some())
    }

    pub fn has_all_of(&self, name: &NodeName) -> bool {
        self.0.get(name).is_some_and(|answers| answers.facts.is_some() && answers.drift.is_some())
    }

    /// The members that have not said what their drift is, and would otherwise pass for having none.
    pub fn uncompared(&self, cluster: &Cluster, observed: &Observed) -> Vec<NodeName> {
        let has_drift_to_tell = |name: &&NodeName| {
            let progress = observed.nodes.get(*name).and_then(|node| node.progress());
            cluster.members.get(*name).is_some_and(|member| member.leaving.is_none())
                && progress.is_some_and(|progress| progress.is_complete())
        };
        let silent = self.0.iter().filter(|(_, answers)| answers.drift.is_none()).map(|(name, _)| name);
        silent.filter(has_drift_to_tell).cloned().collect()
    }

    pub fn lay_over(&self, mut observed: Observed) -> Observed {
        for (name, answers) in &self.0 {
            let Answers { facts, drift } = answers.clone();
            let Some(node) = observed.nodes.get_mut(name) else { continue };
            node.drift = drift.unwrap_or_default();
            if let Some((facts, skew)) = facts {
                let never = || Reported::only(Facts::default(), observed.now);
                node.reported =
                    Some(Arc::new(Reported { facts, ..node.reported.as_deref().cloned().unwrap_or_else(never) }));
                node.clock_skew = Some(skew);
            }
        }
        observed
    }
}
