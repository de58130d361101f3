//! The stored state of a cluster on its way in, and on its way out.

use serde::{Deserialize, Serialize};

use crate::manifest::Spec;

/// Of a cluster that was imported, until every node has Slipway's settings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Takeover {
    /// No node is assigned anything before there is a snapshot.
    Beginning,
    /// Slipway writes none of kubeadm's files.
    AsFound,
    /// The nodes get Slipway's settings in turn. Nothing relies on those yet, so this manifest can put them back.
    Converting(Box<Spec>),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Release {
    /// The control planes lose the settings that would keep plain kubeadm from working.
    Reverting,
    /// Each node is given an empty assignment.
    LettingGo,
}
