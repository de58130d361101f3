//! Every verb, and what happens to a request whichever way it came: its role is checked, and it is audited.

use std::sync::Arc;

use futures::{FutureExt, future::BoxFuture};
use schemars::{Schema, SchemaGenerator};
use serde_json::Value;
use slipway_messages::{
    query::{Error, read_request},
    values::{Name, first_line, shorten},
};
use slipway_model::{api::abridge, audit, events::Event, role::UserRole};
use tracing::warn;

use super::{Api, Handle, admission};

const MAX_REFUSAL: usize = 32 << 10;
const MAX_FAULTS: usize = 200;

type Answer = BoxFuture<'static, Result<Vec<u8>, Error>>;

pub struct Entry {
    pub name: &'static str,
    pub about: &'static str,
    pub role: UserRole,
    pub over_http: bool,
    /// From a user and a body in JSON, to the reply in JSON.
    pub call: fn(Arc<Api>, Name, Vec<u8>) -> Answer,
    pub request: fn(&mut SchemaGenerator) -> Schema,
    pub reply: fn(&mut SchemaGenerator) -> Schema,
}

pub static VERBS: &[Entry] = &slipway_model::for_each_verb!(entry);

const fn entry<V: Handle>() -> Entry {
    Entry {
        name: V::NAME,
        about: V::ABOUT,
        role: V::ROLE,
        over_http: V::OVER_HTTP,
        call: |api, user, body| call::<V>(api, user, body).boxed(),
        request: SchemaGenerator::subschema_for::<V>,
        reply: SchemaGenerator::subschema_for::<V::Reply>,
    }
}

async fn call<V: Handle>(api: Arc<Api>, user: Name, body: Vec<u8>) -> Result<Vec<u8>, Error> {
    let result = handle::<V>(&api, &user, &body).await.map_err(fit);
    let code = result.as_ref().map_or_else(|error| error.code, |_| 200);
    api.metrics.requests.with_label_values(&[V::NAME, &code.to_string()]).inc();
    result
}

async fn handle<V: Handle>(api: &Api, user: &Name, body: &[u8]) -> Result<Vec<u8>, Error> {
    // Over NATS the broker sees to this too, but one that was down may not have heard of a revocation yet.
    let role = api.store.role_of(user).filter(|role| V::is_open_to(*role));
    let role = role.ok_or_else(|| Error::new(403, format!("{user} may not use {}", V::NAME)))?;
    let _in_hand = api.admission.admit(user)?;
    let request: V = read_request(body)?;
    let entry = request.audit().map(|what| audit::Entry::new(user, V::NAME, what));
    if let Some(entry) = &entry {
        admission::ensure_room(api, V::ON_A_FULL_DISK).await?;
        let stored = api.audit.requests.store(entry).await.map_err(|error| api.disk.explain(error));
        stored.map_err(|error| Error::new(500, format!("nothing was done: {error:#}")))?;
    }
    let result = request.handle(api, user).await.map_err(|failure| failure.0);
    if let Some(entry) = entry {
        let end = match &result {
            Ok(_) => "accepted".into(),
            Err(error) => format!("{} ({})", if error.code < 500 { "refused" } else { "failed" }, error.code),
        };
        let is_refused = result.as_ref().is_err_and(|error| error.code < 500);
        if !is_refused || api.admission.may_tell_of_refusal(user) {
            api.fleet.events.emit(Event::new(V::NAME, format!("{}: {end}", shorten(&entry.request, 900))).by(user));
        }
        let why = result
            .as_ref()
            .err()
            .map(|error| format!(": {}", shorten(first_line(&error.message), 300)))
            .unwrap_or_default();
        let ended = audit::Entry { outcome: Some(end + &why), run: result.as_ref().ok().and_then(V::run_of), ..entry };
        let log = if is_refused || role == UserRole::Viewer { &api.audit.requests } else { &api.audit.trail };
        if let Err(error) = log.store(&ended).await {
            warn!("{error:#}");
        }
    }
    let reply = match role {
        UserRole::Viewer if V::QUOTES_PROGRAMS => {
            serde_json::to_value(&result?).and_then(|reply| serde_json::to_vec(&without_output(reply)))
        }
        _ => serde_json::to_vec(&result?),
    };
    reply.map_err(|error| Error::new(500, format!("the reply cannot be written: {error}")))
}

/// A refusal can quote the request, and must fit in a message all the same.
fn fit(mut error: Error) -> Error {
    error.message = shorten(&error.message, MAX_REFUSAL);
    error.faults.truncate(MAX_FAULTS);
    for fault in &mut error.faults {
        for text in [&mut fault.field, &mut fault.cause] {
            *text = abridge(std::mem::take(text));
        }
    }
    error
}

pub(super) fn without_output(value: Value) -> Value {
    match value {
        Value::String(text) => first_line(&text).into(),
        Value::Array(items) => items.into_iter().map(without_output).collect(),
        Value::Object(fields) => fields.into_iter().map(|(name, value)| (name, without_output(value))).collect(),
        other => other,
    }
}
