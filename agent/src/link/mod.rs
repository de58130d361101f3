//! The agent's side of the broker: who it is, what it sends and what it answers.

mod enrol;
mod identity;
mod queries;
mod reporter;
mod uplink;

use std::time::Duration;

use async_nats::ConnectOptions;
pub use enrol::enrol;
pub use identity::{Identity, Settled};
pub use queries::answer_queries;
pub use reporter::Reporter;
use slipway_messages::link::backoff;
pub use uplink::Uplink;

/// TLS with the installation's own CA and no other, and the credentials of one identity.
fn options(ca: std::path::PathBuf, jwt: &str, seed: &str, inbox: String) -> anyhow::Result<ConnectOptions> {
    let key = std::sync::Arc::new(nkeys::KeyPair::from_seed(seed)?);
    let sign = move |nonce: Vec<u8>| {
        std::future::ready(key.sign(&nonce).map_err(|error| async_nats::AuthError::new(error.to_string())))
    };
    Ok(ConnectOptions::with_jwt(jwt.into(), sign)
        .require_tls(true)
        .ignore_discovered_servers()
        .retain_servers_order()
        .add_root_certificates(ca)
        .custom_inbox_prefix(inbox)
        .connection_timeout(Duration::from_secs(15))
        .ping_interval(Duration::from_secs(15))
        .reconnect_delay_callback(|attempt| backoff(attempt, Duration::from_secs(10), rand::random())))
}
