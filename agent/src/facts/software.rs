//! The programs that a node needs.

use std::time::Duration;

use slipway_messages::{command::Component, facts::Software, paths, values::Version};
use toml_edit::{DocumentMut, Item};

use super::versions::Versions;
use crate::host::{Host, Program};

const PATIENCE: Duration = Duration::from_secs(10);
const UNKNOWN: &str = "unknown";
const CNI_PACKAGES: [&str; 2] = ["containernetworking-plugins", "kubernetes-cni"];

static VERSIONS: Versions = Versions::new();

pub fn software(host: &Host) -> Software {
    let cni_directories = Containerd::ask(host).cni_directories();
    let has_plugin =
        |plugin: &&str| cni_directories.iter().any(|directory| host.exists(format!("{directory}/{plugin}")));
    let (containerd, runc) = (version(host, "containerd", &["--version"]), version(host, "runc", &["--version"]));
    let unpackaged = Component::RUNTIME.into_iter().filter_map(|component| {
        unpackaged_directory(host, component, &cni_directories)?;
        let found = match component {
            Component::Containerd => containerd.clone(),
            Component::Runc => runc.clone(),
            _ => plugins_version(host, &cni_directories[0]),
        };
        Some((component, Version::of_program(&found?)?))
    });
    Software {
        unpackaged: unpackaged.collect(),
        kubelet: version(host, "kubelet", &["--version"]),
        kubeadm: version(host, "kubeadm", &["version", "--output=short"]),
        containerd,
        runc,
        tools: Software::TOOLS
            .into_iter()
            .map(|(tool, _)| tool)
            .filter(|tool| host.has_program(tool))
            .map(Into::into)
            .collect(),
        cni_plugins: Software::CNI_PLUGINS.into_iter().filter(has_plugin).map(Into::into).collect(),
    }
}

/// Where this program for containers is, if that is where Slipway installs it, and no package has one too.
pub fn unpackaged_directory(host: &Host, component: Component, cni_directories: &[String]) -> Option<String> {
    let (directory, name, is_packaged) = match component {
        Component::CniPlugins => {
            let has_package = |name: &&str| host.exists(format!("/var/lib/dpkg/info/{name}.list"));
            let is_usual = [paths::CNI_PLUGIN_DIR, paths::DEBIAN_CNI_PLUGIN_DIR].contains(&cni_directories[0].as_str());
            (cni_directories[0].as_str(), "bridge", !is_usual || CNI_PACKAGES.iter().any(has_package))
        }
        _ => {
            let is_in = |directory: &&str| host.exists(format!("{directory}/{}", component.as_str()));
            (paths::PROGRAM_DIR, component.as_str(), ["/usr/local/sbin", "/usr/sbin", "/usr/bin"].iter().any(is_in))
        }
    };
    (!is_packaged && host.exists(format!("{directory}/{name}"))).then(|| directory.into())
}

/// Given no command, a plugin names itself on standard error.
fn plugins_version(host: &Host, directory: &str) -> Option<String> {
    let ask = || Program::new(format!("{directory}/bridge"), [""; 0]).timeout(PATIENCE).output().ok();
    version_in(host.is_live().then(ask)??.stderr.lines().next()?)
}

/// None if it is not installed. Under a root directory nothing is run, so its version is "unknown".
fn version(host: &Host, program: &str, arguments: &[&str]) -> Option<String> {
    let path = host.find_program(program)?;
    let ask = || match Program::new(program, arguments).timeout(PATIENCE).output() {
        Ok(output) if output.timed_out => Err(Software::UNANSWERED),
        Ok(output) if output.failure.is_none() => version_in(&output.stdout).ok_or(UNKNOWN),
        _ => Err(UNKNOWN),
    };
    let answer = if host.is_live() { VERSIONS.of(host, &path, ask) } else { Err(UNKNOWN) };
    Some(answer.unwrap_or_else(Into::into))
}

fn version_in(output: &str) -> Option<String> {
    let mut words = output.split_whitespace().map(|word| word.trim_start_matches('v'));
    words
        .find(|word| word.starts_with(|c: char| c.is_ascii_digit()) && word.contains('.'))
        .map(|word| format!("v{word}"))
}

pub fn containerd_version(host: &Host) -> Option<Version> {
    Version::of_program(&version(host, "containerd", &["--version"])?)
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
            .unwrap_or(vec![paths::CNI_PLUGIN_DIR.into()])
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
