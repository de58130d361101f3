//! What an operator has done by hand outlasts Slipway's work: data behind links and mounts, and tuned add-ons.

use slipway_tests::{Lab, checks};

use crate::{APPLY, await_success, count_kubeadm, fetch_kubeconfig, kubeadm_runs, serve_upstream};

const KUBECTL: &str = "kubectl -n kube-system";
const JOURNAL: &str = "/var/lib/slipway-agent";
/// The kubelet and etcd each share a volume through a link. The rest are bind mounts, and a link within.
const LINKS: &str = "rm -rf /var/lib/kubelet /var/lib/etcd; ln -s /data /var/lib/kubelet; ln -s /db /var/lib/etcd
    mkdir -p /srv/manifests /etc/kubernetes/{manifests,pki/mounted} /etc/mounted /srv/linked /data/pki /data/plugins /data/pods
    mount --bind /srv/manifests /etc/kubernetes/manifests; mount --bind /etc/mounted /etc/kubernetes/pki/mounted
    ln -s /srv/linked /etc/kubernetes/pki/linked";
const DATA: &str = "/data/.mine /data/pki/mine /data/plugins/mine /data/pods/mine /db/mine /srv/manifests/.mine /etc/mounted/mine /srv/linked/mine";

#[derive(Clone, Copy)]
struct Cluster<'a> {
    lab: &'a Lab,
    version: &'a str,
    max_pods: u32,
    dns: &'a str,
    proxy: &'a str,
    patches: &'a str,
}

impl<'a> Cluster<'a> {
    fn create(lab: &'a Lab, version: &'a str) -> Self {
        let cluster = Self { lab, version, max_pods: 50, dns: "", proxy: "", patches: "" };
        count_kubeadm(lab, "n1");
        cluster.apply();
        fetch_kubeconfig(lab);
        lab.sh("n1", &format!("echo kept | tee {DATA} /etc/kubernetes/pki/stray.key"));
        let tuning = format!(
            r#"{KUBECTL} set resources deployment coredns --limits memory=400Mi; {KUBECTL} scale deployment coredns --replicas 1
            {KUBECTL} set env daemonset kube-proxy MINE=1
            {KUBECTL} get configmap coredns -o yaml | sed 's/max_concurrent 1000/max_concurrent 77/' | kubectl replace -f -
            {KUBECTL} get configmap kube-proxy -o yaml | sed 's/configSyncPeriod: 0s/configSyncPeriod: 7m/' | kubectl replace -f -"#
        );
        lab.sh("ctl", &tuning);
        cluster
    }

    /// Gives the plan, and what came of it.
    fn apply(&self) -> String {
        let Self { lab, version, max_pods, dns, proxy, patches } = self;
        let manifest = format!(
            "apiVersion: slipway.dev/v1
kind: Cluster
metadata: {{name: demo}}
spec:
  kubernetesVersion: {version}
  network: {{policy: false}}
  install: {{mirrors: {{kubernetes: 'http://ctl:8080'}}}}
  controlPlane:
    replicas: 1
    selector: {{role: control-plane}}
    volumes: [{{mountPath: /data, format: ext4, disk: {{size: 4Gi}}}}, {{mountPath: /db, format: ext4, disk: {{size: 1Gi}}}}]
    preKubeadmCommands: [{links:?}]
    postKubeadmCommands: ['echo ran >>/root/post']
    patches: [{patches}]
  kubeadm:
    ignorePreflightErrors: [SystemVerification]
    clusterConfiguration: {{etcd: {{local: {{imageTag: 3.5.16-0}}}}, dns: {{{dns}}}}}
    kubeletConfiguration: {{maxPods: {max_pods}, imageGCHighThresholdPercent: 100, evictionHard: {{nodefs.available: 0%, imagefs.available: 0%}}}}
    kubeProxyConfiguration: {{mode: nftables, conntrack: {{maxPerCore: 0}}, {proxy}}}
",
            links = format!("bash -ec '{LINKS}'")
        );
        lab.write("ctl", "/root/cluster.yaml", &manifest);
        lab.sh("ctl", &format!("{APPLY} --yes"))
    }

    fn get(&self, object: &str, fields: &str) -> String {
        self.lab.sh("ctl", &format!("{KUBECTL} get {object} -o 'jsonpath={fields}'"))
    }

    /// These change with any write, but for one of a status.
    fn versions(&self) -> [String; 2] {
        [
            self.get("deployment/coredns daemonset/kube-proxy", "{.items[*].metadata.generation}"),
            self.get("configmap/coredns configmap/kube-proxy service/kube-dns", "{.items[*].metadata.resourceVersion}"),
        ]
    }

    /// Leaves the objects as kubeadm alone would have made them.
    fn drop_annotations(&self) {
        let objects = "deployment/coredns service/kube-dns daemonset/kube-proxy configmap/kube-proxy";
        self.lab.sh("ctl", &format!("{KUBECTL} annotate {objects} slipway.dev/rendered-"));
    }

    #[track_caller]
    fn assert_tuned(&self) {
        assert_eq!(self.get("deployment coredns", "{.spec.replicas} {.spec..limits.memory}"), "1 400Mi");
        assert_eq!(self.get("daemonset kube-proxy", "{.spec..env[*].name}"), "NODE_NAME MINE");
        let settings = self.get("configmap coredns kube-proxy", "{.items[*].data}");
        assert!(settings.contains("max_concurrent 77") && settings.contains("configSyncPeriod: 7m"), "{settings}");
    }

    fn assert_data_is_kept(&self) {
        assert_eq!(self.lab.sh("n1", &format!("cat {DATA} | uniq")), "kept");
    }
}

#[test]
#[ignore = "long"]
fn tuning_and_data_behind_links_outlast_edits_a_damaged_journal_and_a_reset() {
    let Some(lab) = Lab::with_nodes(&[("n1", "role=control-plane")]) else { return };
    let mut cluster = Cluster::create(&lab, "v1.34.3");
    checks!(lab =>
        coredns_changes_only_by_its_own_settings(&mut cluster),
        kube_proxy_changes_only_by_its_own_settings(&mut cluster),
        a_kubelet_setting_touches_neither_addon(&mut cluster),
        a_damaged_journal_repeats_nothing(&mut cluster),
        a_damaged_record_of_kubeadm_holds_up_a_reset(&lab),
        a_reset_takes_only_what_is_kubernetess(&cluster),
    );
}

fn coredns_changes_only_by_its_own_settings(cluster: &mut Cluster) {
    cluster.dns = "imageTag: v1.12.4";
    cluster.patches = "{target: corednsdeployment, content: 'spec: {template: {spec: {hostname: patched}}}'}";
    let plan = cluster.apply();
    assert!(
        plan.contains("but for: its image, each field that its patches set") && !plan.contains("kube-proxy"),
        "{plan}"
    );
    assert!(
        cluster
            .get("deployment coredns", "{.spec..hostname} {.spec..image}")
            .contains("patched registry.k8s.io/coredns/coredns:v1.12.4")
    );
    cluster.assert_tuned();
}

fn kube_proxy_changes_only_by_its_own_settings(cluster: &mut Cluster) {
    (cluster.patches, cluster.proxy) = ("", "oomScoreAdj: -900");
    assert!(cluster.apply().contains("but for: `oomScoreAdj`"));
    assert_eq!(cluster.get("deployment coredns", "{.spec..hostname}"), "");
    assert!(cluster.get("configmap kube-proxy", "{.data}").contains("oomScoreAdj: -900"));
    cluster.assert_tuned();
}

fn a_kubelet_setting_touches_neither_addon(cluster: &mut Cluster) {
    cluster.drop_annotations();
    let before = cluster.versions();
    cluster.max_pods = 60;
    assert!(!cluster.apply().contains("CoreDNS"));
    assert!(cluster.get("configmap kubelet-config", "{.data}").contains("maxPods: 60"));
    assert_eq!(cluster.versions(), before);
}

fn a_damaged_journal_repeats_nothing(cluster: &mut Cluster) {
    let lab = cluster.lab;
    let damage = |records: &str| {
        lab.sh(
            "n1",
            &format!(
                "systemctl stop slipway-agent; cd {JOURNAL}; truncate -s 0 {records}; systemctl start slipway-agent"
            ),
        )
    };
    damage("assignment.json once/*.json");
    await_success(lab, "n1", &format!("cd {JOURNAL}; test -s assignment.json -a -e assignment.json.damaged-*"));
    damage("progress.json");
    await_success(lab, "n1", &format!("cd {JOURNAL}; test -s progress.json -a -e progress.json.damaged-*"));

    cluster.lab.sh("ctl", &format!("{KUBECTL} delete deployment coredns"));
    cluster.dns = "imageTag: v1.12.1, disabled: true";
    assert!(cluster.apply().contains("Cluster demo is Ready"));
    assert_eq!(lab.sh("ctl", &format!("{KUBECTL} get deployments -o name")), "");
    assert_eq!([kubeadm_runs(lab, "n1"), lab.sh("n1", "cat /root/post")], ["init", "ran"]);
    assert_eq!(lab.sh("n1", "systemctl show --value -p NRestarts slipway-agent"), "0");
}

fn a_damaged_record_of_kubeadm_holds_up_a_reset(lab: &Lab) {
    let _record = lab.on_failure("n1", &format!("cp /root/kubeadm.json {JOURNAL}"));
    lab.sh("n1", &format!("cd {JOURNAL}; cp kubeadm.json /root; truncate -s 0 kubeadm.json"));
    lab.run("ctl", "slipway delete demo --yes").fails(1, "kubeadm.json is damaged");
    lab.sh("n1", &format!("test -e /etc/kubernetes/admin.conf; cp /root/kubeadm.json {JOURNAL}"));
}

fn a_reset_takes_only_what_is_kubernetess(cluster: &Cluster) {
    let lab = cluster.lab;
    let volume = "$(ls -d /data/pods/*/volumes | head -1)/claim";
    lab.sh("n1", &format!("mkdir {volume}; mount --bind /srv/linked {volume}"));
    lab.sh("ctl", "slipway delete demo --yes");
    cluster.assert_data_is_kept();
    let left = "find /data /db /etc/kubernetes -type f ! -name '*mine'; ctr -n k8s.io containers list -q";
    assert_eq!(lab.sh("n1", left), "");
    lab.sh("n1", &format!("cd {JOURNAL}/etcd-before-reset-*; test -s data/member/snap/db -a -s encryption.yaml"));
}

#[test]
#[ignore = "long"]
fn tuning_and_data_behind_links_outlast_an_upgrade_and_a_restore() {
    let Some(lab) = Lab::with_versions("1.34.3 1.33.4", &["n1", "ctl"]) else { return };
    lab.deploy(&["controller"]);
    lab.deploy(&["node", "n1", "role=control-plane"]);
    serve_upstream(&lab);
    let mut cluster = Cluster::create(&lab, "v1.33.4");
    cluster.drop_annotations();
    checks!(lab =>
        an_upgrade_keeps_the_tuning(&mut cluster),
        a_restore_from_before_the_upgrade_keeps_the_data_and_the_new_settings(&cluster),
    );
}

fn assert_upgraded(cluster: &Cluster) {
    let images = cluster.get("deployment/coredns daemonset/kube-proxy", "{.items[*].spec..image}");
    assert_eq!(images, "registry.k8s.io/coredns/coredns:v1.12.1 registry.k8s.io/kube-proxy:v1.34.3");
    assert!(cluster.get("configmap kube-proxy", "{.data}").contains("oomScoreAdj: -900"));
    cluster.assert_tuned();
    cluster.lab.sh(
        "ctl",
        &format!(
            "for kind in deployment/coredns daemonset/kube-proxy; do {KUBECTL} rollout status --timeout 3m $kind; done"
        ),
    );
}

fn an_upgrade_keeps_the_tuning(cluster: &mut Cluster) {
    cluster.proxy = "oomScoreAdj: -900";
    cluster.version = "v1.34.3";
    cluster.apply();
    assert_upgraded(cluster);
}

fn a_restore_from_before_the_upgrade_keeps_the_data_and_the_new_settings(cluster: &Cluster) {
    let lab = cluster.lab;
    let snapshot = lab.sh("ctl", "slipway etcd list | awk '/upgrade/ {print $1}'");
    lab.sh("ctl", &format!("slipway etcd restore {snapshot} --yes --timeout 10m"));
    cluster.assert_data_is_kept();
    lab.sh(
        "n1",
        &format!(
            "test -L /var/lib/etcd -a -s /db/member/snap/db -a -s {JOURNAL}/etcd-before-restore-*/data/member/snap/db"
        ),
    );
    assert_upgraded(cluster);
}
