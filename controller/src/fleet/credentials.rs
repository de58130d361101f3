//! Gives each node a JWT of the newest generation, and notes which have taken it.

use anyhow::Result;
use slipway_messages::{
    credentials::{Credentials, Issuer},
    values::NodeName,
};

use crate::{broker::signers::LEGACY, controller::Controller, store::records::Node};

fn issuer(controller: &Controller) -> Issuer {
    Issuer { generation: controller.signers().newest, https_port: Some(controller.keys.site.https_port) }
}

pub(super) fn issue(controller: &Controller, name: &NodeName, public_key: &str) -> Result<Credentials> {
    let issuer = issuer(controller);
    Ok(Credentials { jwt: controller.keys.accounts.node_jwt(name, public_key, issuer.generation)?.into(), issuer })
}

/// For a node that is enrolled with this key, and not revoked.
pub fn of_enrolled(controller: &Controller, name: &NodeName, public_key: &str) -> Result<Option<Credentials>> {
    let is_enrolled = controller.store.nodes.get(name).is_some_and(|node| node.public_key == public_key)
        && controller.store.revoked.get(&public_key.into()).is_none();
    is_enrolled.then(|| issue(controller, name, public_key)).transpose()
}

fn reported_issuer(controller: &Controller, name: &NodeName) -> Option<Issuer> {
    controller.store.reports.get(name)?.agent.issuer
}

/// Whether it would be shut out for good if its JWT were refused.
pub(super) fn cannot_renew(controller: &Controller, name: &NodeName, node: &Node) -> bool {
    node.generation == LEGACY || controller.store.reports.get(name).is_some_and(|own| own.agent.issuer.is_none())
}

/// For a node that has older ones, and an agent that can take new ones.
pub(super) fn due(controller: &Controller, name: &NodeName) -> Result<Option<Credentials>> {
    let is_outdated = reported_issuer(controller, name).is_some_and(|held| held != issuer(controller));
    match controller.store.nodes.get(name).filter(|_| is_outdated) {
        Some(node) => of_enrolled(controller, name, &node.public_key),
        None => Ok(None),
    }
}

/// It is kept apart from the reports, so that no later report brings an old JWT back.
pub(super) async fn note_taken(controller: &Controller) -> Result<()> {
    let (nodes, generation) = (&controller.store.nodes, controller.signers().newest);
    for (name, node) in nodes.matching(|_, node| node.generation != generation) {
        if reported_issuer(controller, &name).is_some_and(|held| held.generation == generation) {
            nodes.put(&name, Node { generation, ..(*node).clone() }).await?;
        }
    }
    Ok(())
}

/// The nodes that hold an outdated JWT, and keep it until their agent is upgraded.
pub fn legacy_holders(controller: &Controller) -> Vec<NodeName> {
    let newest = controller.signers().newest;
    let behind = controller.store.nodes.matching(|_, node| node.generation != newest);
    behind.into_iter().filter(|(name, node)| cannot_renew(controller, name, node)).map(|(name, _)| name).collect()
}
