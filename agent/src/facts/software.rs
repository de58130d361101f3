//! The programs that a node needs.

use std::time::Duration;

use slipway_messages::facts::Software;

use crate::host::{Host, Program};

const PATIENCE: Duration = Duration::from_secs(10);

pub fn software(host: &Host) -> Software {
    let cni_directories = Containerd::ask(host).cni_directories();
    let has_plugin =
        |plugin: &&str| cni_directories.iter().any(|directory| host.exists(format!("{directory}/{plugin}")));
    Software {
        kubelet: version(host, "kubelet", &["--version"]),
        kubeadm: version(host, "kubeadm", &["version", "--output=short"]),
        containerd: version(host, "containerd", &["--version"]),
        runc: version(host, "runc", &["--version"]),
        tools: Software::TOOLS
            .into_iter()
            .map(|(tool, _)| tool)
            .filter(|tool| host.has_program(tool))
            .map(Into::into)
            .collect(),
        cni_plugins: Software::CNI_PLUGINS.into_iter().filter(has_plugin).map(Into::into).collect(),
    }
}

/// None if it is not installed. Under a root directory nothing is run, so its version is "unknown".
fn version(host: &Host, program: &str, arguments: &[&str]) -> Option<String> {
    host.has_program(program).then(|| {
        let output = host.is_live().then(|| Program::new(program, arguments).timeout(PATIENCE).run().ok()).flatten();
        output.as_deref().and_then(version_in).unwrap_or("unknown".into())
    })
}

fn version_in(output: &str) -> Option<String> {
    let mut words = output.split_whitespace().map(|word| word.trim_start_matches('v'));
    words
        .find(|word| word.starts_with(|c: char| c.is_ascii_digit()) && word.contains('.'))
        .map(|word| format!("v{word}"))
}

/// containerd's configuration, as it dumps it: with defaults and imports applied, one setting a line.
pub struct Containerd(String);

impl Containerd {
    pub fn ask(host: &Host) -> Self {
        let dump = host.is_live().then(|| Program::new("containerd", ["config", "dump"]).timeout(PATIENCE).run().ok());
        Self(dump.flatten().unwrap_or_default())
    }

    pub fn values<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a str> {
        let settings = self.0.lines().filter_map(|line| line.split_once('='));
        let values = settings.filter(move |(name, _)| name.trim() == key).flat_map(|(_, value)| value.split(','));
        values.map(|value| value.trim_matches([' ', '"', '\'', '[', ']'])).filter(|value| !value.is_empty())
    }

    /// containerd 1 dumps the second format, and later ones a later.
    pub fn is_version_1(&self) -> bool {
        self.values("version").next() == Some("2")
    }

    /// The kubelet must use the same one, or its pods are killed as they start.
    pub fn cgroup_driver(&self) -> Option<&'static str> {
        let is_systemd = self.values("SystemdCgroup").any(|value| value == "true");
        (!self.0.is_empty()).then_some(if is_systemd { "systemd" } else { "cgroupfs" })
    }

    pub fn cni_directories(&self) -> Vec<String> {
        let found: Vec<String> = self.values("bin_dir").chain(self.values("bin_dirs")).map(Into::into).collect();
        if found.is_empty() { vec!["/opt/cni/bin".into()] } else { found }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_version_in_what_each_program_prints() {
        assert_eq!(version_in("Kubernetes v1.34.3\n").unwrap(), "v1.34.3");
        assert_eq!(
            version_in("containerd github.com/containerd/containerd 1.7.24~ds1 1.7.24~ds1-6").unwrap(),
            "v1.7.24~ds1"
        );
    }

    #[test]
    fn reads_one_cni_directory_or_several() {
        assert_eq!(Containerd("  bin_dir = \"/usr/lib/cni\"".into()).cni_directories(), ["/usr/lib/cni"]);
        assert_eq!(Containerd("bin_dir = ''\nbin_dirs = ['/a', '/b']".into()).cni_directories(), ["/a", "/b"]);
    }
}
