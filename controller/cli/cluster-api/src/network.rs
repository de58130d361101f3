//! The ranges of pods and Services, and the choice of a pod network.

use crate::{
    endpoint::API_PORT,
    field::Field,
    flags,
    native::{Native, map},
    objects::{Object, Objects},
    pool::Pool,
    providers::Infrastructure,
    registration::Skipped,
};

const OTHER_NETWORKS: [&str; 7] =
    ["calico", "cilium", "flannel", "antrea", "kube-ovn", "kube-router", "/etc/cni/net.d"];
pub const DEFAULT_PODS: &str = "10.244.0.0/16";
const TYPE_ANNOTATION: &str = "slipway.dev/network-type";

pub struct Network {
    pub network: Native,
    pub addons: Native,
}

pub fn read<'a>(
    objects: &Objects,
    cluster: &Object<'a>,
    pools: &[Pool<'a, '_>],
    infrastructure: &Infrastructure<'a>,
    skipped: &Skipped,
) -> Network {
    let (given, settings) = (cluster.spec().key("clusterNetwork"), pools[0].config.key("clusterConfiguration"));
    let annotation = cluster.annotation(TYPE_ANNOTATION);
    let choice = match infrastructure.network_type.clone() {
        Some(own) => {
            annotation.refuse("the provider's networkType says this");
            own
        }
        None => annotation,
    };
    let plugin =
        choice.one_of(&["kube-ovn", "bridge", "none"]).unwrap_or_else(|| infer(objects, pools, &given, skipped));
    let plugin_field = map! {"plugin": choice.gives((plugin != "bridge").then_some("none"))};
    let network = given.gives(ranges(&given, &settings).and(plugin_field));
    Network { network, addons: Vec::from_iter((plugin == "kube-ovn").then(|| choice.gives(kube_ovn(cluster)))).into() }
}

/// From a Cluster's `clusterNetwork`, or else from kubeadm's settings.
pub fn ranges<'a>(given: &Field<'a>, settings: &Field<'a>) -> Native {
    given.key("apiServerPort").only(&API_PORT.to_string(), "the API server listens there");
    let setting = |field: Field<'a>, values: Vec<&str>, kubeadms: &str| {
        let (value, kubeadms) = (values.join(","), settings.key("networking").key(kubeadms));
        if value.is_empty() && !field.is_faulty() {
            return (kubeadms.peek().to_owned(), kubeadms.copy());
        }
        kubeadms.only(&value, "the Cluster says so");
        (value.clone(), field.gives(Some(value).filter(|value| !value.is_empty())))
    };
    let ranges = |key: &str, kubeadms: &str| {
        let list = given.key(key).key("cidrBlocks");
        setting(list.clone(), list.items().iter().filter_map(Field::text).collect(), kubeadms)
    };
    let ((pod_text, pods), (_, services)) = (ranges("pods", "podSubnet"), ranges("services", "serviceSubnet"));
    let domain = given.key("serviceDomain");
    let (_, domain) = setting(domain.clone(), domain.text().into_iter().collect(), "dnsDomain");

    let pod_text = if pod_text.is_empty() { DEFAULT_PODS } else { pod_text.as_str() };
    let (mut mask, mut mask_ipv6) = (None, None);
    for flag in flags::read(&settings.get("controllerManager.extraArgs")) {
        let size = || Some(flag.value.gives(flag.value.number()));
        match flag.name {
            "cluster-cidr" => {
                flag.value.only(pod_text, "it must be the range for pods, which networking.podSubnet gives")
            }
            "allocate-node-cidrs" => flag.value.leave("left out: Slipway sees that each node has a range for pods"),
            "node-cidr-mask-size" if pod_text.contains(':') && !pod_text.contains(',') => mask_ipv6 = size(),
            "node-cidr-mask-size" | "node-cidr-mask-size-ipv4" => mask = size(),
            "node-cidr-mask-size-ipv6" => mask_ipv6 = size(),
            _ => {}
        }
    }

    map! {
        "podCIDR": pods.unless(DEFAULT_PODS),
        "serviceCIDR": services.unless("10.96.0.0/12"),
        "nodeMaskSize": mask.map(|mask| mask.unless(24)),
        "nodeMaskSizeIPv6": mask_ipv6.map(|mask| mask.unless(64)),
        "dnsDomain": domain.unless("cluster.local"),
    }
}

fn kube_ovn(cluster: &Object) -> Native {
    cluster
        .annotation("cpaas.io/kube-ovn-version")
        .leave("has no effect: the kube-ovn add-on has its own version, which `slipway addon list` shows");
    map! {"name": "kube-ovn", "values": map! {"joinCIDR": cluster.annotation("cpaas.io/kube-ovn-join-cidr").copy()}}
}

/// Cluster API installs no pod network. Slipway's would be in the way of one that the file brings.
fn infer(objects: &Objects, pools: &[Pool], at: &Field, skipped: &Skipped) -> &'static str {
    let sets = objects.0.iter().filter(|object| ["ClusterResourceSet", "HelmChartProxy"].contains(&object.kind));
    let own = pools.iter().flat_map(|pool| ["files", "postKubeadmCommands"].map(|key| pool.config.key(key)));
    let places: Vec<Field> = sets.map(|set| set.root.clone()).chain(own).collect();
    let sign = match places.iter().find_map(mention) {
        Some(name) => format!("the file mentions {name}"),
        None if skipped.kube_proxy => "the file does without kube-proxy".into(),
        None => {
            at.note(format!(
                "the file names no pod network, so it gets Slipway's; to bring your own, annotate the Cluster with {TYPE_ANNOTATION}: none"
            ));
            return "bridge";
        }
    };
    at.note(format!(
        "{sign}, so the pod network is left to you; for Slipway's, annotate the Cluster with {TYPE_ANNOTATION}: bridge"
    ));
    "none"
}

fn mention(field: &Field) -> Option<&'static str> {
    // An audit policy, say, may name a network's resources without installing it.
    let mut below = field.children().into_iter().filter(|(key, _)| *key != "content");
    OTHER_NETWORKS
        .into_iter()
        .find(|name| field.peek().contains(name))
        .or_else(|| below.find_map(|(_, child)| mention(&child)))
}
