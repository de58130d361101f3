//! Two operators and a viewer run one cluster of simulated machines.

use serde_json::{Value, json};
use slipway_tests::{Background, Ran, Site, eventually};

use crate::{
    operations::{await_rest, enrol},
    revocation::{back_up, lose_and_restore, slipway},
};

const SECRETS: [&str; 5] = ["file-secret", "script-secret", "registry-secret", "user-data-secret", "variable-secret"];

fn manifest(site: &Site) -> Value {
    let pool = json!({
        "name": "w",
        "replicas": 2,
        "selector": {"role": "worker"},
        "annotations": {"note": "two\nlines"},
        "files": [{"path": "/etc/token", "content": SECRETS[0], "permissions": "0600"}],
        "postKubeadmCommands": [format!("echo {}", SECRETS[1])],
        "cloudConfig": {"content": format!("#cloud-config\nwrite_files: [{{path: /etc/u, content: {}}}]", SECRETS[3])},
    });
    let spec = json!({
        "kubernetesVersion": "v1.34.3",
        "endpoint": {"host": "127.0.0.1", "port": site.port + 2},
        "network": {"policy": false},
        "kubeadm": {"clusterConfiguration": {"scheduler": {"extraEnvs": [{"name": "A", "value": SECRETS[4]}]}}},
        "containerd": {"registries": [{"host": "r.example", "login": {"username": "u", "password": {"content": SECRETS[2]}}}]},
        "controlPlane": {"selector": {"role": "control-plane"}, "taints": []},
        "pools": [pool],
    });
    json!({"apiVersion": "slipway.dev/v1", "kind": "Cluster", "metadata": {"name": "c"}, "spec": spec})
}

fn by(site: &Site, user: &str, line: &str) -> Ran {
    slipway(site, &format!("--dir slipway-{user} {line}"))
}

fn with_file(site: &Site, user: &str, line: &str, manifest: &impl ToString) -> Ran {
    std::fs::write(site.path("c.yaml"), manifest.to_string()).unwrap();
    by(site, user, &format!("{line} -f c.yaml"))
}

/// Alice has made it.
fn running(site: &Site) -> [Background; 2] {
    let nodes = enrol(site, 2);
    for (user, role) in [("alice", "operator"), ("bob", "operator"), ("vi", "viewer")] {
        slipway(site, &format!("user create {user} --role {role}")).ok();
    }
    with_file(site, "alice", "apply --no-wait", &manifest(site)).ok();
    await_rest(site);
    nodes
}

#[track_caller]
fn assert_has_no_secret(text: &str) {
    assert!(SECRETS.iter().all(|secret| !text.contains(secret)), "{text}");
}

#[test]
fn the_applied_manifest_comes_back_without_its_secrets_and_applies_as_it_is() {
    let mut site = Site::start();
    let _nodes = running(&site);
    let printed = by(&site, "vi", "get").ok();
    assert_has_no_secret(&printed);
    assert!(printed.matches("stored:").count() == SECRETS.len() && !printed.contains("null"), "{printed}");
    assert_eq!(printed, by(&site, "bob", "get c").ok());
    for user in ["bob", "vi"] {
        assert_eq!(with_file(&site, user, "plan --check", &printed).ok(), "Cluster c: nothing to change.");
    }
    with_file(&site, "vi", "apply", &printed.replace("replicas: 2", "replicas: 2\n      labels: {a: b}"))
        .fails(1, "does not allow");

    by(&site, "bob", "get --with-secrets").fails(1, "does not allow");
    let whole = slipway(&site, "get --with-secrets").ok();
    assert!(SECRETS.iter().all(|secret| whole.contains(secret)), "{whole}");
    assert!(slipway(&site, "audit").ok().contains("with its secrets"));

    back_up(&site);
    lose_and_restore(&mut site);
    assert_eq!(slipway(&site, "get").ok(), printed);
    assert!(slipway(&site, "history").ok().starts_with("Revision 1, by alice on "));
}

#[test]
fn a_reference_is_good_only_whole_and_in_its_own_field_and_cluster() {
    let site = Site::start();
    let _nodes = running(&site);
    let printed = by(&site, "bob", "get -o json").json();
    let mut moved = printed.clone();
    moved["spec"]["pools"][0]["files"][0]["content"] =
        printed["spec"]["containerd"]["registries"][0]["login"]["password"]["content"].clone();
    with_file(&site, "bob", "plan", &moved)
        .fails(2, "spec.pools[0].files[0].content: this reference is for another field");
    let reference = printed["spec"]["pools"][0]["files"][0]["content"].as_str().unwrap();
    with_file(&site, "bob", "plan", &printed.to_string().replace("/etc/token", "/etc/motd")).fails(2, "another field");
    for damaged in [&reference[..30], &format!("{reference}\\n"), &format!("{reference} && true")] {
        with_file(&site, "bob", "validate", &printed.to_string().replace(reference, damaged))
            .fails(2, "a damaged reference");
    }
    with_file(&site, "bob", "validate", &printed.to_string().replace("two\\nlines", reference))
        .fails(2, "takes no reference");
    let mut renamed = printed;
    renamed["metadata"]["name"] = "other".into();
    with_file(&site, "bob", "plan", &renamed).fails(2, "history has no value for this reference");
}

#[test]
fn a_viewers_plan_is_the_same_for_a_right_guess_and_a_wrong_one() {
    let site = Site::start();
    let _nodes = running(&site);
    let plan = |user: &str, manifest: &str| with_file(&site, user, "plan -o json", &manifest).json();
    let right = manifest(&site).to_string();
    assert_eq!(plan("bob", &right)["empty"], true);
    let seen = plan("vi", &right);
    assert_has_no_secret(&seen.to_string());
    for secret in [SECRETS[0], SECRETS[2]] {
        assert_eq!(plan("vi", &right.replace(secret, "a-wrong-guess")), seen);
    }
    let opened = right.replace("0600", "0644");
    assert_eq!(plan("vi", &opened), plan("vi", &opened.replace(SECRETS[0], "a-wrong-guess")));
    assert_eq!(plan("vi", &right.replace(SECRETS[4], "a-wrong-guess")), seen);
    let mut prying = manifest(&site);
    let recipe =
        json!({"namespace": "a", "objects": [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}}]});
    prying["spec"]["addons"] = json!([{"definition": {"apiVersion": "slipway.dev/v1", "kind": "Addon", "metadata": {"name": "a"}, "spec": recipe}}]);
    with_file(&site, "vi", "plan", &prying).fails(1, "only as it has been applied");
    let beside = |guess| plan("vi", &right.replace(SECRETS[3], &format!("{guess}}}, {{path: /etc/v")))["nodes"].clone();
    assert_eq!(beside(SECRETS[3]), beside("a-wrong-guess"));
}

#[test]
fn a_stale_copy_undoes_a_colleagues_change_only_with_consent() {
    let site = Site::start();
    let _nodes = running(&site);
    let (mut bobs, mut stale) = (manifest(&site), manifest(&site));
    bobs["spec"]["pools"][0]["labels"] = json!({"team": "bob"});
    bobs["spec"]["pools"][0]["files"][0]["content"] = "newer-file-secret".into();
    let said = with_file(&site, "bob", "apply --no-wait", &bobs).ok();
    let changes = "  ~ spec.pools[w].files[/etc/token].content: (secret)\n  + spec.pools[w].labels.team: bob\n";
    assert!(said.contains(changes) && !said.contains("UNDOES"), "{said}");

    stale["spec"]["pools"][0]["commandTimeout"] = "20m".into();
    let checked =
        with_file(&site, "alice", "plan --check", &stale).fails(1, "applying this would change cluster c").stdout;
    assert!(checked.contains("This UNDOES what bob changed in revision 2 on "), "{checked}");
    assert!(
        checked.contains("UTC:\n  spec.pools[w].files[/etc/token].content\n  spec.pools[w].labels.team\n"),
        "{checked}"
    );
    with_file(&site, "alice", "apply --no-wait", &stale).fails(2, "pass --yes");
    std::fs::write(site.path("request"), format!(r#"{{"manifest": {stale} }}"#)).unwrap();
    let refusal = site.shell("nats request --raw --force-stdin slipway.api.admin.apply <request").wait().json();
    assert!(refusal["error"]["message"].as_str().unwrap().contains("undoes what bob changed"), "{refusal}");
    assert!(!with_file(&site, "bob", "plan", &stale).ok().contains("UNDOES"));
    with_file(&site, "alice", "apply --no-wait --yes", &stale).ok();

    let history = by(&site, "vi", "history").ok();
    assert_has_no_secret(&history);
    let authors = Vec::from_iter(history.lines().filter_map(|line| Some(line.split_once(" on ")?.0)));
    assert_eq!(authors, ["Revision 3, by alice", "Revision 2, by bob", "Revision 1, by alice"]);
    assert!(history.contains(changes) && history.contains("  - spec.pools[w].labels.team: bob\n"), "{history}");

    assert!(by(&site, "vi", "rollback --plan").ok().contains("This UNDOES what alice changed in revision 3"));
    by(&site, "bob", "rollback --no-wait").fails(2, "pass --yes");
    by(&site, "bob", "rollback --to 9").fails(1, "the oldest is 1, and the newest 3");
    by(&site, "bob", "rollback --no-wait --yes").ok();
    await_rest(&site);
    with_file(&site, "bob", "plan --check", &bobs).ok();
    assert_eq!(by(&site, "vi", "get").ok(), by(&site, "vi", "get --revision 2").ok());
}

#[test]
fn a_new_clusters_plan_begins_with_what_matters_and_lists_files_on_request() {
    let site = Site::start();
    let _nodes = enrol(&site, 2);
    std::fs::write(site.path("c.yaml"), manifest(&site).to_string()).unwrap();
    let (plan, port) = (slipway(&site, "plan -f c.yaml").ok(), site.port + 2);
    let head = format!(
        "Create cluster c\n  Kubernetes  v1.34.3\n  endpoint    https://127.0.0.1:{port}\n  pods        10.244.0.0/16\n"
    );
    assert!(plan.starts_with(&head) && !plan.contains("/etc/token"), "{plan}");
    assert!(slipway(&site, "plan -f c.yaml --verbose").ok().contains("do      file /etc/token"));
}

#[test]
fn a_schedule_ends_with_its_author_and_does_not_go_on_from_a_backup() {
    let mut site = Site::start();
    let _nodes = running(&site);
    slipway(&site, "rollout pause").ok();
    by(&site, "bob", "node maintain --all --every 10s --yes").fails(2, "the least for every is 1m");
    by(&site, "bob", "node maintain --all --yes apt-get upgrade --every 7d")
        .fails(2, "--every comes after the command");
    by(&site, "bob", "node maintain -l role=worker --every 7d --yes").ok();
    assert!(
        slipway(&site, "status")
            .stdout
            .contains("Maintenance: a reboot on role=worker, every 168h, ordered by bob. It is due")
    );
    slipway(&site, "user revoke bob").ok();
    eventually("it has ended", || !slipway(&site, "status").stdout.contains("Maintenance:"));

    slipway(&site, "node maintain --all --every 7d --yes").ok();
    back_up(&site);
    slipway(&site, "node maintain --cancel").ok();
    assert!(!slipway(&site, "status").stdout.contains("Maintenance:"));
    lose_and_restore(&mut site);
    assert!(slipway(&site, "status").stdout.contains("came back with a backup, and must be ordered again"));
}

#[test]
fn a_closed_pipe_is_no_panic_and_wrong_json_is_named_by_its_field() {
    let site = Site::start();
    let program = site.programs.join("slipway");
    let line = format!("bash -c 'exec 3> >(:); wait $!; {} get nothing >&3 2>&3'", program.display());
    assert_eq!(site.shell(&line).wait().code, Some(1));
    let refusal = site.shell(r#"nats request --raw slipway.api.admin.manifest '{"revision": "one"}'"#).wait().json();
    assert!(
        refusal["error"]["message"].as_str().unwrap().starts_with("bad request: revision: invalid type"),
        "{refusal}"
    );
}

#[test]
fn a_scaler_sizes_a_pool_within_its_range_and_may_do_nothing_else() {
    let site = Site::start();
    let _nodes = enrol(&site, 2);
    for (user, role) in [("robot", "scaler"), ("alice", "operator"), ("vi", "viewer")] {
        slipway(&site, &format!("user create {user} --role {role}")).ok();
    }
    let mut given = manifest(&site);
    (given["spec"]["pools"][0]["replicas"], given["spec"]["pools"][0]["autoscale"]) =
        (json!(1), json!({"min": 1, "max": 3}));
    with_file(&site, "alice", "apply --no-wait", &given).ok();
    await_rest(&site);

    assert!(by(&site, "robot", "scale w 4").stderr.contains("from 1 to 3"));
    assert!(by(&site, "robot", "scale w 3").stderr.contains("too few fit nodes"));
    assert!(by(&site, "robot", "scale w 2").ok().contains("from 1 to 2"));
    await_rest(&site);
    assert!(with_file(&site, "alice", "plan", &given).ok().contains("nothing to change"));
    assert_eq!(by(&site, "vi", "history c -o json").json()["revisions"].as_array().unwrap().len(), 1);
    for (user, line) in [("robot", "status"), ("robot", "node list"), ("robot", "kubeconfig"), ("vi", "scale w 2")] {
        assert_eq!(by(&site, user, line).code, Some(1), "{user}: {line}");
    }
    assert!(slipway(&site, "audit").ok().contains("scale w of the only cluster to 2"));
}
