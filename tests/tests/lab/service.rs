//! The units of systemd/.

use slipway_tests::Lab;

use crate::await_success;

#[test]
fn the_agent_is_ready_with_no_broker_and_logs_to_the_journal() {
    let Some(lab) = Lab::with_nodes(&[("n1", "role=x")]) else { return };
    lab.sh("ctl", "systemd-analyze verify /etc/systemd/system/slipway-*.service; systemctl stop slipway-controller slipway-broker");
    lab.sh("n1", "systemd-analyze verify slipway-agent.service; systemctl restart slipway-agent");
    assert_eq!(
        lab.sh("n1", "systemctl show --property Type,WatchdogUSec,SubState --value slipway-agent | sort | xargs"),
        "1min notify running"
    );
    await_success(&lab, "n1", "journalctl --unit slipway-agent --priority warning _TRANSPORT=journal | grep broker");

    lab.sh("ctl", "systemctl start slipway-controller");
    await_success(&lab, "ctl", "slipway node list | grep 'n1 *online'");
    assert!(lab.sh("ctl", "slipway run -n n1 cat /proc/self/cgroup").contains("/slipway-command-run-"));

    let facts = lab.run("ctl", "slipway node show n1 -o json").json()["facts"].clone();
    assert_eq!(
        [&facts["software"]["kubeadm"], &facts["software"]["kubelet"], &facts["nics"][0]["addresses"][0]],
        ["v1.34.3", "v1.34.3", "10.77.0.11/24"]
    );
    assert!(facts["software"]["containerd"].as_str().unwrap().starts_with("v1.7."));
    assert_eq!(facts["machineId"], lab.sh("n1", "cat /etc/machine-id"));
    assert_eq!(
        facts["disks"].as_array().unwrap().iter().map(|disk| &disk["content"]["kind"]).collect::<Vec<_>>(),
        ["blank", "blank"]
    );
}

#[test]
#[ignore = "long"]
fn the_watchdog_leaves_an_idle_agent_alone_and_restarts_a_hung_one() {
    let Some(lab) = Lab::with_nodes(&[("n1", "role=x")]) else { return };
    let restarts = "systemctl show --property NRestarts --value slipway-agent";
    assert_eq!(lab.sh("n1", &format!("sleep 70; {restarts}")), "0");
    lab.sh("n1", "systemctl kill --signal=STOP slipway-agent");
    await_success(&lab, "n1", &format!("test $({restarts}) = 1 && systemctl is-active slipway-agent"));
}
