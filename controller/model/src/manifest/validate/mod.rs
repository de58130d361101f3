//! The rules that span fields. Every fault is given at once.

mod machines;
mod network;
mod nodes;
mod probes;
mod software;
mod zones;

use serde_json::Value;
use slipway_messages::{
    document::{self, Fault, Node},
    paths,
    userdata::HostVariables,
    values::HostName,
};
pub use zones::zone_faults;

use super::{
    API_PORT, CONTROL_PLANE, Manifest, PatchTarget, Plugin, Pool, Settings, Spec, kubeadm::Arguments, sources, userdata,
};

const CURLY_QUOTES: [char; 4] = ['“', '”', '‘', '’'];
const HAS_CURLY_QUOTES: &str = "its quotes are curly, and would be part of the value; use straight ones";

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

/// All but the add-ons, whose expressions must be run to be checked.
pub fn validate(Manifest { spec, .. }: &Manifest) -> Findings {
    let mut lowered = spec.clone();
    lowered.take_addons();
    let mut findings = Findings { faults: sources::missing(spec), warnings: Vec::new() };
    findings.under("spec", |findings| {
        network::check(spec, findings);
        nodes::check(spec, findings);
        probes::check(spec, findings);
        software::check(spec, findings);
        pool_names(spec, findings);
        kubeadm(spec, findings);
    });
    findings.faults.extend(super::concealed::check(spec));
    super::as_found::check(spec, &mut findings);
    machines::check(spec, &mut findings);
    zones::check(spec, &mut findings);
    for (field, one) in lowered.all_pools() {
        findings.under(&field, |findings| pool(spec, one, findings));
    }
    findings
}

fn pool_names(spec: &Spec, findings: &mut Findings) {
    if spec.control_plane.name.is_some() {
        findings.fault("controlPlane.name", "the control plane takes no name");
    }
    if spec.control_plane.max_unavailable != Default::default() {
        findings.fault("controlPlane.maxUnavailable", "control planes are changed one at a time");
    }
    if spec.maintenance_window.iter().flat_map(|window| &window.days).any(|days| days.is_empty()) {
        findings.fault("maintenanceWindow.days", "it would never open; for every day, leave out `days`");
    }
    if spec.etcd_snapshots.iter().flat_map(|schedule| schedule.every).any(|every| every.duration().as_secs() < 60) {
        findings.fault("etcdSnapshots.every", "the least is 1m");
    }
    if spec
        .kubeadm
        .cluster_configuration
        .certificate_validity_period
        .is_some_and(|life| life.duration().as_secs() < 600)
    {
        findings.fault("kubeadm.clusterConfiguration.certificateValidityPeriod", "the least is 10m");
    }
    match spec.control_plane.replicas() {
        1 | 3 | 5 => {}
        count @ (2 | 4) => {
            let cause = format!(
                "etcd needs a majority, so {count} survive no more failures than {}; give 1, 3 or 5",
                count - 1
            );
            findings.fault("controlPlane.replicas", cause)
        }
        _ => findings.fault("controlPlane.replicas", "expected 1, 3 or 5"),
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
    let (cluster, network) = (&spec.kubeadm.cluster_configuration, &spec.network);
    let (port, pods, services) = (API_PORT.to_string(), network.pod_cidr.to_string(), network.service_cidr.to_string());
    let [mask_ipv4, mask_ipv6] = [true, false].map(|is_ipv4| {
        let range = network.pod_cidr.iter().find(|range| range.0.addr().is_ipv4() == is_ipv4);
        range.map(|range| network.mask_for(range).to_string())
    });
    findings.under("kubeadm.clusterConfiguration", |findings| {
        let api_server = [
            ("encryption-provider-config", Some(paths::ENCRYPTION_CONFIG)),
            ("advertise-address", None),
            ("secure-port", Some(port.as_str())),
            ("service-cluster-ip-range", Some(services.as_str())),
        ];
        let is_name = |name: &str| {
            name.parse::<HostName>().is_ok()
                || name.strip_prefix("*.").is_some_and(|rest| rest.parse::<HostName>().is_ok())
        };
        for (index, _) in cluster.api_server.cert_sans.iter().enumerate().filter(|(_, name)| !is_name(name)) {
            findings.fault(
                format!("apiServer.certSANs[{index}]"),
                "expected a DNS name or an IP address, with no scheme or port",
            );
        }
        flags("apiServer.extraArgs", &cluster.api_server.extra_args, &api_server, findings);
        let ranges = [
            // It changes when a cluster is released.
            ("allocate-node-cidrs", None),
            ("cluster-cidr", Some(pods.as_str())),
            // The controller manager refuses it beside the next two.
            ("node-cidr-mask-size", None),
            ("node-cidr-mask-size-ipv4", mask_ipv4.as_deref()),
            ("node-cidr-mask-size-ipv6", mask_ipv6.as_deref()),
            ("service-cluster-ip-range", Some(services.as_str())),
        ];
        // Another pod network may give out its ranges by itself.
        let ranges = if spec.network.plugin == Plugin::None { &ranges[1..] } else { &ranges };
        flags("controllerManager.extraArgs", &cluster.controller_manager.extra_args, ranges, findings);
        flags("scheduler.extraArgs", &cluster.scheduler.extra_args, &[], findings);
        flags("etcd.local.extraArgs", &cluster.etcd.local.extra_args, &[("data-dir", Some(paths::ETCD_DIR))], findings);
    });
    kubelet_settings("kubeadm.kubeletConfiguration", &spec.kubeadm.kubelet_configuration, findings);
    curly_quotes("kubeadm.kubeProxyConfiguration", &spec.kubeadm.kube_proxy_configuration, findings);
}

/// A `reserved` flag may be given only with the value that Slipway gives it, where that is always the same.
fn flags(field: &str, arguments: &Arguments, reserved: &[(&str, Option<&str>)], findings: &mut Findings) {
    for argument in &arguments.0 {
        let field = format!("{field}.{}", argument.name);
        match reserved.iter().find(|(name, _)| *name == argument.name.as_str()) {
            Some((_, Some(own))) if *own == argument.value => {}
            Some((_, Some(own))) => findings.fault(field, format!("Slipway sets this flag, to {own}")),
            Some((_, None)) => findings.fault(field, "Slipway sets this flag"),
            None if argument.value.contains(char::is_control) => findings.fault(field, "a flag's value is one line"),
            None if argument.value.starts_with(CURLY_QUOTES) => findings.fault(field, HAS_CURLY_QUOTES),
            None => {}
        }
    }
}

fn kubelet_settings(field: &str, settings: &Settings, findings: &mut Findings) {
    for key in
        ["tlsCertFile", "tlsPrivateKeyFile", "serverTLSBootstrap"].iter().filter(|key| settings.contains_key(**key))
    {
        findings.fault(format!("{field}.{key}"), "Slipway issues the kubelet's certificate, and sets this");
    }
    curly_quotes(field, settings, findings);
}

/// As a word processor or a web page makes them. YAML takes them for part of the value, and nothing here knows its type.
fn curly_quotes<'a>(field: &str, settings: impl IntoIterator<Item = (&'a String, &'a Value)>, findings: &mut Findings) {
    let is_quoted = |value: &Value| value.as_str().is_some_and(|text| text.starts_with(CURLY_QUOTES));
    for (key, value) in settings {
        match value {
            Value::Object(inner) => curly_quotes(&format!("{field}.{key}"), inner, findings),
            _ if is_quoted(value) || value.as_array().is_some_and(|items| items.iter().any(is_quoted)) => {
                findings.fault(format!("{field}.{key}"), HAS_CURLY_QUOTES)
            }
            _ => {}
        }
    }
}

fn pool(spec: &Spec, pool: &Pool, findings: &mut Findings) {
    super::upkeep::check(pool, findings);
    nodes::volumes(&pool.volumes, findings);
    nodes::marks(&pool.labels, &pool.annotations, &pool.taints(), findings);
    // The plan does this again, with each node's own values.
    let any_node = HostVariables {
        hostname: "node".into(),
        address: Some(spec.network.pod_cidr.first().0.addr()),
        instance_id: "node".into(),
    };
    let (_, found) = userdata::lower(spec, pool, &any_node);
    findings.faults.extend(found.faults);
    findings.warnings.extend(found.warnings);
    kubelet_settings("kubeletConfiguration", &pool.kubelet_configuration, findings);
    flags(
        "kubeletExtraArgs",
        &pool.kubelet_extra_args,
        &[
            ("node-ip", None),
            ("hostname-override", None),
            ("root-dir", Some(paths::KUBELET_DIR)),
            ("config", Some(paths::KUBELET_CONFIG)),
        ],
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
