//! Asks agents what kubeadm has set up on their nodes.

use std::time::Duration;

use slipway_messages::{
    inspection::{Inspection, Request},
    link::verb,
    values::NodeName,
};
use slipway_model::pki::EncryptionKey;

use super::Fleet;

/// For a node that runs kubeadm a few times.
const PATIENCE: Duration = Duration::from_secs(90);

pub async fn inspect(fleet: &Fleet, name: &NodeName, request: &Request) -> Result<Inspection, String> {
    super::ask(fleet, name, verb::INSPECT, request, PATIENCE).await
}

/// What this control plane has for its Secrets now. While a cluster is managed as it was found, its owner may change that.
pub async fn encryption_key(fleet: &Fleet, name: &NodeName) -> Result<EncryptionKey, String> {
    let own = inspect(fleet, name, &Request::default()).await?.control_plane.ok_or("it has no API server")?;
    EncryptionKey::found_in(&own.encryption_configuration)
}
