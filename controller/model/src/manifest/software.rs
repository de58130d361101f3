//! The parts of a manifest that say where software and images come from. Comments are the JSON Schema's too.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::{
    command::{self, Architecture, Artifact, Component, RegistryHost},
    userdata::NtpServer,
    values::{Secret, Source, Url, Version},
};

use super::{
    Minor,
    values::{ImageName, NoProxyEntry},
};

/// Where a node gets the software that it lacks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Install {
    pub from: InstallFrom,
    /// By default that which goes with `kubernetesVersion`. A cluster keeps it until its next minor version.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Version")]
    pub containerd_version: Option<Version>,
    /// The same.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Version")]
    pub runc_version: Option<Version>,
    /// The same.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Version")]
    pub cni_plugins_version: Option<Version>,
    pub mirrors: SiteMirrors,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum InstallFrom {
    /// The makers' releases, and the node's apt sources.
    Upstream,
    /// A bundle that was imported into the controller, which also serves its images.
    Bundle,
    /// Nothing is installed, and a node that lacks anything is passed over.
    Preinstalled,
}

/// Sites of your own that have the same paths.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SiteMirrors {
    pub github: Url,
    pub kubernetes: Url,
}

fn known<T: std::str::FromStr<Err = String>>(text: &str) -> T {
    text.parse().expect("a valid default")
}

impl Default for Install {
    fn default() -> Self {
        Self {
            from: InstallFrom::Upstream,
            containerd_version: None,
            runc_version: None,
            cni_plugins_version: None,
            mirrors: SiteMirrors::default(),
        }
    }
}

impl Default for SiteMirrors {
    fn default() -> Self {
        Self { github: known("https://github.com"), kubernetes: known("https://dl.k8s.io") }
    }
}

impl Install {
    pub fn version(&self, component: Component, kubernetes: &Version) -> Version {
        let given = match component {
            Component::Containerd => self.containerd_version.clone(),
            Component::Runc => self.runc_version.clone(),
            Component::CniPlugins => self.cni_plugins_version.clone(),
            Component::Kubelet | Component::Kubeadm => None,
        };
        given.or(Minor::of(kubernetes).default_version(component)).unwrap_or(kubernetes.clone())
    }

    /// Fills in each version that is missing. A new default waits for the cluster's next minor version, for which its
    /// nodes are drained anyway, and never takes it back to an older one.
    pub fn keep_versions(&mut self, kubernetes: &Version, old: Option<(&Self, &Version)>) {
        let [containerd, runc, cni_plugins] = Component::RUNTIME.map(|component| {
            let default = Self::default().version(component, kubernetes);
            let Some((old, old_kubernetes)) = old else { return default };
            let had = old.version(component, old_kubernetes);
            if old_kubernetes.minor() == kubernetes.minor() || had.numbers() > default.numbers() {
                had
            } else {
                default
            }
        });
        self.containerd_version.get_or_insert(containerd);
        self.runc_version.get_or_insert(runc);
        self.cni_plugins_version.get_or_insert(cni_plugins);
    }

    pub fn upstream(&self, component: Component, kubernetes: &Version, architecture: Architecture) -> Artifact {
        self.release(component, &self.version(component, kubernetes), architecture)
    }

    pub fn release(&self, component: Component, version: &Version, architecture: Architecture) -> Artifact {
        component.upstream(version, architecture, &self.mirrors.github, &self.mirrors.kubernetes)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Containerd {
    pub sandbox_image: Option<ImageName>,
    pub registries: Vec<Registry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Registry {
    pub host: RegistryHost,
    /// Tried in order, before the registry itself.
    #[serde(default)]
    pub mirrors: Vec<Mirror>,
    pub ca: Option<Source>,
    pub login: Option<Login>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Mirror {
    pub url: Url,
    pub ca: Option<Source>,
    pub login: Option<Login>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Login {
    pub username: String,
    pub password: Source,
}

impl Login {
    fn lower(&self) -> command::Login {
        // An editor or `echo` ends a file with a newline, which is no part of a password.
        command::Login {
            username: self.username.clone(),
            password: self.password.text().trim_end_matches('\n').to_owned().into(),
        }
    }
}

impl Registry {
    pub fn lower(&self) -> command::Registry {
        let mirror = |Mirror { url, ca, login }: &Mirror| command::Mirror {
            url: url.clone(),
            ca: ca.as_ref().map(Source::text),
            login: login.as_ref().map(Login::lower),
            authorization: None,
        };
        let (ca, login) = (self.ca.as_ref().map(Source::text), self.login.as_ref().map(Login::lower));
        command::Registry { mirrors: self.mirrors.iter().map(mirror).collect(), ca, login }
    }
}

/// The way to the internet, for installs and images. The cluster's own addresses are exempt without being listed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Proxy {
    pub http_proxy: Option<Url>,
    pub https_proxy: Option<Url>,
    #[serde(default)]
    pub no_proxy: Vec<NoProxyEntry>,
    pub login: Option<Login>,
}

impl Proxy {
    pub fn lower(&self, exempt: Vec<String>) -> command::Proxy {
        let encode = |text: &str| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
        let login = self.login.as_ref().map(Login::lower);
        let login = login
            .map(|login| format!("{}:{}@", encode(&login.username), encode(login.password.expose())))
            .unwrap_or_default();
        let with_login = |url: &Url| Secret::from(url.as_str().replacen("://", &format!("://{login}"), 1));
        command::Proxy {
            http: self.http_proxy.as_ref().map(with_login),
            https: self.https_proxy.as_ref().map(with_login),
            no_proxy: exempt.into_iter().chain(self.no_proxy.iter().map(ToString::to_string)).collect(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Ntp {
    pub servers: Vec<NtpServer>,
}
