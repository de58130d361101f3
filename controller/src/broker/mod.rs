//! The NATS broker: its accounts, who may do what in them, and the server itself.

mod accounts;
mod jwt;
mod server;

use std::{sync::Arc, time::Duration};

pub use accounts::{Accounts, Role};
use anyhow::Result;
use async_nats::{AuthError, Client, ConnectOptions, Event};
pub use server::{ensure_recent, exec_server, find_server};
use slipway_messages::{link::backoff, subject};
use tokio::sync::Notify;
use tracing::warn;

use crate::installation::{Directory, Keys};

/// One of the controller's own connections. It waits for an absent broker, and notifies `connected` each time.
pub async fn connect(directory: &Directory, keys: &Keys, role: Role<'_>, connected: Arc<Notify>) -> Result<Client> {
    let key = Arc::new(nkeys::KeyPair::new_user());
    let jwt = keys.accounts.user_jwt(role, &key.public_key())?;
    let sign =
        move |nonce: Vec<u8>| std::future::ready(key.sign(&nonce).map_err(|error| AuthError::new(error.to_string())));
    let on_event = move |event| {
        match event {
            Event::Connected => connected.notify_one(),
            Event::ClientError(_) => {}
            other => warn!("broker: {other}"),
        }
        std::future::ready(())
    };
    let options = ConnectOptions::with_jwt(jwt, sign)
        .name("slipway-controller")
        .require_tls(true)
        .add_root_certificates(directory.ca())
        .custom_inbox_prefix(subject::CONTROLLER_INBOX)
        .event_callback(on_event)
        .retry_on_initial_connect()
        .reconnect_delay_callback(|attempt| backoff(attempt, Duration::from_secs(1), rand::random()));
    Ok(options.connect(keys.local_broker()).await?)
}
