//! The container runtime's settings, and the CAs that the machine trusts.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

use super::Proxy;
use crate::{
    checked_string,
    values::{Contents, Secret, Url},
};

checked_string!(
    /// A registry as images name it: `docker.io`, `registry.example:5000`.
    RegistryHost,
    |text| {
        let is_allowed = |b: u8| b.is_ascii_alphanumeric() || b".-:[]".contains(&b);
        match (1..=255).contains(&text.len()) && !text.starts_with(['.', '-']) && text.bytes().all(is_allowed) {
            true => Ok(text.to_lowercase()),
            false => Err(format!("{text:?} is not a registry's host, such as docker.io or registry.example:5000")),
        }
    }
);

/// Sets these in containerd's configuration, keeps the rest of it, and has containerd run with it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Containerd {
    /// What to lay the settings over, in place of the file that is there.
    pub config: Option<Contents>,
    pub sandbox_image: Option<SandboxImage>,
    pub registries: BTreeMap<RegistryHost, Registry>,
    pub proxy: Option<Proxy>,
    /// A digest of the machine's trusted CAs, which containerd reads only when it starts.
    pub trust: Option<String>,
    /// Whether containers get systemd's cgroup driver, whatever the machine's file says.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub systemd_cgroups: bool,
    /// Whether CNI plugins are looked for in /opt/cni/bin in the place of Debian's /usr/lib/cni.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub standard_cni_directory: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub enum SandboxImage {
    Named(String),
    /// The one that the node's kubeadm expects, in this repository.
    OfKubeadm {
        repository: String,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Registry {
    /// Tried in order, before the registry itself.
    pub mirrors: Vec<Mirror>,
    pub ca: Option<String>,
    pub login: Option<Login>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Mirror {
    pub url: Url,
    pub ca: Option<String>,
    pub login: Option<Login>,
    /// The value of an Authorization header to send with every request.
    pub authorization: Option<Secret>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Login {
    pub username: String,
    pub password: Secret,
}

/// All the CAs that Slipway adds to the system's, in PEM.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TrustedCas {
    pub certificates: Vec<String>,
}

impl fmt::Display for Containerd {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("containerd settings")
    }
}

impl fmt::Display for TrustedCas {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("trusted CAs")
    }
}
