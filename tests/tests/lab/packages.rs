//! Slipway as users get it, with nothing of the checkout. Both tests make a release build.

use std::{path::Path, process::Command};

use slipway_tests::{Lab, Ran, built, repository};

use crate::{APPLY, await_success, write_manifest};

fn install(lab: &Lab, host: &str, directory: &Path) {
    lab.control(&["install", host, directory.to_str().unwrap(), "/opt"]);
}

fn builds_a_cluster(lab: &Lab) {
    lab.sh("ctl", "slipway-controller setup --advertise 10.77.0.10 --nats-server /usr/sbin/nats-server");
    for (host, role) in [("n1", "control-plane"), ("n2", "worker")] {
        let join = match lab.succeeds(host, "command -v slipway-agent") {
            true => format!(
                "echo {} | slipway-agent join -",
                lab.sh("ctl", &format!("slipway token create -q -l role={role}"))
            ),
            false => lab.sh("ctl", &format!("slipway token create -l role={role}")),
        };
        lab.sh(host, &join);
    }
    await_success(lab, "ctl", "test $(slipway node list | grep -c 'online.*10.77') = 2");
    write_manifest(lab, &[("replicas: 2", "replicas: 1")]);
    assert!(lab.sh("ctl", APPLY).contains("Cluster demo is Ready: 2 node(s)"));
    for host in ["ctl", "n1"] {
        let units = "$(find /etc/systemd/system /usr/lib/systemd/system -type f -name 'slipway-*.service')";
        assert_eq!(lab.sh(host, &format!("systemd-analyze verify --man=no {units} 2>&1")), "");
    }
}

#[test]
#[ignore = "long"]
fn the_debs_build_a_cluster_and_their_removal_keeps_the_data() {
    let Some(lab) = Lab::up(&["ctl", "n1", "n2"]) else { return };
    Ran::of(&mut Command::new(repository().join("scripts/packages")), "").ok();
    for host in ["ctl", "n1", "n2"] {
        install(&lab, host, &built().with_file_name("packages"));
        lab.sh(host, "rm -f /usr/sbin/policy-rc.d; dpkg -i /opt/packages/slipway-agent_*.deb");
    }
    lab.sh(
        "ctl",
        "dpkg -i /opt/packages/slipway{,-controller}_*.deb; dpkg -L slipway | grep man1/slipway-node-list.1.gz",
    );
    builds_a_cluster(&lab);
    assert_eq!(lab.run("ctl", "slipway token create -o json").json()["agents"], serde_json::json!(["amd64", "arm64"]));

    let agent = || lab.sh("n1", "systemctl show --property MainPID --value slipway-agent");
    let before = agent();
    lab.sh("n1", "dpkg -i /opt/packages/slipway-agent_*.deb; systemctl is-active slipway-agent");
    assert_ne!(agent(), before);
    lab.sh(
        "n1",
        "dpkg --purge slipway-agent; test -e /var/lib/slipway-agent/identity.json; systemctl is-active kubelet",
    );
    assert_eq!(agent(), "0");
    lab.sh("ctl", "dpkg --purge slipway-controller; test -e /var/lib/slipway/controller/keys.json");
}

#[test]
#[ignore = "long"]
fn cargo_install_from_a_clone_builds_a_cluster() {
    let Some(lab) = Lab::up(&["ctl", "n1", "n2"]) else { return };
    let scratch = tempfile::tempdir().unwrap();
    let script = r#"git clone --quiet "$0" clone
        cargo install --locked --git "file://$PWD/clone" --root cargo --target-dir "$1" slipway-controller slipway-agent"#;
    let mut command = Command::new("sh");
    command.args(["-ec", script]).args([repository(), built().parent().unwrap()]);
    Ran::of(command.current_dir(scratch.path()).env("CARGO_NET_GIT_FETCH_WITH_CLI", "true"), "").ok();
    install(&lab, "ctl", &scratch.path().join("cargo"));
    lab.sh("ctl", "/opt/cargo/bin/slipway-controller install; rm -r /opt/cargo");
    builds_a_cluster(&lab);
}
