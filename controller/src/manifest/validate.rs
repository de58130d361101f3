//! The rules that span fields. Every fault is given at once.

use slipway_messages::{
    command::DiskSelector,
    document::{self, Fault, Node},
    paths,
};

use super::{CONTROL_PLANE, Manifest, PatchTarget, Pool, Settings, Spec, kubeadm::Arguments, ownership, sources};

/// Kubernetes's own limit.
const MAX_NODES: u32 = 5000;

#[derive(Default)]
pub struct Findings {
    pub faults: Vec<Fault>,
    pub warnings: Vec<Fault>,
}

impl Findings {
    pub(super) fn fault(&mut self, field: impl Into<String>, cause: impl Into<String>) {
        self.faults.push(Fault::new(field, cause));
    }

    fn under(&mut self, field: &str, check: impl FnOnce(&mut Self)) {
        let mut inner = Self::default();
        check(&mut inner);
        self.faults.extend(inner.faults.into_iter().map(|fault| fault.under(field)));
        self.warnings.extend(inner.warnings.into_iter().map(|warning| warning.under(field)));
    }
}

pub fn validate(Manifest { spec, .. }: &Manifest) -> Findings {
    let mut findings = Findings { faults: sources::missing(spec), warnings: Vec::new() };
    findings.under("spec", |findings| {
        network(spec, findings);
        pool_names(spec, findings);
        kubeadm(spec, findings);
    });
    for (field, one) in spec.all_pools() {
        findings.under(&field, |findings| pool(one, findings));
    }
    findings
}

fn network(spec: &Spec, findings: &mut Findings) {
    let network = &spec.network;
    let (pods, services) = (network.pod_cidr, network.service_cidr);
    if pods.overlaps(services.0) {
        findings.fault("network.podCIDR", format!("{pods} overlaps serviceCIDR {services}"));
    }
    for (name, range) in [("podCIDR", pods), ("serviceCIDR", services)] {
        for (index, nodes) in network.node_cidrs.iter().enumerate().filter(|(_, nodes)| range.overlaps(nodes.0)) {
            findings.fault(format!("network.nodeCIDRs[{index}]"), format!("{nodes} overlaps {name} {range}"));
        }
        if spec
            .endpoint
            .as_ref()
            .and_then(|endpoint| endpoint.host.address())
            .is_some_and(|address| range.0.contains(&address))
        {
            findings.fault("endpoint.host", format!("this address lies in {name} {range}"));
        }
    }
    if spec.endpoint.as_ref().is_some_and(|endpoint| endpoint.port == 0) {
        findings.fault("endpoint.port", "expected a port from 1 to 65535");
    }
    if !(12..=28).contains(&services.0.prefix_len()) {
        findings.fault("network.serviceCIDR", format!("{services} must have a prefix length from 12 to 28"));
    }
    if network.dns_domain.address().is_some() {
        findings.fault("network.dnsDomain", "expected a DNS name, such as cluster.local");
    }

    let nodes: u32 = spec.all_pools().map(|(_, pool)| u32::from(pool.replicas)).sum();
    let mask = network.node_mask_size;
    match mask.checked_sub(pods.0.prefix_len()) {
        _ if mask > 28 => findings.fault("network.nodeMaskSize", "expected at most 28"),
        _ if nodes > MAX_NODES => {
            findings.fault("pools", format!("{nodes} nodes pass Kubernetes's limit of {MAX_NODES}"))
        }
        Some(bits @ 0..=16) if nodes <= 1 << bits => {}
        Some(17..) => findings
            .fault("network.podCIDR", format!("{pods} has more than 65536 ranges of /{mask}, Kubernetes's limit")),
        _ => findings.fault("network.podCIDR", format!("{pods} is too small to give {nodes} nodes a /{mask} each")),
    }
}

fn pool_names(spec: &Spec, findings: &mut Findings) {
    if spec.control_plane.name.is_some() {
        findings.fault("controlPlane.name", "the control plane takes no name");
    }
    if spec.control_plane.replicas != 1 {
        findings.fault("controlPlane.replicas", "only one control plane is supported");
    }
    for (index, pool) in spec.pools.iter().enumerate() {
        let cause = match &pool.name {
            None => "a pool needs a name".into(),
            Some(name) if name.as_str() == CONTROL_PLANE => format!("{name} is the control plane's name"),
            Some(name) if spec.pools[..index].iter().any(|earlier| earlier.name == pool.name) => {
                format!("there is already a pool {name}")
            }
            Some(_) => continue,
        };
        findings.fault(format!("pools[{index}].name"), cause);
    }
}

fn kubeadm(spec: &Spec, findings: &mut Findings) {
    let cluster = &spec.kubeadm.cluster_configuration;
    findings.under("kubeadm.clusterConfiguration", |findings| {
        let api_server = ["encryption-provider-config", "advertise-address", "secure-port", "service-cluster-ip-range"];
        flags("apiServer.extraArgs", &cluster.api_server.extra_args, &api_server, findings);
        let ranges = ["allocate-node-cidrs", "cluster-cidr", "node-cidr-mask-size", "service-cluster-ip-range"];
        flags("controllerManager.extraArgs", &cluster.controller_manager.extra_args, &ranges, findings);
        flags("scheduler.extraArgs", &cluster.scheduler.extra_args, &[], findings);
        flags("etcd.local.extraArgs", &cluster.etcd.local.extra_args, &["data-dir"], findings);
    });
    kubelet_settings("kubeadm.kubeletConfiguration", &spec.kubeadm.kubelet_configuration, findings);
}

fn flags(field: &str, arguments: &Arguments, reserved: &[&str], findings: &mut Findings) {
    for argument in &arguments.0 {
        let field = format!("{field}.{}", argument.name);
        if reserved.contains(&argument.name.as_str()) {
            findings.fault(field, "Slipway sets this flag");
        } else if argument.value.contains(char::is_control) {
            findings.fault(field, "a flag's value is one line");
        }
    }
}

fn kubelet_settings(field: &str, settings: &Settings, findings: &mut Findings) {
    for key in
        ["tlsCertFile", "tlsPrivateKeyFile", "serverTLSBootstrap"].iter().filter(|key| settings.contains_key(**key))
    {
        findings.fault(format!("{field}.{key}"), "Slipway issues the kubelet's certificate, and sets this");
    }
}

fn pool(pool: &Pool, findings: &mut Findings) {
    volumes(pool, findings);
    marks(pool, findings);
    ownership::lower(pool, findings);
    kubelet_settings("kubeletConfiguration", &pool.kubelet_configuration, findings);
    flags(
        "kubeletExtraArgs",
        &pool.kubelet_extra_args,
        &["node-ip", "hostname-override", "root-dir", "config"],
        findings,
    );
    // kubeadm puts these, unquoted, in a variable that systemd splits into words.
    for argument in pool.kubelet_extra_args.0.iter().filter(|argument| argument.value.contains([' ', '"', '\'', '\\']))
    {
        findings.fault(
            format!("kubeletExtraArgs.{}", argument.name),
            "spaces, quotes and backslashes do not reach the kubelet; use kubeletConfiguration",
        );
    }
    for (name, _) in
        pool.sysctls.iter().filter(|(_, value)| value.trim().is_empty() || value.contains(char::is_control))
    {
        findings.fault(format!("sysctls.{name}"), "expected one line of text");
    }
    for (index, patch) in pool.patches.iter().enumerate() {
        if !pool.is_control_plane() && patch.target != PatchTarget::Kubeletconfiguration {
            findings.fault(format!("patches[{index}].target"), "a worker has only the target kubeletconfiguration");
        }
        if let Some(Err(fault)) =
            patch.content.as_ref().map(|content| document::decode(content.bytes()).and_then(|text| Node::parse(&text)))
        {
            findings.fault(format!("patches[{index}]"), fault.in_file(patch.from_file.as_deref().unwrap_or("content")));
        }
    }
}

fn volumes(pool: &Pool, findings: &mut Findings) {
    for (index, volume) in pool.volumes.iter().enumerate() {
        let (earlier, path) = (&pool.volumes[..index], &volume.mount_path);
        let mut fault = |field: &str, cause: String| findings.fault(format!("volumes[{index}].{field}"), cause);
        if let Some(first) = earlier.iter().position(|other| other.mount_path == *path) {
            fault("mountPath", format!("{path} is already the mount path of volumes[{first}]"));
        }
        for owner in [paths::KUBELET_DIR, paths::ETCD_DIR]
            .iter()
            .filter(|dir| path.as_path().starts_with(dir) && path.as_str() != **dir)
        {
            fault(
                "mountPath",
                format!("kubeadm manages what is inside {owner}; mount the volume at {owner} itself, or elsewhere"),
            );
        }
        match &volume.disk {
            DiskSelector::Size(size) if *size < volume.format.smallest() => {
                fault("disk.size", format!("{} needs at least {}", volume.format.as_str(), volume.format.smallest()))
            }
            DiskSelector::Size(_) => {}
            named if earlier.iter().any(|other| other.disk == *named) => {
                fault("disk", format!("{named} is named for another volume too"))
            }
            _ => {}
        }
    }
}

fn marks(pool: &Pool, findings: &mut Findings) {
    let labels = pool.labels.keys().map(|key| ("labels", key));
    for (field, key) in labels.chain(pool.annotations.keys().map(|key| ("annotations", key))) {
        if key.as_str().starts_with("slipway.dev/") {
            findings.fault(format!("{field}.{key}"), "keys under slipway.dev/ are Slipway's own");
        }
    }
    if pool.annotations.iter().map(|(key, value)| key.as_str().len() + value.len()).sum::<usize>() > 200 << 10 {
        findings.fault("annotations", "together they pass the limit of 200 KiB");
    }
    let taints = pool.taints();
    for (index, taint) in taints.iter().enumerate() {
        if taints[..index].iter().any(|other| (&other.key, other.effect) == (&taint.key, taint.effect)) {
            findings.fault(format!("taints[{index}]"), "there is already a taint with this key and effect");
        }
    }
}
