//! What is too large for a message comes over HTTPS: the agent itself, and the files and images of bundles.

mod agents;
mod registry;

use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener},
    path::Path as FilePath,
    sync::Arc,
    time::Duration,
};

pub use agents::Agents;
use anyhow::{Context, Result};
use axum::{
    Router,
    body::Body,
    extract::{Path, Request, State},
    http::{StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::get,
};
use axum_server::tls_rustls::RustlsConfig;
use slipway_messages::values::Sha256;
use tracing::warn;

use crate::controller::Controller;

type Answer = Result<Response, StatusCode>;

/// Never ends. Clusters that do not use it go on meanwhile, so a taken port is only a warning.
pub async fn serve(controller: &Arc<Controller>) {
    loop {
        if let Err(error) = try_serve(controller).await {
            warn!("{error:#}; trying again in 30 s");
        }
        tokio::time::sleep(Duration::from_secs(30)).await;
    }
}

async fn try_serve(controller: &Arc<Controller>) -> Result<()> {
    let (keys, port) = (&controller.keys, controller.keys.https_port);
    let addresses: &[SocketAddr] = match keys.is_local_only() {
        true => &[(Ipv4Addr::LOCALHOST, port).into()],
        false => &[(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()],
    };
    let listener = TcpListener::bind(addresses).with_context(|| format!("cannot listen on the HTTPS port {port}"))?;
    listener.set_nonblocking(true)?;
    let credential = keys.server_credential("Slipway controller")?;
    let tls = RustlsConfig::from_pem(credential.certificate.into(), credential.key.expose().into()).await?;
    let routes = Router::new()
        .route("/files/{sum}", get(file))
        .route("/v2/", get(StatusCode::OK))
        .route("/v2/{*path}", get(registry::get))
        .route_layer(middleware::from_fn_with_state(controller.clone(), admit))
        .route("/agent/{sum}", get(agent))
        .with_state(controller.clone());
    Ok(axum_server::from_tcp_rustls(listener, tls)?.serve(routes.into_make_service()).await?)
}

/// A bundle may hold private images, so it is only for the nodes of a cluster.
async fn admit(State(controller): State<Arc<Controller>>, request: Request, next: Next) -> Answer {
    let given = request.headers().get(header::AUTHORIZATION).map(|value| value.as_bytes()).unwrap_or_default();
    let is_its = |wanted: &str| aws_lc_rs::constant_time::verify_slices_are_equal(given, wanted.as_bytes()).is_ok();
    match controller
        .store
        .clusters
        .matching(|_, cluster| is_its(cluster.keys.bundle_authorization().expose()))
        .is_empty()
    {
        true => Err(StatusCode::FORBIDDEN),
        false => Ok(next.run(request).await),
    }
}

async fn file(State(controller): State<Arc<Controller>>, Path(sum): Path<Sha256>) -> Answer {
    send(&controller.shelf.path(&sum)).await
}

async fn agent(State(controller): State<Arc<Controller>>, Path(sum): Path<Sha256>) -> Answer {
    let agents = controller.agents.list().await;
    send(&agents.into_iter().find(|agent| agent.sum == sum).ok_or(StatusCode::NOT_FOUND)?.path).await
}

async fn send(path: &FilePath) -> Answer {
    let file = tokio::fs::File::open(path).await.map_err(|_| StatusCode::NOT_FOUND)?;
    let size = file.metadata().await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?.len();
    let headers =
        [(header::CONTENT_LENGTH, size.to_string()), (header::CONTENT_TYPE, "application/octet-stream".into())];
    Ok((headers, Body::from_stream(tokio_util::io::ReaderStream::with_capacity(file, 256 << 10))).into_response())
}
