//! kubeadm's configuration for one member: the manifest's settings, and Slipway's own.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use slipway_messages::{
    command::{
        Kubeadm, KubeadmAction, KubeadmInput, KubeadmSettings, KubeadmUpload, PatchName, Prefetch, PullImages, Stamps,
    },
    paths,
    values::{AbsolutePath, CommandId, Contents},
};
use slipway_model::{
    manifest::{API_PORT, HostPathMount, PatchTarget, Plugin, Pool, Settings, Taint},
    records::{Cluster, Origin, Uploaded, Wait},
};

use super::{commands::Subject, hardening, keys, software};

const API_VERSION: &str = "kubeadm.k8s.io/v1beta4";
const KUBELET_API_VERSION: &str = "kubelet.config.k8s.io/v1beta1";

pub fn command(subject: Subject, id: CommandId, stamps: Stamps) -> Kubeadm {
    let cluster = subject.cluster;
    let (action, documents) = if cluster.founded_by(subject.name).is_some() {
        (
            KubeadmAction::InitOnSnapshot { replaces: subject.member.origin == Origin::Replacement },
            init_documents(subject),
        )
    } else if subject.member.origin == Origin::Founder {
        (KubeadmAction::Init, init_documents(subject))
    } else {
        let mut own = own_document(subject, "JoinConfiguration");
        own["discovery"] = json!({"file": {"kubeConfigPath": paths::KUBEADM_DISCOVERY}});
        let (server, replaces) =
            (format!("https://{}", cluster.endpoint()), subject.member.origin == Origin::Replacement);
        if subject.member.is_control_plane() {
            own["controlPlane"] = json!({"localAPIEndpoint": local_endpoint(subject)});
            register_early(subject, &mut own["nodeRegistration"]);
            (KubeadmAction::JoinControlPlane { server, replaces }, vec![own])
        } else {
            (KubeadmAction::Join { server }, vec![own])
        }
    };
    Kubeadm { id, cluster: cluster.uid, action, input: input(subject, documents), stamps }
}

/// Lets the agent have a control plane's kubelet register through the endpoint, and not wait for its own API server.
fn register_early(subject: Subject, registration: &mut Value) {
    let (pool, ignored) = (subject.pool(), registration["ignorePreflightErrors"].as_array_mut().expect("it is a list"));
    let mut flags = pool.kubelet_extra_args.0.iter();
    // The agent puts the kubelet's certificate in the usual place, and kubeadm refuses a name beside `all`.
    if !has_local_kubelets(subject.cluster)
        || flags.any(|flag| flag.name.as_str() == "cert-dir")
        || ignored.contains(&"all".into())
    {
        return;
    }
    ignored.push(Kubeadm::KUBELET_CONF_CHECK.into());

    // kubeadm taints a control plane only at the end of its join, and pods would land on it meanwhile.
    let flags = registration["kubeletExtraArgs"].as_array_mut().expect("it is a list");
    let given = Vec::from_iter(flags.extract_if(.., |flag| flag["name"] == "register-with-taints"));
    let given = given.last().and_then(|flag| flag["value"].as_str()).unwrap_or_default();
    let mut taints = Vec::from_iter(given.split(',').filter(|taint| !taint.is_empty()).map(String::from));
    for Taint { key, value, effect } in pool.taints() {
        if !given.split(',').any(|taint| taint.split(['=', ':']).next() == Some(key.as_str())) {
            let value = value.map(|value| format!("={value}")).unwrap_or_default();
            taints.push(format!("{key}{value}:{effect:?}"));
        }
    }
    flags.extend((!taints.is_empty()).then(|| json!({"name": "register-with-taints", "value": taints.join(",")})));
}

/// Whether kubeadm points a control plane's kubelet at its own API server.
fn has_local_kubelets(cluster: &Cluster) -> bool {
    let gate = cluster.spec.kubeadm.cluster_configuration.feature_gates.get("ControlPlaneKubeletLocalMode");
    gate.copied().unwrap_or(cluster.spec.kubernetes_version.minor() >= 33)
}

pub fn settings(subject: Subject, stamps: Stamps) -> KubeadmSettings {
    let kubernetes_version = subject.cluster.spec.kubernetes_version.clone();
    KubeadmSettings { kubernetes_version, input: input(subject, init_documents(subject)), stamps, puts_back: false }
}

pub fn upload(subject: Subject) -> KubeadmUpload {
    let mut input = input(subject, init_documents(subject));
    input.patches.insert(KubeadmUpload::PREVIOUS.parse().expect("words and a dot"), previous_addons(subject));
    KubeadmUpload { input }
}

/// Only what CoreDNS and kube-proxy depend on, since a newer kubeadm may refuse the rest of the earlier settings.
fn previous_addons(subject: Subject) -> Contents {
    // A snapshot may be from before any of the settings and patches, so after a restore all of them count as new.
    let (mut earlier, restores) = (subject.cluster.as_uploaded().into_owned(), subject.cluster.restore.is_some());
    if restores {
        earlier.spec.kubeadm.kube_proxy_configuration.clear();
    }
    let is_patched = subject.pool().patches.iter().any(|patch| patch.target == PatchTarget::Corednsdeployment);
    let mut documents = init_documents(Subject { cluster: &earlier, ..subject });
    documents.retain(|document| document["kind"] != "KubeletConfiguration");
    for field in ["apiServer", "controllerManager", "scheduler", "etcd", "featureGates"] {
        documents[1][field] = Value::Null;
    }
    if has_new_dns_patches(subject.cluster) || (restores && is_patched) {
        documents[0]["patches"] = Value::Null;
    }
    join(documents)
}

pub fn has_new_dns_patches(cluster: &Cluster) -> bool {
    cluster.uploaded.patches_digest != Uploaded::of(&cluster.spec, None).patches_digest
}

/// A worker pulls nothing: kubeadm would fetch it all of the control plane's images, for the sake of kube-proxy's.
pub fn prefetch(subject: Subject, wait: Wait) -> Option<Prefetch> {
    let images = (wait.upgrades && subject.member.is_control_plane()).then(|| join(init_documents(subject)));
    let install = software::install(subject.cluster, subject.member, &subject.pool())?;
    let runtime = if wait.fetches { software::runtime(subject, &install) } else { None };
    Some(Prefetch { install, images, runtime })
}

/// Names an image of etcd that can unpack a snapshot, unless the member runs one that can.
pub fn etcdutl(subject: Subject) -> Option<Contents> {
    let (tag, mut documents) = (subject.cluster.spec.etcdutl_tag(), init_documents(subject));
    // On a node that has joined, kubeadm's checks would fail before it pulled anything.
    documents[0]["nodeRegistration"]["ignorePreflightErrors"] = json!(["all"]);
    if let Some(tag) = tag {
        documents[1]["etcd"]["local"]["imageTag"] = tag.into();
    }
    (tag.is_some() || !subject.stage.joined).then(|| join(documents))
}

pub fn pull_images(subject: Subject) -> PullImages {
    PullImages { config: join(init_documents(subject)) }
}

fn input(subject: Subject, documents: Vec<Value>) -> KubeadmInput {
    let pool = subject.pool();
    let mut patches = patches(&pool);
    if pool.is_control_plane()
        && let Some(patch) = keys::signing_patch(subject.cluster)
    {
        patches.insert("kube-controller-managersigner+json.json".parse().expect("words and signs"), patch);
    }
    KubeadmInput {
        config: join(documents),
        patches,
        trial_config: (!pool.kubelet_configuration.is_empty()).then(|| trial_config(subject)),
        detect_cgroup_driver: !subject.cluster.spec.kubeadm.kubelet_configuration.contains_key("cgroupDriver"),
    }
}

fn own_document(subject: Subject, kind: &str) -> Value {
    let patches = json!({"directory": paths::KUBEADM_PATCHES});
    json!({"apiVersion": API_VERSION, "kind": kind, "nodeRegistration": registration(subject), "patches": patches})
}

fn local_endpoint(subject: Subject) -> Value {
    json!({"advertiseAddress": subject.member.address(), "bindPort": API_PORT})
}

/// What `kubeadm init` takes, and its phases do on any member.
fn init_documents(subject: Subject) -> Vec<Value> {
    let (settings, mut own) = (&subject.cluster.spec.kubeadm, own_document(subject, "InitConfiguration"));
    own["localAPIEndpoint"] = local_endpoint(subject);
    // kubeadm makes a token if it is given none. This one is dead at once, and the API server takes none anyway.
    own["bootstrapTokens"] = json!([{"ttl": "1s"}]);
    let mut kubelet = component(KUBELET_API_VERSION, "KubeletConfiguration", &settings.kubelet_configuration);
    // A node that joins by plain kubeadm gets these settings too, and has no such files.
    if !is_for_plain_kubeadm(subject.cluster) {
        kubelet["tlsCertFile"] = paths::KUBELET_CERTIFICATE.into();
        kubelet["tlsPrivateKeyFile"] = paths::KUBELET_KEY.into();
    }
    let mut cluster = cluster_configuration(subject.cluster);
    if subject.member.is_control_plane() {
        let proxy =
            component("kubeproxy.config.k8s.io/v1alpha1", "KubeProxyConfiguration", &settings.kube_proxy_configuration);
        return vec![own, cluster, kubelet, proxy];
    }
    for field in ["apiServer", "controllerManager", "scheduler", "etcd"] {
        cluster[field] = Value::Null;
    }
    // Finding the CA without its key, kubeadm would demand all of a control plane's certificates.
    cluster["certificatesDir"] = format!("{}/no-pki", paths::KUBEADM_DIR).into();
    if kubelet.pointer("/authentication/x509/clientCAFile").is_none() {
        let path = ["authentication", "x509", "clientCAFile"];
        let place = path.into_iter().fold(&mut kubelet, |value, key| {
            *value = if value.is_object() { value.take() } else { json!({}) };
            &mut value[key]
        });
        *place = paths::CA_CERTIFICATE.into();
    }
    vec![own, cluster, kubelet]
}

/// Whether its owner may join nodes by hand.
fn is_for_plain_kubeadm(cluster: &Cluster) -> bool {
    cluster.release.is_some() || cluster.is_as_found()
}

fn join(documents: Vec<Value>) -> Contents {
    let texts: Vec<String> = documents.into_iter().map(|document| format!("{:#}\n", without_nulls(document))).collect();
    texts.join("---\n").into()
}

/// The least that makes kubeadm look at the pool's kubelet settings.
fn trial_config(subject: Subject) -> Contents {
    let (endpoint, version) =
        (json!({"advertiseAddress": subject.member.address()}), &subject.cluster.spec.kubernetes_version);
    join(vec![
        json!({"apiVersion": API_VERSION, "kind": "InitConfiguration", "localAPIEndpoint": endpoint, "nodeRegistration": registration(subject)}),
        json!({"apiVersion": API_VERSION, "kind": "ClusterConfiguration", "kubernetesVersion": version}),
        component(KUBELET_API_VERSION, "KubeletConfiguration", &subject.pool().kubelet_configuration),
    ])
}

fn registration(subject: Subject) -> Value {
    let (pool, settings) = (subject.pool(), &subject.cluster.spec.kubeadm);
    let addresses: Vec<String> = subject.member.plain_addresses().map(|address| address.to_string()).collect();
    let mut ignored = settings.ignore_preflight_errors.clone();
    if ignored.iter().any(|name| name == "all") {
        // kubeadm refuses it beside other names.
        ignored = vec!["all".into()];
    } else if !pool.is_control_plane() {
        // The assignment has put the cluster's own CA there.
        ignored.push("FileAvailable--etc-kubernetes-pki-ca.crt".into());
    } else if subject.cluster.founded_by(subject.name).is_some() {
        ignored.push("DirAvailable--var-lib-etcd".into());
    }
    json!({
        "name": subject.name,
        "criSocket": "unix:///run/containerd/containerd.sock",
        // From the first moment, so that no pod lands before the controller has marked the Node.
        "taints": pool.taints(),
        "kubeletExtraArgs": pool.kubelet_extra_args.clone().or("node-ip", addresses.join(",")),
        "ignorePreflightErrors": ignored,
        "imagePullPolicy": settings.image_pull_policy,
        "imagePullSerial": false,
    })
}

fn cluster_configuration(cluster: &Cluster) -> Value {
    let (network, mut given) = (&cluster.spec.network, cluster.spec.kubeadm.cluster_configuration.clone());
    hardening::apply(cluster, &mut given);
    let api_server = &mut given.api_server;
    let is_released = cluster.release.is_some();
    let mut arguments =
        std::mem::take(&mut api_server.extra_args).or("encryption-provider-config", paths::ENCRYPTION_CONFIG);
    // Only while every kubelet has a certificate from the CA, or its logs and `exec` would fail.
    if !is_released && cluster.takeover.is_none() {
        arguments = arguments.or("kubelet-certificate-authority", paths::CA_CERTIFICATE);
    }
    if !is_for_plain_kubeadm(cluster) {
        arguments = arguments.or("enable-bootstrap-token-auth", false);
    }
    // Otherwise it waits for its watches until it is killed, half a minute into each restart.
    api_server.extra_args = arguments.or("shutdown-send-retry-after", true);
    let directory = AbsolutePath::known(paths::ENCRYPTION_DIR);
    let name = "slipway-encryption".parse().expect("a valid name");
    api_server.extra_volumes.push(HostPathMount {
        name,
        host_path: directory.clone(),
        mount_path: directory,
        read_only: true,
        path_type: None,
    });

    // With the default network the plan gives out the pod ranges, so that a node is Ready as soon as it starts.
    let mut arguments = std::mem::take(&mut given.controller_manager.extra_args);
    for pods in network.pod_cidr.iter() {
        arguments = arguments.or(
            &format!("node-cidr-mask-size-ipv{}", if pods.0.addr().is_ipv4() { 4 } else { 6 }),
            network.mask_for(pods),
        );
    }
    given.controller_manager.extra_args =
        arguments.or("allocate-node-cidrs", network.plugin != Plugin::Bridge || is_released);

    let mut configuration = json!(given);
    configuration["apiVersion"] = API_VERSION.into();
    configuration["kind"] = "ClusterConfiguration".into();
    configuration["clusterName"] = json!(cluster.name);
    // Given none, kubeadm asks the internet.
    configuration["kubernetesVersion"] = json!(cluster.spec.kubernetes_version);
    configuration["controlPlaneEndpoint"] = cluster.endpoint().into();
    // Go knows no days.
    configuration["certificateValidityPeriod"] =
        json!(given.certificate_validity_period.map(|life| format!("{}s", life.duration().as_secs())));
    configuration["encryptionAlgorithm"] = "ECDSA-P256".into();
    configuration["networking"] =
        json!({"podSubnet": network.pod_cidr, "serviceSubnet": network.service_cidr, "dnsDomain": network.dns_domain});
    configuration
}

fn component(api_version: &str, kind: &str, settings: &Settings) -> Value {
    let mut document = json!(settings);
    (document["apiVersion"], document["kind"]) = (api_version.into(), kind.into());
    document
}

fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(map) => map
            .into_iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(key, value)| (key, without_nulls(value)))
            .collect(),
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        other => other,
    }
}

/// kubeadm applies them in the order of their names: the pool's kubelet settings first, then the manifest's patches.
fn patches(pool: &Pool) -> BTreeMap<PatchName, Contents> {
    let word = |value: Value| value.as_str().unwrap_or_default().to_owned();
    let settings = Some(&pool.kubelet_configuration).filter(|settings| !settings.is_empty());
    let settings =
        settings.map(|settings| ("kubeletconfiguration000+merge.json".into(), json!(settings).to_string().into()));
    let given = pool.patches.iter().zip(1..).map(|(patch, number)| {
        (
            format!("{}{number:03}+{}.yaml", word(json!(patch.target)), word(json!(patch.kind))),
            patch.content.clone().unwrap_or_default(),
        )
    });
    settings
        .into_iter()
        .chain(given)
        .map(|(name, contents): (String, _)| (name.parse().expect("words and digits"), contents))
        .collect()
}
