//! kubeadm's own configuration, the flags that Slipway sets, and `--endpoint`.

use crate::{digest, edited, slipway};

const KUBEADM: &str = include_str!("../../cli/cluster-api/tests/manifests/kubeadm-v1beta4.yaml");
const CLUSTER_API: &str = include_str!("../../cli/cluster-api/tests/manifests/v1beta1.yaml");

#[test]
fn what_convert_prints_means_the_same_and_holds_no_token() {
    for format in ["text", "json"] {
        let ran = slipway(&["convert", "-o", format], KUBEADM, &[]).ok();
        assert!(ran.stderr.contains("note: c.yaml:4:1: InitConfiguration certificateKey: has no effect"), "{ran:?}");
        assert_eq!(digest(ran.stdout, &[]), digest(KUBEADM, &[]));
    }
    assert_eq!(
        slipway(&["validate"], KUBEADM, &[]).ok().stdout,
        "Valid: cluster shop, Kubernetes v1.34.3, 2 node(s).\n"
    );
}

#[test]
fn faults_of_the_manifest_point_at_kubeadms_fields() {
    let text = edited(KUBEADM, &[("shop", "Shop!"), ("10.32.0.0/16", "10.96.0.0/16"), ("max-pods", "root-dir")]);
    let ran = slipway(&["convert"], text, &[]);
    let expected = [
        "c.yaml:15:1: ClusterConfiguration clusterName: ",
        "c.yaml:18:14: ClusterConfiguration networking.podSubnet: 10.96.0.0/16 overlaps serviceCIDR",
        "c.yaml:27:77: JoinConfiguration nodeRegistration.kubeletExtraArgs[1].value: Slipway sets this flag, to /var",
    ];
    assert_eq!(ran.errors().len(), expected.len(), "{}", ran.stderr);
    assert!(ran.errors().iter().zip(expected).all(|(error, start)| error.starts_with(start)), "{}", ran.stderr);
}

#[test]
fn a_flag_may_have_the_value_that_slipway_sets_and_no_other() {
    let settings = "apiServer: {extraArgs: {secure-port: 6443, service-cluster-ip-range: 10.96.0.0/12}}, \
                    controllerManager: {extraArgs: {cluster-cidr: 10.244.0.0/16, service-cluster-ip-range: 10.96.0.0/12}}, \
                    etcd: {local: {extraArgs: {data-dir: /var/lib/etcd}}}";
    let native = format!(
        "apiVersion: slipway.dev/v1\nkind: Cluster\nmetadata: {{name: a}}\n\
         spec: {{kubernetesVersion: v1.34.3, controlPlane: {{}}, kubeadm: {{clusterConfiguration: {{{settings}}}}}}}\n"
    );
    let kubeadm = format!(
        "{{apiVersion: kubeadm.k8s.io/v1beta3, kind: ClusterConfiguration, kubernetesVersion: v1.34.3, {settings}}}"
    );
    let cluster_api =
        edited(CLUSTER_API, &[("apiServer: {extraArgs: {profiling: \"false\"}}", settings), ("10.32.", "10.244.")]);
    for text in [native, kubeadm, cluster_api] {
        slipway(&["validate"], &text, &[]).ok();
        let other = edited(&text, &[("port: 6443", "port: 8443"), ("10.96.0.0/12", "10.96.0.0/16"), ("/etcd", "/db")]);
        let ran = slipway(&["validate"], other, &[]);
        let values: Vec<_> =
            ran.errors().iter().map(|error| error.rsplit("sets this flag, to ").next().unwrap()).collect();
        assert_eq!(values, ["6443", "10.96.0.0/12", "/var/lib/etcd"]);
    }
}

#[test]
fn a_file_with_no_endpoint_takes_the_flag() {
    let template = edited(CLUSTER_API, &[(", controlPlaneEndpoint: {host: api.example.org, port: 443}", "")]);
    let kubeadm = edited(KUBEADM, &[("controlPlaneEndpoint: api.example.org:443\n", "")]);
    let without = slipway(&["convert"], &template, &[]);
    assert!(without.errors().len() == 1 && without.stderr.contains("--endpoint HOST[:PORT]"), "{}", without.stderr);
    for (text, whole) in [(&template, CLUSTER_API), (&kubeadm, KUBEADM)] {
        let with = |address| slipway(&["convert", "--endpoint", address], text, &[]);
        assert_eq!(digest(with("api.example.org:443").ok().stdout, &[]), digest(whole, &[]));
        assert!(with("10.32.0.1").errors()[0].contains(": --endpoint: this address lies in podCIDR"));
        assert!(with("https://a").errors()[0].contains("expected HOST or HOST:PORT"));
    }
}
