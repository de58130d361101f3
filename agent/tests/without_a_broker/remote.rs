//! `apply`: files, configs and CAs on real servers.

use serde_json::json;
use slipway_messages::command::ContentHash;

use crate::{
    Root, data_url, gzip, ignition,
    server::{Http, Https, reply},
};

fn hash(bytes: &[u8]) -> serde_json::Value {
    json!({"hash": ContentHash::sha256(bytes).unwrap()})
}

#[test]
fn fetches_each_source_once_and_again_only_to_fix_the_file() {
    let server = Http::start(|target, _| reply("200 OK", if target == "/gz" { gzip(b"b") } else { b"a".into() }));
    let headers = json!([{"name": "X-Token", "value": "hunter2"}]);
    let append = json!([{"source": "data:,-"}, {"source": format!("{}/gz", server.url), "compression": "gzip", "verification": hash(b"b")}]);
    let file = json!({"path": "/f", "contents": {"source": server.url, "httpHeaders": headers}, "append": append});
    let (root, config) = (Root::new(), ignition(json!({"files": [file]})));
    assert!(root.apply(&config, &["--dry-run"]).stdout.contains("would create /f") && server.requests().is_empty());

    root.converge(&config);
    assert_eq!((root.read("f"), server.requests().len()), ("a-b".into(), 2));
    assert!(server.requests()[0].contains("x-token: hunter2"));
    root.write("f", "edited");
    root.converge(&config);
    assert_eq!((root.read("f"), server.requests().len()), ("a-b".into(), 4));
}

#[test]
fn streams_a_file_larger_than_it_would_read_into_memory() {
    let (root, bytes) = (Root::new(), vec![7; 65 << 20]);
    let (verification, server) = (hash(&bytes), Http::start(move |_, _| reply("200 OK", &bytes)));
    root.converge(ignition(
        json!({"files": [{"path": "/f", "contents": {"source": server.url, "verification": verification}}]}),
    ));
    assert_eq!((root.path("f").metadata().unwrap().len(), server.requests().len()), (65 << 20, 1));
}

#[test]
fn a_source_that_fails_changes_nothing_and_shows_no_secret() {
    let bomb = gzip(&vec![0; 1 << 20]).repeat(100);
    let server = Http::start(move |target, _| {
        reply(if target.starts_with("/gone") { "404 Not Found" } else { "200 OK" }, &bomb)
    });
    for (path, mut contents, cause) in [
        ("gone", json!({}), "404 Not Found"),
        ("other", json!({"verification": hash(b"")}), "does not have the hash"),
        ("bomb", json!({"compression": "gzip"}), "200 times its size"),
    ] {
        contents["source"] = format!("{}/{path}?token=hunter2", server.url).into();
        let root = Root::new();
        let ran = root.apply(ignition(json!({"files": [{"path": "/a"}, {"path": "/b", "contents": contents}]})), &[]);
        ran.fails(1, cause);
        assert!(root.is_untouched() && !ran.stderr.contains("hunter2"), "{}", ran.stderr);
    }
}

#[test]
fn merges_a_config_from_a_server_that_a_fetched_ca_vouches_for() {
    let files = Https::start(&[("f", b"secure")]);
    let mut child = ignition(json!({"files": [{"path": "/f", "contents": {"source": format!("{}/f", files.url)}}]}));
    child["ignition"]["security"] =
        json!({"tls": {"certificateAuthorities": [{"source": data_url(&files.authority)}]}});
    let configs = Https::start(&[("child.gz", &gzip(child.to_string().as_bytes()))]);
    let authority = configs.authority.clone();
    let authorities = Http::start(move |_, before| reply(if before == 0 { "503 Busy" } else { "200 OK" }, &authority));

    let (root, mut config) = (Root::new(), ignition(json!({"files": [{"path": "/f", "mode": 384}]})));
    config["ignition"]["config"] =
        json!({"merge": [{"source": format!("{}/child.gz", configs.url), "compression": "gzip"}]});
    root.apply(&config, &[]).fails(2, "has no CA certificates");
    config["ignition"]["security"] = json!({"tls": {"certificateAuthorities": [{"source": authorities.url}]}});
    root.converge(&config);
    assert_eq!((root.read("f"), root.attributes("f").0), ("secure".into(), 0o600));
}

#[test]
fn keeps_to_the_proxy_and_the_timeouts_of_the_config() {
    let (proxy, origin) = (Http::start(|_, _| reply("200 OK", "proxy")), Http::start(|_, _| reply("500 Broken", "")));
    let (root, mut config) =
        (Root::new(), ignition(json!({"files": [{"path": "/f", "contents": {"source": origin.url}}]})));
    config["ignition"]["timeouts"] = json!({"httpTotal": 1});
    config["ignition"]["proxy"] = json!({"httpProxy": proxy.url, "noProxy": ["127.0.0.1"]});
    root.apply(&config, &[]).fails(1, "cannot download");
    assert!((1..=3).contains(&origin.requests().len()) && proxy.requests().is_empty());

    config["ignition"]["proxy"]["noProxy"].take();
    root.converge(&config);
    assert_eq!(root.read("f"), "proxy");
}
