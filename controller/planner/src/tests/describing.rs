//! From what is read of a running cluster to its manifest.

use serde_json::{Value, json};
use slipway_messages::{
    command::KubePart,
    inspection::{ControlPlane, File, Inspection, Written, flags},
    values::Mode,
};
use slipway_model::manifest::printed;

use super::*;

pub struct Running {
    pub world: World,
    pub found: Found,
}

fn pod(part: KubePart, address: &str) -> Written {
    let own = match part {
        KubePart::KubeApiserver => {
            vec![format!("--advertise-address={address}"), "--service-cluster-ip-range=10.96.0.0/12".into()]
        }
        KubePart::KubeControllerManager => {
            ["--cluster-cidr=10.244.0.0/16", "--allocate-node-cidrs=true", "--cluster-name=c"].map(Into::into).into()
        }
        KubePart::Etcd => vec!["--data-dir=/var/lib/etcd".into()],
        _ => vec!["--leader-elect=true".into()],
    };
    let container = json!({
        "name": part.as_str(),
        "image": format!("registry.k8s.io/{}:v1.34.3", part.as_str()),
        "command": own,
        "resources": {"requests": {"cpu": "1"}},
        "volumeMounts": [{"name": "own", "mountPath": "/var/lib/etcd"}],
    });
    let pod = json!({"spec": {"containers": [container], "volumes": [{"name": "own", "hostPath": {"path": "/var/lib/etcd"}}]}});
    Written { found: pod.clone(), rendered: pod }
}

impl Running {
    /// As kubeadm leaves them. Those whose names begin with `cp` are control planes.
    pub fn new(nodes: &[&str]) -> Self {
        static KEYS: std::sync::LazyLock<Authorities> =
            std::sync::LazyLock::new(|| ClusterKeys::generate().unwrap().authorities);
        let own = KEYS.clone();
        let pairs = [("ca", &own.ca), ("front-proxy-ca", &own.front_proxy_ca), ("etcd/ca", &own.etcd_ca)];
        let files = pairs.into_iter().flat_map(|(name, ca)| {
            [(format!("{name}.crt"), ca.certificate.clone().into()), (format!("{name}.key"), ca.key.clone())]
        });
        let account = [
            ("sa.pub".into(), own.service_account_public_key.clone().into()),
            ("sa.key".into(), own.service_account_key.clone()),
        ];
        let keys: std::collections::BTreeMap<_, _> = files.chain(account).collect();
        let cluster_configuration = json!({"controlPlaneEndpoint": "api.example:6443"});
        let mut found =
            Found { authorities: own.clone(), cluster_configuration, has_coredns: true, ..Found::default() };
        for (index, node) in nodes.iter().enumerate() {
            let (address, is_control_plane) = (format!("192.0.2.{}", index + 1), node.starts_with("cp"));
            let kube = FoundNode {
                addresses: vec![address.parse().unwrap()],
                kubelet_version: "v1.34.3".into(),
                runtime: "containerd://2.3.7".into(),
                taints: vec!["node-role.kubernetes.io/control-plane:NoSchedule".into()],
                ..FoundNode::default()
            };
            let configuration = json!({"cgroupDriver": "systemd"});
            let inspection = Inspection {
                name: node.to_string(),
                ca: own.ca.certificate.clone(),
                kubeadm_version: "v1.34.3".parse().ok(),
                kubelet_configuration: Written { found: configuration.clone(), rendered: configuration },
                control_plane: is_control_plane.then(|| ControlPlane {
                    keys: keys.clone(),
                    certificates_dir: "/etc/kubernetes/pki".into(),
                    pods: KubePart::STATIC_PODS.map(|part| (part, pod(part, &address))).into(),
                    ..ControlPlane::default()
                }),
                ..Inspection::default()
            };
            found.nodes.insert(node.to_string(), kube);
            found.inspections.insert(name(node), Ok(inspection));
        }
        let mut world = World::new(nodes);
        nodes.iter().for_each(|node| world.reported(node).agent.network = Some(String::new()));
        Self { world, found }
    }

    pub fn inspection(&mut self, node: &str) -> &mut Inspection {
        self.found.inspections.get_mut(&name(node)).unwrap().as_mut().unwrap()
    }

    fn control_plane(&mut self, node: &str) -> &mut ControlPlane {
        self.inspection(node).control_plane.as_mut().unwrap()
    }

    fn api_server(&mut self, node: &str) -> &mut Value {
        &mut self.control_plane(node).pods.get_mut(&KubePart::KubeApiserver).unwrap().found["spec"]
    }

    pub fn add_flag(&mut self, node: &str, flag: &str) {
        self.api_server(node)["containers"][0]["command"].as_array_mut().unwrap().push(flag.into());
    }

    pub fn describe(&self) -> Description {
        describe(&"c".parse().unwrap(), &name("cp1"), &[], &self.found, &self.world.0)
    }

    fn spec(&self) -> Value {
        let description = self.describe();
        assert_eq!(description.remarks.obstacles, [""; 0]);
        printed(&"c".parse().unwrap(), &description.spec.unwrap(), None)["spec"].take()
    }
}

#[test]
fn a_flag_that_any_control_plane_has_becomes_a_setting_and_each_that_cannot_is_named() {
    let mut running = Running::new(&["cp1", "cp2", "cp3"]);
    running.add_flag("cp2", "--event-ttl=2h");
    for (node, level, number) in [("cp1", 1, 1), ("cp2", 2, 2), ("cp3", 2, 3)] {
        running.add_flag(node, &format!("--v={level}"));
        running.add_flag(node, &format!("--bind-address=192.0.2.{number}"));
    }
    running.control_plane("cp3").pods.get_mut(&KubePart::KubeScheduler).unwrap().found["spec"]["containers"][0]["command"] =
        json!([]);
    let flags = &running.spec()["kubeadm"]["clusterConfiguration"]["apiServer"]["extraArgs"];
    assert_eq!(*flags, json!([{"name": "event-ttl", "value": "2h"}, {"name": "v", "value": "2"}]));
    let losses = [
        "cp1, cp2, cp3: kube-apiserver's --bind-address names the node's own address, and a pool has one value for all",
        "cp1, cp3: kube-apiserver's --event-ttl is missing, unlike on others of its pool",
        "cp1: kube-apiserver's --v differs from that of its pool",
        "cp3: kube-scheduler's --leader-elect was taken out by hand, and kubeadm would write it again",
    ];
    assert_eq!(running.describe().remarks.losses, losses);
}

#[test]
fn other_edits_of_a_pod_become_volumes_variables_and_a_patch() {
    let mut running = Running::new(&["cp1"]);
    let pod = running.api_server("cp1");
    let container = &mut pod["containers"][0];
    container["resources"] = json!({"limits": {"memory": "4Gi"}});
    container["env"] = json!([{"name": "GOGC", "value": "50"}, {"name": "IP", "valueFrom": {"fieldRef": {}}}]);
    container["volumeMounts"] =
        json!([{"name": "a", "mountPath": "/a", "readOnly": true}, {"name": "b", "mountPath": "/b"}]);
    pod["volumes"] = json!([{"name": "a", "hostPath": {"path": "/srv/a"}}, {"name": "b", "emptyDir": {}}]);
    pod["containers"].as_array_mut().unwrap().push(json!({"name": "sidecar"}));

    let spec = running.spec();
    let expected = json!({
        "extraEnvs": [{"name": "GOGC", "value": "50"}],
        "extraVolumes": [{"name": "a", "hostPath": "/srv/a", "mountPath": "/a", "readOnly": true}],
    });
    assert_eq!(spec["kubeadm"]["clusterConfiguration"]["apiServer"], expected);
    let patch: Value = serde_json::from_str(spec["controlPlane"]["patches"][0]["content"].as_str().unwrap()).unwrap();
    let own = json!({
        "name": "kube-apiserver",
        "resources": {"limits": {"memory": "4Gi"}, "requests": null},
        "env": [{"name": "IP", "valueFrom": {"fieldRef": {}}}],
        "volumeMounts": [{"name": "b", "mountPath": "/b"}],
    });
    assert_eq!(
        patch,
        json!({"spec": {"containers": [own, {"name": "sidecar"}], "volumes": [{"name": "b", "emptyDir": {}}]}})
    );
}

#[test]
fn a_file_among_the_certificates_is_copied_to_where_a_manifest_may_have_it() {
    let mut running = Running::new(&["cp1"]);
    running.control_plane("cp1").certificates_dir = "/etc/kubernetes/ssl".into();
    running.add_flag("cp1", "--oidc-ca-file=/etc/kubernetes/ssl/oidc.crt");
    running
        .inspection("cp1")
        .files
        .insert("/etc/kubernetes/ssl/oidc.crt".into(), File { contents: "x".into(), mode: Mode::PUBLIC });
    let (spec, copy) = (running.spec(), "/etc/kubernetes/imported/pki/oidc.crt");
    assert_eq!(spec["kubeadm"]["clusterConfiguration"]["apiServer"]["extraArgs"][0]["value"], copy);
    assert_eq!(spec["controlPlane"]["files"], json!([{"path": copy, "content": "x", "permissions": "0644"}]));
}

#[test]
fn workers_share_a_pool_only_if_their_kubelets_are_alike() {
    let mut running = Running::new(&["cp1", "w1", "w2", "w3"]);
    running.inspection("w1").kubelet_flags = flags(["--node-labels=a=b", "--node-ip=192.0.2.2"]);
    running.inspection("w2").kubelet_configuration.found["maxPods"] = 9.into();
    let spec = running.spec();
    let pools = json!([{"name": "workers", "replicas": 2}, {"name": "workers-2", "replicas": 1, "kubeletConfiguration": {"maxPods": 9}}]);
    assert_eq!(
        (&spec["pools"], &spec["kubeadm"]["kubeletConfiguration"]),
        (&pools, &json!({"cgroupDriver": "systemd"}))
    );
}

#[test]
fn each_thing_that_slipway_could_not_manage_safely_is_an_obstacle() {
    type Edit = fn(&mut Running);
    let cases: [(Edit, &str); 13] = [
        (
            |own| own.found.cluster_configuration["etcd"] = json!({"external": {}}),
            "cp1, cp2, cp3: its etcd is external",
        ),
        (|own| drop(own.control_plane("cp2").keys.remove("etcd/ca.key")), "cp2: Slipway cannot sign"),
        (
            |own| {
                let etcd = &mut own.control_plane("cp1").pods.get_mut(&KubePart::Etcd).unwrap().found;
                etcd["spec"]["containers"][0]["args"] = json!(["--force-new-cluster"]);
            },
            "--force-new-cluster",
        ),
        (|own| drop(own.world.0.nodes.remove(&name("w1"))), "w1: no agent is enrolled"),
        (|own| own.found.nodes.get_mut("w1").unwrap().runtime = "cri-o://1.34".into(), "w1: its runtime is cri-o"),
        (|own| own.inspection("w1").ca = "another".into(), "trusts other CAs"),
        (|own| own.inspection("w1").name = "w9".into(), "runs the kubelet of w9"),
        (|own| own.inspection("w1").kubelet_flags = flags(["--root-dir=/data"]), "keeps its files elsewhere"),
        (|own| own.found.nodes.get_mut("w1").unwrap().kubelet_version = "v1.32.0".into(), "finish that upgrade"),
        (|own| drop(own.control_plane("cp2").keys.insert("sa.key".into(), Default::default())), "cp2: its CAs or its"),
        (|own| own.add_flag("cp1", "--secure-port=443"), "another port"),
        (
            |own| {
                let etcd = &mut own.control_plane("cp1").pods.get_mut(&KubePart::Etcd).unwrap().found;
                etcd["spec"]["volumes"][0]["hostPath"]["path"] = "/data/etcd".into();
            },
            "etcd keeps its data elsewhere",
        ),
        (
            |own| {
                let resources = json!([{"resources": ["secrets"], "providers": [{"aescbc": {}}]}]);
                own.control_plane("cp3").encryption_configuration = json!({"resources": resources});
            },
            "different keys for Secrets",
        ),
    ];
    for (edit, expected) in cases {
        let mut running = Running::new(&["cp1", "cp2", "cp3", "w1"]);
        edit(&mut running);
        let obstacles = running.describe().remarks.obstacles;
        assert!(matches!(&obstacles[..], [only] if only.contains(expected)), "{expected}: {obstacles:?}");
    }
}

#[test]
fn no_node_is_given_a_file_or_an_address_of_anothers() {
    let (mut three, mut one) = (Running::new(&["cp1", "cp2", "cp3"]), Running::new(&["cp1"]));
    let give = |running: &mut Running, node: &str, name: &str, text: &str| {
        let file = File { contents: text.into(), mode: Mode::PUBLIC };
        running.inspection(node).files.insert(format!("/etc/kubernetes/manifests/{name}"), file);
    };
    ["cp1", "cp2", "cp3"].iter().for_each(|node| give(&mut three, node, "vip.yml", &format!("vip_nodename: {node}")));
    give(&mut three, "cp2", "debug.yml", "a pod");
    give(&mut one, "cp1", "vip.yml", "vip_nodename: cp1");
    assert_eq!(
        [&three, &one].map(|running| running.spec()["controlPlane"]["files"].take()),
        [Value::Null, Value::Null]
    );

    one.add_flag("cp1", "--bind-address=192.0.2.1");
    one.add_flag("cp1", "--service-account-issuer=https://192.0.2.1:6443");
    let flags = one.spec()["kubeadm"]["clusterConfiguration"]["apiServer"]["extraArgs"].take();
    assert_eq!(flags, json!([{"name": "service-account-issuer", "value": "https://192.0.2.1:6443"}]));
}

#[test]
fn what_was_taken_out_or_pinned_by_hand_is_named() {
    let mut running = Running::new(&["cp1"]);
    running.inspection("cp1").kubelet_configuration.rendered["rotateCertificates"] = true.into();
    let container = &mut running.api_server("cp1")["containers"][0];
    container["volumeMounts"] = json!([]);
    container["image"] = "registry.k8s.io/kube-apiserver:v1.34.3@sha256:00".into();
    let scheduler = &mut running.control_plane("cp1").pods.get_mut(&KubePart::KubeScheduler).unwrap().found;
    scheduler["spec"]["containers"][0]["image"] = "registry.k8s.io/kube-scheduler:v1.34.3-patched".into();
    let losses = [
        "cp1: kube-apiserver has no volume own, and kubeadm would write it",
        "cp1: kube-apiserver's image has a digest or a tag of its own, and kubeadm would write the release's",
        "cp1: kube-scheduler's image has a digest or a tag of its own, and kubeadm would write the release's",
        "cp1: the kubelet has no rotateCertificates, and kubeadm would write it",
    ];
    assert_eq!(running.describe().remarks.losses, losses);
}

#[test]
fn a_pool_that_could_not_be_read_keeps_its_size() {
    let mut running = Running::new(&["cp1", "w1"]);
    let before = running.describe().spec.unwrap();
    running.found.inspections.insert(name("w1"), Err("it does not answer".into()));
    assert_eq!(before.updated_with(&running.describe().spec.unwrap()).pools[0].replicas(), 1);
}
