//! The public interfaces, against the list of those that have been released.

mod flags;
mod shapes;

use std::collections::BTreeSet;

use serde_json::Value;
use slipway_tests::{Ran, Site, built, eventually, repository};

type Lines = BTreeSet<String>;

#[track_caller]
fn keeps_its_promise(name: &str, now: Lines) {
    let path = repository().join(format!("tests/released/interfaces/{name}.txt"));
    let text = std::fs::read_to_string(&path).unwrap_or_default();
    let released: Lines = text.lines().map(Into::into).collect();
    let only_in = |one: &Lines, other| one.difference(other).map(|line| format!("\n  {line}")).collect::<String>();
    let (broken, new) = (only_in(&released, &now), only_in(&now, &released));
    assert!(broken.is_empty(), "a release has promised what is no longer so:{broken}");
    if std::env::var_os("SLIPWAY_ADD_INTERFACES").is_some() {
        std::fs::write(path, now.into_iter().map(|line| line + "\n").collect::<String>()).unwrap();
    } else {
        assert!(new.is_empty(), "if these are meant to last, run this with SLIPWAY_ADD_INTERFACES=1:{new}");
    }
}

fn run(program: &str, arguments: &[&str]) -> Ran {
    Ran::of(std::process::Command::new(built().join(program)).current_dir(repository()).args(arguments), "")
}

#[test]
fn commands_and_flags() {
    let programs = ["slipway", "slipway-controller", "slipway-agent"];
    keeps_its_promise("flags", programs.iter().flat_map(|program| flags::of(program, &[])).collect());
}

#[test]
fn manifests() {
    let kinds =
        [("Cluster", ["schema", "Cluster"]), ("ACKZones", ["schema", "ACKZones"]), ("Addon", ["addon", "schema"])];
    let lines = kinds.iter().flat_map(|(kind, command)| shapes::of_input(kind, &run("slipway", command).json()));
    keeps_its_promise("manifests", lines.collect());
}

#[test]
fn routes_and_subjects() {
    let (site, mut api, mut lines) = (Site::start(), Value::Null, Lines::new());
    let url = format!("https://127.0.0.1:{}/api/v1/openapi.json", site.port + 1);
    eventually("it serves HTTPS", || {
        let said = site.shell(&format!("curl -sf --noproxy '*' --cacert \"$SLIPWAY_DIR/ca.crt\" {url}")).wait().stdout;
        api = serde_json::from_str(&said).unwrap_or_default();
        api.is_object()
    });
    let schema = |body: &Value| body["content"]["application/json"]["schema"].clone();
    for (path, methods) in api["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            let route = format!("{} {path}", method.to_uppercase());
            lines.extend(shapes::of_input(&format!("{route} <"), &schema(&operation["requestBody"])));
            for (status, reply) in operation["responses"].as_object().unwrap() {
                lines.extend(shapes::of_output(&format!("{route} {status} >"), &schema(reply)));
            }
        }
    }
    lines.extend(shapes::of_output("any refusal >", &schema(&api["components"]["responses"]["Refusal"])));
    let info = site.shell("nats request --raw '$SRV.INFO.slipway' ''").wait().json();
    lines.extend(info["endpoints"].as_array().unwrap().iter().map(|own| own["subject"].as_str().unwrap().to_owned()));
    keeps_its_promise("api", lines);
}

/// Other commands print the controller's replies, and other answers are of the types in `slipway-messages`.
#[test]
fn json_that_has_no_schema() {
    let (site, mut lines) = (Site::start(), Lines::new());
    let _agent = site.node("a", "role=worker");
    std::fs::write(site.path("files.yaml"), "#cloud-config\nwrite_files: [{path: /no/such/file, content: a}]").unwrap();
    let examples = repository().join("examples");
    for command in [
        "validate -f EXAMPLES/minimal.yaml",
        "compare -f files.yaml",
        "ping",
        "status",
        "support-bundle",
        "user create oncall --role viewer",
        "--dir other init",
    ] {
        let words: Vec<_> =
            command.split(' ').map(|word| word.replace("EXAMPLES", examples.to_str().unwrap())).collect();
        let words: Vec<_> = words.iter().map(String::as_str).chain(["-o", "json"]).collect();
        lines.extend(shapes::of_sample(&format!("slipway {command} >"), &site.slipway(&words).json()));
    }
    for subject in ["slipway.all.ping", "slipway.node.a.ping", "slipway.node.a.status"] {
        let answer = site.shell(&format!("nats request --raw {subject} ''")).wait().json();
        lines.extend(shapes::of_sample(&format!("{subject} >"), &answer));
    }
    keeps_its_promise("output", lines);
}
