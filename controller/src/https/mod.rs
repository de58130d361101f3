//! The HTTPS port: the API, the dashboard, and what is too large for a message, such as the agent and bundles.

pub mod connections;
mod credentials;
mod dashboard;
pub mod mirror;
mod openapi;
mod registry;
mod verbs;

use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener},
    path::Path as FilePath,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use axum::{
    Router,
    body::Body,
    extract::{Path, Request, State},
    http::{HeaderMap, StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::get,
};
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use slipway_messages::values::{Secret, Sha256};
use slipway_model::records::Cluster;
use tracing::warn;

use crate::api::Api;

const MAX_CONNECTIONS: usize = 2048;

type Answer = Result<Response, StatusCode>;

/// Never ends. Clusters that do not use it go on meanwhile, so a taken port is only a warning.
pub async fn serve(api: &Arc<Api>) {
    loop {
        if let Err(error) = try_serve(api).await {
            warn!("{error:#}; trying again in 30 s");
        }
        tokio::time::sleep(Duration::from_secs(30)).await;
    }
}

async fn try_serve(api: &Arc<Api>) -> Result<()> {
    let (keys, port) = (&api.fleet.keys, api.fleet.keys.site.https_port);
    let addresses: &[SocketAddr] = match keys.site.loopback_only() {
        Some(address) => &[(address, port).into()],
        None => &[(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()],
    };
    let listener = TcpListener::bind(addresses).with_context(|| format!("cannot listen on the HTTPS port {port}"))?;
    listener.set_nonblocking(true)?;
    let issue = || {
        keys.server_credential("Slipway controller")
            .map(|credential| (credential.certificate.into(), credential.key.expose().into()))
    };
    let (certificate, key) = issue()?;
    let tls = RustlsConfig::from_pem(certificate, key).await?;
    let renew = async {
        loop {
            tokio::time::sleep(Duration::from_secs(24 * 3600)).await;
            let (certificate, key) = issue()?;
            tls.reload_from_pem(certificate, key).await?;
        }
    };
    let routes = Router::new()
        .route("/files/{sum}", get(file))
        .route("/v2/", get(StatusCode::OK))
        .route("/v2/{*path}", get(registry::get))
        .route_layer(middleware::from_fn_with_state(api.clone(), admit))
        .route("/agent/{sum}", get(agent))
        .route("/credentials/node/{name}/{key}", get(credentials::of_node))
        .route("/credentials/user/{name}/{key}", get(credentials::of_user))
        .route("/lost/{key}", get(credentials::lost))
        .route("/mirror", get(mirror::list))
        .route("/mirror/{blobs}/{sum}", get(mirror::file))
        .nest("/api/v1", verbs::routes())
        .merge(dashboard::routes())
        .layer(middleware::map_response(dashboard::guard))
        .with_state(api.clone());
    let (listener, acceptor) = (tokio::net::TcpListener::from_std(listener)?, RustlsAcceptor::new(tls.clone()));
    tokio::select! {
        never = connections::serve(listener, Some(acceptor), routes, MAX_CONNECTIONS) => match never {},
        result = renew => result,
    }
}

/// A bundle may hold private images, so it is only for the nodes of a cluster.
async fn admit(State(api): State<Arc<Api>>, request: Request, next: Next) -> Answer {
    let is_its = |_: &_, cluster: &Cluster| carries(request.headers(), &cluster.keys.bundle_authorization());
    match api.store.clusters.matching(is_its).is_empty() {
        true => Err(StatusCode::FORBIDDEN),
        false => Ok(next.run(request).await),
    }
}

fn carries(headers: &HeaderMap, authorization: &Secret) -> bool {
    let given = headers.get(header::AUTHORIZATION).map(|value| value.as_bytes()).unwrap_or_default();
    aws_lc_rs::constant_time::verify_slices_are_equal(given, authorization.expose().as_bytes()).is_ok()
}

async fn file(State(api): State<Arc<Api>>, Path(sum): Path<Sha256>) -> Answer {
    send(&api.blobs.path(&sum)).await
}

async fn agent(State(api): State<Arc<Api>>, Path(sum): Path<Sha256>) -> Answer {
    let agents = api.fleet.programs.list().await;
    send(&agents.into_iter().find(|agent| agent.sum == sum).ok_or(StatusCode::NOT_FOUND)?.path).await
}

async fn send(path: &FilePath) -> Answer {
    let file = tokio::fs::File::open(path).await.map_err(|_| StatusCode::NOT_FOUND)?;
    let size = file.metadata().await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?.len();
    let headers =
        [(header::CONTENT_LENGTH, size.to_string()), (header::CONTENT_TYPE, "application/octet-stream".into())];
    Ok((headers, Body::from_stream(tokio_util::io::ReaderStream::with_capacity(file, 64 << 10))).into_response())
}
