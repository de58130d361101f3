//! Carries the verbs over NATS.

use std::{collections::HashMap, sync::Arc};

use anyhow::{Context, Result, anyhow};
use async_nats::{
    Client, HeaderMap, Message,
    service::{NATS_SERVICE_ERROR, NATS_SERVICE_ERROR_CODE, Request, Service, ServiceExt},
};
use futures::{FutureExt, StreamExt, future::BoxFuture};
use slipway_messages::{
    query::{Error, Refusal},
    sealed::MAX_MESSAGE,
    subject,
    values::Name,
};
use slipway_model::api::PART_HEADER;
use tracing::warn;

use super::{
    Api,
    verbs::{Entry, VERBS},
};

pub async fn listen(api: &Arc<Api>, client: &Client) -> Result<impl Future<Output = ()> + use<>> {
    let builder = client.service_builder().description("Builds Kubernetes clusters on enrolled machines");
    // In a shared group, a controller that hangs would be given half of the requests.
    let builder = builder.queue_group(uuid::Uuid::new_v4());
    let service = builder.start("slipway", env!("CARGO_PKG_VERSION")).await.map_err(|error| anyhow!(error))?;
    let mut endpoints = Vec::new();
    for verb in VERBS {
        endpoints.push(endpoint(verb, &service, api, client).await?);
    }
    Ok(async move {
        futures::future::select_all(endpoints).await;
        drop(service);
    })
}

async fn endpoint(
    verb: &'static Entry,
    service: &Service,
    api: &Arc<Api>,
    client: &Client,
) -> Result<BoxFuture<'static, ()>> {
    let builder =
        service.endpoint_builder().name(verb.name).metadata(HashMap::from([("description".into(), verb.about.into())]));
    let mut requests = builder.add(format!("slipway.api.*.{}", verb.name)).await.map_err(|error| anyhow!(error))?;
    let (api, client) = (api.clone(), client.clone());
    let serving = async move {
        while let Some(request) = requests.next().await {
            tokio::spawn(answer(verb, api.clone(), client.clone(), request));
        }
    };
    Ok(serving.boxed())
}

async fn answer(verb: &Entry, api: Arc<Api>, client: Client, request: Request) {
    let message = &request.message;
    let Some(user) = asker(message) else {
        return warn!("{}: dropped, since its reply subject is not in the user's inbox", message.subject);
    };
    if api.store.lease.confirm().await.is_err() {
        return;
    }
    let result = (verb.call)(api, user, message.payload.to_vec()).await;
    if let Err(error) = respond(&client, &request, result).await {
        warn!("{}: cannot answer: {error}", message.subject);
    }
}

/// A reply that is larger than a message may be goes in parts.
async fn respond(client: &Client, request: &Request, result: Result<Vec<u8>, Error>) -> Result<()> {
    let (headers, body) = result.map_or_else(refusal, |body| (HeaderMap::new(), body));
    let count = body.len().div_ceil(MAX_MESSAGE);
    if count <= 1 {
        return Ok(request.respond_with_headers(Ok(body.into()), headers).await?);
    }
    let reply = request.message.reply.clone().context("it has no reply subject")?;
    for (part, number) in body.chunks(MAX_MESSAGE).zip(1..) {
        let mut headers = HeaderMap::new();
        headers.insert(PART_HEADER, format!("{number}/{count}"));
        client.publish_with_headers(reply.clone(), headers, part.to_vec().into()).await?;
        // Other users' replies go between the parts.
        client.flush().await?;
    }
    Ok(())
}

fn asker(message: &Message) -> Option<Name> {
    // The broker lets a user publish only under that user's own name.
    let user = message.subject.split('.').nth(2)?.parse().ok()?;
    subject::is_in_inbox(message.reply.as_ref()?, &subject::user_inbox(&user)).then_some(user)
}

fn refusal(error: Error) -> (HeaderMap, Vec<u8>) {
    let mut headers = HeaderMap::new();
    headers.insert(NATS_SERVICE_ERROR_CODE, error.code.to_string());
    headers.insert(
        NATS_SERVICE_ERROR,
        error.message.chars().take_while(|c| !c.is_control()).take(200).collect::<String>(),
    );
    (headers, serde_json::to_vec(&Refusal { error }).unwrap_or_default())
}

/// Answers every request with the reason why the controller does nothing.
pub async fn refuse_all(client: &Client, why: impl Fn() -> String) -> Result<()> {
    let mut requests = client.subscribe("slipway.api.*.*").await?;
    while let Some(message) = requests.next().await {
        if let Some(reply) = asker(&message).and(message.reply) {
            let (headers, body) = refusal(Error::new(503, why()));
            client.publish_with_headers(reply, headers, body.into()).await?;
        }
    }
    Ok(())
}
