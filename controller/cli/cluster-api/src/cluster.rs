//! From the Cluster, through all that it refers to, to the whole native manifest.

use crate::{
    bootstrap::Bootstrap,
    endpoint::{self, Address},
    field::Field,
    kubeadm,
    native::{Native, map},
    network::{self, Network},
    objects::{Object, Objects},
    pool::Pool,
    providers::Infrastructure,
    registration,
};

/// Cluster API takes a cluster's own keys from Secrets with these endings.
const KEY_SECRETS: [&str; 4] = ["-ca", "-etcd", "-proxy", "-sa"];

/// None, with a fault, if the file has no cluster that could be read.
pub fn manifest(objects: &Objects, endpoint: Option<&Address>) -> Option<Native> {
    let cluster = the_cluster(objects)?;
    let spec = cluster.spec();
    if spec.key("topology").is_given() {
        spec.key("topology").refuse(
            "a ClusterClass is not supported\n\
             help: `kubectl get -o yaml` in a management cluster gives the objects that it stands for",
        );
        spec.settle();
        return None;
    }
    refuse_pause(&spec);
    spec.key("availabilityGates").leave("has no effect: the cluster is Ready when its nodes and add-ons are");
    let is_key =
        |secret: &&Object| secret.name.strip_prefix(cluster.name).is_some_and(|end| KEY_SECRETS.contains(&end));
    for secret in objects.0.iter().filter(|object| object.kind == "Secret").filter(is_key) {
        secret.root.fault("Slipway makes the cluster's CAs and keys itself, and cannot use these");
    }

    let infrastructure = Infrastructure::read(objects, cluster);
    let Some(control_plane) = objects.follow(cluster, &spec.key("controlPlaneRef"), Some("KubeadmControlPlane")) else {
        spec.settle();
        infrastructure.network_type.iter().for_each(Field::settle);
        return None;
    };
    let mut pools = vec![Pool::control_plane(control_plane)];
    pools.extend(objects.of_kind("MachineDeployment").map(|one| Pool::workers(objects, one.take(), cluster)));
    let version = version(&control_plane.spec().key("version"), &pools[1..]);

    let settings = pools[0].config.key("clusterConfiguration");
    let bootstraps: Vec<Bootstrap> = pools.iter().map(|pool| Bootstrap::read(objects, pool, &infrastructure)).collect();
    let endpoint = endpoint::read(cluster, &pools[0], &infrastructure, bootstraps[0].kube_vip.as_ref(), endpoint);
    let skipped = registration::skipped_addons(&pools[0].config.key("initConfiguration"));
    let Network { network, addons } = network::read(objects, cluster, &pools, &infrastructure, &skipped);
    let configuration = kubeadm::read(&settings, &bootstraps[0].encryption, infrastructure.names(), &skipped);
    for (field, same) in
        [("clusterName", cluster.name), ("kubernetesVersion", control_plane.spec().key("version").peek())]
    {
        settings.key(field).only(same, "the rest of the file says so");
    }
    let stages: Vec<Field> = pools.iter().flat_map(Pool::stages).collect();
    let kubeadm = map! {"clusterConfiguration": configuration}.and(registration::shared(&stages));

    let repairs = crate::health_check::read(objects, cluster, &pools);
    let own = bootstraps.into_iter().zip(repairs).map(|(bootstrap, repair)| bootstrap.native.and(repair));
    let mut pools = pools.iter().zip(own).map(|(pool, own)| pool.native(objects, &infrastructure, own));
    let spec = spec.gives(map! {
        "kubernetesVersion": version,
        "endpoint": endpoint,
        "network": network,
        "infrastructure": infrastructure.native.clone(),
        "kubeadm": kubeadm,
        "controlPlane": pools.next(),
        "pools": pools.collect::<Vec<_>>(),
        "addons": addons,
    });
    let name = cluster.root.get("metadata.name").copy().or_stand_in("stand-in");
    Some(cluster.root.gives(map! {
        "apiVersion": "slipway.dev/v1",
        "kind": "Cluster",
        "metadata": map! {"name": name},
        "spec": spec,
    }))
}

fn the_cluster<'a, 'o>(objects: &'o Objects<'a>) -> Option<&'o Object<'a>> {
    let mut clusters = objects.of_kind("Cluster");
    let first = clusters.next();
    for other in clusters {
        other.root.fault("a file holds one Cluster; put this one and its objects in another");
    }
    first.map(Object::take)
}

pub fn refuse_pause(spec: &Field) {
    if spec.key("paused").is_true() {
        spec.key("paused").fault("this cannot be applied paused\nhelp: `slipway rollout pause` holds changes back");
    }
}

pub fn version(field: &Field, workers: &[Pool]) -> Native {
    let bare = |text: &str| text.trim_start_matches('v').to_owned();
    for own in workers.iter().map(|pool| pool.machine.key("version")) {
        if own.text().zip(field.text()).is_some_and(|(own, common)| bare(own) != bare(common)) {
            own.fault(format!(
                "a cluster has one version, and the control plane's is {}\n\
                 help: change both at once; the control plane is upgraded first",
                field.peek()
            ));
        }
    }
    if let Some((release, _)) = field.clone().required().text().and_then(|text| text.split_once(['-', '+']))
        && release.contains('.')
    {
        field.fault(format!(
            "Slipway installs releases, not pre-releases or a vendor's builds; give one such as {release}"
        ));
    }
    field.copy().or_stand_in("v1.34.0")
}
