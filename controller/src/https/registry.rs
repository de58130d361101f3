//! The images of bundles, as much of a registry as containerd needs of a mirror.

use std::sync::Arc;

use axum::{
    extract::{Path, Query, State},
    http::{StatusCode, header},
    response::IntoResponse,
};
use oci_client::manifest::{OCI_IMAGE_INDEX_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE};
use serde::Deserialize;
use slipway_messages::values::Sha256;
use tokio::io::AsyncReadExt;

use super::{Answer, send};
use crate::api::Api;

const MAX_MANIFEST: u64 = 4 << 20;

#[derive(Deserialize)]
pub struct Mirrored {
    /// The registry that the image's name has.
    ns: Option<String>,
}

pub async fn get(State(api): State<Arc<Api>>, Path(path): Path<String>, Query(mirrored): Query<Mirrored>) -> Answer {
    let [reference, kind, repository] = path.rsplitn(3, '/').collect::<Vec<_>>()[..] else {
        return Err(StatusCode::NOT_FOUND);
    };
    let by_tag = || {
        let bundles = api.store.bundles.all();
        let mut images = bundles.values().flat_map(|bundle| &bundle.images);
        let image = images.find(|image| {
            (image.repository.as_str(), image.tag.as_deref()) == (repository, Some(reference))
                && mirrored.ns.as_ref().is_none_or(|registry| registry == image.registry.as_str())
        });
        image.map(|image| image.digest.clone())
    };
    let sum: Option<Sha256> = reference.strip_prefix("sha256:").map_or_else(by_tag, |sum| sum.parse().ok());
    let sum = sum.ok_or(StatusCode::NOT_FOUND)?;
    match kind {
        "blobs" => send(&api.blobs.path(&sum)).await,
        "manifests" => manifest(&api, &sum).await.ok_or(StatusCode::NOT_FOUND),
        _ => Err(StatusCode::NOT_FOUND),
    }
}

async fn manifest(api: &Api, sum: &Sha256) -> Option<axum::response::Response> {
    let mut bytes = Vec::new();
    tokio::fs::File::open(api.blobs.path(sum)).await.ok()?.take(MAX_MANIFEST).read_to_end(&mut bytes).await.ok()?;
    let json: serde_json::Value = serde_json::from_slice(&bytes).ok()?;
    // OCI's own manifests need not say what they are.
    let implied = if json["manifests"].is_array() { OCI_IMAGE_INDEX_MEDIA_TYPE } else { OCI_IMAGE_MEDIA_TYPE };
    let headers = [
        (header::CONTENT_TYPE, json["mediaType"].as_str().unwrap_or(implied).to_owned()),
        (header::HeaderName::from_static("docker-content-digest"), format!("sha256:{sum}")),
    ];
    Some((headers, bytes).into_response())
}
