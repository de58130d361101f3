//! What is revoked stays revoked: with all that it had set up, after a restore, and however many came before it.

use futures::{StreamExt, stream};
use nkeys::{KeyPair, XKey};
use serde_json::{Value, json};
use slipway_messages::{
    enrolment::{Enrol, JoinToken},
    sealed::Channel,
};
use slipway_tests::{Ran, Site, eventually};

use crate::peer::{Peer, await_refusal, identity};

pub fn slipway(site: &Site, line: &str) -> Ran {
    site.slipway(&Vec::from_iter(line.split(' ')))
}

pub fn back_up(site: &Site) {
    std::fs::write(site.path("key"), "correct horse battery").unwrap();
    slipway(site, "backup backup.age --passphrase-file key").ok();
}

pub fn lose_and_restore(site: &mut Site) {
    (site.controller, site.broker) = (None, None);
    std::fs::remove_dir_all(site.directory()).unwrap();
    slipway(site, "restore backup.age --passphrase-file key").ok();
    site.start_broker();
    site.start_controller(&[]);
}

fn kept_revocations(site: &Site, node: &str) -> Option<String> {
    std::fs::read_to_string(site.path(node).join("revocations.json")).ok()
}

/// Does `revoke`, and waits until that node keeps it.
pub fn revoke_and_await(site: &Site, node: &str, revoke: &str) {
    let before = kept_revocations(site, node);
    slipway(site, revoke).ok();
    eventually("the node keeps the revocation", || kept_revocations(site, node) != before);
}

#[tokio::test]
async fn a_revoked_users_tokens_and_queued_scripts_end_with_them_and_nobody_elses_do() {
    let site = Site::start();
    site.enrol("away", "role=x");
    slipway(&site, "user create op --role operator").ok();
    let (theirs, ours) = (slipway(&site, "--dir slipway-op token create --quiet").ok(), site.token(&[]));
    site.slipway(&[
        "--dir",
        "slipway-op",
        "run",
        "-n",
        "away",
        "--queue",
        "--",
        "touch",
        site.path("theirs").to_str().unwrap(),
    ]);
    site.slipway(&["run", "-n", "away", "--queue", "--", "touch", site.path("ours").to_str().unwrap()]);

    slipway(&site, "user revoke op").ok();
    slipway(&site, "user create op --role operator --out another").ok();
    site.join("late", &theirs, &["--name", "late"]).fails(1, "the join token was revoked");
    assert!(Peer::with_token(&site, &theirs.parse().unwrap()).await.is_err());
    site.join("late", &ours, &["--name", "late"]).ok();

    let _agent = site.spawn_agent("away");
    eventually("the administrator's script has run", || site.path("ours").exists());
    let runs = site.shell(r#"nats request --raw slipway.api.admin.run-list '{"node": "away"}'"#).wait().json();
    let theirs = runs["runs"].as_array().unwrap().iter().find(|run| run["user"] == "op").unwrap();
    assert_eq!(theirs["state"], "unanswered");
    assert!(!site.path("theirs").exists());
}

#[test]
fn a_kubeconfig_lasts_at_most_thirty_days() {
    let site = Site::start();
    slipway(&site, "kubeconfig --ttl 31d").fails(2, "the limit of its ttl is 30d");
    slipway(&site, "kubeconfig --ttl 30d").fails(1, "there is no cluster");
}

#[tokio::test]
async fn a_restore_brings_back_no_bearer_token_and_admits_no_user_that_it_does_not_know() {
    let mut site = Site::start();
    slipway(&site, "user create early --role operator").ok();
    let bearer = slipway(&site, "api-token create -o json").json()["token"].take();
    let url = format!("https://127.0.0.1:{}/api/v1/node-names", site.port + 1);
    let curl = format!("curl -s --noproxy '*' --cacert \"$SLIPWAY_DIR/ca.crt\" -X POST --oauth2-bearer {bearer} {url}");
    let answer = |site: &Site| site.shell(&curl).wait().stdout;
    eventually("the token works", || answer(&site).contains("nodes"));
    back_up(&site);
    let late = [("vi", "viewer"), ("op", "operator"), ("ad", "admin")];
    for (user, role) in late {
        slipway(&site, &format!("user create {user} --role {role}")).ok();
    }

    lose_and_restore(&mut site);
    eventually("the token is refused", || answer(&site).contains("401"));
    assert!(Peer::user(&site, "early").await.client.request("slipway.api.early.node-names", "".into()).await.is_ok());
    for (user, role) in late {
        slipway(&site, &format!("user create {user} --role {role} --out new-{user}")).ok();
        slipway(&site, &format!("--dir new-{user} node list")).ok();
        slipway(&site, &format!("--dir slipway-{user} node list")).fails(1, "may have been revoked");
    }
}

#[tokio::test]
async fn a_restore_undoes_no_revocation_that_a_node_has_seen() {
    let mut site = Site::start();
    let keeper = site.node("keeper", "role=x");
    site.enrol("stolen", "role=control-plane");
    for user in ["stays", "fired"] {
        slipway(&site, &format!("user create {user} --role admin")).ok();
    }
    eventually("the node keeps revocations", || kept_revocations(&site, "keeper").is_some());
    back_up(&site);
    site.enrol("late", "role=x");
    revoke_and_await(&site, "keeper", "node remove stolen");
    revoke_and_await(&site, "keeper", "user revoke fired");
    drop(keeper);

    lose_and_restore(&mut site);
    assert!(slipway(&site, "status").ok().contains("revoked after the backup: keeper"));
    for user in ["stays", "fired"] {
        slipway(&site, &format!("--dir slipway-{user} node list")).fails(1, "the broker refuses");
    }
    let _keeper = site.spawn_agent("keeper");
    eventually("the users are admitted", || slipway(&site, "--dir slipway-stays node list").code == Some(0));
    slipway(&site, "--dir slipway-fired node list").fails(1, "may have been revoked");
    await_refusal(&site, &identity(&site, "stolen")).await;
    await_refusal(&site, &identity(&site, "late")).await;
    assert!(!slipway(&site, "node list").ok().contains("stolen"));
    slipway(&site, "run --all true").ok();
}

#[tokio::test]
async fn a_removed_node_that_is_back_before_the_keepers_loses_the_jwt_that_it_fetched() {
    let mut site = Site::start();
    let keeper = site.node("keeper", "role=x");
    site.enrol("stolen", "role=x");
    eventually("the node keeps revocations", || kept_revocations(&site, "keeper").is_some());
    back_up(&site);
    revoke_and_await(&site, "keeper", "node remove stolen");
    drop(keeper);

    lose_and_restore(&mut site);
    let (old, stolen) = (identity(&site, "stolen"), site.spawn_agent("stolen"));
    eventually("it has a new JWT", || identity(&site, "stolen")["jwt"] != old["jwt"]);
    drop(stolen);
    let _keeper = site.spawn_agent("keeper");
    await_refusal(&site, &identity(&site, "stolen")).await;
}

#[test]
fn a_keeper_that_was_away_for_a_revocation_does_not_end_the_wait_alone() {
    let mut site = Site::start();
    let (away, present) = (site.node("away", "role=x"), site.node("present", "role=x"));
    slipway(&site, "user create fired --role admin").ok();
    eventually("both keep revocations", || {
        ["away", "present"].iter().all(|node| kept_revocations(&site, node).is_some())
    });
    back_up(&site);
    drop(away);
    revoke_and_await(&site, "present", "user revoke fired");
    drop(present);

    lose_and_restore(&mut site);
    let _away = site.spawn_agent("away");
    eventually("it runs a script", || slipway(&site, "run -n away sleep 1").code == Some(0));
    slipway(&site, "--dir slipway-fired node list").fails(1, "the broker refuses");
    let _present = site.spawn_agent("present");
    eventually("the wait ends", || slipway(&site, "status -o json").json()["awaitedNodes"] == json!([]));
    slipway(&site, "--dir slipway-fired node list").fails(1, "the broker refuses");
}

/// Its key was begun after the backup, so the restored broker has never heard of it.
#[tokio::test]
async fn a_node_whose_jwt_the_broker_refuses_fetches_another() {
    let mut site = Site::start();
    site.enrol("a", "role=x");
    back_up(&site);
    lose_and_restore(&mut site);
    let (first, agent) = (identity(&site, "a"), site.spawn_agent("a"));
    await_refusal(&site, &first).await;
    drop(agent);

    let second = identity(&site, "a");
    lose_and_restore(&mut site);
    assert!(Peer::with_identity(&site, &second).await.is_err());
    let _agent = site.spawn_agent("a");
    site.await_online("a");
    slipway(&site, "run -n a true").ok();
}

/// Enrols a node with no agent, and gives what an agent would have stored.
async fn enrol(holder: &Peer, token: &JoinToken, name: &str) -> Value {
    let (key, curve) = (KeyPair::new_user(), XKey::new());
    let request = Enrol::new(&token.id, name.parse().unwrap(), &key, curve.public_key()).unwrap();
    let request = async_nats::Request::new().payload(json!(request).to_string().into()).timeout(None);
    let reply = holder.client.send_request(format!("slipway.enrol.{}", token.id), request).await.unwrap();
    let channel = Channel::new(&curve, &token.installation.controller_key).unwrap();
    let enrolled: Value = channel.open(&reply.subject, &reply.payload).unwrap();
    json!({"name": name, "jwt": enrolled["enrolled"]["jwt"], "seed": key.seed().unwrap()})
}

#[tokio::test]
#[ignore = "long"]
async fn more_nodes_are_removed_than_a_jwt_can_name_and_each_stays_out() {
    const REMOVALS: usize = 11_500;
    let site = Site::start();
    let _online = site.node("online", "role=x");
    drop(site.node("offline", "role=x"));
    let token: JoinToken = site.token(&["--uses", &REMOVALS.to_string(), "--ttl", "1d"]).parse().unwrap();
    let (holder, admin) = (Peer::with_token(&site, &token).await.unwrap(), Peer::admin(&site).await);
    let come_and_go = async |number| {
        let identity = enrol(&holder, &token, &format!("n{number}")).await;
        let request = async_nats::Request::new().payload(json!({"node": identity["name"]}).to_string().into());
        let reply = admin.client.send_request("slipway.api.admin.node-remove", request.timeout(None)).await.unwrap();
        assert!(reply.headers.is_none_or(|headers| headers.is_empty()), "{number}: {:?}", reply.payload);
        identity
    };
    let removed: Vec<Value> = stream::iter(0..REMOVALS).map(come_and_go).buffered(4).collect().await;

    for identity in removed.iter().step_by(250).chain(removed.last()) {
        assert!(Peer::with_identity(&site, identity).await.is_err(), "{}", identity["name"]);
    }
    let _offline = site.spawn_agent("offline");
    eventually("both nodes work", || slipway(&site, "run --all true").code == Some(0));
}
