//! The programs that a node needs.

use std::time::Duration;

use slipway_messages::{facts::Software, paths};
use toml_edit::{DocumentMut, Item};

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
        match host.is_live().then(|| Program::new(program, arguments).timeout(PATIENCE).output().ok()).flatten() {
            Some(output) if output.timed_out => Software::UNANSWERED.into(),
            Some(output) if output.failure.is_none() => version_in(&output.stdout).unwrap_or("unknown".into()),
            _ => "unknown".into(),
        }
    })
}

fn version_in(output: &str) -> Option<String> {
    let mut words = output.split_whitespace().map(|word| word.trim_start_matches('v'));
    words
        .find(|word| word.starts_with(|c: char| c.is_ascii_digit()) && word.contains('.'))
        .map(|word| format!("v{word}"))
}

/// containerd's configuration, as it dumps it: with defaults and imports applied.
pub struct Containerd(Option<DocumentMut>);

impl Containerd {
    pub fn ask(host: &Host) -> Self {
        // containerd 1 runs without the file, but dumps nothing without it.
        let file = if host.exists(paths::CONTAINERD_CONFIG) { paths::CONTAINERD_CONFIG } else { "/dev/null" };
        let dump = || Program::new("containerd", ["--config", file, "config", "dump"]).run().ok()?.parse().ok();
        Self(host.is_live().then(dump).flatten())
    }

    /// The settings of the plugin that runs pods, under its name in containerd 2 or in containerd 1.
    fn runtime(&self) -> Option<&Item> {
        let plugins = self.0.as_ref()?.get("plugins")?;
        plugins.get("io.containerd.cri.v1.runtime").or(plugins.get("io.containerd.grpc.v1.cri"))
    }

    /// containerd 2 dumps the third format, whichever it has read.
    pub fn is_version_1(&self) -> bool {
        self.0.as_ref().and_then(|dump| dump.get("version")?.as_integer()).is_some_and(|version| version < 3)
    }

    /// The kubelet must use the same one, or its pods are killed as they start.
    pub fn cgroup_driver(&self) -> Option<&'static str> {
        let settings = self.runtime()?.get("containerd")?;
        let runtime = settings.get("runtimes")?.get(settings.get("default_runtime_name")?.as_str()?)?;
        let is_systemd = runtime.get("options").and_then(|options| options.get("SystemdCgroup")?.as_bool());
        Some(if is_systemd == Some(true) { "systemd" } else { "cgroupfs" })
    }

    pub fn cni_directories(&self) -> Vec<String> {
        let setting = |key: &str| self.runtime()?.get("cni")?.get(key);
        let several = setting("bin_dirs")
            .and_then(Item::as_array)
            .into_iter()
            .flatten()
            .filter_map(|directory| directory.as_str());
        let all = setting("bin_dir")
            .and_then(Item::as_str)
            .into_iter()
            .chain(several)
            .filter(|directory| !directory.is_empty());
        Some(all.map(Into::into).collect::<Vec<_>>())
            .filter(|all| !all.is_empty())
            .unwrap_or(vec!["/opt/cni/bin".into()])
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
        let directories = |dump: &str| Containerd(dump.parse().ok()).cni_directories();
        assert_eq!(
            directories("[plugins.'io.containerd.grpc.v1.cri'.cni]\nbin_dir = '/usr/lib/cni'"),
            ["/usr/lib/cni"]
        );
        let verifier = "[plugins.'io.containerd.image-verifier.v1.bindir']\nbin_dir = '/other'";
        let cni = "[plugins.'io.containerd.cri.v1.runtime'.cni]\nbin_dir = ''\nbin_dirs = ['/a', '/b']";
        assert_eq!(directories(&format!("{verifier}\n{cni}")), ["/a", "/b"]);
    }
}
