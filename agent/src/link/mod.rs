//! The agent's side of the broker: who it is, what it sends and what it answers.

pub mod credentials;
mod enrol;
mod identity;
mod queries;
mod reporter;
pub mod revocations;
mod uplink;

use std::{path::PathBuf, time::Duration};

use async_nats::{Auth, AuthError, ConnectOptions};
pub use enrol::enrol;
pub use identity::{Identity, Settled};
pub use queries::answer_queries;
pub use reporter::Reporter;
use slipway_messages::{link::backoff, values::Secret};
use tokio::sync::watch;
pub use uplink::Uplink;

/// TLS with the installation's own CA and no other. Each connection is made with the JWT of that moment.
fn options(ca: PathBuf, jwt: watch::Receiver<Secret>, seed: &str, inbox: String) -> anyhow::Result<ConnectOptions> {
    let key = nkeys::KeyPair::from_seed(seed)?;
    let sign = move |nonce: Vec<u8>| {
        let mut auth = Auth::new();
        auth.jwt = Some(jwt.borrow().expose().into());
        std::future::ready(key.sign(&nonce).map_err(|error| AuthError::new(error.to_string())).map(|signature| {
            auth.signature = Some(signature);
            auth
        }))
    };
    Ok(ConnectOptions::with_auth_callback(sign)
        .require_tls(true)
        .ignore_discovered_servers()
        .retain_servers_order()
        .add_root_certificates(ca)
        .custom_inbox_prefix(inbox)
        .connection_timeout(Duration::from_secs(15))
        .ping_interval(Duration::from_secs(15))
        .reconnect_delay_callback(|attempt| backoff(attempt, Duration::from_secs(10), rand::random())))
}
