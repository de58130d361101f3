//! The NATS broker: its program, and connecting to it.

pub mod pinned;
mod server;

use std::{sync::Arc, time::Duration};

use anyhow::{Result, bail};
use async_nats::{AuthError, Client, ConnectOptions, Event};
pub use server::{OWN_SERVER, ensure_recent, exec_server, find_server, version_of};
use slipway_messages::{link::backoff, subject};
use tokio::sync::Notify;
use tracing::warn;

use crate::{
    accounts::Role,
    directory::{Directory, Keys},
};

/// One of the controller's own connections. It waits for an absent broker, and notifies `connected` each time.
pub async fn connect(directory: &Directory, keys: &Keys, role: Role<'_>, connected: Arc<Notify>) -> Result<Client> {
    Ok(options(directory, keys, role, connected)?.retry_on_initial_connect().connect(keys.site.own_brokers()).await?)
}

pub fn options(directory: &Directory, keys: &Keys, role: Role<'_>, connected: Arc<Notify>) -> Result<ConnectOptions> {
    let key = Arc::new(nkeys::KeyPair::new_user());
    let jwt = keys.accounts.user_jwt(role, &key.public_key())?;
    let sign =
        move |nonce: Vec<u8>| std::future::ready(key.sign(&nonce).map_err(|error| AuthError::new(error.to_string())));
    let is_api = matches!(role, Role::Api);
    let on_event = move |event| {
        match event {
            Event::Connected => connected.notify_one(),
            Event::ClientError(_) => {}
            // Any user can cause one, by a reply subject outside the users' inboxes.
            Event::ServerError(_) if is_api => {}
            other => warn!("broker: {other}"),
        }
        std::future::ready(())
    };
    Ok(ConnectOptions::with_jwt(jwt, sign)
        .name("slipway-controller")
        .require_tls(true)
        .add_root_certificates(directory.ca())
        .custom_inbox_prefix(subject::CONTROLLER_INBOX)
        .event_callback(on_event)
        .retain_servers_order()
        .ignore_discovered_servers()
        .ping_interval(Duration::from_secs(10))
        .reconnect_delay_callback(|attempt| backoff(attempt, Duration::from_secs(1), rand::random())))
}

/// A request to the broker itself, in the system account.
pub async fn order(client: &Client, subject: String, body: String) -> Result<()> {
    let reply = client.request(subject, body.into()).await?;
    if let Some(error) = serde_json::from_slice::<serde_json::Value>(&reply.payload)?.get("error") {
        bail!("the broker refused: {}", error["description"]);
    }
    Ok(())
}
