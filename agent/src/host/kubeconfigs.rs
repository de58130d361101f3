//! The kubeconfigs that kubeadm writes. Each has one cluster, and one setting on a line.

use anyhow::{Context, Result};
use slipway_messages::values::Mode;

use super::Host;

#[derive(Clone, Copy)]
pub struct Kubeconfig(&'static str);

impl Kubeconfig {
    pub const KUBELET: Self = Self("kubelet");
    pub const ADMIN: Self = Self("admin");
    pub const SUPER_ADMIN: Self = Self("super-admin");
    /// This and the next name the node's own API server.
    pub const CONTROLLER_MANAGER: Self = Self("controller-manager");
    pub const SCHEDULER: Self = Self("scheduler");
    pub const ALL: [Self; 5] =
        [Self::KUBELET, Self::ADMIN, Self::SUPER_ADMIN, Self::CONTROLLER_MANAGER, Self::SCHEDULER];

    pub fn path(self) -> String {
        format!("/etc/kubernetes/{}.conf", self.0)
    }
}

fn value_in<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    line.trim().strip_prefix(key)?.strip_prefix(": ")
}

impl Host {
    /// None if the node has no such file.
    pub fn kubeconfig_value(&self, file: Kubeconfig, key: &str) -> Option<String> {
        self.text(file.path())?.lines().find_map(|line| value_in(line, key)).map(Into::into)
    }

    /// Leaves a file that the node lacks, and says whether it has changed anything.
    pub fn set_in_kubeconfig(&self, file: Kubeconfig, key: &str, value: &str) -> Result<bool> {
        let Some(text) = self.text(file.path()) else { return Ok(false) };
        let old = text
            .lines()
            .find_map(|line| value_in(line, key))
            .with_context(|| format!("{} has no {key}", file.path()))?;
        if old == value {
            return Ok(false);
        }
        let text = text.replacen(&format!("{key}: {old}"), &format!("{key}: {value}"), 1) + "\n";
        self.write(file.path(), text.as_bytes(), Mode::PRIVATE).map(|()| true)
    }
}
