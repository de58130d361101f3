//! Asks nodes how they are now, so that a plan does not rest on old facts.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_nats::RequestErrorKind;
use futures::{StreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use serde::de::DeserializeOwned;
use slipway_messages::{
    facts::Facts,
    query::{Checked, Finding},
    subject,
    values::NodeName,
};

use super::limits;
use crate::{
    controller::Controller,
    plan::{Observed, Presence},
    store::records::Reported,
};

const AT_ONCE: usize = 128;
/// A node that does not answer a ping in this time is planned from what it last reported.
const PING_PATIENCE: Duration = Duration::from_secs(4);
/// For one that is there, and may be busy.
const PATIENCE: Duration = Duration::from_secs(40);

pub struct Survey(BTreeMap<NodeName, Answers>);

struct Answers {
    facts: Option<(Facts, SignedDuration)>,
    drift: Vec<Finding>,
}

pub async fn survey(controller: &Controller, names: Vec<NodeName>) -> Survey {
    each(names, |name| async move {
        let (facts, drift) = tokio::join!(facts(controller, &name), drift(controller, &name));
        (name, Answers { facts, drift })
    })
    .await
}

pub async fn survey_facts(controller: &Controller, names: Vec<NodeName>) -> Survey {
    each(
        names,
        |name| async move { (name.clone(), Answers { facts: facts(controller, &name).await, drift: Vec::new() }) },
    )
    .await
}

pub async fn survey_drift(controller: &Controller, names: Vec<NodeName>) -> Survey {
    each(names, |name| async move { (name.clone(), Answers { facts: None, drift: drift(controller, &name).await }) })
        .await
}

async fn each<F: Future<Output = (NodeName, Answers)>>(names: Vec<NodeName>, ask: impl Fn(NodeName) -> F) -> Survey {
    Survey(stream::iter(names).map(ask).buffer_unordered(AT_ONCE).collect().await)
}

async fn facts(controller: &Controller, name: &NodeName) -> Option<(Facts, SignedDuration)> {
    // A refusal would read as facts that are all empty.
    let facts = query::<Facts>(controller, name, "facts", String::new())
        .await
        .filter(|facts| !facts.agent_version.is_empty())?;
    let skew = facts.clock.now.duration_since(Timestamp::now());
    Some((limits::facts(facts), skew))
}

async fn drift(controller: &Controller, name: &NodeName) -> Vec<Finding> {
    let checked = query::<Checked>(controller, name, "check", r#"{"check":"drift"}"#.into()).await;
    limits::findings(checked.into_iter().flat_map(|checked| checked.checks).flat_map(|check| check.faults).collect())
}

/// One of the questions that anyone may ask an agent.
pub async fn query<T: DeserializeOwned>(
    controller: &Controller,
    name: &NodeName,
    verb: &str,
    body: String,
) -> Option<T> {
    let ask = |verb, body: String, patience| {
        controller
            .client
            .send_request(subject::node(name, verb), super::request_to(name, body.into()).timeout(Some(patience)))
    };
    if let Err(error) = ask("ping", String::new(), PING_PATIENCE).await {
        // Just after a restart of the broker, agents are on their way back.
        if error.kind() == RequestErrorKind::NoResponders && controller.roster.presence(name) != Presence::Unknown {
            controller.roster.found_absent(name);
        }
        return None;
    }
    controller.roster.heard(name, controller);
    serde_json::from_slice(&ask(verb, body, PATIENCE).await.ok()?.payload).ok()
}

impl Survey {
    pub fn lay_over(self, mut observed: Observed) -> Observed {
        for (name, Answers { facts, drift }) in self.0 {
            let Some(node) = observed.nodes.get_mut(&name) else { continue };
            node.drift = drift;
            if let Some((facts, skew)) = facts {
                let never = || Reported {
                    progress: Default::default(),
                    routes: Default::default(),
                    agent: Default::default(),
                    facts: Facts::default(),
                    progressed_at: observed.now,
                };
                node.reported =
                    Some(Arc::new(Reported { facts, ..node.reported.as_deref().cloned().unwrap_or_else(never) }));
                node.clock_skew = Some(skew);
            }
        }
        observed
    }
}
