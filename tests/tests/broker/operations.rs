//! Operations, on a cluster of simulated machines. It has no API server, so no node can be drained.

use serde_json::{Value, json};
use slipway_tests::{Background, Site, eventually};

use crate::revocation::{back_up, lose_and_restore, slipway};

const SECRET: &str = "hunter2-hunter2";

fn write_manifest(site: &Site, workers: u16, files: Value) {
    let spec = json!({
        "kubernetesVersion": "v1.34.3",
        "endpoint": {"host": "127.0.0.1", "port": site.port + 2},
        "controlPlane": {"selector": {"role": "control-plane"}},
        "pools": [{"name": "w", "replicas": workers, "selector": {"role": "worker"}, "files": files}],
    });
    let manifest = json!({"apiVersion": "slipway.dev/v1", "kind": "Cluster", "metadata": {"name": "c"}, "spec": spec});
    std::fs::write(site.path("c.yaml"), manifest.to_string()).unwrap();
}

/// The control plane `node-0`, and workers from `node-1` on.
pub fn enrol(site: &Site, workers: u16) -> [Background; 2] {
    let nodes = [site.simulated_nodes("role=control-plane", 0, 1), site.simulated_nodes("role=worker", 1, workers)];
    (0..=workers).for_each(|number| site.await_online(&format!("node-{number}")));
    nodes
}

fn running(site: &Site, content: &str) -> [Background; 2] {
    let nodes = enrol(site, 2);
    write_manifest(site, 2, json!([{"path": "/etc/a", "content": content}]));
    slipway(site, "apply -f c.yaml --yes --no-wait").ok();
    await_rest(site);
    nodes
}

pub fn await_rest(site: &Site) {
    eventually("all have done their commands", || {
        let status = slipway(site, "status -o json").json();
        let awaits_api = |node: &Value| node["message"].as_str().is_some_and(|text| text.contains("the API server"));
        status["clusters"][0]["nodes"].as_array().unwrap().iter().all(awaits_api)
    });
}

fn last_operation(site: &Site) -> Value {
    slipway(site, "operation list -o json").json()["operations"].as_array().unwrap().last().unwrap().clone()
}

fn cancel(operation: &Value) -> String {
    format!("operation cancel {}", operation["id"].as_str().unwrap())
}

/// It waits, since the rollout is paused.
fn order_maintenance(site: &Site) -> Value {
    slipway(site, "rollout pause").ok();
    slipway(site, "node maintain -n node-1 --yes --no-wait").ok();
    last_operation(site)
}

#[test]
fn an_operation_outlives_the_controller_and_is_cancelled_once_by_one_who_could_have_ordered_it() {
    let mut site = Site::start();
    let _nodes = running(&site, "a");
    slipway(&site, "user create vi --role viewer").ok();
    let ordered = order_maintenance(&site);
    assert!(
        ordered["kind"] == "maintenance" && ordered["author"] == "admin" && ordered["phase"] == "Waiting",
        "{ordered}"
    );

    site.controller = None;
    site.start_controller(&[]);
    assert!(slipway(&site, "--dir slipway-vi operation list").ok().contains("can be cancelled"));
    slipway(&site, &format!("--dir slipway-vi {}", cancel(&ordered))).fails(1, "operation-cancel");
    slipway(&site, "operation cancel removal-00000000").fails(1, "there is no operation");
    slipway(&site, &cancel(&ordered)).ok();
    slipway(&site, &cancel(&ordered)).fails(1, "has ended");
    assert_eq!(last_operation(&site)["outcome"], "cancelled");
    assert!(slipway(&site, "status").stdout.contains("the maintenance was cancelled"));
}

#[test]
fn a_maintenance_that_comes_back_with_a_backup_is_cancelled() {
    let mut site = Site::start();
    let _nodes = running(&site, "a");
    let ordered = order_maintenance(&site);
    back_up(&site);
    lose_and_restore(&mut site);
    eventually("it is adopted", || slipway(&site, "adopt c").code == Some(0));
    let after = last_operation(&site);
    assert!(after["id"] == ordered["id"] && after["outcome"] == "cancelled", "{after}");
    assert!(after["reason"].as_str().unwrap().contains("backup"), "{after}");
}

#[test]
fn a_deletion_is_still_listed_when_its_cluster_is_gone() {
    let site = Site::start();
    let _nodes = running(&site, "a");
    slipway(&site, "delete c --yes").ok();
    let deletion = last_operation(&site);
    assert!(
        deletion["kind"] == "deletion" && deletion["cluster"] == "c" && deletion["outcome"] == "done",
        "{deletion}"
    );
}

#[test]
fn a_plan_that_is_larger_than_a_message_gets_through() {
    let site = Site::start();
    let _nodes = enrol(&site, 7);
    let file = |number| json!({"path": format!("/etc/{number:0200}"), "content": "a"});
    write_manifest(&site, 7, (0..900).map(file).collect());
    let plan = slipway(&site, "plan -f c.yaml -o json").json();
    assert!(plan.to_string().len() > 1 << 20 && plan["nodes"].as_array().unwrap().len() == 8);

    // With `--replies 0`, the `nats` CLI would wait out its timeout.
    let manifest = std::fs::read_to_string(site.path("c.yaml")).unwrap();
    std::fs::write(site.path("request"), format!(r#"{{"manifest": {manifest} }}"#)).unwrap();
    let line =
        "nats request --raw --replies 2 --timeout 1m --force-stdin slipway.api.admin.plan <request | tr -d '\\n'";
    assert_eq!(site.shell(line).wait().json()["nodes"], plan["nodes"]);
}

#[test]
fn the_debug_log_has_each_decision_and_no_secret() {
    let mut site = Site::initialize();
    site.start_broker();
    site.start_controller(&["--log-level", "debug"]);
    let _nodes = running(&site, SECRET);
    site.slipway(&["run", "--all", &format!("echo {SECRET}")]).ok();
    slipway(&site, "kubeconfig").ok();
    let log = site.controller.as_ref().unwrap().output();
    assert!(log.contains("DEBUG cluster c: a manifest: taken") && log.contains("node-2"), "{log}");
    for secret in [SECRET, "PRIVATE KEY", "eyJ"] {
        assert!(!log.contains(secret), "{log}");
    }
}

#[test]
fn texts_that_nodes_share_outlive_the_controller_whatever_a_manifest_holds() {
    let mut site = Site::start();
    let _nodes = running(&site, &"long ".repeat(1000));
    // The store refers to a shared text by a map like this one.
    let source = json!({"uri": "http://127.0.0.1:9/b", "headers": {"stored text": "x"}});
    let config = format!("#cloud-config\n{}", json!({"write_files": [{"path": "/etc/b", "source": source}]}));
    let mut manifest: Value = serde_json::from_slice(&std::fs::read(site.path("c.yaml")).unwrap()).unwrap();
    manifest["spec"]["pools"][0]["cloudConfig"] = json!({"content": config});
    std::fs::write(site.path("c.yaml"), manifest.to_string()).unwrap();
    slipway(&site, "apply -f c.yaml --yes --no-wait").ok();
    eventually("a node has it", || slipway(&site, "node show node-1").ok().contains("file /etc/b"));

    site.controller = None;
    site.start_controller(&[]);
    eventually("nothing differs", || slipway(&site, "plan -f c.yaml").ok().contains("nothing to change"));
}
