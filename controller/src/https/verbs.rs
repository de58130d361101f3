//! Carries the verbs over HTTP. A token travels only in a header, so no other site can make a browser send it.

use std::sync::Arc;

use axum::{
    Router,
    body::Body,
    extract::{FromRequestParts, Path, Query, State, rejection::QueryRejection},
    http::{StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use slipway_messages::{
    query::{Error, Refusal, read_request},
    sealed::MAX_MESSAGE,
    values::{Name, Secret},
};
use slipway_model::{
    api::{Verb, addons},
    records::BearerUse,
};

use super::openapi;
use crate::api::{Api, VERBS, sessions};

type Shared = State<Arc<Api>>;
type Answer = Result<Response, Refused>;

pub fn routes() -> Router<Arc<Api>> {
    Router::new()
        .route("/openapi.json", get(async || reply(StatusCode::OK, openapi::DOCUMENT.as_bytes().to_vec())))
        .route("/session", post(sign_in).get(session))
        .route("/admin/setup/check", post(check))
        .route("/admin/setup/run-all", post(run_all))
        .route("/admin/setup/{component}/run", post(run))
        .route("/{verb}", post(verb))
        .method_not_allowed_fallback(async || Refused(Error::new(405, "verbs take POST; see /api/v1/openapi.json")))
        .fallback(async || no_such_route())
}

fn no_such_route() -> Refused {
    Refused(Error::new(404, "there is no such route; see /api/v1/openapi.json"))
}

struct Refused(Error);

impl From<Error> for Refused {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Refused {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.0.code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let challenge = (status == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        (challenge, reply(status, json!(Refusal { error: self.0 }).to_string().into())).into_response()
    }
}

fn reply(status: StatusCode, json: Vec<u8>) -> Response {
    (status, [(header::CONTENT_TYPE, "application/json"), (header::CACHE_CONTROL, "no-store")], json).into_response()
}

/// Known before the body is read.
struct Caller {
    token: Name,
    user: Name,
}

impl FromRequestParts<Arc<Api>> for Caller {
    type Rejection = Refused;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, Refused> {
        let given = parts.headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let token = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim());
        match token.and_then(|token| sessions::recognize(api, token)) {
            Some((token, own)) if own.purpose != BearerUse::Link => Ok(Self { token, user: own.user.clone() }),
            _ => Err(Error::new(401, "give a valid bearer token\nhelp: `slipway api-token create` makes one").into()),
        }
    }
}

async fn read(body: Body, limit: usize) -> Result<Vec<u8>, Error> {
    // Somewhat more is read, since a client that is cut off while it sends never sees why.
    match tokio::time::timeout(std::time::Duration::from_secs(30), axum::body::to_bytes(body, limit * 4)).await {
        Ok(Ok(bytes)) if bytes.len() <= limit => Ok(bytes.into()),
        Ok(_) => Err(Error::new(413, format!("the body passes the limit of {} KiB", limit >> 10))),
        Err(_) => Err(Error::new(408, "the body did not come within 30 s")),
    }
}

async fn call(api: Arc<Api>, caller: Caller, verb: &str, body: Vec<u8>, status: StatusCode) -> Answer {
    let verb = VERBS.iter().find(|entry| entry.name == verb && entry.over_http).ok_or_else(no_such_route)?;
    api.store.lease.confirm().await.map_err(|_| Error::new(503, "this controller is not the active one"))?;
    // On a task of its own, so that a client that hangs up cannot stop it halfway.
    let answer = tokio::spawn((verb.call)(api, caller.user, body)).await;
    Ok(reply(status, answer.map_err(|_| Error::new(500, "the controller has failed; see its log"))??))
}

async fn verb(State(api): Shared, caller: Caller, Path(verb): Path<String>, body: Body) -> Answer {
    call(api, caller, &verb, read(body, MAX_MESSAGE).await?, StatusCode::OK).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Which {
    cluster: Option<Name>,
}

type Parameters = Result<Query<Which>, QueryRejection>;

/// A setup route is a verb with some of its fields given.
async fn with_fields(query: Parameters, body: Body, given: Option<(&str, Value)>) -> Result<Vec<u8>, Error> {
    let Query(Which { cluster }) = query.map_err(|error| Error::new(400, error.body_text()))?;
    let mut fields: Map<String, Value> = read_request(&read(body, MAX_MESSAGE).await?)?;
    for (name, value) in given.into_iter().chain(cluster.map(|name| ("cluster", json!(name)))) {
        if fields.insert(name.into(), value.clone()).is_some_and(|other| other != value) {
            return Err(Error::new(400, format!("the address and the body differ in `{name}`")));
        }
    }
    Ok(Value::Object(fields).to_string().into())
}

async fn check(State(api): Shared, caller: Caller, query: Parameters, body: Body) -> Answer {
    call(api, caller, addons::Check::NAME, with_fields(query, body, None).await?, StatusCode::OK).await
}

async fn run_all(State(api): Shared, caller: Caller, query: Parameters, body: Body) -> Answer {
    let body = with_fields(query, body, Some(("all", true.into()))).await?;
    call(api, caller, addons::Install::NAME, body, StatusCode::ACCEPTED).await
}

async fn run(State(api): Shared, caller: Caller, Path(name): Path<String>, query: Parameters, body: Body) -> Answer {
    let body = with_fields(query, body, Some(("addons", json!([{"name": name}])))).await?;
    call(api, caller, addons::Install::NAME, body, StatusCode::ACCEPTED).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Code {
    code: Secret,
}

async fn sign_in(State(api): Shared, body: Body) -> Answer {
    let Code { code } = read_request(&read(body, 1 << 10).await?)?;
    let redeemed =
        tokio::spawn(async move { sessions::redeem(&api, code.expose()).await.map_err(|failure| failure.0) });
    let session = redeemed.await.map_err(|_| Error::new(500, "the controller has failed; see its log"))??;
    let session = session.ok_or_else(|| Error::new(401, "this link has been used, or is over five minutes old"))?;
    Ok(reply(StatusCode::OK, json!(session).to_string().into()))
}

async fn session(State(api): Shared, Caller { token, user }: Caller) -> Response {
    reply(StatusCode::OK, json!({"id": token, "role": api.store.role_of(&user), "user": user}).to_string().into())
}
