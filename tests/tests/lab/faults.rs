//! Numbered once-only commands on a hundred agents, while three servers fail in every way.

use std::{collections::BTreeSet, time::Instant};

use slipway_tests::{Lab, built, eventually};

use crate::await_success;

const SERVERS: [&str; 3] = ["n1", "n2", "n3"];
const AGENTS: usize = 100;
const READY: &str = "curl --fail --silent --max-time 1 localhost:4225/readyz";

/// Asks for one command after another, and notes each that the controller has acknowledged.
const ASKER: &str = r#"
export SLIPWAY_DIR=/root/slipway-asker NATS_CONTEXT=/root/slipway-asker/nats-context.json
for ((number = 1; ; number++)); do
  test -e /root/stop && break
  body='{"all": true, "queue": "1h", "wait": false, "command": "echo '$number' $(cut -d \"\" -f 5 /proc/$PPID/cmdline) >>/root/ran"}'
  id=$(nats request --raw --timeout 8s slipway.api.asker.run "$body" | sed -n 's/^{"id":"\([^"]*\)".*/\1/p')
  test -z "$id" || echo "$number $id" >>/root/acked
  sleep 3
done
"#;

fn active(lab: &Lab, but: &str) -> &'static str {
    let mut found = None;
    eventually("a controller is active", || {
        found = SERVERS.into_iter().find(|host| *host != but && lab.succeeds(host, READY));
        found.is_some()
    });
    found.unwrap()
}

fn deploy(lab: &Lab, nats_server: Option<&str>) {
    let programs = ["slipway", "slipway-controller", "slipway-agent"].map(|name| built().join(name));
    let nats = slipway_tests::tool("nats");
    for host in SERVERS.into_iter().chain(["ctl"]) {
        let programs = programs.iter().chain([&nats]).map(|path| path.to_str().unwrap()).chain(nats_server);
        lab.control(&["install", host].into_iter().chain(programs).chain(["/usr/local/bin"]).collect::<Vec<_>>());
    }
    let mut keys = String::new();
    for (host, number) in SERVERS.into_iter().zip(11..) {
        // A small disk, so that it can be filled.
        lab.sh(host, "mkdir /var/lib/slipway; disk=$(lsblk -bpno NAME,SIZE /dev/loop* | sort -nk2 | awk 'NR == 1 {print $1}')
            mkfs.ext4 -q -m 0 $disk; echo $disk /var/lib/slipway ext4 defaults >>/etc/fstab; mount --all; slipway-controller install");
        if keys.is_empty() {
            lab.sh(host, "slipway init --servers 10.77.0.11,10.77.0.12,10.77.0.13");
            keys = lab.sh(host, "cat /var/lib/slipway/controller/keys.json");
        } else {
            lab.write(host, "/root/keys.json", &keys);
            lab.sh(host, &format!("slipway init --from /root/keys.json --as 10.77.0.{number}"));
        }
        lab.sh(host, "systemctl enable --now slipway-broker slipway-controller");
    }
    active(lab, "");
    lab.write(
        "ctl",
        "/root/user",
        &lab.sh("n1", "cd /root; slipway user create asker --role operator >&2; tar -c slipway-asker | base64"),
    );
    lab.sh(
        "ctl",
        &format!(
            "cd /root; base64 -d user | tar -x; export SLIPWAY_DIR=slipway-asker
        slipway token create --quiet --uses {AGENTS} >token
        for n in $(seq {AGENTS}); do
          slipway-agent join - --no-service --name a$n --dir /root/a$n <token
          systemd-run --quiet --unit a$n slipway-agent run --dir /root/a$n
        done"
        ),
    );
    await_success(lab, "ctl", "slipway --dir /root/slipway-asker ping");
}

fn no_command_is_lost_or_run_twice(nats_server: Option<&str>, version: &str) {
    let Some(lab) = Lab::up(&["ctl", "n1", "n2", "n3"]) else { return };
    deploy(&lab, nats_server);
    await_success(&lab, "n1", &format!("journalctl --unit slipway-broker | grep 'Version: *{version}'"));
    let held = "grep -z ^GOMAXPROCS=1 /proc/$(pidof nats-server)/environ";
    assert_eq!(lab.succeeds("n1", held), version == "2.10", "only a broker that can start mute is held to one core");
    lab.write("ctl", "/root/asker", ASKER);
    lab.sh("ctl", "touch /root/acked; systemd-run --quiet --unit asker --setenv HOME=/root bash /root/asker");
    let acknowledged = || lab.sh("ctl", "wc -l </root/acked").parse::<usize>().unwrap();
    let work_goes_on = || {
        let before = acknowledged();
        eventually("more commands are acknowledged", || acknowledged() >= before + 2);
    };
    let replace_active = |what: &str, fault: &dyn Fn(&str), mend: &dyn Fn(&str)| {
        work_goes_on();
        let host = active(&lab, "");
        fault(host);
        let began = Instant::now();
        active(&lab, host);
        println!("{what}: another controller was active after {:.1?}", began.elapsed());
        work_goes_on();
        mend(host);
    };
    let signal =
        |host: &str, name: &str| drop(lab.sh(host, &format!("systemctl kill --signal={name} slipway-controller")));

    replace_active("Paused", &|host| signal(host, "STOP"), &|host| signal(host, "CONT"));
    replace_active("Powered off", &|host| lab.control(&["stop", host]), &|host| lab.control(&["up", host]));
    replace_active("Cut off", &|host| lab.control(&["offline", host]), &|host| lab.control(&["online", host]));
    for host in SERVERS {
        work_goes_on();
        lab.sh(host, "systemctl kill --signal=KILL slipway-broker");
    }
    work_goes_on();
    signal(active(&lab, ""), "KILL");
    work_goes_on();
    let full = active(&lab, "");
    lab.run(full, "cat /dev/zero >/var/lib/slipway/ballast").fails(1, "No space left");
    await_success(&lab, full, "journalctl --unit slipway-controller | grep 'gave the store half'");
    lab.run(full, "cat /dev/zero >>/var/lib/slipway/ballast").fails(1, "No space left");
    await_success(&lab, full, "journalctl --unit slipway-broker | grep -i 'no space left'");
    work_goes_on();
    lab.sh(full, "rm /var/lib/slipway/ballast");
    // With another broker stopped, work needs the one whose disk was full.
    let other = SERVERS.into_iter().find(|host| *host != full).unwrap();
    await_success(&lab, full, "journalctl --unit slipway-broker | grep 'restarting nats-server'");
    work_goes_on();
    lab.sh(other, "systemctl stop slipway-broker");
    work_goes_on();
    lab.sh(other, "systemctl start slipway-broker");
    work_goes_on();
    lab.sh("ctl", "touch /root/stop");
    await_success(&lab, "ctl", "! systemctl is-active asker");

    // The results must come from the store, not from a controller's memory.
    lab.sh(active(&lab, ""), "systemctl restart slipway-controller");
    let acked = lab.sh("ctl", "cat /root/acked");
    for (_, id) in acked.lines().filter_map(|line| line.split_once(' ')) {
        let show = format!("slipway --dir /root/slipway-asker run --show {id}");
        await_success(&lab, "ctl", &format!("test $({show} | grep -c ': ok') = {AGENTS}"));
    }
    for host in SERVERS {
        assert!(!lab.sh(host, "journalctl --unit 'slipway-*'").contains("store is damaged"), "{host}");
    }
    let ran = lab.sh("ctl", "cat /root/ran");
    let distinct: BTreeSet<&str> = ran.lines().collect();
    assert_eq!(distinct.len(), ran.lines().count(), "a command ran twice");
    for (number, _) in acked.lines().filter_map(|line| line.split_once(' ')) {
        assert!((1..=AGENTS).all(|agent| distinct.contains(&*format!("{number} /root/a{agent}"))), "{number} was lost");
    }
    println!("{} commands were acknowledged, and {} ran.", acked.lines().count(), distinct.len());
}

#[test]
#[ignore = "long"]
fn on_nats_server_2_10_no_command_is_lost_or_run_twice() {
    no_command_is_lost_or_run_twice(None, "2.10");
}

#[test]
#[ignore = "long"]
fn on_the_current_nats_server_no_command_is_lost_or_run_twice() {
    no_command_is_lost_or_run_twice(slipway_tests::tool("nats-server").to_str(), "2.15");
}
