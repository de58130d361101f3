//! What a node can do with its own real credentials. Each test also does something allowed, to show that the
//! silence it expects is the broker's doing.

use std::time::Duration;

use async_nats::{ConnectOptions, Message, Subscriber};
use futures::StreamExt;
use nkeys::XKey;
use serde_json::{Value, json};
use slipway_messages::sealed::Channel;
use slipway_tests::Site;
use tokio::time::timeout;

use crate::peer::{Peer, identity};

fn channel(site: &Site, name: &str) -> Channel {
    let identity = identity(site, name);
    let own = XKey::from_seed(identity["curveSeed"].as_str().unwrap()).unwrap();
    Channel::new(&own, identity["installation"]["controllerKey"].as_str().unwrap()).unwrap()
}

async fn ask(peer: &Peer, channel: &Channel, subject: &'static str, body: Value) -> Value {
    let reply = peer.client.request(subject, channel.seal(subject, &body).into()).await.unwrap();
    channel.open(&reply.subject, &reply.payload).unwrap()
}

async fn next(subscription: &mut Subscriber) -> Option<Message> {
    timeout(Duration::from_secs(1), subscription.next()).await.ok().flatten()
}

fn grant_request() -> Value {
    json!({"id": "anything", "generation": 1, "nonce": "00000000-0000-0000-0000-000000000001"})
}

#[tokio::test]
async fn a_node_cannot_steer_the_controllers_reply() {
    let mut site = Site::start();
    ["a", "b", "ab"].iter().for_each(|name| site.enrol(name, "role=x"));
    let (a, mut b, mut admin) = (Peer::node(&site, "a").await, Peer::node(&site, "b").await, Peer::admin(&site).await);
    let mut victims = [
        b.listen("slipway.deliver.b.*").await,
        b.listen("_INBOX.node.b.>").await,
        admin.listen("_INBOX.user.admin.>").await,
    ];

    let (subject, channel) = ("slipway.agent.a.grant", channel(&site, "a"));
    let replies = [
        "slipway.deliver.b.assignment",
        "_INBOX.node.b.x",
        "_INBOX.node.ab.x",
        "_INBOX.user.admin.x",
        "$KV.slipway.node.b",
    ];
    for reply in replies {
        a.client.publish_with_reply(subject, reply, channel.seal(subject, &grant_request()).into()).await.unwrap();
    }
    assert_eq!(ask(&a, &channel, subject, grant_request()).await, "withheld");
    for victim in &mut victims {
        assert!(next(victim).await.is_none());
    }
    assert_eq!(site.controller.take().unwrap().output().matches("not in the sender's inbox").count(), replies.len());
    // It would not start if the record had been overwritten.
    site.start_controller(&[]);
    assert_eq!(site.slipway(&["node", "show", "b", "-o", "json"]).json()["labels"], json!({"role": "x"}));
}

#[tokio::test]
async fn a_node_outside_a_cluster_gets_no_certificate_and_cannot_speak_with_anothers_key() {
    let mut site = Site::start();
    ["a", "b"].iter().for_each(|name| site.enrol(name, "role=x"));
    let a = Peer::node(&site, "a").await;
    let request = json!({"cluster": "00000000-0000-0000-0000-000000000001", "use": "join", "publicKey": ""});
    let refusal = ask(&a, &channel(&site, "a"), "slipway.agent.a.sign", request).await;
    assert_eq!(refusal, json!({"refused": {"reason": "a is not a member of that cluster"}}));

    let forged = channel(&site, "b").seal("slipway.agent.a.grant", &grant_request());
    a.client.publish_with_reply("slipway.agent.a.grant", "_INBOX.node.a.x", forged.into()).await.unwrap();
    a.client.flush().await.unwrap();
    site.controller.as_mut().unwrap().await_output("not sealed with the expected key");
}

#[tokio::test]
async fn the_broker_admits_nobody_without_credentials() {
    let site = Site::start();
    let options = ConnectOptions::new().add_root_certificates(site.directory().join("ca.crt"));
    let error = options.connect(format!("tls://127.0.0.1:{}", site.port)).await.unwrap_err();
    assert_eq!(error.kind(), async_nats::ConnectErrorKind::AuthorizationViolation);
    assert!(Peer::admin(&site).await.client.server_info().tls_required);
}

#[tokio::test]
async fn a_node_that_floods_or_sends_garbage_is_shut_out_and_named_and_others_are_served() {
    let site = Site::start();
    let _agent = site.node("good", "role=x");
    for (name, verb, count) in [("flood", "heartbeat", 50_000), ("garbage", "report", 100)] {
        site.enrol(name, "role=y");
        let peer = Peer::node(&site, name).await;
        for _ in 0..count {
            let (subject, reply) = (format!("slipway.agent.{name}.{verb}"), format!("_INBOX.node.{name}.x"));
            let sending = peer.client.publish_with_reply(subject, reply, "garbage".into());
            if timeout(Duration::from_secs(1), sending).await.is_err() {
                break;
            }
        }
        let run = site.spawn_slipway(&["run", "-n", "good", "true"]);
        // The broker's word that it is revoked can be lost, since the connection is closed while it still writes.
        let is_cut_off = async {
            while peer.client.connection_state() == async_nats::connection::State::Connected {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        timeout(Duration::from_secs(60), is_cut_off).await.expect("it is still connected");
        run.wait().ok();
        assert!(site.slipway(&["events", "--node", name]).ok().contains("floods or sends garbage"));
    }
    assert!(!site.slipway(&["events", "--node", "good"]).ok().contains("floods"));
    assert!(site.controller.as_ref().unwrap().output().lines().count() < 100);
}
