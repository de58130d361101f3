//! Answers what only the controller may ask, in boxed messages.

use std::sync::Arc;

use anyhow::Result;
use async_nats::Message;
use serde::{Serialize, de::DeserializeOwned};
use slipway_messages::{link::verb, subject};

use super::{off_thread, stored::ASSIGNMENT};
use crate::{
    commands::{Context, repair, snapshot},
    link::revocations,
    service::Agent,
};

pub async fn answer(agent: Arc<Agent>, message: Message) {
    match subject::verb_of(&message.subject) {
        verb::ETCD => with(&agent, message, |context, request| context.host.ask_etcd(request)).await,
        verb::DEFRAGMENT => with(&agent, message, |context, ()| context.host.defragment_etcd()).await,
        verb::NETWORK_TRIAL => {
            with(&agent, message, |context, trial| crate::probes::trial::run(&context.host, &trial)).await
        }
        verb::REPAIR => with(&agent, message, repair::try_remedy).await,
        verb::INSPECT => with(&agent, message, crate::inspection::inspect).await,
        verb::SNAPSHOT => with(&agent, message, snapshot::part).await,
        verb::PROVE_SNAPSHOT => with(&agent, message, snapshot::prove).await,
        verb::RECALL_REVOCATIONS => with(&agent, message, |context, ()| Ok(revocations::kept(&context.journal))).await,
        verb::KEEP_REVOCATIONS => {
            with(&agent, message, |context, given: Option<_>| revocations::keep(&context.journal, given.as_ref()))
                .await;
            let digest = revocations::kept(&agent.context.journal).map(|kept| kept.digest);
            agent.reporter.update(|report| report.agent.revocations = digest);
        }
        _ => with(&agent, message, |context, ()| context.journal.get::<serde_json::Value>(ASSIGNMENT)).await,
    }
}

async fn with<Q: DeserializeOwned + Send + 'static, A: Serialize + Send + 'static>(
    agent: &Arc<Agent>,
    message: Message,
    work: fn(&Context, Q) -> Result<A>,
) {
    let reply = message.reply.clone().filter(|reply| subject::is_in_inbox(reply, subject::CONTROLLER_INBOX));
    let (Some(reply), Ok(request)) = (reply, agent.uplink.open_message(&message)) else { return };
    let answer = off_thread(agent, move |context| work(context, request)).await.map_err(|error| format!("{error:#}"));
    agent.uplink.answer(reply, &answer).await;
}
