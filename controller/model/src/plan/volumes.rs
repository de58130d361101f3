//! The PersistentVolumes that an order would lose or strand.

use std::{collections::BTreeSet, fmt};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::{Problem, values::NodeName};

use crate::records::VolumeFate;

/// So that a plan or a refusal fits in a message. The rest are named once these have been given up.
pub const MAX_VOLUMES: usize = 1000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VolumeLoss {
    /// The name of the PersistentVolume.
    pub volume: String,
    pub uid: String,
    /// `NAMESPACE/NAME`.
    pub claim: String,
    pub node: NodeName,
    pub fate: VolumeFate,
    pub given_up: bool,
}

/// Names those that have not been given up, if there are any.
pub fn volume_refusal(losses: &[VolumeLoss]) -> Option<Problem> {
    let open: Vec<_> = losses.iter().filter(|loss| !loss.given_up).take(MAX_VOLUMES).collect();
    let names: BTreeSet<&str> = open.iter().map(|loss| loss.volume.as_str()).collect();
    let lines: String = open.iter().map(|loss| format!("\n  {loss}")).collect();
    (!names.is_empty()).then(|| {
        Problem::new(format!("PersistentVolumes would be lost or stranded{lines}")).help(format!(
            "move the data and delete them; or pass --give-up-volume {}",
            Vec::from_iter(names).join(",")
        ))
    })
}

impl fmt::Display for VolumeLoss {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { volume, claim, node, .. } = self;
        match self.fate {
            VolumeFate::Lost => write!(f, "{volume} (claim {claim}): LOST with the VM of {node}"),
            VolumeFate::Attached => {
                write!(f, "{volume} (claim {claim}): ATTACHED to {node}, and may be deleted with its VM")
            }
            VolumeFate::Stranded => write!(f, "{volume} (claim {claim}): STRANDED without {node}"),
        }?;
        f.write_str(if self.given_up { ", and given up" } else { "" })
    }
}
