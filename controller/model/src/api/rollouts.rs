//! Orders for a running cluster, apart from its manifest.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::values::{Name, NodeName, Period, Secret};

use super::{Verb, runs};
use crate::{manifest::Labels, role::UserRole};

pub const DEFAULT_MAINTENANCE_TIMEOUT: Period = Period::seconds(1800);

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Ordered {
    pub cluster: Name,
}

pub fn spell(cluster: &Option<Name>) -> &str {
    cluster.as_ref().map_or("the only cluster", Name::as_str)
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Maintain {
    pub cluster: Option<Name>,
    #[serde(default)]
    pub nodes: BTreeSet<NodeName>,
    #[serde(default)]
    pub selector: Labels,
    #[serde(default)]
    pub all: bool,
    /// A script for /bin/sh.
    pub command: Option<Secret>,
    pub timeout: Option<Period>,
    pub reboot: Option<bool>,
    /// Reboot also a node that `doctor` finds fault with.
    #[serde(default)]
    pub unchecked: bool,
    /// Reboot only the nodes that ask for it. With no command, the others are not drained either.
    #[serde(default)]
    pub if_required: bool,
    /// Do it again so often, to the nodes that match then. It takes the place of an earlier schedule.
    pub every: Option<Period>,
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Maintaining {
    pub cluster: Name,
    pub pools: Vec<Batches>,
    /// Set if the maintenance window is closed.
    #[serde(default, rename = "windowOpens")]
    pub window_opens: Option<jiff::Timestamp>,
    /// The schedule that this one takes the place of, in words.
    #[serde(default)]
    pub replaces: Option<String>,
    /// Those that are passed over though they did not answer whether they ask for a reboot.
    #[serde(default)]
    pub unanswered: Vec<NodeName>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Batches {
    pub pool: String,
    pub nodes: Vec<NodeName>,
    pub max_unavailable: usize,
}

impl Verb for Maintain {
    const NAME: &str = "node-maintain";
    const ABOUT: &str = "Drain nodes in turn, run a script, reboot and uncordon: \
                         {cluster?, nodes | selector | all, command?, timeout?, reboot?, ifRequired?, every?, dryRun?}";
    const ROLE: UserRole = UserRole::Operator;
    type Reply = Maintaining;

    fn audit(&self) -> Option<String> {
        let every = self.every.map(|every| format!(", every {every}")).unwrap_or_default();
        (!self.dry_run)
            .then(|| format!("maintain {}{every}", runs::spell_targets(&self.nodes, &self.selector, self.all)))
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Adopt {
    pub cluster: Name,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Adopted {
    pub cluster: Name,
    /// The nodes whose own assignment the store now has.
    pub taken: Vec<NodeName>,
    /// Those that have left the cluster since the backup.
    pub dropped: Vec<NodeName>,
    /// Whether its CAs were rotated after the backup, and no control plane has handed in the new keys.
    pub has_retired_cas: bool,
}

impl Verb for Adopt {
    const NAME: &str = "adopt";
    const ABOUT: &str = "Make a frozen cluster's record agree with its nodes, changing none of them: {cluster}";
    const ROLE: UserRole = UserRole::Admin;
    type Reply = Adopted;

    fn audit(&self) -> Option<String> {
        Some(format!("adopt cluster {}", self.cluster))
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct RotateCa {
    pub cluster: Option<Name>,
    #[serde(default)]
    pub dry_run: bool,
}

impl Verb for RotateCa {
    const NAME: &str = "rotate-ca";
    const ABOUT: &str =
        "Replace a cluster's CAs and service-account key, which ends every kubeconfig: {cluster?, dryRun?}";
    const ROLE: UserRole = UserRole::Admin;
    type Reply = Ordered;

    fn audit(&self) -> Option<String> {
        (!self.dry_run).then(|| format!("rotate the CAs of {}", spell(&self.cluster)))
    }
}

/// A verb that takes nothing but a cluster.
macro_rules! orders {
    ($($request:ident, $name:literal, $about:literal $(, $flag:ident)?;)*) => {$(
        #[derive(Serialize, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub struct $request {
            pub cluster: Option<Name>,
        }

        impl Verb for $request {
            const NAME: &str = $name;
            const ABOUT: &str = concat!($about, ": {cluster?}");
            const ROLE: UserRole = UserRole::Operator;
            $(const $flag: bool = true;)?
            type Reply = Ordered;

            fn audit(&self) -> Option<String> {
                Some(format!("{} for {}", $name, spell(&self.cluster)))
            }
        }
    )*};
}

orders! {
    Pause, "rollout-pause", "Begin no more turns of the rollout, and let no node leave", ON_A_FULL_DISK;
    Resume, "rollout-resume", "Let a paused rollout go on";
    Retry, "rollout-retry", "Try again what has stopped";
    Now, "rollout-now", "Let what waits for the maintenance window begin now";
    CancelMaintenance, "node-maintain-cancel", "Maintain no more nodes, now or on a schedule";
    RotateKey, "rotate-encryption-key", "Bring the Secrets under a new key";
}
