//! What a plan's drains would do to the pods that run now.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Forecast {
    pub kind: ForecastKind,
    /// The budget, pod or workload, as NAMESPACE/NAME. Empty if it is about no one object.
    pub subject: String,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum ForecastKind {
    /// The API server did not say what runs.
    Unknown,
    /// A disruption budget will hold up a drain.
    Blocks,
    /// A pod with no controller is deleted, and nothing makes it again.
    Lost,
    /// Every replica of a workload is evicted at once.
    Outage,
    /// An evicted pod fits on no other node.
    NoRoom,
    /// So many more are left out.
    More,
}

impl std::fmt::Display for Forecast {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let word = match self.kind {
            ForecastKind::Unknown => "unknown",
            ForecastKind::Blocks => "BLOCKED",
            ForecastKind::Lost => "LOST",
            ForecastKind::Outage => "DOWN",
            ForecastKind::NoRoom => "NO ROOM",
            ForecastKind::More => "",
        };
        write!(f, "{word:7} {}", self.message)
    }
}
