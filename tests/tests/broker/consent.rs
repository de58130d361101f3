//! What destroys is done only with consent, which is asked for on a terminal and given over the API as a digest.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::{Value, json};
use slipway_tests::{Site, built, eventually};

const MANIFEST: &str = r#"{"apiVersion": "slipway.dev/v1", "kind": "Cluster", "metadata": {"name": "made"}, "spec": {
  "kubernetesVersion": "v1.34.3", "infrastructure": {"exec": {"program": "idle"}},
  "controlPlane": {"machines": {"slots": [{"hostname": "cp-1"}]}},
  "pools": [{"name": "w", REPLICAS "machines": {"slots": [{"hostname": "w-1"}, {"hostname": "w-2"}, {"hostname": "w-3"}]}}]}}"#;

fn write(site: &Site, replicas: Option<u8>) -> Value {
    let text =
        MANIFEST.replace("REPLICAS", &replicas.map(|count| format!(r#""replicas": {count},"#)).unwrap_or_default());
    fs::write(site.path("made.json"), &text).unwrap();
    serde_json::from_str(&text).unwrap()
}

/// With three workers ordered from a driver that makes nothing.
fn site() -> Site {
    let site = Site::start();
    let program = site.directory().join("drivers/idle");
    fs::create_dir(program.parent().unwrap()).unwrap();
    fs::write(&program, "#!/bin/sh\ncase $1 in create) exit 1;; find) echo null;; esac\n").unwrap();
    fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).unwrap();
    for replicas in [2, 3] {
        write(&site, Some(replicas));
        site.slipway(&["apply", "-f", "made.json", "--no-wait"]).ok();
    }
    eventually("the machines are ordered", || status(&site)["machines"].as_array().unwrap().len() == 4);
    site
}

fn status(site: &Site) -> Value {
    site.slipway(&["status", "-o", "json"]).json()["clusters"][0].take()
}

fn workers(site: &Site) -> u64 {
    status(site)["wantedNodes"].as_u64().unwrap() - 1
}

#[test]
fn with_no_terminal_only_what_adds_goes_unasked_and_a_missing_field_shrinks_nothing() {
    let site = site();
    write(&site, None);
    assert!(site.slipway(&["apply", "-f", "made.json", "--no-wait"]).ok().contains("nothing to change"));
    write(&site, Some(1));
    let refused = site.slipway(&["apply", "-f", "made.json", "--no-wait"]).fails(2, "pass --yes");
    assert!(refused.stdout.contains("DELETE  w-3") && workers(&site) == 3, "{refused:?}");
    site.slipway(&["apply", "-f", "made.json", "--no-wait", "--yes"]).ok();
    assert_eq!(workers(&site), 1);
}

#[test]
fn a_manifest_on_standard_input_is_asked_about_on_the_terminal() {
    let site = site();
    write(&site, Some(1));
    let apply = format!("{} apply -f - --no-wait <made.json", built().join("slipway").display());
    site.shell(&format!("setsid --wait {apply}")).wait().fails(2, "pass --yes");
    for (answer, code, left) in [("n", 1, 3), ("y", 0, 1)] {
        fs::write(site.path("answer"), format!("{answer}\n")).unwrap();
        let ran = site.shell(&format!("script --quiet --return --command '{apply}' /dev/null <answer")).wait();
        assert!(ran.stdout.contains("Go on? [y/N]") && ran.code == Some(code) && workers(&site) == left, "{ran:?}");
    }
}

#[test]
fn over_the_api_consent_is_the_digest_of_the_plan() {
    let site = site();
    let ask = |verb: &str, body: Value| {
        fs::write(site.path("request"), serde_json::to_string_pretty(&body).unwrap()).unwrap();
        site.shell(&format!("nats request --raw --force-stdin slipway.api.admin.{verb} <request")).wait().json()
    };
    let manifest = write(&site, Some(1));
    for body in [json!({"manifest": manifest}), json!({"manifest": manifest, "digest": "a guess"})] {
        assert_eq!((&ask("apply", body)["error"]["code"], workers(&site)), (&json!(409), 3));
    }
    let plan = ask("plan", json!({"manifest": manifest}));
    assert_eq!(plan["destroys"], true);
    ask("apply", json!({"manifest": manifest, "digest": plan["digest"]}));
    assert_eq!(workers(&site), 1);
    eventually("the slots are free again", || status(&site)["machines"].as_array().unwrap().len() == 2);
    let grown = ask("apply", json!({"manifest": write(&site, Some(2))}));
    assert_eq!(grown["destroys"], false, "{grown}");
    assert_eq!(workers(&site), 2);
}

#[test]
fn a_snapshots_file_that_no_record_names_is_listed_and_erased_on_request() {
    let site = Site::start();
    let file = site.directory().join("snapshots").join("ab".repeat(32));
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(&file, "left by a crash").unwrap();
    assert!(site.slipway(&["etcd", "list"]).ok().contains(&format!("stray: {}", file.display())));
    site.slipway(&["etcd", "prune", "--strays"]).fails(2, "pass --yes");
    site.slipway(&["etcd", "prune", "--older-than", "1s", "--yes"]).ok();
    assert!(file.exists());
    site.slipway(&["etcd", "prune", "--strays", "--yes"]).ok();
    assert!(!file.exists());
}
