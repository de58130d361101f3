//! Answers what only the controller may ask, in boxed messages.

use std::{
    io::{Read, Seek, SeekFrom},
    sync::Arc,
};

use anyhow::{Context as _, Result};
use async_nats::Message;
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Serialize, de::DeserializeOwned};
use slipway_messages::{
    etcd::{SNAPSHOT_PART, SnapshotRequest},
    link::verb,
    subject,
    values::Mode,
};

use super::{off_thread, stored::ASSIGNMENT};
use crate::{commands::Context, link::revocations, service::Agent};

pub async fn answer(agent: Arc<Agent>, message: Message) {
    match subject::verb_of(&message.subject) {
        verb::ETCD => with(&agent, message, |context, request| context.host.ask_etcd(request)).await,
        verb::NETWORK_TRIAL => {
            with(&agent, message, |context, trial| crate::probes::trial::run(&context.host, &trial)).await
        }
        verb::SNAPSHOT => with(&agent, message, snapshot_part).await,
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

/// The snapshot stays on the disk only until its last part has been asked for.
fn snapshot_part(context: &Context, SnapshotRequest { offset }: SnapshotRequest) -> Result<String> {
    let (host, path) = (&context.host, context.journal.directory().join("snapshot.db"));
    if offset == 0 {
        host.write_with(&path, Mode::PRIVATE, |file| host.save_etcd_snapshot(file))?;
    }
    let (mut file, mut part) = (host.reader(&path)?.context("the snapshot is gone")?, Vec::new());
    file.seek(SeekFrom::Start(offset))?;
    if (file.take(SNAPSHOT_PART).read_to_end(&mut part)? as u64) < SNAPSHOT_PART {
        host.remove(path)?;
    }
    Ok(BASE64_STANDARD.encode(part))
}
