//! kubeadm's own configuration.

use serde_json::{Value, json};
use slipway_cluster_api::{Conversion, Options, convert_kubeadm, is_kubeadm};

use crate::assert_has;

const V1BETA4: &str = include_str!("../manifests/kubeadm-v1beta4.yaml");
const LEAST: &str = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\nkubernetesVersion: v1.34.3\n";

#[track_caller]
fn conversion(text: &str) -> Conversion {
    assert!(is_kubeadm(text));
    let conversion = convert_kubeadm(text, &Options::default()).unwrap();
    let said = format!("{:?} {:?} {}", conversion.faults, conversion.notes, conversion.yaml());
    assert!(!said.contains("hunter2"), "a secret is printed: {said}");
    conversion
}

#[track_caller]
fn spec(text: &str) -> Value {
    let conversion = conversion(text);
    assert_eq!(conversion.faults, []);
    conversion.json()["spec"].take()
}

fn faults(text: &str) -> Vec<String> {
    conversion(text).faults.iter().map(|fault| fault.in_file("k")).collect()
}

fn config_map(key: &str, document: &str) -> String {
    let block: String = document.lines().map(|line| format!("    {line}\n")).collect();
    format!("apiVersion: v1\ndata:\n  {key}: |\n{block}kind: ConfigMap\nmetadata: {{name: a, uid: b}}\n")
}

fn as_json(document: &str) -> String {
    format!("{:#}", json!({"apiVersion": "v1", "data": {"ClusterConfiguration": document}, "kind": "ConfigMap"}))
}

fn described(document: &str) -> String {
    let head = "Name:         kubeadm-config\nLabels:       <none>\n\nData\n====\nClusterConfiguration:\n----\n";
    format!("{head}{document}\n\nBinaryData\n====\n\nEvents:  <none>\n")
}

#[test]
fn both_versions_give_the_same_manifest() {
    let expected = json!({
        "kubernetesVersion": "v1.34.3",
        "endpoint": {"host": "api.example.org", "port": 443},
        "network": {"podCIDR": "10.32.0.0/16"},
        "kubeadm": {
            "clusterConfiguration": {"apiServer": {"extraArgs": {"profiling": "false"}, "certSANs": ["shop.example.org"]}},
            "kubeletConfiguration": {"maxPods": 200, "systemReserved": {"cpu": "1"}},
            "kubeProxyConfiguration": {"mode": "nftables"},
            "ignorePreflightErrors": ["NumCPU"],
        },
        "controlPlane": {"taints": []},
        "pools": [{"name": "workers", "labels": {"tier": "web"}, "kubeletExtraArgs": {"max-pods": "50"}}],
    });
    assert_eq!(spec(V1BETA4), expected);
    let lists_as_maps =
        [("}, {name: ", ", "), ("[{name: ", "{"), (", value:", ":"), ("11}]", "11}"), ("0\"}]", "0\"}")];
    let old = lists_as_maps.iter().fold(V1BETA4.replace("v1beta4", "v1beta3"), |text, (a, b)| text.replace(a, b));
    assert_eq!(spec(&old), expected);
    assert_eq!(conversion(V1BETA4).json()["metadata"]["name"], "shop");
}

#[test]
fn what_is_for_one_node_or_one_run_is_noted() {
    let more = "---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: ResetConfiguration\nforce: true\n\
                ---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: UpgradeConfiguration\napply: {}\n";
    let text = V1BETA4.replace("certificateKey", "patches: {directory: /p}\ncertificateKey") + more;
    assert_eq!(spec(&text), spec(V1BETA4));
    let notes = conversion(&text).notes;
    for note in [
        "InitConfiguration bootstrapTokens: has no effect",
        "InitConfiguration certificateKey: has no effect",
        "InitConfiguration patches.directory: not applied",
        "kubeletExtraArgs[0].value: left out: Slipway gives each kubelet its node's address",
        "extraArgs[1].value: left out: each API server advertises",
        "JoinConfiguration discovery: has no effect",
        "serverTLSBootstrap: left out",
        "ResetConfiguration: has no effect",
        "UpgradeConfiguration: has no effect",
    ] {
        assert_has(&notes, note);
    }
}

#[test]
fn a_control_plane_joins_as_the_first_was_founded() {
    let join = |taints: &str| {
        let head = "---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: JoinConfiguration\n";
        format!("{V1BETA4}{head}controlPlane: {{certificateKey: hunter2}}\nnodeRegistration: {{taints: {taints}}}\n")
    };
    assert_eq!(spec(&join("[]")), spec(V1BETA4));
    assert_has(&conversion(&join("[{key: a, effect: NoSchedule}]")).faults, "differs from initConfiguration");
}

#[test]
fn a_cluster_without_kube_proxy_brings_its_own_network() {
    let phase = "---\napiVersion: kubeadm.k8s.io/v1beta3\nkind: InitConfiguration\nskipPhases: [addon/kube-proxy]\n";
    for more in ["proxy: {disabled: true}\n", phase] {
        let spec = spec(&format!("{LEAST}{more}"));
        assert_eq!(spec["network"], json!({"plugin": "none"}));
        assert_eq!(spec["kubeadm"], json!({"clusterConfiguration": {"proxy": {"disabled": true}}}));
    }
}

#[test]
fn defaults_that_kubeadm_writes_out_change_nothing() {
    let defaults = "encryptionAlgorithm: RSA-2048\ncertificateValidityPeriod: 8760h0m0s\ndns: {}\nproxy: {}\n\
                    caCertificateValidityPeriod: 87600h0m0s\netcd: {local: {dataDir: /var/lib/etcd}}\n\
                    controllerManager: {extraArgs: {cluster-cidr: 10.244.0.0/16}}\n";
    assert_eq!(spec(&format!("{LEAST}{defaults}")), json!({"kubernetesVersion": "v1.34.3", "controlPlane": {}}));
    let short = spec(&format!("{LEAST}certificateValidityPeriod: 720h\n"));
    assert_eq!(short["kubeadm"]["clusterConfiguration"], json!({"certificateValidityPeriod": "720h"}));
}

#[test]
fn the_mount_of_the_encryption_file_stays_if_another_flag_needs_it() {
    let volumes = |flag: &str| {
        let flags = format!("extraArgs: {{encryption-provider-config: /etc/k/enc.yaml, {flag}}}");
        let mounts = "extraVolumes: [{name: k, hostPath: /etc/k, mountPath: /etc/k}]";
        let spec = spec(&format!("{LEAST}apiServer: {{{flags}, {mounts}}}\n"));
        assert!(!spec.to_string().contains("enc.yaml"));
        spec["kubeadm"]["clusterConfiguration"]["apiServer"]["extraVolumes"].as_array().map_or(0, Vec::len)
    };
    assert_eq!((volumes("v: 2"), volumes("audit-policy-file: /etc/k/audit.yaml")), (0, 1));
}

#[test]
fn the_config_map_is_read_however_it_is_dumped() {
    let document = format!("{LEAST}networking:\n  podSubnet: 10.32.0.0/16\n");
    for dump in [config_map("ClusterConfiguration", &document), as_json(&document), described(&document)] {
        assert_eq!(spec(&dump), spec(&document), "{dump}");
    }
    let kubelet = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nmaxPods: 9\n";
    let both = [config_map("ClusterConfiguration", LEAST), config_map("kubelet", kubelet)].join("---\n");
    assert_eq!(spec(&both)["kubeadm"], json!({"kubeletConfiguration": {"maxPods": 9}}));
}

#[test]
fn a_fault_in_a_config_map_has_the_files_line() {
    let document = format!("{LEAST}clustrName: a\n");
    let said = "ClusterConfiguration clustrName: unknown field; did you mean clusterName?";
    assert_eq!(faults(&config_map("ClusterConfiguration", &document)), [format!("k:7:5: {said}")]);
    assert_eq!(faults(&as_json(&document)), [format!("k:4:1: {said}")]);
    assert_eq!(faults(&described(&document)), [format!("k:11:1: {said}")]);
    let broken =
        convert_kubeadm(&config_map("ClusterConfiguration", &format!("{LEAST}a: b: c\n")), &Options::default());
    assert_eq!(broken.err().unwrap()[0].position.unwrap().line, 7);
}

#[test]
fn gives_all_faults_at_once() {
    let cases = [
        ("certificateKey", "certificatKey", "k:4:1: InitConfiguration certificatKey: unknown field; did you mean"),
        ("6443", "8443", "k:5:50: InitConfiguration localAPIEndpoint.bindPort: only 6443"),
        ("containerd/containerd", "crio/crio", "k:8:3: InitConfiguration nodeRegistration.criSocket: only containerd"),
        (
            "clusterName: shop",
            "etcd: {external: {caFile: a}}",
            "k:15:8: ClusterConfiguration etcd.external: an external",
        ),
        ("v1.34.3", "stable-1", "k:16:1: ClusterConfiguration kubernetesVersion: give a release"),
        (
            "api.example.org",
            "<address>",
            "k:17:1: ClusterConfiguration controlPlaneEndpoint: <address> is a placeholder",
        ),
        ("shop.example.org", "'${NAME}'", "k:20:14: ClusterConfiguration apiServer.certSANs[0]: this is a template"),
        (
            "v1beta4\nkind: Join",
            "v1beta2\nkind: Join",
            "k:23:1: JoinConfiguration apiVersion: only v1beta3 and v1beta4",
        ),
        ("maxPods: 200", "tlsCertFile: /a", "k:32:1: KubeletConfiguration tlsCertFile: only /etc/kubernetes/pki/"),
        ("KubeProxyConfiguration", "KubeproxyConfiguration", "k:36:1: KubeproxyConfiguration kind: unknown kind; did"),
    ];
    let found = faults(&cases.iter().fold(V1BETA4.to_owned(), |text, (old, new, _)| text.replace(old, new)));
    assert_eq!(found.len(), cases.len(), "{found:#?}");
    for (fault, (.., expected)) in found.iter().zip(cases) {
        assert!(fault.starts_with(expected), "{fault}");
    }
}

#[test]
fn a_file_has_one_cluster_configuration() {
    let [none, two] =
        [V1BETA4.split("---").next().unwrap().into(), format!("{LEAST}---\n{LEAST}")].map(|text| faults(&text));
    assert!(
        matches!(&none[..], [fault] if fault.starts_with("k:1:1: the file has no ClusterConfiguration")),
        "{none:?}"
    );
    assert_eq!(two, ["k:5:1: ClusterConfiguration: the file already has one"]);
}

#[test]
fn a_native_manifest_that_mentions_kubeadm_stays_native() {
    assert!(!is_kubeadm("apiVersion: slipway.dev/v1\nkind: Cluster\n# from kubeadm.k8s.io/v1beta4\n"));
    assert!(!is_kubeadm("kind: Cluster\nspec: {content: 'apiVersion: kubelet.config.k8s.io/v1beta1'}\n"));
}

const KUBELET: &str = "---\napiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n";

#[test]
fn a_field_of_kubeadms_that_has_slipped_into_the_kubelets_document_is_refused_and_not_printed() {
    let found = faults(&format!("{LEAST}{KUBELET}bootstrapTokens: [{{token: hunter2}}]\n"));
    assert!(
        matches!(&found[..], [only] if only.starts_with("k:7:1") && only.contains("another of kubeadm's")),
        "{found:?}"
    );
}

#[test]
fn yes_and_no_are_booleans_as_they_are_to_kubeadm() {
    let spec = spec(&format!("{LEAST}{KUBELET}failSwapOn: no\nfeatureGates: {{A: Yes}}\n"));
    assert_eq!(spec["kubeadm"]["kubeletConfiguration"], json!({"failSwapOn": false, "featureGates": {"A": true}}));
}

#[test]
fn a_version_from_the_command_line_takes_the_place_of_the_files() {
    let options = Options { kubernetes_version: "v1.35.1".parse().ok(), ..Options::default() };
    let conversion = convert_kubeadm(&LEAST.replace("v1.34.3", "stable"), &options).unwrap();
    assert_eq!(
        (conversion.json()["spec"]["kubernetesVersion"].as_str(), &conversion.faults[..]),
        (Some("v1.35.1"), &[][..])
    );
}
