//! What earlier installs, hardening guides and administrators leave on a machine, that Kubernetes trips over.

use ipnet::IpNet;
use nix::sys::statvfs::FsFlags;
use serde_json::Value;
use slipway_messages::{
    facts::{CniConfig, Leftovers},
    paths,
    query::Finding,
};

use crate::host::{Host, Kind};

const MAX_ROUTES: usize = 200;
/// Each brings a kubelet and a pod network of its own.
const OTHER_DISTRIBUTIONS: [&str; 7] =
    ["k3s", "k3s-agent", "rke2-server", "rke2-agent", "k0scontroller", "k0sworker", "snap.microk8s.daemon-kubelite"];
/// Gone by Kubernetes 1.27. A kubelet that is given one does not start.
const REMOVED_FLAGS: [&str; 6] =
    ["container-runtime", "network-plugin", "cni-conf-dir", "cni-bin-dir", "logtostderr", "allow-privileged"];

pub fn leftovers(host: &Host) -> Leftovers {
    let mut routes = host.is_live().then(|| host.foreign_routes().ok()).flatten().unwrap_or_default();
    routes.truncate(MAX_ROUTES);
    Leftovers {
        cni_configs: cni_configs(host),
        routes,
        resolver_is_local: resolver_is_local(host),
        firewalld_trusts: firewalld_trusts(host),
        faults: faults(host),
    }
}

pub fn cni_configs(host: &Host) -> Vec<CniConfig> {
    let names = host.list(paths::CNI_DIR).unwrap_or_default().into_iter();
    let read_by_containerd = names.filter(|name| [".conf", ".conflist", ".json"].iter().any(|end| name.ends_with(end)));
    let configs = read_by_containerd.map(|name| {
        let path = format!("{}/{name}", paths::CNI_DIR);
        let config: Value = host.text(&path).and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
        let plugin = config.pointer("/plugins/0/type").unwrap_or(&config["type"]).as_str().unwrap_or_default();
        CniConfig { delegates: plugin.starts_with("multus"), subnets: subnets_in(&config), path }
    });
    configs.collect()
}

fn subnets_in(config: &Value) -> Vec<IpNet> {
    match config {
        Value::Array(items) => items.iter().flat_map(subnets_in).collect(),
        Value::Object(fields) => match fields.get("subnet").and_then(|subnet| subnet.as_str()?.parse().ok()) {
            Some(subnet) => vec![subnet],
            None => fields.values().flat_map(subnets_in).collect(),
        },
        _ => Vec::new(),
    }
}

/// The lines of a file that say something.
pub fn settings(host: &Host, path: &str) -> Vec<String> {
    let text = host.text(path).unwrap_or_default();
    text.lines()
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.starts_with(['#', ';']))
        .map(Into::into)
        .collect()
}

fn resolver_is_local(host: &Host) -> bool {
    let is_loopback = |line: &String| {
        let server = line.strip_prefix("nameserver").and_then(|rest| rest.trim().parse::<std::net::IpAddr>().ok());
        server.is_some_and(|server| server.is_loopback())
    };
    // kubeadm gives pods the servers behind systemd-resolved.
    !host.exists("/run/systemd/resolve/resolv.conf") && settings(host, "/etc/resolv.conf").iter().any(is_loopback)
}

/// By its lasting settings, since a reload drops the others.
fn firewalld_trusts(host: &Host) -> Option<Vec<IpNet>> {
    // systemd keeps a link there for each unit that runs.
    host.entry("/run/systemd/units/invocation:firewalld.service").ok()??;
    let zone = host.text("/etc/firewalld/zones/trusted.xml").unwrap_or_default();
    Some(zone.split("<source address=\"").filter_map(|rest| rest.split('"').next()?.parse().ok()).collect())
}

fn faults(host: &Host) -> Vec<Finding> {
    let mut faults = Vec::new();
    for name in OTHER_DISTRIBUTIONS {
        if host
            .entry(format!("{}/multi-user.target.wants/{name}.service", paths::UNIT_DIR))
            .is_ok_and(|link| link.is_some())
        {
            let remedy = "uninstall it, and reboot";
            faults.push(Finding::new("OtherKubernetes", format!("{name}.service is enabled"), remedy));
        }
    }
    let containerd = host.entry(format!("{}/containerd.service", paths::UNIT_DIR)).unwrap_or_default();
    if containerd.is_some_and(|unit| unit.kind == Kind::Symlink("/dev/null".into())) {
        faults.push(Finding::new("Masked", "containerd.service is masked", "`systemctl unmask containerd`"));
    }
    faults.extend(kubelet_settings(host));
    faults.extend(
        disabled_modules(host)
            .into_iter()
            .filter(|(module, _)| !host.exists(format!("/sys/module/{module}")))
            .map(|(_, fault)| fault),
    );
    for directory in [paths::PROGRAM_DIR, "/opt/cni/bin"] {
        let nearest = std::path::Path::new(directory).ancestors().find_map(|path| host.filesystem_at(path.to_str()?));
        if host.is_live() && nearest.is_some_and(|filesystem| filesystem.flags().contains(FsFlags::ST_NOEXEC)) {
            let message = format!("{directory} is on a filesystem that is mounted with noexec");
            faults.push(Finding::new("NoExec", message, "take that option out of /etc/fstab, and mount it again"));
        }
    }
    if let Some(controllers) = host.text("/sys/fs/cgroup/cgroup.controllers") {
        let lacking = ["cpu", "cpuset", "memory", "pids"].into_iter();
        for name in lacking.filter(|name| !controllers.split(' ').any(|found| found == *name)) {
            let remedy = "look for `cgroup_disable` on the kernel's command line";
            faults.push(Finding::new("SystemVerification", format!("there is no cgroup controller {name}"), remedy));
        }
    }
    faults
}

/// What Slipway's unit for the kubelet would take over.
pub fn kubelet_settings(host: &Host) -> Vec<Finding> {
    let (mut faults, defaults) = (Vec::new(), paths::KUBELET_DEFAULTS);
    let words = settings(host, defaults).join(" ");
    for flag in
        REMOVED_FLAGS.iter().filter(|flag| words.split([' ', '=', '"', '\'']).any(|word| word == format!("--{flag}")))
    {
        let message = format!("{defaults} has --{flag}, which the kubelet no longer knows");
        faults.push(Finding::new("KubeletFlags", message, "take it out"));
    }
    let dropins = format!("{}/kubelet.service.d", paths::UNIT_DIR);
    // Slipway's own takes the place of kubeadm's.
    for name in host
        .list(&dropins)
        .unwrap_or_default()
        .iter()
        .filter(|name| name.ends_with(".conf") && *name != "10-kubeadm.conf")
    {
        let starts: Vec<_> = settings(host, &format!("{dropins}/{name}"))
            .into_iter()
            .filter(|line| line.starts_with("ExecStart="))
            .collect();
        if starts.last().is_some_and(|start| !start.contains("KUBELET_KUBEADM_ARGS")) {
            let message = format!("{dropins}/{name} would start the kubelet without kubeadm's settings");
            faults.push(Finding::new("KubeletFlags", message, "remove that file"));
        }
    }
    faults
}

/// Those that a node needs, and that modprobe is told to pass over, as the CIS benchmarks have it for `overlay`.
pub fn disabled_modules(host: &Host) -> Vec<(&'static str, Finding)> {
    let files = host.list("/etc/modprobe.d").unwrap_or_default().into_iter().filter(|name| name.ends_with(".conf"));
    let mut disabled = Vec::new();
    for path in files.map(|name| format!("/etc/modprobe.d/{name}")) {
        for line in settings(host, &path) {
            let ["install", name, program] = line.split_whitespace().collect::<Vec<_>>()[..] else { continue };
            let needed = ["overlay", "br_netfilter", "bridge", "veth"]
                .into_iter()
                .find(|needed| *needed == name.replace('-', "_"));
            if let Some(module) = needed.filter(|_| program.ends_with("/true") || program.ends_with("/false")) {
                let message = format!("{path} keeps the module {module} from being loaded");
                disabled.push((module, Finding::new("KernelModule", message, "take that line out")));
            }
        }
    }
    disabled
}
