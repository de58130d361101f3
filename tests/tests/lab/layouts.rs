//! Clusters as other tools leave them. Neither Kubespray nor pkgs.k8s.io can be reached from the lab, so real kubeadm sets
//! up the nodes, in the layouts that those give them.

use serde_json::{Value, json};
use slipway_tests::{Lab, checks};

use crate::{
    await_agents, await_all_well, await_success, serve_upstream,
    takeover::{
        APPLY, PLAN, assert_keeps_the_secret, containers, stored_secret, use_own_kubeconfig, without_as_found,
        write_edited,
    },
};

const NODES: [&str; 2] = ["n1", "n2"];

const POD_NETWORK: &str = r#"sysctl -q net.ipv4.ip_forward=1; mkdir -p /etc/cni/net.d
echo '{"cniVersion": "1.0.0", "name": "own", "plugins": [{"type": "bridge", "isDefaultGateway": true,
  "ipam": {"type": "host-local", "subnet": "10.233.'$((64 + ${HOSTNAME#n}))'.0/24"}}]}' >/etc/cni/net.d/own.conflist"#;

/// Certificates under `ssl`, a kubelet with a unit and files of its own, Secrets under AES-CBC, and a static pod that
/// holds the endpoint's address, as kube-vip does.
const LIKE_KUBESPRAY: &str = r#"cd /etc/kubernetes 2>/dev/null || { mkdir /etc/kubernetes; cd /etc/kubernetes; }
mkdir -p ssl manifests audit-policy /etc/vip; ln -s /etc/kubernetes/ssl pki
cat >ssl/secrets_encryption.yaml <<END
kind: EncryptionConfiguration
apiVersion: apiserver.config.k8s.io/v1
resources:
  - resources: [secrets]
    providers:
      - aescbc: {keys: [{name: key, secret: $(head -c 32 /dev/urandom | base64)}]}
      - identity: {}
END
echo 'a-secret-token,robot,1' >ssl/tokens.csv; chmod 600 ssl/tokens.csv
printf 'apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: None}]\n' >audit-policy/policy.yaml
echo 10.77.0.100/32 >/etc/vip/address; ip address add 10.77.0.100/32 dev eth0
cat >manifests/vip.yml <<END
apiVersion: v1
kind: Pod
metadata: {name: vip, namespace: kube-system}
spec:
  hostNetwork: true
  containers: [{name: vip, image: "registry.k8s.io/busybox:lab", command: [sleep, "99999"], volumeMounts: [{name: v, mountPath: /v}]}]
  volumes: [{name: v, hostPath: {path: /etc/vip}}]
END
cat >kubelet-config.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: false}, webhook: {enabled: true}, x509: {clientCAFile: /etc/kubernetes/ssl/ca.crt}}
authorization: {mode: Webhook}
staticPodPath: /etc/kubernetes/manifests
cgroupDriver: systemd
maxPods: 77
rotateCertificates: true
clusterDomain: cluster.local
clusterDNS: [169.254.25.10]
imageGCHighThresholdPercent: 100
evictionHard: {nodefs.available: "0%", imagefs.available: "0%"}
END
cat >kubelet.env <<END
KUBE_LOG_LEVEL="--v=2"
KUBELET_ARGS="--node-ip=10.77.0.11 --hostname-override=n1 --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf \\
--config=/etc/kubernetes/kubelet-config.yaml --kubeconfig=/etc/kubernetes/kubelet.conf"
END
cat >/etc/systemd/system/kubelet.service <<'END'
[Service]
EnvironmentFile=-/etc/kubernetes/kubelet.env
ExecStart=/usr/local/bin/kubelet $KUBE_LOG_LEVEL $KUBELET_ARGS
Restart=always
RestartSec=1
END
systemctl daemon-reload
cat >kubeadm-config.yaml <<END
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
bootstrapTokens: [{token: abcdef.0123456789abcdef}]
localAPIEndpoint: {advertiseAddress: 10.77.0.11}
nodeRegistration: {taints: [], ignorePreflightErrors: [SystemVerification]}
skipPhases: [addon/coredns]
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
clusterName: cluster.local
kubernetesVersion: v1.34.3
controlPlaneEndpoint: 10.77.0.100:6443
certificatesDir: /etc/kubernetes/ssl
networking: {podSubnet: 10.233.64.0/18, serviceSubnet: 10.233.0.0/18}
etcd: {local: {imageTag: 3.5.16-0, extraArgs: [{name: election-timeout, value: "5000"}]}}
apiServer:
  certSANs: [lb-apiserver.kubernetes.local, 127.0.0.1]
  extraArgs:
    - {name: bind-address, value: 0.0.0.0}
    - {name: service-cluster-ip-range, value: 10.233.0.0/18}
    - {name: encryption-provider-config, value: /etc/kubernetes/ssl/secrets_encryption.yaml}
    - {name: token-auth-file, value: /etc/kubernetes/ssl/tokens.csv}
    - {name: audit-policy-file, value: /etc/kubernetes/audit-policy/policy.yaml}
  extraVolumes: [{name: audit-policy, hostPath: /etc/kubernetes/audit-policy, mountPath: /etc/kubernetes/audit-policy}]
controllerManager: {extraArgs: [{name: allocate-node-cidrs, value: "false"}]}
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: /etc/kubernetes/pki/ca.crt}}
imageGCHighThresholdPercent: 100
evictionHard: {nodefs.available: "0%", imagefs.available: "0%"}
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: nftables
conntrack: {maxPerCore: 0}
END
kubeadm init --config kubeadm-config.yaml"#;

/// A package with the programs of this version, and the unit and the drop-in at the paths of pkgs.k8s.io's. It is held.
pub fn package(version: &str) -> String {
    format!(
        r#"rm -f /usr/local/bin/kube{{let,adm}}; mkdir -p /root/deb/{{DEBIAN,usr/bin,usr/lib/systemd/system/kubelet.service.d}}; cd /root/deb
ln -s /opt/kubernetes/{version}/kube{{let,adm}} usr/bin
printf 'Package: kubelet\nVersion: {version}\nArchitecture: all\nMaintainer: lab\nDescription: kubelet\n' >DEBIAN/control
printf '[Service]\nExecStart=/usr/bin/kubelet\nRestart=always\nRestartSec=1\n[Install]\nWantedBy=multi-user.target\n' >usr/lib/systemd/system/kubelet.service
cat >usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf <<'END'
[Service]
Environment="KUBECONFIGS=--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf --kubeconfig=/etc/kubernetes/kubelet.conf"
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
EnvironmentFile=-/etc/default/kubelet
ExecStart=
ExecStart=/usr/bin/kubelet $KUBECONFIGS --config=/var/lib/kubelet/config.yaml $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS
END
dpkg-deb --build . ../kubelet.deb; dpkg -i ../kubelet.deb; apt-mark hold kubelet; systemctl daemon-reload; systemctl enable kubelet; hash -r"#
    )
}

fn own_files(lab: &Lab) -> [String; 2] {
    let places = "/etc/kubernetes/manifests /etc/systemd/system/kubelet.service* /etc/default /var/lib/kubelet/*.*";
    NODES.map(|node| lab.sh(node, &format!("(find {places} -type f 2>/dev/null || true) | sort | xargs sha256sum")))
}

fn wrong_flag() -> Value {
    json!({"name": "no-such-flag", "value": "1"})
}

fn api_server_flags(spec: &mut Value) -> &mut Vec<Value> {
    spec["kubeadm"]["clusterConfiguration"]["apiServer"]["extraArgs"].as_array_mut().unwrap()
}

#[test]
#[ignore = "long"]
fn a_cluster_in_the_layouts_of_kubespray_and_of_the_packages_is_converted_and_put_back() {
    let Some(lab) = Lab::with_versions("1.34.3 1.34.0", &["ctl", "n1", "n2"]) else { return };
    lab.sh("n1", &format!("{POD_NETWORK}\n{LIKE_KUBESPRAY}"));
    let join = "kubeadm join 10.77.0.100:6443 --node-name edge --token abcdef.0123456789abcdef \
                --discovery-token-unsafe-skip-ca-verification --ignore-preflight-errors SystemVerification";
    let flags = "echo KUBELET_EXTRA_ARGS=--max-pods=55 >/etc/default/kubelet";
    lab.sh("n2", &format!("{POD_NETWORK}\n{}\n{flags}; {join}", package("1.34.0")));
    use_own_kubeconfig(&lab);
    lab.sh("ctl", "kubectl create secret generic kept --from-literal k=v; kubectl wait --for condition=Ready nodes --all --timeout 3m");
    lab.enrol(&[("n1", "old=yes"), ("n2", "old=yes")]);
    await_agents(&lab, 2);
    serve_upstream(&lab);
    let found = own_files(&lab);

    checks!(lab =>
        it_is_taken_over_under_its_own_keys_and_names(&lab),
        a_snapshot_is_restored_as_found(&lab),
        a_control_plane_that_fails_gets_its_own_files_back(&lab, &found),
        a_conversion_that_has_stopped_is_put_back(&lab, &found),
        an_edit_since_the_import_needs_consent_or_another_import(&lab),
        the_conversion_keeps_each_setting(&lab),
        a_cloud_config_renames_a_host_and_its_kubelet_keeps_its_node(&lab),
    );
}

fn it_is_taken_over_under_its_own_keys_and_names(lab: &Lab) {
    await_success(lab, "ctl", "test $(kubectl get pods -A | grep -c Running) = 7");
    let before = containers(lab, &NODES);
    let said = lab.sh("ctl", "slipway import old --node n1 2>&1 >/root/cluster.yaml");
    assert!(said.contains("edge: it has v1.34.0") && !said.contains("warning"), "{said}");
    let manifest = lab.sh("ctl", "cat /root/cluster.yaml");
    assert!(!manifest.contains("a-secret-token") && !manifest.contains("aescbc"), "{manifest}");
    for wanted in ["/etc/kubernetes/manifests/vip.yml", "/etc/vip/address", "audit-policy/policy.yaml", "10.77.0.100"] {
        assert!(manifest.contains(wanted), "{wanted}: {manifest}");
    }
    lab.sh("ctl", APPLY);
    assert_eq!(containers(lab, &NODES), before);
    assert!(lab.sh("ctl", PLAN).contains("nothing to change"));
    assert_eq!(stored_secret(lab), "k8s:enc:aescbc:v1:key");
}

fn a_snapshot_is_restored_as_found(lab: &Lab) {
    let snapshot = lab.sh("ctl", "slipway etcd list | grep takeover | cut -d' ' -f1");
    lab.sh("ctl", &format!("kubectl delete secret kept; slipway etcd restore {snapshot} --yes --timeout 10m"));
    await_all_well(lab);
    assert_keeps_the_secret(lab);
}

fn a_control_plane_that_fails_gets_its_own_files_back(lab: &Lab, found: &[String; 2]) {
    write_edited(lab, |spec| {
        without_as_found(spec);
        api_server_flags(spec).push(wrong_flag());
    });
    let failed = lab.run("ctl", APPLY);
    assert!(failed.code == Some(1) && failed.stderr.contains("the rollout has stopped at n1"), "{failed:?}");
    assert_eq!(&own_files(lab), found);
    assert_keeps_the_secret(lab);
}

fn a_conversion_that_has_stopped_is_put_back(lab: &Lab, found: &[String; 2]) {
    write_edited(lab, |spec| {
        api_server_flags(spec).retain(|flag| *flag != wrong_flag());
        spec["pools"][0]["kubeletExtraArgs"].as_array_mut().unwrap().push(wrong_flag());
    });
    let failed = lab.run("ctl", APPLY);
    assert!(failed.code == Some(1) && failed.stderr.contains("the rollout has stopped at edge"), "{failed:?}");
    assert!(own_files(lab)[0] != found[0] && own_files(lab)[1] == found[1]);
    assert!(lab.sh("ctl", "slipway rollback --to 1 --yes --timeout 10m").contains("PUT BACK"));
    assert_eq!(&own_files(lab), found);
    assert_eq!(stored_secret(lab), "k8s:enc:aescbc:v1:key");
    assert_keeps_the_secret(lab);
    await_success(lab, "ctl", "kubectl get node edge | grep ' Ready .*v1.34.0'");
}

fn an_edit_since_the_import_needs_consent_or_another_import(lab: &Lab) {
    lab.sh("n2", "echo KUBELET_EXTRA_ARGS=--max-pods=66 >/etc/default/kubelet; systemctl restart kubelet");
    write_edited(lab, without_as_found);
    let refused = lab.run("ctl", "slipway apply -f /root/cluster.yaml");
    assert!(refused.stdout.contains("kubeletExtraArgs: it was changed by hand since"), "{refused:?}");
    assert!(refused.stderr.contains("needs your consent"), "{refused:?}");
    lab.sh("ctl", &format!("slipway import old --node n1 >/root/cluster.yaml; {APPLY}"));
}

fn the_conversion_keeps_each_setting(lab: &Lab) {
    write_edited(lab, without_as_found);
    assert!(!lab.sh("ctl", APPLY).contains("NOT KEPT"));
    assert_eq!(stored_secret(lab), "k8s:enc:secretbox:v1:key1");
    assert_keeps_the_secret(lab);
    let nodes = "kubectl get nodes -o 'jsonpath={range .items[*]}{.metadata.name} {..kubeletVersion} {.status.capacity.pods} {.spec.taints};{end}'";
    assert_eq!(lab.sh("ctl", nodes), "edge v1.34.3 66 ;n1 v1.34.3 77 ;");
    lab.sh("ctl", "kubectl -n kube-system logs vip-n1; kubectl -n kube-system logs daemonset/kube-proxy >/dev/null");
    let as_robot = "curl -sk -H 'Authorization: Bearer a-secret-token' https://127.0.0.1:6443/api/v1/secrets";
    assert!(lab.sh("n1", as_robot).contains(r#"User \"robot\""#));
    lab.sh("n1", "openssl x509 -noout -text -in /etc/kubernetes/pki/apiserver.crt | grep lb-apiserver");
    assert_eq!(lab.sh("n2", "apt-mark showhold; dpkg --verify kubelet"), "kubelet");
    assert!(lab.sh("ctl", PLAN).contains("nothing to change"));
}

fn a_cloud_config_renames_a_host_and_its_kubelet_keeps_its_node(lab: &Lab) {
    lab.sh("n1", "echo 'deb [trusted=yes] http://ctl:8080 ./' >/etc/apt/sources.list; rm -f /etc/apt/sources.list.d/*");
    let config = |packages: &str| json!({"content": format!("#cloud-config\nhostname: renamed\ngroups: [ops]\npackages: [{packages}]")});
    write_edited(lab, |spec| spec["controlPlane"]["cloudConfig"] = config("xfsprogs"));
    lab.sh("ctl", APPLY);
    lab.sh("n1", "getent group ops; test $(hostname) = renamed; systemctl restart kubelet; sleep 5");
    lab.sh("n1", "pgrep -af 'kubelet .*--hostname-override=n1 '");
    await_all_well(lab);

    write_edited(lab, |spec| spec["controlPlane"]["cloudConfig"] = config("nftables-"));
    let refused = lab.run("ctl", APPLY);
    assert!(refused.stderr.contains("apt would remove nftables"), "{refused:?}");
    lab.sh("n1", "command -v nft");
}
