//! NATS subjects. NATS does not say who published a message, so the subject does: each identity may publish
//! only under its own name.

use crate::values::{Name, NodeName};

/// The controller asks every agent for a heartbeat here when it starts.
pub const ROLL_CALL: &str = "slipway.roll-call";
pub const CONTROLLER_INBOX: &str = "_INBOX.controller";

/// A node name as one subject token. No node name holds `_`, so this can be undone.
pub fn spell(node: &NodeName) -> String {
    node.as_str().replace('.', "_")
}

/// Read-only questions to one agent.
pub fn node(node: &NodeName, verb: &str) -> String {
    format!("slipway.node.{}.{verb}", spell(node))
}

/// Read-only questions to every agent.
pub fn all(verb: &str) -> String {
    format!("slipway.all.{verb}")
}

/// From an agent to the controller.
pub fn agent(node: &NodeName, verb: &str) -> String {
    format!("slipway.agent.{}.{verb}", spell(node))
}

/// From the controller to an agent.
pub fn deliver(node: &NodeName, verb: &str) -> String {
    format!("slipway.deliver.{}.{verb}", spell(node))
}

pub fn enrol(token: &Name) -> String {
    format!("slipway.enrol.{token}")
}

pub fn api(user: &Name, verb: &str) -> String {
    format!("slipway.api.{user}.{verb}")
}

pub fn node_inbox(node: &NodeName) -> String {
    format!("_INBOX.node.{}", spell(node))
}

pub fn token_inbox(token: &Name) -> String {
    format!("_INBOX.token.{token}")
}

pub fn user_inbox(user: &Name) -> String {
    format!("_INBOX.user.{user}")
}

/// Where one node answers the controller. No other node may publish there.
pub fn controller_inbox(node: &NodeName) -> String {
    format!("{CONTROLLER_INBOX}.{}", spell(node))
}

/// The part of a user's inbox in which no node may publish, and so the place for the controller's replies.
pub fn private_inbox(user: &Name) -> String {
    format!("{}.private", user_inbox(user))
}

/// The node that a `slipway.KIND.NODE.VERB` subject names.
pub fn node_of(subject: &str) -> Option<NodeName> {
    let token = subject.split('.').nth(2)?;
    token.replace('_', ".").parse().ok().filter(|node| spell(node) == token)
}

pub fn verb_of(subject: &str) -> &str {
    subject.rsplit('.').next().unwrap_or_default()
}

/// Whether a reply subject lies in `inbox`. The broker does not check reply subjects against the asker's
/// permissions, so without this an asker could make the responder publish wherever the responder may.
pub fn is_in_inbox(reply: &str, inbox: &str) -> bool {
    reply.strip_prefix(inbox).is_some_and(|rest| rest.starts_with('.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dotted_name_is_one_token_and_comes_back() {
        let name: NodeName = "db-1.example.org".parse().unwrap();
        assert_eq!(agent(&name, "report"), "slipway.agent.db-1_example_org.report");
        assert_eq!(node_of(&agent(&name, "report")), Some(name));
    }

    #[test]
    fn an_inbox_does_not_hold_one_whose_name_merely_begins_alike() {
        assert!(is_in_inbox("_INBOX.node.a.x", "_INBOX.node.a"));
        assert!(!is_in_inbox("_INBOX.node.ab.x", "_INBOX.node.a"));
    }
}
