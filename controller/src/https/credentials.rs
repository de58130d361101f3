//! New JWTs for nodes and users whose old ones the broker no longer takes. A JWT is of no use without its key, so the
//! asker only has to name that.

use std::sync::Arc;

use axum::{
    extract::{Path, State},
    http::{StatusCode, header},
    response::IntoResponse,
};
use serde::Serialize;
use slipway_messages::values::{Name, NodeName};

use super::Answer;
use crate::{
    api::{Api, users},
    fleet,
};

pub async fn of_node(State(api): State<Arc<Api>>, Path((name, key)): Path<(NodeName, String)>) -> Answer {
    answer(fleet::credentials::renewal(&api.fleet, &name, &key))
}

pub async fn of_user(State(api): State<Arc<Api>>, Path((name, key)): Path<(Name, String)>) -> Answer {
    api.store.user(&name).filter(|user| user.public_key == key).ok_or(StatusCode::NOT_FOUND)?;
    answer(users::renewed(&api, &name))
}

/// Gives the key back if it is that of a control plane which a restore went on without.
pub async fn lost(State(api): State<Arc<Api>>, Path(key): Path<String>) -> Result<String, StatusCode> {
    let is_lost = !api.store.clusters.matching(|_, cluster| cluster.lost.contains(&key)).is_empty();
    is_lost.then_some(key).ok_or(StatusCode::NOT_FOUND)
}

fn answer(found: anyhow::Result<Option<impl Serialize>>) -> Answer {
    let found = found.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?.ok_or(StatusCode::NOT_FOUND)?;
    Ok(([(header::CONTENT_TYPE, "application/json")], serde_json::json!(found).to_string()).into_response())
}
