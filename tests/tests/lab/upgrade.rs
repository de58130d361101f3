//! An installation that the last release made, with a running cluster, is upgraded to these programs.

use slipway_tests::{Lab, built, checks, eventually, released};

use crate::{APPLY, DEFAULT_POLICY, VERIFY, await_success, fetch_kubeconfig, write_manifest};

const NODES: [(&str, &str); 3] = [("n1", "role=control-plane"), ("n2", "role=worker"), ("n3", "role=worker")];
/// The operator `oncall` keeps the released command line.
const AS_ONCALL: &str = "/root/released/slipway --dir /root/slipway-oncall";

/// With the id of each one's process, which a restart would change.
fn containers(lab: &Lab) -> [String; 3] {
    NODES.map(|(host, _)| {
        lab.sh(host, "ctr --namespace k8s.io task list | sort; systemctl show --property MainPID kubelet containerd")
    })
}

fn holders(lab: &Lab) -> String {
    lab.run("ctl", "slipway status -o json").json()["legacyCredentials"].to_string()
}

/// Starts the agent's program with a copy of the credentials that the release gave it, and no way to renew them.
fn old_credentials_are_refused(lab: &Lab, host: &str) -> bool {
    lab.run(host, "timeout 3 /root/released/slipway-agent run --dir /root/old --root /root/old 2>&1")
        .stdout
        .contains("authorization violation")
}

#[test]
#[ignore = "long"]
fn a_released_installation_is_upgraded_with_no_container_restarted_and_nobody_shut_out() {
    let Some(lab) = Lab::with_network_addons(&["ctl", "n1", "n2", "n3"]) else { return };
    lab.deploy_from(&released(), &["controller"]);
    for (host, labels) in NODES {
        lab.deploy_from(&released(), &["node", host, labels]);
        lab.sh(host, "mkdir /root/old /root/released; cp /var/lib/slipway-agent/identity.json /root/old; cp /usr/local/bin/slipway-agent /root/released");
    }
    await_success(&lab, "ctl", "test $(slipway node list | grep -c 10.77.0.1) = 3");
    write_manifest(&lab, &[DEFAULT_POLICY]);
    lab.sh("ctl", APPLY);
    fetch_kubeconfig(&lab);
    lab.sh("ctl", "kubectl -n kube-system rollout status deployment/coredns --timeout 3m; kubectl -n kube-system rollout status daemonset/kube-proxy --timeout 3m");
    lab.sh("ctl", "cd /root; slipway user create oncall --role operator; slipway etcd snapshot; mkdir released; cp /usr/local/bin/slipway released");
    lab.sh("n3", "systemctl stop slipway-agent");
    let before = containers(&lab);

    lab.sh("ctl", "mkdir /root/new");
    for program in ["slipway", "slipway-controller", "slipway-agent"] {
        lab.control(&["install", "ctl", built().join(program).to_str().unwrap(), "/root/new"]);
    }
    lab.sh("ctl", "/root/new/slipway-controller install; systemctl restart slipway-broker slipway-controller");

    checks!(lab =>
        the_new_controller_serves_the_old_agents_and_command_line(&lab),
        an_upgraded_agent_has_its_old_credentials_revoked(&lab),
        an_agent_that_was_offline_is_let_in_and_upgraded_later(&lab),
        the_cluster_works_and_no_container_has_restarted(&lab, &before),
    );
}

fn the_new_controller_serves_the_old_agents_and_command_line(lab: &Lab) {
    await_success(lab, "ctl", &format!("{AS_ONCALL} run -n n1,n2 true"));
    assert_eq!(holders(lab), r#"["n1","n2","n3"]"#);
    let warning = "warning: what was changed by hand on n3 is not known, for want of an answer from the agent\n\n";
    only_policy_is_to_be_turned_on(lab, warning);
    lab.sh(
        "ctl",
        &format!("{AS_ONCALL} logs n2; {AS_ONCALL} etcd snapshot; test $(slipway etcd list | grep -v scheduled | grep -c demo) = 2"),
    );
}

fn an_upgraded_agent_has_its_old_credentials_revoked(lab: &Lab) {
    lab.run("ctl", "slipway agent upgrade").fails(1, "these are offline, and keep their agent: n3");
    await_success(lab, "ctl", "slipway status | grep 'old credentials.*: n3$'");
    assert!(old_credentials_are_refused(lab, "n1") && old_credentials_are_refused(lab, "n2"));
    assert!(!old_credentials_are_refused(lab, "n3"));
}

fn an_agent_that_was_offline_is_let_in_and_upgraded_later(lab: &Lab) {
    lab.sh("n3", "systemctl start slipway-agent");
    await_success(lab, "ctl", &format!("{AS_ONCALL} run -n n3 true"));
    assert!(lab.sh("ctl", "slipway agent upgrade").ends_with("Upgraded 1 node(s)."));
    eventually("no old credentials are left", || {
        let status = lab.run("ctl", "slipway status");
        status.code == Some(0) && !status.stdout.contains("old credentials")
    });
    assert!(old_credentials_are_refused(lab, "n3"));
}

fn the_cluster_works_and_no_container_has_restarted(lab: &Lab, before: &[String; 3]) {
    await_success(lab, "ctl", &format!("{AS_ONCALL} run --all true"));
    only_policy_is_to_be_turned_on(lab, "");
    assert!(lab.sh("ctl", APPLY).contains("Cluster demo is Ready: 3 node"));
    assert!(lab.sh("ctl", APPLY).contains("nothing to change"));
    for (before, now) in before.iter().zip(containers(lab)) {
        let has = |line: &str| now.lines().any(|other| other.split_whitespace().eq(line.split_whitespace()));
        assert!(before.lines().all(has), "{before}\n{now}");
    }
    lab.sh("ctl", VERIFY);
}

/// The released command line knows no such warning.
fn only_policy_is_to_be_turned_on(lab: &Lab, warning: &str) {
    for (command, warning) in [("slipway", warning), (AS_ONCALL, "")] {
        let plan = lab.sh("ctl", &format!("{command} plan -f /root/cluster.yaml"));
        assert!(
            plan.starts_with(&format!("{warning}Change cluster demo\n\nInstall the add-ons network-policy"))
                && !plan.contains('~'),
            "{plan}"
        );
    }
}
