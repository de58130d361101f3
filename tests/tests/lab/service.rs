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

#[test]
#[ignore = "long"]
fn an_agent_upgrade_waits_for_commands_and_one_that_does_not_reconnect_is_undone() {
    let Some(lab) = Lab::with_nodes(&[("n1", "role=x"), ("n2", "role=x")]) else { return };
    await_success(&lab, "ctl", "test $(slipway agent list | grep -c yes) = 2");
    let running =
        |host| lab.sh(host, "sha256sum </proc/$(systemctl show --property MainPID --value slipway-agent)/exe");
    let (old, offered) = (running("n1"), "/var/lib/slipway/agents/slipway-agent-$(dpkg --print-architecture)");
    let upgrade = "slipway agent upgrade --reconnect-timeout 10s";

    lab.sh("ctl", "mkdir /var/lib/slipway/agents");
    for (program, why) in
        [("exit 1", "cannot restart"), ("systemd-notify --ready; exec sleep 99", "did not reach the controller")]
    {
        lab.sh("ctl", &format!("printf '#!/bin/sh\\n{program}\\n' >{offered}"));
        lab.run("ctl", upgrade).fails(1, "n1: failed: the old agent is back").fails(1, why);
        assert_eq!([running("n1"), running("n2")], [&*old; 2]);
    }

    let doomed = lab.spawn("ctl", "slipway agent upgrade");
    await_success(&lab, "n1", "pgrep -f '^sleep 99'");
    lab.sh("n1", "systemctl kill --signal=KILL 'slipway-command-*'");
    doomed.wait().fails(1, "its supervisor was killed");
    assert_eq!(running("n1"), old);

    let new = lab.sh("ctl", &format!("(cat /usr/local/bin/slipway-agent; echo new) >{offered}; sha256sum <{offered}"));
    lab.run("ctl", &format!("{upgrade} --sha256 {}", &old[..64])).fails(1, "has no agent with");
    let script = "touch /root/began; until test -e /root/go; do sleep 1; done";
    let busy = lab.spawn("ctl", &format!("slipway run -n n1 --timeout 5m '{script}'"));
    await_success(&lab, "n1", "test -e /root/began");
    lab.run("ctl", &format!("{upgrade} --wait 2s")).fails(1, "a command is still running");
    let upgrading = lab.spawn("ctl", &format!("{upgrade} --sha256 {}", &new[..64]));
    lab.sh("n1", "sleep 3; touch /root/go");
    busy.wait().ok();
    assert!(upgrading.wait().ok().ends_with("Upgraded 2 node(s)."));
    assert_eq!([running("n1"), running("n2")], [&*new; 2]);
    assert_eq!(
        lab.sh("n1", "ls /usr/local/bin/slipway*; find /run/systemd/system -name '*trial*'"),
        "/usr/local/bin/slipway-agent"
    );
    assert_eq!(lab.sh("ctl", upgrade), "Upgraded 0 node(s).");
}

#[test]
fn the_controller_and_the_broker_have_users_of_their_own() {
    let Some(lab) = Lab::with_nodes(&[]) else { return };
    let user = |unit| format!("ps -o user:20= -p $(systemctl show --property MainPID --value slipway-{unit})");
    assert_eq!(lab.sh("ctl", &format!("{}; {}", user("broker"), user("controller"))), "slipway-broker\nslipway");
    let files = "controller/keys.json admin.creds broker/tls/server.pem";
    lab.sh("ctl", &format!("cd /var/lib/slipway; ls {files}"));
    let readable = |user| {
        lab.sh("ctl", &format!("cd /var/lib/slipway; setpriv --reuid {user} --regid {user} --clear-groups find {files} -readable || true"))
    };
    assert_eq!(readable("slipway-broker"), "broker/tls/server.pem");
    assert_eq!(readable("slipway"), "controller/keys.json\nbroker/tls/server.pem");

    lab.sh("ctl", "systemctl stop slipway-controller; : >/var/lib/slipway/broker/tls/server.pem; systemctl start slipway-controller");
    await_success(&lab, "ctl", "journalctl --unit slipway-controller | grep 'renewed the broker'");
    lab.sh("ctl", "slipway node list; curl --fail --silent localhost:4225/readyz");
}
