//! Every verb, and what happens to a request whichever way it came: its role is checked, and it is audited.

use std::sync::Arc;

use futures::{FutureExt, future::BoxFuture};
use schemars::{Schema, SchemaGenerator};
use serde_json::Value;
use slipway_messages::{
    query::{Error, read_request},
    sealed::MAX_MESSAGE,
    values::{Name, first_line},
};
use tracing::warn;

use super::{
    Verb, abridge, addons, admission, agents, brokers, bundles, clusters, diagnosis, disks, events, kept_etcd, leaving,
    nodes, registered, rollouts, runs, sessions, snapshots, tokens, users, zones,
};
use crate::{audit, broker::UserRole, controller::Controller, events::Event};

const MAX_REFUSAL: usize = 32 << 10;
const MAX_FAULTS: usize = 200;

type Answer = BoxFuture<'static, Result<Vec<u8>, Error>>;

pub struct Entry {
    pub name: &'static str,
    pub about: &'static str,
    pub over_http: bool,
    /// From a user and a body in JSON, to the reply in JSON.
    pub call: fn(Arc<Controller>, Name, Vec<u8>) -> Answer,
    pub request: fn(&mut SchemaGenerator) -> Schema,
    pub reply: fn(&mut SchemaGenerator) -> Schema,
}

pub static VERBS: &[Entry] = &[
    entry::<users::Create>(),
    entry::<users::List>(),
    entry::<users::Revoke>(),
    entry::<users::Renew>(),
    entry::<users::Audit>(),
    entry::<brokers::List>(),
    entry::<brokers::Announce>(),
    entry::<agents::List>(),
    entry::<agents::Upgrade>(),
    entry::<nodes::Names>(),
    entry::<tokens::Create>(),
    entry::<tokens::List>(),
    entry::<tokens::Revoke>(),
    entry::<nodes::List>(),
    entry::<nodes::Show>(),
    entry::<nodes::Label>(),
    entry::<nodes::Approve>(),
    entry::<kept_etcd::Erase>(),
    entry::<disks::List>(),
    entry::<disks::Wipe>(),
    entry::<bundles::Import>(),
    entry::<bundles::List>(),
    entry::<bundles::Remove>(),
    entry::<leaving::Remove>(),
    entry::<leaving::Retain>(),
    entry::<clusters::Propose>(),
    entry::<clusters::Apply>(),
    entry::<clusters::List>(),
    entry::<registered::Register>(),
    entry::<registered::Forget>(),
    entry::<clusters::Status>(),
    entry::<clusters::Kubeconfig>(),
    entry::<clusters::Delete>(),
    entry::<leaving::Discard>(),
    entry::<zones::List>(),
    entry::<rollouts::Pause>(),
    entry::<rollouts::Resume>(),
    entry::<rollouts::Retry>(),
    entry::<rollouts::Maintain>(),
    entry::<rollouts::CancelMaintenance>(),
    entry::<rollouts::RotateKey>(),
    entry::<rollouts::Adopt>(),
    entry::<snapshots::Take>(),
    entry::<snapshots::List>(),
    entry::<snapshots::Remove>(),
    entry::<snapshots::RemoveStray>(),
    entry::<snapshots::Restore>(),
    entry::<diagnosis::Verify>(),
    entry::<diagnosis::Support>(),
    entry::<runs::Start>(),
    entry::<runs::Show>(),
    entry::<runs::List>(),
    entry::<events::List>(),
    entry::<addons::List>(),
    entry::<addons::Check>(),
    entry::<addons::Install>(),
    entry::<addons::Remove>(),
    entry::<sessions::Create>(),
    entry::<sessions::List>(),
    entry::<sessions::Revoke>(),
    entry::<sessions::SignIn>(),
];

const fn entry<V: Verb>() -> Entry {
    Entry {
        name: V::NAME,
        about: V::ABOUT,
        over_http: V::OVER_HTTP,
        call: |controller, user, body| call::<V>(controller, user, body).boxed(),
        request: SchemaGenerator::subschema_for::<V>,
        reply: SchemaGenerator::subschema_for::<V::Reply>,
    }
}

async fn call<V: Verb>(controller: Arc<Controller>, user: Name, body: Vec<u8>) -> Result<Vec<u8>, Error> {
    let result = handle::<V>(&controller, &user, &body).await.map_err(fit);
    let code = result.as_ref().map_or_else(|error| error.code, |_| 200);
    controller.metrics.requests.with_label_values(&[V::NAME, &code.to_string()]).inc();
    result
}

async fn handle<V: Verb>(controller: &Controller, user: &Name, body: &[u8]) -> Result<Vec<u8>, Error> {
    // Over NATS the broker sees to this too, but one that was down may not have heard of a revocation yet.
    let role = controller.role_of(user).filter(|role| *role >= UserRole::needed_for(V::NAME));
    let role = role.ok_or_else(|| Error::new(403, format!("{user} may not use {}", V::NAME)))?;
    let _in_hand = controller.admission.admit(user)?;
    let request: V = read_request(body)?;
    let entry = request.audit().map(|what| audit::Entry::new(user, V::NAME, what));
    if let Some(entry) = &entry {
        admission::ensure_room(controller, V::NAME).await?;
        let stored = controller.audit.requests.store(entry).await.map_err(|error| controller.disk.explain(error));
        stored.map_err(|error| Error::new(500, format!("nothing was done: {error:#}")))?;
    }
    let result = request.handle(controller, user).await.map_err(|failure| failure.0);
    if let Some(entry) = entry {
        let end = match &result {
            Ok(_) => "accepted".into(),
            Err(error) => format!("{} ({})", if error.code < 500 { "refused" } else { "failed" }, error.code),
        };
        let is_refused = result.as_ref().is_err_and(|error| error.code < 500);
        if !is_refused || controller.admission.may_tell_of_refusal(user) {
            controller.events.emit(Event::new(V::NAME, format!("{:.900}: {end}", entry.request)).by(user));
        }
        controller.changed.notify_one();
        let why =
            result.as_ref().err().map(|error| format!(": {:.300}", first_line(&error.message))).unwrap_or_default();
        let ended = audit::Entry { outcome: Some(end + &why), run: result.as_ref().ok().and_then(V::run_of), ..entry };
        let log =
            if is_refused || role == UserRole::Viewer { &controller.audit.requests } else { &controller.audit.trail };
        if let Err(error) = log.store(&ended).await {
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

/// A refusal can quote the request, and must fit in a message all the same.
fn fit(mut error: Error) -> Error {
    error.message.truncate(error.message.floor_char_boundary(MAX_REFUSAL));
    error.faults.truncate(MAX_FAULTS);
    for fault in &mut error.faults {
        for text in [&mut fault.field, &mut fault.cause] {
            *text = abridge(std::mem::take(text));
        }
    }
    error
}

fn without_output(value: Value) -> Value {
    match value {
        Value::String(text) => first_line(&text).into(),
        Value::Array(items) => items.into_iter().map(without_output).collect(),
        Value::Object(fields) => fields.into_iter().map(|(name, value)| (name, without_output(value))).collect(),
        other => other,
    }
}
