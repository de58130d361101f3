//! `slipway machine`, and what a plan makes of the inventory, with an `exec` driver whose VMs are files.

use std::{
    fs,
    io::{BufRead, BufReader},
    os::unix::fs::PermissionsExt,
    process::{Command, Stdio},
};

use serde_json::{Value, json};
use slipway_tests::{Ran, Site, eventually, repository};

use crate::{
    http::{post, start, token_of_new},
    revocation::slipway,
};

/// A file `VERB.sh` takes the place of that verb, and `calls` lists every run.
const PROGRAM: &str = r#"#!/bin/sh
cd "$(dirname "$0")"
vm=$(grep -o '"hostname":"[^"]*' | cut -d '"' -f 4)
echo "$1 $vm" >>calls
[ ! -e "$1.sh" ] || . "./$1.sh"
case $1 in
  find)
    [ -e "$vm" ] || { echo null; exit; }
    [ "$vm" != w-1 ] || [ -e detached ] || attached='"/srv/data"'
    echo "{\"providerID\": \"file://$vm\", \"power\": \"$(cat "$vm")\", \"attached\": [$attached]}" ;;
  create | start) echo running >"new-$vm" && mv "new-$vm" "$vm" ;;
  stop) echo stopped >"new-$vm" && mv "new-$vm" "$vm" ;;
  reboot) ;;
  detach) touch detached ;;
  delete) rm -f "$vm" ;;
  inventory) echo '{"images": [{"name": "debian", "about": "13"}], "storage": [{"name": "SSD"}]}' ;;
  *) exit 3 ;;
esac
"#;

fn put(site: &Site, name: &str, text: &str) {
    fs::write(site.directory().join("drivers").join(name), text).unwrap();
}

fn calls(site: &Site, start: &str) -> usize {
    let all = fs::read_to_string(site.directory().join("drivers/calls")).unwrap_or_default();
    all.lines().filter(|call| call.starts_with(start)).count()
}

/// `verb` of examples/machines.yaml, after these replacements.
fn with_manifest(site: &Site, verb: &str, edits: &[(&str, &str)]) -> Ran {
    let manifest = fs::read_to_string(repository().join("examples/machines.yaml")).unwrap();
    fs::write(site.path("made.yaml"), edits.iter().fold(manifest, |text, (old, new)| text.replace(old, new))).unwrap();
    slipway(site, &format!("{verb} -f made.yaml"))
}

fn with_driver() -> Site {
    let site = start();
    fs::create_dir(site.directory().join("drivers")).unwrap();
    put(&site, "lab", PROGRAM);
    fs::set_permissions(site.directory().join("drivers/lab"), fs::Permissions::from_mode(0o755)).unwrap();
    site
}

fn status(site: &Site) -> Value {
    slipway(site, "status made -o json").json()["clusters"][0].take()
}

fn make_machines(site: &Site, edits: &[(&str, &str)]) {
    with_manifest(site, "apply --yes --no-wait", edits).ok();
    eventually("the VMs are made", || {
        let machines = status(site)["machines"].take();
        machines.as_array().unwrap().iter().filter(|vm| vm["phase"] == "Enrolling").count() == 3
    });
}

fn listed(site: &Site, field: &str) -> Value {
    let machines = slipway(site, "machine list made -o json").json()["machines"].take();
    machines.as_array().unwrap().iter().map(|vm| vm[field].clone()).collect()
}

#[test]
fn an_operator_stops_starts_and_reboots_a_vm_with_consent_and_on_the_record() {
    let mut site = with_driver();
    make_machines(&site, &[]);
    for verb in ["stop", "reboot"] {
        slipway(&site, &format!("machine {verb} w-1")).fails(2, "pass --yes");
    }
    assert_eq!(slipway(&site, "machine stop w-1 --yes").ok(), "w-1 is off.");
    site.controller.take().unwrap().terminate();
    site.start_controller(&[]);
    assert_eq!(listed(&site, "power"), json!(["running", "stopped", "running"]));
    assert!(slipway(&site, "status").stdout.contains("Stopped until `slipway machine start`: w-1."));
    slipway(&site, "machine reboot w-1 --yes").fails(1, "has been stopped");

    put(&site, "detached", "");
    slipway(&site, "machine start w-1 --force").fails(1, "no longer has its persistent disk for /srv/data");
    fs::remove_file(site.directory().join("drivers/detached")).unwrap();
    let vm = listed(&site, "vm")[1].take();
    for _ in 0..2 {
        assert_eq!(slipway(&site, &format!("machine start {}", vm.as_str().unwrap())).ok(), "w-1 is running.");
    }
    assert_eq!(listed(&site, "stopped"), json!([false, false, false]));
    slipway(&site, "machine reboot w-1 --yes").ok();
    assert_eq!(["stop", "start", "reboot"].map(|verb| calls(&site, verb)), [1, 2, 1]);
    let trail = slipway(&site, "audit").ok();
    assert!(trail.contains("stop machine w-1") && trail.contains("start machine w-1, by force"), "{trail}");

    put(&site, "reboot.sh", "exit 3");
    slipway(&site, "machine reboot w-1 --yes").fails(1, "lab does not support `reboot`");
    put(&site, "stop.sh", "exit 1");
    slipway(&site, "machine stop w-2 --yes").fails(1, "it counts as stopped until `slipway machine start w-2`");
}

#[test]
fn a_deletion_waits_for_a_start_that_is_under_way_and_refuses_the_next() {
    let site = with_driver();
    make_machines(&site, &[]);
    slipway(&site, "machine stop w-2 --yes").ok();
    put(&site, "start.sh", "for _ in $(seq 600); do [ -e go ] || sleep 0.1; done");
    let starting = site.spawn_slipway(&["machine", "start", "w-2", "--no-wait"]);
    eventually("the driver is at it", || calls(&site, "start w-2") == 1);
    let looks = calls(&site, "find w-2");
    slipway(&site, "machine delete w-2 --yes").ok();
    slipway(&site, "machine start w-2 --force").fails(1, "w-2 is being deleted");
    assert_eq!(calls(&site, "find w-2"), looks, "the planner did not wait");

    put(&site, "go", "");
    starting.wait();
    eventually("it is deleted", || calls(&site, "delete w-2") == 1);
    assert_eq!(calls(&site, "stop w-2"), 2, "it was deleted while it ran");
}

#[test]
fn a_viewer_only_looks_and_gets_nothing_that_the_program_printed_and_no_cluster_reaches_anothers_vms() {
    let site = with_driver();
    make_machines(&site, &[]);
    let other = [("name: made", "name: other"), ("hostname: ", "hostname: o"), ("10.77.0.", "10.77.1.")];
    with_manifest(&site, "apply --no-wait", &other).ok();
    let (viewer, operator) = (token_of_new(&site, "vi", "viewer", "vi"), token_of_new(&site, "op", "operator", "op"));
    let (made, w1) = (r#"{"cluster": "made"}"#, r#"{"machine": "w-1"}"#);

    assert_eq!(listed(&site, "name"), json!(["cp-1", "w-1", "w-2"]));
    assert_eq!(post(&site, &viewer, "machine-list", w1).1["machines"][0]["power"], "running");
    assert!(slipway(&site, "--dir vi machine inventory made").ok().contains("debian"));
    for verb in ["start", "stop", "reboot"] {
        assert_eq!(post(&site, &viewer, &format!("machine-{verb}"), w1).0, 403);
        for body in [r#"{"cluster": "other", "machine": "w-1"}"#, r#"{"machine": "somebody-elses"}"#] {
            assert_eq!(post(&site, &operator, &format!("machine-{verb}"), body).0, 404);
        }
    }
    slipway(&site, "--dir vi machine start w-1").fails(1, "the role of vi does not allow");
    assert_eq!(post(&site, &operator, "machine-reboot", w1).0, 200);

    let asked = calls(&site, "inventory");
    with_manifest(
        &site,
        "--dir vi plan",
        &[("{balancer:", "{url: mine, balancer:"), ("  image: debian", "  image: x")],
    )
    .ok();
    assert_eq!(calls(&site, "inventory"), asked, "the driver ran with a viewer's settings");

    for verb in ["find", "inventory"] {
        put(&site, &format!("{verb}.sh"), "echo 'at vault.internal' >&2; exit 1");
    }
    for (verb, code) in [("machine-list", 200), ("machine-inventory", 502)] {
        let [(seen, little), (_, all)] = [&viewer, &operator].map(|token| post(&site, token, verb, made));
        let (little, all) = (little.to_string(), all.to_string());
        assert!(
            seen == code && little.contains("failed") && !little.contains("vault") && all.contains("vault"),
            "{little}"
        );
    }
}

#[test]
fn a_plan_refuses_a_name_that_the_platform_lacks_unless_the_program_cannot_list() {
    let (site, slip) = (with_driver(), [("  image: debian", "  image: debain")]);
    for verb in ["plan", "apply --no-wait"] {
        let refused = with_manifest(&site, verb, &slip).fails(2, "made.yaml:26:");
        refused.fails(2, r#"the platform has no image "debain"; the nearest is "debian""#);
    }
    for old_program in ["exit 3", "echo usage >&2; exit 2", "exit 0", "echo nonsense; exit 0"] {
        put(&site, "inventory.sh", old_program);
        with_manifest(&site, "plan", &slip).ok();
    }
    make_machines(&site, &[]);
    put(&site, "inventory.sh", "exit 3");
    assert!(slipway(&site, "machine inventory").ok().contains("lists nothing"));

    put(&site, "inventory.sh", r#"echo '{"images": []}'; exit"#);
    with_manifest(&site, "plan", &[("    - name: workers", "    - name: workers\n      labels: {a: b}")]).ok();
    with_manifest(&site, "plan", &[("20Gi", "21Gi")]).fails(2, r#"no image "debian""#);
}

#[test]
fn a_program_whose_credentials_are_refused_is_not_run_again_until_they_change() {
    let site = with_driver();
    let secret = |text: &str| format!("program: lab, secrets: {{key: {{content: {text}}}}}");
    make_machines(&site, &[("program: lab", &secret("first"))]);
    put(&site, "inventory.sh", "exit 77");
    let before = calls(&site, "");
    for _ in 0..2 {
        slipway(&site, "machine inventory").fails(1, "the credentials are refused");
    }
    assert_eq!((listed(&site, "power"), calls(&site, "") - before), (json!([null, null, null]), 1));
    assert!(slipway(&site, "status").stdout.contains("the driver is not called until its settings change"));
    with_manifest(&site, "plan", &[("program: lab", &secret("first"))]).ok();

    with_manifest(&site, "apply --no-wait", &[("program: lab", &secret("second"))]).ok();
    assert_eq!((&listed(&site, "power")[0], &status(&site)["driverError"]), (&json!("running"), &Value::Null));
}

#[test]
fn a_wrong_password_costs_one_login_however_many_machines_wait() {
    let site = Site::start();
    // It ends when its input is closed.
    let script = r#"python3 -B "$0" & read -r _; kill $!"#;
    let mut command = Command::new("sh");
    command.args(["-c", script]).arg(repository().join("tests/clouds/dcs.py"));
    let mut cloud = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let line = BufReader::new(cloud.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let said: Value = serde_json::from_str(&line).unwrap();
    fs::write(site.path("cloud.crt"), said["ca"].as_str().unwrap()).unwrap();
    let state = format!("curl -s --noproxy '*' --cacert cloud.crt {}/_state", said["url"]);

    let apply = |verb: &str, password: &str| {
        let settings = json!({
            "endpoint": said["url"], "user": "slipway", "password": {"content": password}, "ca": {"fromFile": "cloud.crt"},
            "isoShare": {"path": "//files/isos", "directory": site.path("")},
        });
        let edits = [
            ("exec: {program: lab, settings: {balancer: 10.77.0.100}}", &*format!("dcs: {settings}")),
            ("flavors: [small]}", "cpus: 2, memory: 4Gi}"),
            ("flavors: [small]\n", "cpus: 2\n          memory: 4Gi\n"),
        ];
        with_manifest(&site, verb, &edits)
    };
    apply("apply", "wrong-one").fails(1, "the driver is not called until its settings change");
    assert_eq!(listed(&site, "power"), json!([null, null, null]));
    assert_eq!(site.shell(&state).wait().json()["failedLogins"], 1);

    apply("apply --no-wait", "dcs-Secret1").ok();
    assert!(slipway(&site, "machine inventory").ok().contains("debian-two-disks"));
    cloud.wait().unwrap();
}
