//! Machines that have nothing of Kubernetes on them.

use slipway_tests::{Lab, checks};

use crate::{APPLY, await_success, fetch_kubeconfig, serve_upstream, write_manifest};

/// The names of the stand-in's releases, which hold Debian's programs.
pub const VERSIONS: &str = "containerdVersion: 1.7.0, runcVersion: 1.1.0, cniPluginsVersion: 1.1.0";

/// With the stand-in for the internet on `ctl`.
pub fn bare_lab(nodes: &[&str]) -> Option<Lab> {
    let lab = Lab::with_nodes(&[])?;
    serve_upstream(&lab);
    nodes.iter().for_each(|node| boot_bare(&lab, node));
    Some(lab)
}

/// Of containerd's settings it keeps only what a lab host needs.
pub fn boot_bare(lab: &Lab, node: &str) {
    lab.control(&["up", node]);
    lab.sh(
        node,
        "systemctl disable --quiet --now containerd; cp /etc/containerd/config.toml /root
        dpkg --purge containerd runc containernetworking-plugins xfsprogs >/dev/null 2>&1; systemctl daemon-reload
        rm -r /usr/local/bin/kube* /opt/kubernetes /opt/cni /etc/containerd/*
        grep -v -e sandbox_image -e config_path /root/config.toml >/etc/containerd/config.toml",
    );
}

pub fn token(lab: &Lab, role: &str, flags: &str) -> String {
    lab.sh("ctl", &format!("slipway token create --label role={role} {flags}"))
}

const ON_THE_SECOND_NETWORK: (&str, &str) = (
    "    podCIDR: 10.244.0.0/16\n    serviceCIDR: 10.96.0.0/12\n",
    "    podCIDR: [10.244.0.0/16, 'fd00:244::/56']
    serviceCIDR: 10.96.0.0/12,fd00:96::/112
    nodeCIDRs: [10.78.0.0/24]
    dns: {servers: [10.77.0.1], search: [lab.example]}
  nodes:
    - {name: n1, interfaces: [{nic: eth1, addresses: [10.78.0.11/24, 'fd00:78::11/64']}]}
    - name: n2
      hostname: second.lab.example
      interfaces: [{nic: '02:00:00:00:01:12', mtu: 1400, addresses: [10.78.0.12/24, 'fd00:78::12/64']}]
",
);

#[test]
#[ignore = "long"]
fn hosts_with_two_nics_and_no_software_join_from_a_bundle_alone() {
    let Some(lab) = bare_lab(&["n1", "n2"]) else { return };
    lab.sh("ctl", "ip address add 10.78.0.10/24 dev eth1; ip link set eth1 up");
    lab.write("n1", "/root/line", &token(&lab, "control-plane", ""));
    assert!(lab.sh("n1", "sh /root/line").starts_with("Enrolled as n1"));
    lab.write("n2", "/root/user-data", &token(&lab, "worker", "--format ignition"));
    lab.install_agent("n2");
    lab.sh("n2", "mv /usr/local/bin/slipway-agent /root; /root/slipway-agent apply /root/user-data");
    await_success(&lab, "ctl", "test $(slipway node list | grep -c 10.77) = 2");
    await_success(&lab, "n2", "test ! -e /etc/slipway/join.sh");

    let site = "http://sites.example:8080";
    let connected = format!(
        "  install: {{{VERSIONS}, mirrors: {{github: '{site}', kubernetes: '{site}'}}}}
  containerd: {{registries: [{{host: registry.k8s.io, mirrors: [{{url: 'http://ctl:5000'}}]}}]}}\n  pools:"
    );
    let pod = "{apiVersion: v1, kind: Pod, metadata: {name: carried}, spec: {containers: [{name: a, image: 'registry.k8s.io/busybox:addon', command: [sleep, '999']}]}}";
    lab.write("ctl", "/var/www/pod.yaml", pod);
    let (source, check) =
        (format!("{{url: '{site}/pod.yaml'}}"), "{get: {path: /api/v1/namespaces/a/pods/carried, condition: Ready}}");
    let addon = format!(
        "{{apiVersion: slipway.dev/v1, kind: Addon, metadata: {{name: a}}, spec: {{namespace: a, manifests: [{source}], checks: [{check}]}}}}"
    );
    lab.write("ctl", "/root/addon.yaml", &addon);
    let addons = ("  controlPlane:", "  addons: [{fromFile: addon.yaml}]\n  controlPlane:");
    write_manifest(&lab, &[("  pools:", &connected), addons]);
    lab.sh(
        "ctl",
        "mkdir /root/debs; cp /opt/packages/xfsprogs* /root/debs
        slipway bundle create /var/b.tar -f /root/cluster.yaml --packages /root/debs --image registry.k8s.io/busybox:lab
        systemctl stop 'upstream-*' docker-registry",
    );

    let mut edits = vec![("replicas: 2", "replicas: 1"), ("  pools:", "  install: {from: bundle}\n  pools:")];
    edits.extend([ON_THE_SECOND_NETWORK, addons]);
    write_manifest(&lab, &edits);
    lab.run("ctl", APPLY).fails(1, "there is no bundle for v1.34.3");
    assert!(lab.sh("ctl", "slipway bundle import /var/b.tar").contains("with 9 image(s) and 1 package(s)"));
    assert!(lab.sh("ctl", APPLY).contains("install containerd, runc, CNI plugins, kubelet, kubeadm, xfsprogs\n"));
    fetch_kubeconfig(&lab);

    checks!(lab =>
        a_second_apply_changes_nothing(&lab),
        a_bundle_that_is_in_use_is_not_removed(&lab),
        everything_is_on_the_second_network(&lab),
        pods_talk_over_ipv6_and_the_settings_outlast_a_reboot(&lab),
        a_change_that_cuts_the_agent_off_is_rolled_back(&lab, &edits),
        name_servers_that_leave_the_manifest_leave_the_node(&lab, &edits),
    );
}

fn a_second_apply_changes_nothing(lab: &Lab) {
    assert!(lab.sh("ctl", APPLY).starts_with("Cluster demo: nothing to change."));
}

fn a_bundle_that_is_in_use_is_not_removed(lab: &Lab) {
    lab.run("ctl", "slipway bundle remove $(slipway bundle list | awk 'NR == 2 {print $NF}')")
        .fails(1, "the cluster demo installs from");
}

fn everything_is_on_the_second_network(lab: &Lab) {
    assert_eq!(
        lab.sh("ctl", "kubectl get node n2 -o 'jsonpath={.status.addresses[*].address}'"),
        "10.78.0.12 fd00:78::12 n2"
    );
    assert_eq!(
        lab.sh("ctl", "kubectl get endpointslice kubernetes -o 'jsonpath={.endpoints[*].addresses[*]}'"),
        "10.78.0.11"
    );
    assert_eq!(lab.sh("n1", "ss -Hltn 'sport = 2380' | awk '{print $4}'"), "10.78.0.11:2380");
    assert_eq!(lab.sh("n2", "ip route show proto 83"), "10.244.0.0/24 via 10.78.0.11 dev eth1");
    let names = lab.sh("n2", "openssl x509 -in /etc/kubernetes/pki/kubelet.crt -noout -ext subjectAltName | tail -1");
    assert_eq!(names.trim(), "DNS:n2, IP Address:10.78.0.12, IP Address:FD00:78:0:0:0:0:0:12");
}

fn pods_talk_over_ipv6_and_the_settings_outlast_a_reboot(lab: &Lab) {
    await_success(lab, "ctl", "kubectl get serviceaccount default");
    for node in ["n1", "n2"] {
        let serve = "sh -c 'hostname >/tmp/index.html; httpd -f -h /tmp'";
        lab.sh("ctl", &format!(r#"kubectl run on-{node} --image registry.k8s.io/busybox:lab --overrides '{{"spec":{{"nodeName":"{node}"}}}}' --command -- {serve}"#));
    }
    let over_ipv6 = "kubectl exec on-n1 -- wget -T 2 -qO- http://[$(kubectl get pod on-n2 -o 'jsonpath={.status.podIPs[1].ip}')] | grep on-n2";
    await_success(lab, "ctl", over_ipv6);

    let _agent = lab.on_failure("n2", "systemctl enable --now slipway-agent");
    lab.sh("n2", "systemctl disable slipway-agent");
    lab.control(&["stop", "n2"]);
    lab.control(&["up", "n2"]);
    await_success(lab, "ctl", over_ipv6);
    assert_eq!(
        lab.sh(
            "n2",
            "uname -n; cat /etc/resolv.conf /sys/class/net/eth1/mtu; systemctl enable --quiet --now slipway-agent"
        ),
        "second.lab.example\nnameserver 10.77.0.1\nsearch lab.example\n1400"
    );
    await_success(lab, "ctl", "slipway node list | grep 'n2 *online'");
}

fn a_change_that_cuts_the_agent_off_is_rolled_back(lab: &Lab, edits: &[(&str, &str)]) {
    let state = "ip -br address show eth1 | grep -o '10[.0-9/]*'; cat /etc/systemd/network/05-*";
    let before = lab.sh("n2", state);
    // This subnet holds the broker's address, and is narrower than eth0's. Linux would answer for it on any NIC.
    lab.sh("ctl", "sysctl net.ipv4.conf.all.arp_ignore=1");
    write_manifest(lab, &[edits, &[("[10.78.0.12/24,", "[10.78.0.12/24, 10.77.0.9/30,")]].concat());
    let apply = lab.spawn("ctl", APPLY);
    await_success(lab, "n2", "ip address show eth1 | grep 10.77.0.9");
    lab.sh("n2", "systemctl kill --signal=KILL slipway-agent");
    assert_eq!(apply.wait().code, Some(1));
    await_success(
        lab,
        "ctl",
        "slipway status | grep 'the change was rolled back: it cut the agent off from the broker'",
    );
    assert_eq!(lab.sh("n2", state), before);
}

fn name_servers_that_leave_the_manifest_leave_the_node(lab: &Lab, edits: &[(&str, &str)]) {
    write_manifest(lab, &[edits, &[("    dns: {servers: [10.77.0.1], search: [lab.example]}\n", "")]].concat());
    lab.sh("ctl", APPLY);
    assert_eq!(lab.sh("n1", "cat /etc/resolv.conf"), "nameserver 10.77.0.1");
}

#[test]
#[ignore = "long"]
fn a_host_installs_from_upstream_through_a_proxy_and_pulls_from_a_private_mirror() {
    let Some(lab) = bare_lab(&["n1"]) else { return };
    lab.sh("n1", "echo 'deb [trusted=yes] http://sites.example:8080 ./' >/etc/apt/sources.list");
    lab.write("n1", "/root/line", &token(&lab, "control-plane", ""));
    lab.sh("n1", "sh /root/line");
    await_success(&lab, "ctl", "slipway node list | grep 10.77");

    let (site, proxy) = ("https://sites.example:8443", "http://10.77.0.10:3128");
    let settings = format!(
        "  install: {{{VERSIONS}, mirrors: {{github: '{site}', kubernetes: '{site}'}}}}
  trustedCAs: [{{fromFile: ca.crt}}]
  ntp: {{servers: [10.77.0.10]}}
  proxy: {{httpProxy: '{proxy}', httpsProxy: '{proxy}', login: {{username: me, password: {{content: through}}}}}}
  containerd:
    sandboxImage: registry.k8s.io/pause:3.10.1
    registries:
      - host: registry.k8s.io
        mirrors: [{{url: 'https://sites.example:5001', ca: {{fromFile: ca.crt}}, login: {{username: me, password: {{fromFile: password}}}}}}]
  pools:"
    );
    let remote = r#"{"ignition": {"version": "3.4.0"}, "storage": {"files": [{"path": "/opt/list", "contents": {"source": "https://sites.example:8443/Packages"}}]}}"#;
    lab.write("ctl", "/var/www/child.ign", remote);
    let merging = "    replicas: 1\n    ignition: {content: 'ignition: {version: 3.4.0, config: {merge: [{source: \"http://sites.example:8080/child.ign\"}]}}'}\n";
    let edits = [
        ("replicas: 2", "replicas: 0"),
        ("format: ext4", "format: xfs"),
        ("  pools:", &settings),
        ("    replicas: 1\n", merging),
    ];
    write_manifest(&lab, &edits);
    lab.sh("ctl", "printf 'a pass:word\\r\\n' >/root/password");

    checks!(lab =>
        a_download_with_the_wrong_checksum_is_not_installed(&lab),
        packages_and_files_arrive_through_the_proxy(&lab),
        the_clusters_own_addresses_bypass_the_proxy(&lab),
        no_password_is_shown(&lab),
        what_leaves_the_manifest_leaves_the_node(&lab, &edits[..2]),
    );
}

fn a_download_with_the_wrong_checksum_is_not_installed(lab: &Lab) {
    let repair = "cp /root/runc /var/www/opencontainers/runc/*/*/*/runc.a*";
    let _download = lab.on_failure("ctl", repair);
    lab.sh("ctl", "cd /var/www/opencontainers/runc/*/*/*; cp runc.a* /root/runc; echo >>$(ls runc.a*)");
    lab.run("ctl", APPLY)
        .fails(1, "/runc.amd64 has SHA-256".replace("amd64", &lab.sh("n1", "dpkg --print-architecture")).as_str());
    lab.sh("n1", "test ! -e /usr/local/bin/runc");
    lab.sh("ctl", repair);
}

fn packages_and_files_arrive_through_the_proxy(lab: &Lab) {
    lab.sh("ctl", APPLY);
    assert_eq!(
        lab.sh("n1", "findmnt -no FSTYPE /var/lib/etcd; stat -c %a /etc/containerd/config.toml /etc/slipway/proxy.env"),
        "xfs\n600\n600"
    );
    assert_eq!(lab.sh("n1", "cat /opt/list"), lab.sh("ctl", "cat /var/www/Packages"));
}

fn the_clusters_own_addresses_bypass_the_proxy(lab: &Lab) {
    let exempt = lab.sh("n1", "tr '\\0' '\\n' </proc/$(systemctl show -P MainPID containerd)/environ | grep ^no_proxy");
    assert!(exempt.ends_with(",.svc,.cluster.local,10.244.0.0/16,10.96.0.0/12,10.77.0.0/24"), "{exempt}");
}

fn no_password_is_shown(lab: &Lab) {
    let said = lab
        .sh("ctl", "slipway events; slipway status -o json; slipway logs n1 -n 1000; journalctl -u slipway-controller");
    assert!(said.contains("install kubeadm") && !said.contains("through") && !said.contains("pass:word"));
}

fn what_leaves_the_manifest_leaves_the_node(lab: &Lab, edits: &[(&str, &str)]) {
    write_manifest(lab, &[edits, &[("  pools:", "  trustedCAs: []\n  pools:")]].concat());
    assert!(lab.sh("ctl", APPLY).contains("restart containerd"));
    lab.assert_finds_nothing("n1", "grep -r -e pass:word -e sites.example -e through /etc/containerd /etc/slipway /proc/$(systemctl show -P MainPID containerd)/environ");
    assert!(!lab.sh("n1", "cat /etc/ssl/certs/ca-certificates.crt").contains(&lab.sh("ctl", "sed -n 2p /root/ca.crt")));
}

#[test]
#[ignore = "long"]
fn a_sealed_machine_joins_at_its_next_boot_as_a_new_node() {
    let Some(lab) = Lab::with_nodes(&[("n1", "role=x")]) else { return };
    let ids = || lab.sh("n1", "cat /etc/machine-id; grep '\"seed' /var/lib/slipway-agent/identity.json");
    let before = ids();
    lab.write("n1", "/root/token", &token(&lab, "copy", "--quiet"));
    lab.sh("n1", "mkdir -p /etc/kubernetes; touch /etc/kubernetes/kubelet.conf");
    lab.run("n1", "slipway-agent seal").fails(1, "this machine is in a cluster");
    let seeds = "grep -rlE 'SU[A-Z2-7]{56}' /var/lib/slipway-agent";
    lab.sh("n1", seeds);
    lab.sh("n1", "rm /etc/kubernetes/kubelet.conf; slipway-agent seal --join - </root/token");
    lab.assert_finds_nothing("n1", seeds);
    lab.sh("n1", "echo copy-1 >/etc/hostname");
    lab.control(&["stop", "n1"]);
    lab.control(&["up", "n1"]);
    await_success(&lab, "ctl", "slipway node list -l role=copy | grep 'copy-1 *online'");
    assert!(ids().lines().zip(before.lines()).all(|(new, old)| new != old));
    await_success(&lab, "n1", "test ! -e /etc/slipway/join.sh");
}

#[test]
#[ignore = "long"]
fn a_cluster_and_its_broker_need_no_ipv4() {
    let Some(lab) = Lab::up(&["ctl", "n1", "n2"]) else { return };
    for (host, number) in [("ctl", 10), ("n1", 11), ("n2", 12)] {
        lab.sh(host, &format!("ip address add fd00:77::{number}/64 dev eth0 nodad; ip -6 route add default via fd00:77::1; ip -4 address flush eth0"));
    }
    lab.deploy(&["controller", "fd00:77::10"]);
    for (host, role) in [("n1", "control-plane"), ("n2", "worker")] {
        lab.write(host, "/root/line", &token(&lab, role, ""));
        lab.sh(host, "rm -r /etc/containerd/certs.d/*; sh /root/line");
    }
    await_success(&lab, "ctl", "test $(slipway node list | grep -c fd00) = 2");
    let mirror = "  containerd: {registries: [{host: registry.k8s.io, mirrors: [{url: 'http://[fd00:77::10]:5000'}]}]}\n  pools:";
    write_manifest(
        &lab,
        &[
            ("replicas: 2", "replicas: 1"),
            ("10.244.0.0/16", "fd00:244::/56"),
            ("10.96.0.0/12", "fd00:96::/112"),
            ("  pools:", mirror),
        ],
    );
    assert!(lab.sh("ctl", APPLY).contains("Cluster demo is Ready: 2 node"));
    fetch_kubeconfig(&lab);
    await_success(&lab, "ctl", "kubectl get serviceaccount default");
    lab.sh("ctl", "kubectl run client --image registry.k8s.io/busybox:lab --command -- sleep 600");
    await_success(
        &lab,
        "ctl",
        "kubectl exec client -- nslookup kubernetes.default.svc.cluster.local | grep 'fd00:96::1$'",
    );
}
