//! Asks nodes how they are now, so that a plan does not rest on old facts.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use serde::de::DeserializeOwned;
use slipway_messages::{
    facts::Facts,
    query::{Checked, Finding},
    subject,
    values::NodeName,
};
use slipway_model::records::Reported;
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

#[derive(Default)]
pub struct Survey(BTreeMap<NodeName, Answers>);

#[derive(Clone)]
struct Answers {
    facts: Option<(Facts, SignedDuration)>,
    drift: Vec<Finding>,
}

pub async fn survey(fleet: &Fleet, names: Vec<NodeName>) -> Survey {
    each(names, |name| async move {
        let (facts, drift) = tokio::join!(facts(fleet, &name), drift(fleet, &name));
        (name, Answers { facts, drift })
    })
    .await
}

pub async fn survey_facts(fleet: &Fleet, names: Vec<NodeName>) -> Survey {
    each(names, |name| async move { (name.clone(), Answers { facts: facts(fleet, &name).await, drift: Vec::new() }) })
        .await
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

async fn drift(fleet: &Fleet, name: &NodeName) -> Vec<Finding> {
    let checked = query::<Checked>(fleet, name, "check", r#"{"check":"drift"}"#.into()).await;
    limits::findings(checked.into_iter().flat_map(|checked| checked.checks).flat_map(|check| check.faults).collect())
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
    let answer = tokio::select! {
        answer = ask(verb, body, PATIENCE) => answer,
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

    pub fn lay_over(&self, mut observed: Observed) -> Observed {
        for (name, answers) in &self.0 {
            let Answers { facts, drift } = answers.clone();
            let Some(node) = observed.nodes.get_mut(name) else { continue };
            node.drift = drift;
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
