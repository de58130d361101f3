//! The command for a node that had joined its cluster before Slipway came.

use std::fmt;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{KubePart, Stamps};
use crate::values::{Version, digest};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Takeover {
    pub cluster: Uuid,
    /// The [`Takeover::fingerprint`] of the CA. A node that trusts another is not taken over.
    pub ca: String,
    pub control_plane: bool,
    /// The one that it was found with.
    pub kubernetes_version: Version,
    pub stage: TakeoverStage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum TakeoverStage {
    /// It has its own files. If a conversion has replaced any, they are put back.
    AsFound,
    /// Its own files are kept aside, since the commands that follow replace them.
    Converting,
    /// They are dropped. With them, an API server could not read the Secrets any more.
    Converted,
}

impl Takeover {
    /// The stamp of a part that Slipway has not written.
    pub const FOUND: &str = "found";

    pub fn stamps(control_plane: bool) -> Stamps {
        let own = KubePart::STATIC_PODS.into_iter().chain([KubePart::Certificates]).filter(|_| control_plane);
        own.chain([KubePart::Kubelet]).map(|part| (part, Self::FOUND.into())).collect()
    }

    /// The same however the lines of a certificate are broken.
    pub fn fingerprint(pem: &str) -> String {
        digest(&pem.split_whitespace().collect::<String>())
    }
}

impl fmt::Display for Takeover {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("takeover")
    }
}
