//! kubeadm's own configuration, with no Cluster API around it, as a native manifest.

mod components;
mod documents;
mod dumps;

use std::collections::BTreeMap;

use serde_json::json;
use slipway_messages::{
    document::{Fault, Node},
    values::Version,
};

use self::documents::Documents;
use crate::{
    Conversion,
    bootstrap::Encryption,
    cluster,
    endpoint::{self, Address},
    field::Field,
    flags, is_native, kubeadm,
    ledger::Ledger,
    marks,
    native::{Native, map},
    network::{self, DEFAULT_PODS},
    objects::listed,
    registration::{self, Skipped},
};

/// What the command line adds to a file.
#[derive(Default)]
pub struct Options {
    /// For a file that names none.
    pub endpoint: Option<Address>,
    /// In the place of the one in kubeadm's configuration.
    pub kubernetes_version: Option<Version>,
}

/// Whether a text is for [`convert_kubeadm`].
pub fn is_kubeadm(text: &str) -> bool {
    let is_meant = |all: Vec<Node>| {
        !all.iter().any(is_native)
            && listed(&all).any(|node| documents::is_kubeadms(node) || dumps::is_config_map(node))
    };
    documents::GROUPS.iter().any(|group| text.contains(group))
        && Node::parse_all(&dumps::without_description(text)).map_or(!text.contains("slipway.dev/v1"), is_meant)
}

/// The error is for a text that cannot be parsed. All other faults are the conversion's.
pub fn convert_kubeadm(text: &str, options: &Options) -> Result<Conversion, Vec<Fault>> {
    let (nodes, lines) = dumps::unpack(text).map_err(|fault| vec![fault])?;
    let (manifest, ledger) = Ledger::record(|ledger| {
        let documents = Documents::new(&nodes, ledger)?;
        let manifest = manifest(&documents, options);
        documents.finish();
        Some(manifest)
    });
    let manifest = manifest.ok_or_else(|| vec![Fault::new("", "the file is empty")])?;
    Ok(Conversion::new(manifest, ledger, lines))
}

fn manifest(documents: &Documents, options: &Options) -> Native {
    let settings = &documents.cluster;
    let control_plane: Vec<Field> = [&documents.init, &documents.control_plane_join]
        .into_iter()
        .filter(|stage| stage.is_present())
        .cloned()
        .collect();
    let workers = Vec::from_iter(Some(documents.worker_join.clone()).filter(Field::is_present));
    let stages = [&control_plane[..], &workers[..]].concat();
    stages.iter().for_each(|stage| leave_what_is_for_one_run(stage, settings));
    settings.note(match workers.is_empty() {
        true => "kubeadm's configuration counts no nodes, so this has one control plane; add replicas and pools",
        false => "kubeadm's configuration counts no nodes, so this has one control plane and one worker; add replicas",
    });

    let by_phase = registration::skipped_addons(&documents.init);
    let skipped = Skipped {
        coredns: settings.get("dns.disabled").is_true() || by_phase.coredns,
        kube_proxy: settings.get("proxy.disabled").is_true() || by_phase.kube_proxy,
    };
    let kubeadm = map! {
        "clusterConfiguration": cluster_configuration(settings, &skipped),
        "kubeletConfiguration": components::kubelet(&documents.kubelet),
        "kubeProxyConfiguration": components::settings(&documents.kube_proxy),
    };
    let control_plane = (!control_plane.is_empty()).then(|| pool(&control_plane, true));
    let workers = (!workers.is_empty()).then(|| map! {"name": "workers"}.and(pool(&workers, false)));
    let spec = settings.gives(map! {
        "kubernetesVersion": version(&settings.key("kubernetesVersion"), options.kubernetes_version.as_ref()),
        "endpoint": endpoint::of_kubeadm(settings, options.endpoint.as_ref()),
        "network": pod_network(settings, &skipped),
        "kubeadm": kubeadm.and(registration::shared(&stages)),
        "controlPlane": control_plane.filter(|pool| !pool.is_absent()).unwrap_or(json!({}).into()),
        "pools": Vec::from_iter(workers),
    });
    let name = settings.key("clusterName");
    settings.gives(map! {
        "apiVersion": "slipway.dev/v1",
        "kind": "Cluster",
        "metadata": map! {"name": name.gives(name.text().unwrap_or("kubernetes")).or_stand_in("stand-in")},
        "spec": spec,
    })
}

/// An InitConfiguration or JoinConfiguration is written for one node, and a pool's settings are for many.
fn leave_what_is_for_one_run(stage: &Field, settings: &Field) {
    flags::read(&stage.get("nodeRegistration.kubeletExtraArgs")).iter().for_each(registration::leave_for_one_node);
    let address = stage.either("localAPIEndpoint", "controlPlane.localAPIEndpoint").key("advertiseAddress");
    for flag in flags::read(&settings.get("apiServer.extraArgs")) {
        if flag.name == "advertise-address" && flag.value.peek() == address.peek() {
            flag.value.leave(kubeadm::OWN_ADDRESS);
        }
    }
    for path in ["certificateKey", "controlPlane.certificateKey"] {
        stage.get(path).leave("has no effect: Slipway gives each control plane the keys itself");
    }
    stage
        .get("patches.directory")
        .leave("not applied: what a node has there is not read; give each file under the pool's `patches`");
    if stage.key("dryRun").is_true() {
        stage
            .key("dryRun")
            .fault("a manifest is no dry run; remove this, and see what would be done with `slipway plan`");
    }
}

fn version(field: &Field, instead: Option<&Version>) -> Native {
    if let Some(version) = instead {
        field.leave("left out for --kubernetes-version");
        return field.option("--kubernetes-version").gives(version.as_str());
    }
    let is_release = field.peek().trim_start_matches('v').starts_with(|c: char| c.is_ascii_digit());
    if !is_release {
        field.fault(
            "give a release, such as v1.34.3: kubeadm would look one up, and a manifest names its own\n\
                     help: `slipway convert --kubernetes-version` gives one too",
        );
    }
    cluster::version(field, &[])
}

fn cluster_configuration(settings: &Field, skipped: &Skipped) -> Native {
    settings.key("caCertificateValidityPeriod").leave(kubeadm::OWN_CERTIFICATES);
    let validity = settings.key("certificateValidityPeriod").copy().unless("8760h0m0s");
    let native = kubeadm::read(settings, &Encryption::unseen(settings), Vec::new(), skipped);
    for component in ["apiServer", "controllerManager", "scheduler"] {
        for volume in settings.key(component).key("extraVolumes").items().iter().filter(|volume| !volume.is_left()) {
            volume.note("mounted as it is; give any file that it needs under controlPlane.files");
        }
    }
    native.and(map! {"certificateValidityPeriod": validity})
}

/// kubeadm installs none, and Slipway's needs kube-proxy.
fn pod_network(settings: &Field, skipped: &Skipped) -> Native {
    let given = settings.key("networking");
    given.note(match skipped.kube_proxy {
        true => "the file does without kube-proxy, so the pod network is left to you",
        false => "the cluster gets Slipway's pod network; to bring your own, set network.plugin to none",
    });
    if !given.key("podSubnet").is_given() {
        given.key("podSubnet").note(format!("none is given, so it is {DEFAULT_PODS}"));
    }
    let plugin = map! {"plugin": skipped.kube_proxy.then_some("none")};
    given.gives(network::ranges(&settings.nothing(), settings).and(plugin))
}

fn pool(stages: &[Field], is_control_plane: bool) -> Native {
    let registration = registration::read(stages);
    let (taints, startup) = marks::taints(&registration.taints, Vec::new(), is_control_plane);
    map! {
        "labels": Native::map(BTreeMap::from_iter(registration.labels)),
        "taints": taints,
        "kubeletExtraArgs": flags::write(&registration.flags, startup.map(|taints| ("register-with-taints", taints))),
    }
}
