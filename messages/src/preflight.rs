//! Whether a machine can become a node. The planner asks this of reported facts, and the agent asks again of
//! fresh ones. Where kubeadm has the same check, a fault has kubeadm's name for it.

use jiff::SignedDuration;

use crate::{
    command::Preflight,
    facts::{Facts, Software},
    paths,
    query::Finding,
    values::{Size, Version},
};

/// Certificates are backdated five minutes; this leaves room for two clocks that err in opposite directions.
pub const MAX_SKEW: SignedDuration = SignedDuration::from_secs(120);
/// kubeadm's own minimum for a control plane.
const CONTROL_PLANE_MEMORY: Size = Size(1700 << 20);

/// These guard data, or make it certain that kubeadm would fail, so no list of names passes over them.
const NEVER_IGNORED: [&str; 4] = ["Kubeadm", "Systemd", "KubernetesPresent", "EtcdData"];

/// Every fault at once. `skew` is the node's clock less the controller's, where that is known.
pub fn faults(needs: &Preflight, facts: &Facts, skew: Option<SignedDuration>) -> Vec<Finding> {
    let mut faults = Faults::default();
    machine(needs, facts, skew, &mut faults);
    if !needs.installs {
        software(needs, &facts.software, &mut faults);
    }
    leftovers(needs, facts, &mut faults);
    unless_ignored(&needs.ignore, faults.0)
}

/// Without those that `ignorePreflightErrors` names.
pub fn unless_ignored(ignore: &[String], faults: Vec<Finding>) -> Vec<Finding> {
    let is_ignored = |fault: &Finding| {
        !NEVER_IGNORED.contains(&fault.name.as_str())
            && ignore.iter().any(|name| name.eq_ignore_ascii_case(&fault.name) || name == "all")
    };
    faults.into_iter().filter(|fault| !is_ignored(fault)).collect()
}

#[derive(Default)]
struct Faults(Vec<Finding>);

impl Faults {
    fn add(&mut self, name: impl Into<String>, message: impl Into<String>, remedy: impl Into<String>) {
        self.0.push(Finding::new(name, message, remedy));
    }
}

fn machine(needs: &Preflight, facts: &Facts, skew: Option<SignedDuration>, faults: &mut Faults) {
    if !facts.systemd {
        faults.add("Systemd", "systemd is not running", "use an image that boots with systemd");
    }
    if facts.cgroup_version.is_none() {
        faults.add("Cgroups", "no cgroup filesystem is mounted", "mount one at /sys/fs/cgroup");
    }
    if needs.control_plane && facts.cpus < 2 {
        faults.add("NumCPU", format!("a control plane needs 2 CPUs, and there is {}", facts.cpus), "add one");
    }
    if needs.control_plane && Size(facts.memory_bytes) < CONTROL_PLANE_MEMORY {
        let memory = Size(facts.memory_bytes).rounded();
        faults.add(
            "Mem",
            format!("a control plane needs {CONTROL_PLANE_MEMORY} of memory, and there is {memory}"),
            "add more",
        );
    }
    if let Some(skew) = skew.filter(|skew| skew.abs() > MAX_SKEW) {
        let side = if skew.is_positive() { "ahead of" } else { "behind" };
        let message = format!("the clock is {} s {side} the controller's", skew.abs().as_secs());
        faults.add("Clock", message, "turn on NTP on both, with `timedatectl set-ntp true`");
    }
}

fn software(needs: &Preflight, software: &Software, faults: &mut Faults) {
    for (name, found) in [("Kubeadm", &software.kubeadm), ("Kubelet", &software.kubelet)] {
        let program = name.to_lowercase();
        let remedy = format!(
            "install {program} {}",
            needs.kubernetes_version.as_ref().map_or("from pkgs.k8s.io", Version::as_str)
        );
        match (found, &needs.kubernetes_version) {
            (None, _) => faults.add(name, format!("{program} is not installed"), remedy),
            (Some(found), _) if found == Software::UNANSWERED => {
                faults.add(format!("{name}Version"), format!("{program} did not say its version in time"), "try again")
            }
            (Some(found), Some(wanted)) if !wanted.matches(found) => {
                faults.add(format!("{name}Version"), format!("{program} is {found}, not {wanted}"), remedy)
            }
            _ => {}
        }
    }
    if software.containerd.is_none() {
        faults.add("Containerd", "containerd is not installed", "install the package containerd");
    }

    let missing = software.lacking_cni_plugins();
    if needs.pod_network && !missing.is_empty() {
        let message = format!("containerd's CNI directory lacks {}", missing.join(", "));
        faults.add("CNIPlugins", message, "install the package containernetworking-plugins or kubernetes-cni");
    }
    let is_lacking = |tool: &str| needs.tools.iter().any(|needed| needed == tool) && !software.has(tool);
    for (tool, package) in Software::TOOLS.into_iter().filter(|(tool, _)| is_lacking(tool)) {
        faults.add(
            format!("FileExisting-{tool}"),
            format!("{tool} is not installed"),
            format!("install the package {package}"),
        );
    }
}

fn leftovers(needs: &Preflight, facts: &Facts, faults: &mut Faults) {
    let traces = &facts.kubernetes;
    if traces.configured {
        let remedy = "to keep its cluster, apply what `slipway import` prints, with asFound; only if that is gone, run `kubeadm reset` on it";
        faults.add("KubernetesPresent", "this machine is already a Kubernetes node", remedy);
    }
    if needs.control_plane && traces.etcd_data && !needs.replaces {
        faults.add("EtcdData", format!("{} is not empty", paths::ETCD_DIR), "move what it holds somewhere else");
    }
    faults.0.extend(facts.leftovers.faults.iter().cloned());
    let configs = facts.leftovers.cni_configs.iter();
    for config in configs.filter(|config| needs.pod_network && config.hides_the_default_network()) {
        let message = format!("containerd would give pods the network of {}", config.path);
        faults.add("CNIConfig", message, format!("move that file out of {}", paths::CNI_DIR));
    }
    let mut ports = vec![10250];
    if needs.control_plane {
        ports.extend([6443, 2379, 2380, 10257, 10259]);
    }
    for port in ports.into_iter().filter(|port| !traces.configured && traces.listening_ports.contains(port)) {
        faults.add(format!("Port-{port}"), format!("port {port} is in use"), "stop what listens there");
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::facts::KubernetesTraces;

    fn names(needs: &Preflight, facts: &Facts, skew: i64) -> Vec<String> {
        faults(needs, facts, Some(SignedDuration::from_secs(skew))).into_iter().map(|fault| fault.name).collect()
    }

    fn poor_machine() -> Facts {
        Facts {
            systemd: true,
            cgroup_version: Some(2),
            cpus: 1,
            software: Software {
                kubeadm: Some("v1.33.4".into()),
                kubelet: Some("v1.34.3+x".into()),
                ..Default::default()
            },
            kubernetes: KubernetesTraces { configured: false, etcd_data: true, listening_ports: vec![22, 2379] },
            ..Default::default()
        }
    }

    fn control_plane() -> Preflight {
        let kubernetes_version = "v1.34.3".parse().ok();
        Preflight { kubernetes_version, control_plane: true, tools: vec!["mkfs.xfs".into()], ..Default::default() }
    }

    #[test]
    fn reports_all_faults_at_once() {
        let tools = ["FileExisting-mkfs.xfs"];
        let expected =
            [&["NumCPU", "Mem", "Clock", "KubeadmVersion", "Containerd"][..], &tools, &["EtcdData", "Port-2379"]];
        assert_eq!(names(&control_plane(), &poor_machine(), -300), expected.concat());
    }

    #[test]
    fn what_will_be_installed_is_no_fault() {
        assert_eq!(names(&Preflight { installs: true, ..Preflight::default() }, &poor_machine(), 0), [""; 0]);
    }

    #[test]
    fn asks_less_of_a_worker() {
        assert_eq!(names(&Preflight::default(), &poor_machine(), 100), ["Containerd"]);
    }

    #[test]
    fn ignoring_all_does_not_ignore_etcd_data() {
        let needs = Preflight { ignore: vec!["all".into()], ..control_plane() };
        assert_eq!(names(&needs, &poor_machine(), 0), ["EtcdData"]);
    }
}
