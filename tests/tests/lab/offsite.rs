//! The controller and the control plane are lost together, and come back from a bucket in SeaweedFS.

use slipway_tests::{Lab, built, repository, tool};

use crate::{
    APPLY,
    availability::enrol,
    await_all_well, await_success,
    disasters::{assert_survived, fill},
    write_manifest,
};

const KEYS: &str = "export AWS_ACCESS_KEY_ID=id AWS_SECRET_ACCESS_KEY=the-buckets-secret; echo correct horse battery >/root/passphrase";
const ENDPOINT: &str = "http://10.77.0.19:8333";
/// More than one page of a listing, and one that is sent in parts.
const ADD_FILES: &str = r#"cd /var/lib/slipway/files; for n in $(seq 1001); do echo $n >.$n; done; head -c 12M /dev/urandom >.0
    sha256sum .[0-9]* | while read -r sum name; do mv $name $sum; done; chown -R slipway ."#;

fn serve_s3(lab: &Lab) {
    lab.control(&["install", "n9", tool("weed").to_str().unwrap(), "/usr/local/bin"]);
    let user = r#"{"name": "slipway", "credentials": [{"accessKey": "id", "secretKey": "the-buckets-secret"}], "actions": ["Admin"]}"#;
    lab.write("n9", "/root/s3.json", &format!(r#"{{"identities": [{user}]}}"#));
    lab.sh("n9", "mkdir /srv/s3; systemd-run --unit s3 weed server -ip 10.77.0.19 -dir /srv/s3 -master.telemetry=false -master.volumeSizeLimitMB 64 -s3 -s3.config /root/s3.json");
    await_success(
        lab,
        "n9",
        &format!("curl -sf -X PUT --aws-sigv4 aws:amz:us-east-1:s3 --user id:the-buckets-secret {ENDPOINT}/backups"),
    );
}

/// The lines of the manual, with the lab's names and its nats-server.
fn runbook() -> Vec<String> {
    let manual = std::fs::read_to_string(repository().join("docs/backups.md")).unwrap();
    let block = manual.split("### Losing the whole site").nth(1).unwrap().split("```").nth(1).unwrap();
    block
        .replace("https://s3.example.org", ENDPOINT)
        .replace("controller setup", "controller setup --nats-server /usr/sbin/nats-server")
        .replace("cp-1", "n1 --yes")
        .lines()
        .skip(1)
        .map(Into::into)
        .collect()
}

#[test]
#[ignore = "long"]
fn the_controller_and_the_control_plane_come_back_from_a_bucket() {
    let Some(lab) = Lab::up(&["ctl", "n1", "n4", "n9"]) else { return };
    lab.deploy(&["controller"]);
    ["n1", "n4"].iter().for_each(|host| enrol(&lab, host));
    serve_s3(&lab);
    write_manifest(&lab, &[("replicas: 2", "replicas: 1")]);
    lab.sh("ctl", APPLY);
    assert!(
        lab.sh("ctl", "slipway status --check").contains("No copy of the keys and snapshots has left this machine")
    );

    let set = |bucket| {
        format!("slipway offsite set s3://{bucket}/slipway --s3-endpoint {ENDPOINT} --passphrase-file /root/passphrase")
    };
    lab.run("ctl", &format!("{KEYS}; AWS_SECRET_ACCESS_KEY=wrong {}", set("backups"))).fails(1, "403 Forbidden");
    lab.sh("ctl", &format!("{KEYS}; {ADD_FILES}; {}", set("backups")));

    lab.sh("n9", "systemctl kill --signal=STOP s3");
    let process = fill(&lab, "n4");
    await_success(&lab, "ctl", "slipway status | grep -F '[Offsite]'");
    lab.run("ctl", "slipway status --check").fails(1, "Degraded");
    write_manifest(&lab, &[("replicas: 2", "replicas: 1"), ("node-role.kubernetes.io/worker", "edited")]);
    lab.sh("ctl", APPLY);
    lab.sh("n9", "systemctl kill --signal=CONT s3");
    await_all_well(&lab);
    await_success(&lab, "ctl", "slipway status | grep 'is up to date'");
    lab.assert_finds_nothing("n9", "grep -rlE 'PRIVATE KEY|/registry/secrets|storeKey' /srv/s3");

    ["ctl", "n1"].iter().for_each(|host| lab.control(&["destroy", host]));
    lab.control(&["up", "ctl", "n2"]);
    for program in ["slipway", "slipway-controller", "slipway-agent"] {
        lab.control(&["install", "ctl", built().join(program).to_str().unwrap(), "/usr/local/bin"]);
    }
    for line in runbook() {
        let said = lab.sh("ctl", &format!("{KEYS}; {line}"));
        if let Some(join) = said.lines().find(|line| line.contains("slipway-agent")) {
            lab.sh("n2", join);
        }
    }
    assert_survived(&lab, "n4", &process);
    assert_eq!(lab.sh("ctl", "ls /var/lib/slipway/files | wc -l"), "1002");
    await_success(&lab, "ctl", "slipway status | grep 'is up to date'");
}
