//! Kernel settings, modules and swap. Each holds across a reboot.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use serde::{Deserialize, Serialize};

use crate::checked_string;

checked_string!(
    /// A kernel setting's name: `vm.max_map_count`.
    SysctlName,
    |text| {
        let is_part = |part: &str| !part.is_empty() && part.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-".contains(&b));
        match text.len() <= 200 && text.contains('.') && !text.starts_with('-') && text.split('.').all(is_part) {
            true => Ok(text.into()),
            false => Err(format!("{text:?} is not a sysctl name, such as vm.max_map_count")),
        }
    }
);

checked_string!(
    /// A kernel module's name: `br_netfilter`.
    KernelModule,
    |text| {
        let allowed = |b: u8| b.is_ascii_alphanumeric() || b"_-".contains(&b);
        match (1..=64).contains(&text.len()) && !text.starts_with('-') && text.bytes().all(allowed) {
            true => Ok(text.replace('-', "_")),
            false => Err(format!("{text:?} is not a kernel module's name")),
        }
    }
);

/// All of Slipway's kernel settings on a node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sysctl {
    pub settings: BTreeMap<SysctlName, String>,
}

/// All the modules that Slipway loads on a node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KernelModules {
    pub modules: BTreeSet<KernelModule>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SwapOff {}

impl fmt::Display for Sysctl {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("kernel settings")
    }
}

impl fmt::Display for KernelModules {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("kernel modules")
    }
}

impl fmt::Display for SwapOff {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("swap off")
    }
}
