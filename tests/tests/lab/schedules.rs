//! What the controller begins by the clock, with nobody at the command line.

use std::time::Duration;

use slipway_tests::{Lab, checks, within};

use crate::{APPLY, await_all_well, await_success, fetch_kubeconfig, write_manifest};

const ONE_WORKER: (&str, &str) = ("replicas: 2", "replicas: 1");
const PATIENCE: Duration = Duration::from_secs(300);

#[test]
#[ignore = "long"]
fn windows_open_and_rounds_recur_by_themselves() {
    let Some(lab) = Lab::with_nodes(&[("n1", "role=control-plane"), ("n2", "role=worker")]) else { return };
    write_manifest(&lab, &[ONE_WORKER]);
    lab.sh("ctl", APPLY);
    fetch_kubeconfig(&lab);

    checks!(lab =>
        an_edit_waits_until_the_window_opens_in_its_time_zone(&lab),
        each_round_runs_the_command_and_reboots_only_on_request(&lab),
        the_logs_subject_takes_the_kubelet_by_its_short_name(&lab),
    );
}

fn an_edit_waits_until_the_window_opens_in_its_time_zone(lab: &Lab) {
    let opens: u64 = lab.sh("ctl", "echo $(($(date +%s) / 60 * 60 + 120))").parse().unwrap();
    // India has no summer time.
    let in_india = |second: u64| lab.sh("ctl", &format!("TZ=IST-5:30 date -d @{second} +%H:%M"));
    let hours = format!("{}-{}", in_india(opens), in_india(opens + 3600));
    let window = format!("  maintenanceWindow: {{hours: '{hours}', timeZone: Asia/Kolkata}}\n  network:");
    let workers = "replicas: 1\n      kubeletConfiguration: {maxPods: 43}";
    write_manifest(lab, &[(ONE_WORKER.0, workers), ("  network:", &window)]);
    assert!(lab.sh("ctl", APPLY).contains("Turns wait for the maintenance window"));

    let settings = "/var/lib/kubelet/config.yaml";
    within(PATIENCE, "the edit arrives", || lab.succeeds("n2", &format!("sleep 1; grep 'maxPods: 43' {settings}")));
    assert!(lab.sh("n2", &format!("stat -c %Y {settings}")).parse::<u64>().unwrap() >= opens);
    await_all_well(lab);
}

fn each_round_runs_the_command_and_reboots_only_on_request(lab: &Lab) {
    let script = "echo round >>/root/rounds; test $(wc -l </root/rounds) != 2 || touch /run/reboot-required";
    lab.sh("ctl", &format!("slipway node maintain -n n2 --every 1m --if-required --yes '{script}'"));
    // A lab host that reboots only goes off.
    within(PATIENCE, "n2 reboots", || !lab.is_running("n2"));
    lab.control(&["up", "n2"]);
    assert_eq!(lab.sh("n2", "xargs </root/rounds"), "round round");

    within(PATIENCE, "a third round", || lab.succeeds("n2", "sleep 1; test $(wc -l </root/rounds) -ge 3"));
    lab.sh("ctl", "slipway node maintain --cancel");
    await_all_well(lab);
    await_success(lab, "ctl", "kubectl get node n2 | grep ' Ready '");
}

fn the_logs_subject_takes_the_kubelet_by_its_short_name(lab: &Lab) {
    lab.control(&["install", "ctl", slipway_tests::tool("nats").to_str().unwrap(), "/usr/local/bin"]);
    let ask = r#"nats request --raw slipway.node.n1.logs '{"unit": "kubelet", "lines": 1000}'"#;
    let reply = lab.run("ctl", &format!("NATS_CONTEXT=/var/lib/slipway/nats-context.json {ask}")).json();
    assert!(reply["lines"].to_string().contains("kubelet"), "{reply}");
}
