//! A site that was off until every certificate but the CAs' had expired.

use std::time::Duration;

use slipway_tests::{Lab, checks, within};

use crate::{APPLY, VERIFY, await_all_well, fetch_kubeconfig, write_manifest};

const SHORT_LIVES: &str = "    clusterConfiguration:
      certificateValidityPeriod: 10m
      controllerManager: {extraArgs: {cluster-signing-duration: 10m}}\n";
/// Prints each leaf certificate of a node that is still valid.
const VALID: &str = r#"cd /etc/kubernetes; for file in $(find pki -name '*.crt' ! -name '*ca.crt') /var/lib/kubelet/pki/kubelet-client-current.pem; do
    if openssl x509 -checkend 0 -in $file >/dev/null; then echo $file; fi; done"#;

#[test]
#[ignore = "long"]
fn certificates_outlast_a_paused_rollout_and_a_site_that_was_off() {
    let Some(lab) = Lab::with_nodes(&[("n1", "role=control-plane"), ("n2", "role=worker")]) else { return };
    write_manifest(&lab, &[("replicas: 2", "replicas: 1"), ("    clusterConfiguration:\n", SHORT_LIVES)]);
    lab.sh("ctl", &format!("{APPLY}; slipway rollout pause"));
    fetch_kubeconfig(&lab);

    checks!(lab =>
        a_site_comes_back_with_no_command_given(&lab),
        a_paused_rollout_lets_none_expire(&lab),
    );
}

/// Its lifetime is not for a manifest to set, so the test signs one that is as short as the others.
fn shorten_the_brokers(lab: &Lab) {
    lab.sh(
        "ctl",
        r#"cd /root; pem() { sed -n '/"brokerCa"/,/}/p' /var/lib/slipway/controller/keys.json | grep "\"$1\"" | cut -d'"' -f4 | sed 's/\\n/\n/g'; }
        pem key >ca.key; pem certificate >ca.crt; server=/var/lib/slipway/broker/tls/server.pem
        openssl x509 -in $server -CA ca.crt -CAkey ca.key -not_after $(date -u -d '5 min' +%Y%m%d%H%M%SZ) >short.pem
        openssl pkey -in $server >>short.pem; cat short.pem >$server"#,
    );
}

fn a_site_comes_back_with_no_command_given(lab: &Lab) {
    lab.sh("ctl", "slipway rollout resume --no-wait");
    let before = ["n1", "n2"].map(|host| lab.sh(host, VALID));
    assert_eq!(before.each_ref().map(|valid| valid.lines().count()), [9, 2]);
    shorten_the_brokers(lab);
    ["ctl", "n1", "n2"].iter().for_each(|host| lab.control(&["stop", host]));
    std::thread::sleep(Duration::from_secs(605));

    // The nodes first, so that they are seen as they were left.
    lab.control(&["up", "n1", "n2"]);
    assert_eq!(["n1", "n2"].map(|host| lab.sh(host, VALID)), ["", ""]);
    lab.control(&["up", "ctl"]);
    await_all_well(lab);
    assert_eq!(["n1", "n2"].map(|host| lab.sh(host, VALID)), before);
    lab.sh("ctl", "journalctl --boot --unit slipway-controller | grep \"renewed the broker's certificate\"");
    // With such short lives, the only control plane restarts every five minutes.
    within(Duration::from_secs(600), "pods work", || lab.succeeds("ctl", VERIFY));
}

fn a_paused_rollout_lets_none_expire(lab: &Lab) {
    await_all_well(lab);
    lab.sh("ctl", "slipway rollout pause");
    let (state, dates) = (
        "pgrep -x etcd; pgrep -x kube-apiserver",
        "openssl x509 -noout -enddate -in /etc/kubernetes/pki/apiserver.crt",
    );
    let before = [state, dates].map(|question| lab.sh("n1", question));
    within(Duration::from_secs(540), "it is renewed", || lab.sh("n1", &format!("sleep 5; {dates}")) != before[1]);
    assert_eq!(lab.sh("n1", state), before[0]);
    let served = "openssl s_client -connect localhost:6443 </dev/null 2>/dev/null | openssl x509 -noout -enddate";
    within(Duration::from_secs(90), "it is served", || lab.sh("n1", served) != before[1]);
}
