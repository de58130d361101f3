//! The credentials of an installation that the last release made, under this controller.

use std::time::Duration;

use futures::StreamExt;
use serde_json::{Value, json};
use slipway_tests::{Site, built, eventually, released};

use crate::{
    peer::{Peer, await_refusal, identity},
    revocation::{back_up, lose_and_restore, revoke_and_await, slipway},
};

fn start_released() -> Site {
    let mut site = Site::empty();
    site.programs = released();
    slipway(&site, &format!("init --port {}", site.port)).ok();
    site.start_broker();
    site.start_controller(&[]);
    site
}

fn holders(site: &Site) -> Value {
    slipway(site, "status -o json").json()["legacyCredentials"].take()
}

/// Whether the viewer `vi` and a node together get a request of `admin` past the broker.
async fn acts_as_admin(site: &Site, identity: &Value) -> bool {
    let (mut node, viewer) = (Peer::with_identity(site, identity).await.unwrap(), Peer::user(site, "vi").await);
    let (mut questions, subject) = (node.listen("slipway.all.ping").await, "slipway.api.admin.node-label");
    viewer.client.publish_with_reply("slipway.all.ping", subject, "".into()).await.unwrap();
    tokio::time::timeout(Duration::from_secs(60), questions.next()).await.unwrap();
    let body = json!({"node": identity["name"], "set": {"forged": "yes"}}).to_string();
    node.client.publish_with_reply(subject, "_INBOX.user.admin.x", body.into()).await.unwrap();
    node.was_allowed().await
}

#[tokio::test]
#[ignore = "long"]
async fn each_node_gets_new_credentials_when_its_new_agent_connects_and_the_old_ones_end() {
    let mut site = start_released();
    let old_agent = site.node("a", "role=x");
    for name in ["away", "gone"] {
        site.enrol(name, "role=x");
    }
    for (user, role) in [("vi", "viewer"), ("op", "operator"), ("ad", "admin")] {
        slipway(&site, &format!("user create {user} --role {role}")).ok();
    }
    let (token, token_of_op) = (site.token(&[]), slipway(&site, "--dir slipway-op token create --quiet").ok());
    slipway(&site, "node remove gone").ok();
    let old = ["a", "away", "gone"].map(|name| identity(&site, name));
    std::fs::copy(site.path("slipway-ad/ad.creds"), site.path("old.creds")).unwrap();
    assert!(acts_as_admin(&site, &old[1]).await);

    (site.controller, site.programs) = (None, built());
    site.start_controller(&[]);
    eventually("the old agent works", || slipway(&site, "run -n a true").code == Some(0));
    assert_eq!(holders(&site), json!(["a", "away"]));
    assert!(slipway(&site, "status").ok().contains("hold old credentials"));
    assert!(Peer::with_identity(&site, &old[2]).await.is_err());
    std::fs::write(site.path("key"), "correct horse battery").unwrap();
    slipway(&site, "rotate controller-keys new.age --passphrase-file key").fails(1, "would shut out a and 1 more");

    // A released agent that enrols now gets the new kind.
    site.programs = released();
    site.join("late", &token, &["--name", "late"]).ok();
    let _late = site.spawn_agent("late");
    for user in ["vi", "op", "ad"] {
        eventually("a released command works", || {
            slipway(&site, &format!("--dir slipway-{user} ping -n late")).code == Some(0)
        });
    }
    site.programs = built();
    assert!(!acts_as_admin(&site, &identity(&site, "late")).await);
    slipway(&site, "run -n late true").ok();

    slipway(&site, "--dir slipway-ad user list").ok();
    assert_ne!(
        std::fs::read(site.path("slipway-ad/ad.creds")).unwrap(),
        std::fs::read(site.path("old.creds")).unwrap()
    );
    let copy = Peer::with_creds(&site, &site.path("old.creds"), "ad").await.unwrap();
    copy.client.request("slipway.api.ad.user-list", "".into()).await.unwrap();

    drop(old_agent);
    let mut agents = Vec::new();
    for (name, old, left) in [("a", &old[0], json!(["away"])), ("away", &old[1], json!([]))] {
        agents.push(site.spawn_agent(name));
        await_refusal(&site, old).await;
        assert_eq!(holders(&site), left);
        assert!(!acts_as_admin(&site, &identity(&site, name)).await);
    }
    eventually("every node works", || slipway(&site, "run --all true").code == Some(0));

    for user in ["ad", "op"] {
        slipway(&site, &format!("user revoke {user}")).ok();
    }
    assert!(Peer::with_creds(&site, &site.path("old.creds"), "ad").await.is_err());
    site.join("refused", &token_of_op, &["--name", "refused"]).fails(1, "the join token was revoked");
}

#[tokio::test]
#[ignore = "long"]
async fn a_released_backup_admits_its_own_users_and_none_that_came_after_it() {
    let mut site = start_released();
    let old_agent = site.node("a", "role=x");
    slipway(&site, "user create early --role operator").ok();
    back_up(&site);
    for (user, role) in [("op", "operator"), ("ad", "admin")] {
        slipway(&site, &format!("user create {user} --role {role}")).ok();
    }

    site.programs = built();
    lose_and_restore(&mut site);
    eventually("its user runs a script", || slipway(&site, "--dir slipway-early run -n a true").code == Some(0));
    slipway(&site, "--dir slipway-op ping -n a").fails(1, "may have been revoked");
    drop(old_agent);
    let agent = site.spawn_agent("a");
    eventually("the administrator is refused", || {
        slipway(&site, "--dir slipway-ad ping -n a").stderr.contains("may have been revoked")
    });
    eventually("the node still works", || slipway(&site, "run -n a true").code == Some(0));

    eventually("the node keeps revocations", || site.path("a/revocations.json").exists());
    revoke_and_await(&site, "a", "user revoke early");
    drop(agent);
    lose_and_restore(&mut site);
    slipway(&site, "--dir slipway-early node list").fails(1, "the broker refuses");
    let _agent = site.spawn_agent("a");
    eventually("the revocation is back", || !slipway(&site, "user list").ok().contains("early"));
}

#[tokio::test]
#[ignore = "long"]
async fn a_released_broker_that_has_lost_its_data_lets_no_revoked_key_in() {
    let mut site = start_released();
    site.enrol("gone", "role=x");
    slipway(&site, "node remove gone").ok();
    (site.controller, site.programs) = (None, built());
    site.start_controller(&[]);
    site.token(&[]);

    site.controller.take().unwrap().terminate();
    site.broker = None;
    std::fs::remove_dir_all(site.directory().join("broker/data")).unwrap();
    site.start_broker();
    site.spawn_controller(&[]).await_output("The controller does nothing meanwhile");
    assert!(Peer::with_identity(&site, &identity(&site, "gone")).await.is_err());
    eventually("the administrator is told", || slipway(&site, "node list").stderr.contains("`slipway restore`"));
}

#[test]
#[ignore = "long"]
fn the_runs_of_the_release_keep_their_results_and_one_that_is_under_way_ends_once() {
    let mut site = start_released();
    let agent = site.node("a", "role=x");
    let over = site.slipway(&["run", "--all", "-o", "json", "echo over"]).json()["id"].clone();
    let gated = json!({"all": true, "command": crate::runs::gated(&site), "wait": false});
    let under_way = crate::bounds::Api::new(&site).call("run", gated)["id"].clone();
    eventually("both have begun", || agent.output().matches(": running").count() == 2);

    (site.controller, site.programs) = (None, built());
    site.start_controller(&[]);
    let show = |id: &Value| slipway(&site, &format!("run --show {} -o json", id.as_str().unwrap())).json();
    std::fs::write(site.path("gate"), "").unwrap();
    eventually("it has ended", || show(&under_way)["results"][0]["stdout"] == "through\n");
    assert_eq!(show(&over)["results"][0]["stdout"], "over\n");
    assert_eq!(agent.output().matches(": running").count(), 2);
}

#[test]
#[ignore = "long"]
fn this_command_line_finds_no_fault_with_a_sound_node_of_a_released_controller() {
    let mut site = start_released();
    let _agent = site.node("a", "role=x");
    site.programs = built();
    for command in ["node show a", "node list", "status", "ping -n a"] {
        let ran = slipway(&site, command);
        assert_eq!(ran.stderr, "", "{command}");
        let said = ran.ok();
        assert!(!said.contains("warning"), "{command}: {said}");
    }
    assert_eq!(slipway(&site, "node show a -o json").json().get("answered"), None);
}
