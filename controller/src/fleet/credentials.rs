//! Gives each node a JWT of the newest generation, and notes which have taken it.

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use slipway_installation::accounts::signers::LEGACY;
use slipway_messages::{
    credentials::{Credentials, Issuer, Renewal, Succession},
    sealed::Channel,
    values::NodeName,
};
use slipway_model::records::Node;

use super::Fleet;

fn issuer(fleet: &Fleet) -> Issuer {
    Issuer { generation: fleet.store.signers().newest, https_port: Some(fleet.keys.site.https_port) }
}

pub fn issue(fleet: &Fleet, name: &NodeName, public_key: &str) -> Result<Credentials> {
    let issuer = issuer(fleet);
    Ok(Credentials { jwt: fleet.keys.accounts.node_jwt(name, public_key, issuer.generation)?.into(), issuer })
}

/// For a node that is enrolled with this key, and not revoked.
fn of_enrolled(fleet: &Fleet, name: &NodeName, public_key: &str) -> Result<Option<Credentials>> {
    let is_enrolled = fleet.store.nodes.get(name).is_some_and(|node| node.public_key == public_key)
        && fleet.store.revoked.get(&public_key.into()).is_none();
    is_enrolled.then(|| issue(fleet, name, public_key)).transpose()
}

/// The same, for one that may know only the controller's earlier keys.
pub fn renewal(fleet: &Fleet, name: &NodeName, public_key: &str) -> Result<Option<Renewal>> {
    let Some((credentials, node)) = of_enrolled(fleet, name, public_key)?.zip(fleet.store.nodes.get(name)) else {
        return Ok(None);
    };
    let succession = Succession { ca: fleet.keys.ca().into(), controller_key: fleet.keys.curve_key()?.public_key() };
    let mut successions = Vec::new();
    for key in fleet.keys.retired_curve_keys()? {
        let channel = Channel::new(&key, &node.curve_key).map_err(anyhow::Error::msg)?;
        successions.push(BASE64_STANDARD.encode(channel.seal(Succession::PURPOSE, &succession)));
    }
    Ok(Some(Renewal { credentials, successions }))
}

fn reported_issuer(fleet: &Fleet, name: &NodeName) -> Option<Issuer> {
    fleet.store.reports.get(name)?.agent.issuer
}

/// Whether it would be shut out for good if its JWT were refused.
pub(super) fn cannot_renew(fleet: &Fleet, name: &NodeName, node: &Node) -> bool {
    node.generation == LEGACY || fleet.store.reports.get(name).is_some_and(|report| report.agent.issuer.is_none())
}

/// For a node that has older ones, and an agent that can take new ones.
pub(super) fn due(fleet: &Fleet, name: &NodeName) -> Result<Option<Credentials>> {
    let is_outdated = reported_issuer(fleet, name).is_some_and(|held| held != issuer(fleet));
    match fleet.store.nodes.get(name) {
        Some(node) if is_outdated => of_enrolled(fleet, name, &node.public_key),
        _ => Ok(None),
    }
}

/// It is kept apart from the reports, so that no later report brings an old JWT back.
pub(super) async fn note_taken(fleet: &Fleet) -> Result<()> {
    let (nodes, generation) = (&fleet.store.nodes, fleet.store.signers().newest);
    for (name, node) in nodes.matching(|_, node| node.generation != generation) {
        if reported_issuer(fleet, &name).is_some_and(|held| held.generation == generation) {
            nodes.put(&name, Node { generation, ..(*node).clone() }).await?;
        }
    }
    Ok(())
}

/// The nodes that hold an outdated JWT, and keep it until their agent is upgraded.
pub fn legacy_holders(fleet: &Fleet) -> Vec<NodeName> {
    let newest = fleet.store.signers().newest;
    let behind = fleet.store.nodes.matching(|_, node| node.generation != newest);
    behind.into_iter().filter(|(name, node)| cannot_renew(fleet, name, node)).map(|(name, _)| name).collect()
}
