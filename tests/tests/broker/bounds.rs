//! Nothing grows for ever, and no request harms the others.

use std::{
    fs,
    io::Read,
    net::TcpStream,
    process::Command,
    time::{Duration, SystemTime},
};

use async_nats::{Client, ConnectOptions, Request};
use futures::{StreamExt, stream};
use serde_json::{Map, Value, json};
use slipway_messages::values::Sha256;
use slipway_tests::{Background, Ran, Site, built, eventually};
use tokio::runtime::Runtime;

/// The administrator, for more requests than there is time to start a program for.
pub struct Api(Client, Runtime);

impl Api {
    pub fn new(site: &Site) -> Self {
        let runtime = Runtime::new().unwrap();
        let client = runtime.block_on(async {
            let options = ConnectOptions::with_credentials_file(site.directory().join("admin.creds")).await.unwrap();
            let options =
                options.custom_inbox_prefix("_INBOX.user.admin").add_root_certificates(site.directory().join("ca.crt"));
            options.connect(format!("tls://127.0.0.1:{}", site.port)).await.unwrap()
        });
        Self(client, runtime)
    }

    pub fn call(&self, verb: &str, body: Value) -> Value {
        self.call_each(verb, 1, [body]).remove(0)
    }

    fn call_each(&self, verb: &str, at_once: usize, bodies: impl IntoIterator<Item = Value>) -> Vec<Value> {
        let call = async |body: Value| {
            let request = Request::new().payload(body.to_string().into()).timeout(Some(Duration::from_secs(120)));
            let reply = self.0.send_request(format!("slipway.api.admin.{verb}"), request).await.unwrap();
            serde_json::from_slice::<Value>(&reply.payload).unwrap()
        };
        self.1.block_on(stream::iter(bodies).map(call).buffered(at_once).collect())
    }
}

pub fn import_bundle(site: &Site, version: &str, files: &[&[u8]]) -> Ran {
    let (parts, sums) = (site.path(version), Vec::from_iter(files.iter().map(|file| Sha256::of(*file).unwrap())));
    fs::create_dir_all(parts.join("sha256")).unwrap();
    files.iter().zip(&sums).for_each(|(file, sum)| fs::write(parts.join("sha256").join(sum.as_str()), file).unwrap());
    let index = json!({"format": 1, "kubernetesVersion": version, "architecture": "amd64",
        "components": {}, "packages": {}, "images": [], "blobs": sums});
    fs::write(parts.join("bundle.json"), index.to_string()).unwrap();
    site.shell(&format!("tar -cf bundle.tar -C {version} bundle.json sha256")).wait().ok();
    site.slipway(&["bundle", "import", "bundle.tar"])
}

#[test]
fn delete_markers_are_purged_and_a_crash_brings_nothing_back() {
    let mut site = Site::start();
    site.enrol("a", "role=x");
    let api = Api::new(&site);
    api.call_each("api-token-create", 1, vec![json!({}); 5]);
    for _ in 0..12 {
        let tokens = api.call_each("api-token-create", 16, vec![json!({}); 84]);
        api.call_each("api-token-revoke", 16, tokens.iter().map(|token| json!({"id": token["id"]})));
    }
    site.controller.as_mut().unwrap().await_output("delete markers from the store");
    site.slipway(&["node", "label", "a", "after=yes"]).ok();
    let listed = site.slipway(&["api-token", "list"]).ok();
    assert_eq!(listed.lines().count(), 1 + 5);

    (site.controller, site.broker) = (None, None);
    site.start_broker();
    site.start_controller(&[]);
    assert_eq!(site.slipway(&["api-token", "list"]).ok(), listed);
    assert!(site.slipway(&["node", "label", "a", "again=yes"]).ok().contains("after=yes"));
}

#[test]
fn a_bundle_is_removed_with_its_own_files_and_files_that_nothing_uses_are_swept() {
    let mut site = Site::start();
    let files = site.directory().join("files");
    let path = |contents: &[u8]| files.join(Sha256::of(contents).unwrap().as_str());
    import_bundle(&site, "1.34.3", &[b"old", b"shared"]).ok();
    import_bundle(&site, "1.35.0", &[b"replaced"]).ok();
    import_bundle(&site, "1.35.0", &[b"new", b"shared"]).ok();
    site.slipway(&["bundle", "remove", "v1.33.0-amd64"]).fails(1, "there is no bundle");
    site.slipway(&["bundle", "remove", "v1.34.3-amd64"]).ok();
    assert!(!path(b"old").exists() && !site.slipway(&["bundle", "list"]).ok().contains("1.34.3"));

    let (unfinished, foreign) = (files.join(".tmpAbCdEf"), files.join("notes.txt"));
    for file in [&unfinished, &foreign, &path(b"replaced"), &path(b"shared")] {
        let file = fs::File::options().create(true).append(true).open(file).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(7200)).unwrap();
    }
    fs::write(path(b"being imported"), "being imported").unwrap();
    site.controller = None;
    site.start_controller(&[]);
    eventually("they are swept", || !unfinished.exists() && !path(b"replaced").exists());
    assert!([foreign, path(b"shared"), path(b"new"), path(b"being imported")].iter().all(|file| file.exists()));
}

#[test]
#[ignore = "long"]
fn the_oldest_runs_lose_their_output_and_then_go() {
    let site = Site::start();
    let _agents = ["a", "b"].map(|name| site.node(name, "role=x"));
    let api = Api::new(&site);
    let loud = json!({"all": true, "command": "printf %30000s; printf %30000s >&2"});
    let first = json!({"id": api.call("run", loud.clone())["id"]});
    let result = || api.call("run-show", first.clone())["results"][0].clone();
    eventually("it has run", || result()["stdout"].as_str().unwrap().len() == 30000);
    let last = api.call_each("run", 4, vec![loud; 600]).pop().unwrap();
    eventually("its output is dropped", || result()["stdout"] == "");
    assert_eq!((&result()["state"], &result()["truncated"]), (&json!("succeeded"), &json!(true)));
    assert_ne!(api.call("run-show", json!({"id": last["id"]}))["results"][0]["stdout"], "");

    site.enrol("away", "role=x");
    let queued = json!({"nodes": ["away"], "command": "true", "queue": "1h", "wait": false});
    let replies = api.call_each("run", 1, vec![queued; 1001]);
    assert!(replies[999]["id"].is_string() && replies[1000]["error"]["code"] == 409, "{}", replies[1000]);
    eventually("it is gone", || api.call("run-show", first.clone())["error"]["code"] == 404);
}

#[test]
fn an_add_on_cannot_take_the_controllers_memory_or_time() {
    let site = Site::start();
    let doubling = |times| "${% set a = 'x' %}".to_owned() + &"${% set a = a ~ a %}".repeat(times);
    let slow = "${% set a = 'x' * 9000000 %}${% for i in range(9999) %}${% if a | upper %}${% endif %}${% endfor %}";
    for (text, limit) in [
        (doubling(45), "256 MiB of memory"),
        ("${{ 'x' | indent(99999999999, true) }}".into(), "256 MiB of memory"),
        (doubling(23) + "${{ a }}", "4 MiB"),
        (slow.into(), "2 s of processor time"),
    ] {
        let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"a": text}});
        let addon = json!({"apiVersion": "slipway.dev/v1", "kind": "Addon", "metadata": {"name": "a"},
            "spec": {"namespace": "a", "objects": [object]}});
        let manifest = json!({"apiVersion": "slipway.dev/v1", "kind": "Cluster", "metadata": {"name": "a"},
            "spec": {"kubernetesVersion": "v1.34.3", "controlPlane": {"selector": {"role": "cp"}},
                "addons": [{"definition": addon}]}});
        let refusal = Api::new(&site).call("plan", json!({"manifest": manifest})).to_string();
        assert!(refusal.contains(&format!("the limit of {limit}")), "{refusal}");
    }
    site.slipway(&["node", "list"]).ok();
}

#[test]
fn large_and_refused_requests_leave_the_lists_and_the_audit_trail_readable() {
    let site = Site::start();
    site.enrol("a", "role=x");
    site.slipway(&["node", "label", "a", "needle=yes"]).ok();
    let api = Api::new(&site);
    let labels = |count| Map::from_iter((0..count).map(|number| (format!("{number:063}"), json!("v".repeat(63)))));
    for (verb, body) in [
        ("node-label", json!({"node": "a", "set": labels(4500)})),
        ("node-label", json!({"node": "a", "set": labels(63)})),
        ("token-create", json!({"labels": labels(65)})),
    ] {
        let refusal = api.call(verb, body);
        assert!(refusal["error"]["message"].as_str().unwrap().contains("pass the limit of 64"), "{refusal}");
    }
    let refusals = api.call_each("node-label", 16, vec![json!({"node": "nobody", "set": labels(20)}); 1100]);
    assert!(refusals.iter().all(|refusal| refusal["error"]["code"] == 404));

    site.slipway(&["node", "list"]).ok();
    for listing in [&["audit"][..], &["events"]] {
        let text = site.slipway(listing).ok();
        assert!(text.contains("needle=yes") && text.contains("refused (404)"), "{text}");
        site.slipway(&[listing, &["--limit", "1000"]].concat()).ok();
    }
    api.call_each("token-create", 16, vec![json!({"labels": labels(64)}); 130]);
    assert_eq!(site.slipway(&["token", "list", "-o", "json"]).json()["tokens"].as_array().unwrap().len(), 1 + 130);
}

#[test]
fn one_user_has_only_so_many_requests_under_way() {
    let site = Site::start();
    let _agent = site.node("a", "role=x");
    let api = Api::new(&site);
    let run = api.call("run", json!({"all": true, "command": "sleep 10", "wait": false}));
    let replies = api.call_each("run-show", 100, vec![json!({"id": run["id"]}); 100]);
    assert_eq!(replies.iter().filter(|reply| reply["error"]["code"] == 429).count(), 100 - 64);
    site.slipway(&["node", "list"]).ok();
}

#[test]
fn idle_connections_keep_nobody_from_https_and_are_closed() {
    let mut site = Site::initialize();
    site.start_broker();
    let mut limited = Command::new("prlimit");
    limited.arg("--nofile=256").arg(built().join("slipway-controller")).arg("--dir").arg(site.directory());
    limited.args(["--metrics-listen", &site.metrics_address()]).env_remove("JOURNAL_STREAM");
    site.controller.insert(Background::start(&mut limited, "")).await_output("is ready, with");
    let fetch = |url: String| site.shell(&format!("curl -fsk --max-time 5 --noproxy '*' {url}")).wait();
    let document = || fetch(format!("https://127.0.0.1:{}/api/v1/openapi.json", site.port + 1));
    eventually("it listens", || document().code == Some(0));

    let connect = |port| (0..300).map(move |_| TcpStream::connect(("127.0.0.1", port)).unwrap());
    let idle = Vec::from_iter(connect(site.port + 1).chain(connect(site.port + 3)));
    assert!(document().ok().contains("openapi"));
    fetch(format!("http://{}/readyz", site.metrics_address())).ok();
    for mut connection in idle {
        connection.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        assert_eq!(connection.read(&mut [0]).unwrap(), 0);
    }
}
