//! Whether a machine can run virtual machines with KVM.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::query::Finding;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Known {
    Yes,
    No,
    #[default]
    Unknown,
}

impl From<bool> for Known {
    fn from(yes: bool) -> Self {
        if yes { Self::Yes } else { Self::No }
    }
}

impl Known {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Yes => "yes",
            Self::No => "no",
            Self::Unknown => "unknown",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum KvmDevice {
    Usable,
    /// It is there and cannot be opened.
    Inaccessible,
    #[default]
    Missing,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Usable,
    /// The CPU can, but /dev/kvm is missing or cannot be opened.
    Unavailable,
    /// The CPU, as this machine sees it, cannot.
    Unsupported,
    /// There is no usable /dev/kvm, and nothing says whether there could be.
    #[default]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Virtualization {
    pub cpu_support: Known,
    /// `vmx`, `svm` or `sie`.
    pub cpu_flag: Option<String>,
    pub kvm_device: KvmDevice,
    /// Whether this machine is itself a virtual one.
    pub guest: Known,
    /// Whether virtual machines started here would be nested in this one.
    pub nested: Known,
    /// Whether KVM here lets its own guests run virtual machines.
    pub allows_nesting: Known,
    pub verdict: Verdict,
    pub reason: String,
    pub remedy: Option<String>,
}

impl Virtualization {
    /// Why KVM cannot be used, if it cannot.
    pub fn fault(&self) -> Option<Finding> {
        (self.verdict != Verdict::Usable).then(|| Finding {
            name: "Virtualization".into(),
            message: self.reason.clone(),
            remedy: self.remedy.clone().unwrap_or_default(),
        })
    }
}
