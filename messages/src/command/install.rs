//! The programs that a node needs, and where they come from.

use std::{collections::BTreeMap, fmt};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    facts::{Facts, Software},
    values::{Secret, Sha256, Url, Version},
};

/// What Slipway installs from its maker's releases.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Component {
    Containerd,
    Runc,
    CniPlugins,
    Kubelet,
    Kubeadm,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Architecture {
    Amd64,
    Arm64,
}

impl Architecture {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }
}

impl std::str::FromStr for Architecture {
    type Err = String;

    /// By Go's name for it, or the kernel's.
    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "amd64" | "x86_64" => Ok(Self::Amd64),
            "arm64" | "aarch64" => Ok(Self::Arm64),
            _ => Err(format!("software is installed only on amd64 and arm64, not on {text:?}")),
        }
    }
}

impl Component {
    pub const ALL: [Self; 5] = [Self::Containerd, Self::Runc, Self::CniPlugins, Self::Kubelet, Self::Kubeadm];
    /// Those that run containers, and have versions of their own.
    pub const RUNTIME: [Self; 3] = [Self::Containerd, Self::Runc, Self::CniPlugins];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Containerd => "containerd",
            Self::Runc => "runc",
            Self::CniPlugins => "CNI plugins",
            Self::Kubelet => "kubelet",
            Self::Kubeadm => "kubeadm",
        }
    }

    /// Its maker's release, where `github` and `kubernetes` stand for https://github.com and https://dl.k8s.io.
    pub fn upstream(self, version: &Version, architecture: Architecture, github: &Url, kubernetes: &Url) -> Artifact {
        let (arch, name, number) = (architecture.as_str(), self.as_str(), &version.as_str()[1..]);
        let release = |repository: &str| github.join(&format!("{repository}/releases/download/{version}"));
        let (directory, file, sums) = match self {
            Self::Containerd => {
                (release("containerd/containerd"), format!("containerd-{number}-linux-{arch}.tar.gz"), ".sha256sum")
            }
            Self::Runc => (release("opencontainers/runc"), format!("runc.{arch}"), "runc.sha256sum"),
            Self::CniPlugins => {
                (release("containernetworking/plugins"), format!("cni-plugins-linux-{arch}-{version}.tgz"), ".sha256")
            }
            Self::Kubelet | Self::Kubeadm => {
                (kubernetes.join(&format!("release/{version}/bin/linux/{arch}")), name.into(), ".sha256")
            }
        };
        let sums = if sums.starts_with('.') { format!("{file}{sums}") } else { sums.into() };
        Artifact { url: directory.join(&file), checksum: Checksum::PublishedAt(directory.join(&sums)) }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Artifact {
    pub url: Url,
    pub checksum: Checksum,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub enum Checksum {
    Sha256(Sha256),
    /// A file that holds the sum alone, or as `sha256sum` prints it.
    PublishedAt(Url),
}

impl Artifact {
    /// This artifact's sum among those that were published.
    pub fn sum_in(&self, published: &str) -> Option<Sha256> {
        let file = self.url.as_str().rsplit('/').next()?;
        published.lines().find_map(|line| {
            let mut words = line.split_whitespace();
            let (sum, name) = (words.next()?, words.next().unwrap_or(file));
            (name.rsplit(['/', '*']).next() == Some(file)).then(|| sum.parse().ok())?
        })
    }
}

/// The way to the internet. The URLs may hold a password.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Proxy {
    pub http: Option<Secret>,
    pub https: Option<Secret>,
    /// Names, suffixes, addresses and networks that are reached directly.
    pub no_proxy: Vec<String>,
}

impl Proxy {
    /// In lower case, which is how apt, curl and Go programs all read them.
    pub fn variables(&self) -> Vec<(&'static str, String)> {
        let urls = [("http_proxy", &self.http), ("https_proxy", &self.https)];
        let urls = urls.into_iter().filter_map(|(name, url)| Some((name, url.as_ref()?.expose().to_owned())));
        urls.chain([("no_proxy", self.no_proxy.join(","))]).collect()
    }
}

/// How a node is let in to the files of the controller's bundles.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BundleAccess {
    /// In PEM.
    pub ca: String,
    /// The value of the Authorization header.
    pub authorization: Secret,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub enum Source {
    /// The makers' sites, and the machine's own apt sources.
    Upstream { proxy: Option<Proxy> },
    /// The controller. `packages` are .deb files.
    Bundle { access: BundleAccess, packages: Vec<Artifact> },
}

/// Installs what the machine lacks. Of kubelet and kubeadm only the right version will do, and of the rest any.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Install {
    pub kubernetes_version: Version,
    pub components: BTreeMap<Component, Artifact>,
    /// Those of [`Software::TOOLS`] that are needed. They come from packages.
    pub tools: Vec<String>,
    pub source: Source,
}

impl Install {
    pub fn lacking_components(&self, software: &Software) -> Vec<Component> {
        let is_right =
            |found: &Option<String>| found.as_deref().is_some_and(|found| self.kubernetes_version.matches(found));
        let has = |component: &Component| match component {
            Component::Containerd => software.containerd.is_some(),
            Component::Runc => software.runc.is_some(),
            Component::CniPlugins => software.lacking_cni_plugins().is_empty(),
            Component::Kubelet => is_right(&software.kubelet),
            Component::Kubeadm => is_right(&software.kubeadm),
        };
        self.components.keys().copied().filter(|component| !has(component)).collect()
    }

    pub fn lacking_packages(&self, software: &Software) -> Vec<&'static str> {
        let lacking = Software::TOOLS
            .iter()
            .filter(|(tool, _)| self.tools.iter().any(|wanted| wanted == tool) && !software.has(tool));
        let mut packages: Vec<_> = lacking.map(|(_, package)| *package).collect();
        packages.dedup();
        packages
    }

    /// The names of all that it would install.
    pub fn lacking(&self, facts: &Facts) -> Vec<&'static str> {
        let components = self.lacking_components(&facts.software).into_iter().map(Component::as_str);
        components.chain(self.lacking_packages(&facts.software)).collect()
    }
}

impl fmt::Display for Install {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("install")
    }
}

/// Brings the programs that run containers to these versions, unless they are a package's. One that it replaced earlier,
/// and that is not named now, is put back as it was.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Runtime {
    pub versions: BTreeMap<Component, Version>,
    /// Of those versions that the source has.
    pub artifacts: BTreeMap<Component, Artifact>,
    pub source: Source,
}

impl fmt::Display for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("container runtime")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_a_sum_that_stands_alone_or_beside_its_own_name() {
        let site = "https://example.org".parse().unwrap();
        let runc = Component::Runc.upstream(&"1.2.0".parse().unwrap(), Architecture::Arm64, &site, &site);
        assert_eq!(runc.url.as_str(), "https://example.org/opencontainers/runc/releases/download/v1.2.0/runc.arm64");
        let (a, b) = ("a".repeat(64), "b".repeat(64));
        let signed = format!("-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n{a}  runc.amd64\n{b} *runc.arm64\n");
        assert_eq!([runc.sum_in(&signed), runc.sum_in(&a)], [b.parse().ok(), a.parse().ok()]);
        assert_eq!(runc.sum_in(&format!("{a}  runc.amd64")), None);
    }
}
