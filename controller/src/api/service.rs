//! Carries the verbs over NATS.

use std::{collections::HashMap, sync::Arc};

use anyhow::{Result, anyhow};
use async_nats::{
    HeaderMap,
    service::{NATS_SERVICE_ERROR, NATS_SERVICE_ERROR_CODE, Request, Service, ServiceExt},
};
use futures::{FutureExt, StreamExt, future::BoxFuture};
use serde_json::Value;
use slipway_messages::{
    query::{Error, Refusal, read_request},
    sealed::MAX_MESSAGE,
    subject,
    values::{Name, first_line},
};
use tracing::warn;

use super::{
    Verb, agents, brokers, bundles, clusters, diagnosis, disks, events, leaving, nodes, rollouts, runs, snapshots,
    tokens, users,
};
use crate::{audit, broker::UserRole, controller::Controller, events::Event};

pub async fn listen(controller: &Arc<Controller>) -> Result<impl Future<Output = ()> + use<>> {
    let builder = controller.client.service_builder().description("Builds Kubernetes clusters on enrolled machines");
    // In a shared group, a controller that hangs would be given half of the requests.
    let builder = builder.queue_group(uuid::Uuid::new_v4());
    let service = builder.start("slipway", env!("CARGO_PKG_VERSION")).await.map_err(|error| anyhow!(error))?;
    let endpoints = [
        endpoint::<users::Create>(&service, controller).await?,
        endpoint::<users::List>(&service, controller).await?,
        endpoint::<users::Revoke>(&service, controller).await?,
        endpoint::<users::Audit>(&service, controller).await?,
        endpoint::<brokers::List>(&service, controller).await?,
        endpoint::<brokers::Announce>(&service, controller).await?,
        endpoint::<agents::List>(&service, controller).await?,
        endpoint::<agents::Upgrade>(&service, controller).await?,
        endpoint::<nodes::Names>(&service, controller).await?,
        endpoint::<tokens::Create>(&service, controller).await?,
        endpoint::<tokens::List>(&service, controller).await?,
        endpoint::<tokens::Revoke>(&service, controller).await?,
        endpoint::<nodes::List>(&service, controller).await?,
        endpoint::<nodes::Show>(&service, controller).await?,
        endpoint::<nodes::Label>(&service, controller).await?,
        endpoint::<nodes::Approve>(&service, controller).await?,
        endpoint::<disks::List>(&service, controller).await?,
        endpoint::<disks::Wipe>(&service, controller).await?,
        endpoint::<bundles::Import>(&service, controller).await?,
        endpoint::<bundles::List>(&service, controller).await?,
        endpoint::<leaving::Remove>(&service, controller).await?,
        endpoint::<leaving::Retain>(&service, controller).await?,
        endpoint::<clusters::Propose>(&service, controller).await?,
        endpoint::<clusters::Apply>(&service, controller).await?,
        endpoint::<clusters::List>(&service, controller).await?,
        endpoint::<clusters::Status>(&service, controller).await?,
        endpoint::<clusters::Kubeconfig>(&service, controller).await?,
        endpoint::<clusters::Delete>(&service, controller).await?,
        endpoint::<rollouts::Pause>(&service, controller).await?,
        endpoint::<rollouts::Resume>(&service, controller).await?,
        endpoint::<rollouts::Retry>(&service, controller).await?,
        endpoint::<rollouts::Maintain>(&service, controller).await?,
        endpoint::<rollouts::CancelMaintenance>(&service, controller).await?,
        endpoint::<rollouts::RotateKey>(&service, controller).await?,
        endpoint::<rollouts::Adopt>(&service, controller).await?,
        endpoint::<snapshots::Take>(&service, controller).await?,
        endpoint::<snapshots::List>(&service, controller).await?,
        endpoint::<snapshots::Remove>(&service, controller).await?,
        endpoint::<snapshots::Restore>(&service, controller).await?,
        endpoint::<diagnosis::Verify>(&service, controller).await?,
        endpoint::<diagnosis::Support>(&service, controller).await?,
        endpoint::<runs::Start>(&service, controller).await?,
        endpoint::<runs::Show>(&service, controller).await?,
        endpoint::<events::List>(&service, controller).await?,
    ];
    Ok(async move {
        futures::future::select_all(endpoints).await;
        drop(service);
    })
}

async fn endpoint<V: Verb>(service: &Service, controller: &Arc<Controller>) -> Result<BoxFuture<'static, ()>> {
    let builder =
        service.endpoint_builder().name(V::NAME).metadata(HashMap::from([("description".into(), V::ABOUT.into())]));
    let mut requests = builder.add(format!("slipway.api.*.{}", V::NAME)).await.map_err(|error| anyhow!(error))?;
    let controller = controller.clone();
    let serving = async move {
        while let Some(request) = requests.next().await {
            tokio::spawn(answer::<V>(controller.clone(), request));
        }
    };
    Ok(serving.boxed())
}

async fn answer<V: Verb>(controller: Arc<Controller>, request: Request) {
    let message = &request.message;
    // The broker lets a user publish only under that user's own name.
    let user = message.subject.split('.').nth(2).and_then(|user| user.parse::<Name>().ok());
    let Some(user) = user.filter(|user| {
        message.reply.as_ref().is_some_and(|reply| subject::is_in_inbox(reply, &subject::user_inbox(user)))
    }) else {
        return warn!("{}: dropped, since its reply subject is not in the user's inbox", message.subject);
    };
    if controller.lease.confirm().await.is_err() {
        return;
    }
    let (mut headers, result) = (HeaderMap::new(), handle::<V>(&controller, &user, &message.payload).await);
    let code = result.as_ref().map_or_else(|error| error.code, |_| 200);
    controller.metrics.requests.with_label_values(&[V::NAME, &code.to_string()]).inc();
    let body = result.unwrap_or_else(|error| {
        headers.insert(NATS_SERVICE_ERROR_CODE, error.code.to_string());
        headers.insert(
            NATS_SERVICE_ERROR,
            error.message.chars().take_while(|c| !c.is_control()).take(200).collect::<String>(),
        );
        serde_json::to_vec(&Refusal { error }).unwrap_or_default()
    });
    if let Err(error) = request.respond_with_headers(Ok(body.into()), headers).await {
        warn!("{}: cannot answer: {error}", message.subject);
    }
}

async fn handle<V: Verb>(controller: &Controller, user: &Name, body: &[u8]) -> Result<Vec<u8>, Error> {
    // The broker sees to this too, but one that was down may not have heard of a revocation yet.
    let role = controller.role_of(user).filter(|role| *role >= UserRole::needed_for(V::NAME));
    let role = role.ok_or_else(|| Error::new(403, format!("{user} may not use {}", V::NAME)))?;
    let request: V = read_request(body)?;
    let entry = request.audit().map(|what| audit::Entry::new(user, V::NAME, what));
    if let Some(entry) = &entry {
        controller.audit.store(entry).await.map_err(|error| Error::new(500, format!("nothing was done: {error:#}")))?;
    }
    let result = request.handle(controller, user).await.map_err(|failure| failure.0);
    if let Some(entry) = entry {
        let end = match &result {
            Ok(_) => "accepted".into(),
            Err(error) => format!("{} ({})", if error.code < 500 { "refused" } else { "failed" }, error.code),
        };
        controller.events.emit(Event::new(V::NAME, format!("{}: {end}", entry.request)).by(user));
        controller.changed.notify_one();
        let why =
            result.as_ref().err().map(|error| format!(": {:.300}", first_line(&error.message))).unwrap_or_default();
        let ended = audit::Entry { outcome: Some(end + &why), run: result.as_ref().ok().and_then(V::run_of), ..entry };
        if let Err(error) = controller.audit.store(&ended).await {
            warn!("{error:#}");
        }
    }
    let reply = match role {
        UserRole::Viewer => serde_json::to_value(&result?).and_then(|reply| serde_json::to_vec(&without_output(reply))),
        _ => serde_json::to_vec(&result?),
    };
    match reply {
        Ok(reply) if reply.len() <= MAX_MESSAGE => Ok(reply),
        _ => Err(Error::new(500, "the reply is larger than a message may be")),
    }
}

fn without_output(value: Value) -> Value {
    match value {
        Value::String(text) => first_line(&text).into(),
        Value::Array(items) => items.into_iter().map(without_output).collect(),
        Value::Object(fields) => fields.into_iter().map(|(name, value)| (name, without_output(value))).collect(),
        other => other,
    }
}
