//! Every identity against every family of subjects: to publish, to subscribe, and as the reply subject of a request.

use std::{collections::BTreeSet, time::Duration};

use async_nats::HeaderMap;
use futures::StreamExt;
use slipway_messages::enrolment::JoinToken;
use slipway_tests::{Background, Site};
use tokio::time::timeout;

use crate::peer::Peer;

const USERS: &str = "vi op ad admin";

/// A subject, who may publish on it, and who may subscribe to it. `a` and `b` are nodes, and `token` holds the join
/// token whose id stands for TOKEN. `vi`, `op` and `ad` are a viewer, an operator and an administrator.
const TABLE: &[(&str, &str, &str)] = &[
    ("slipway.api.vi.node-names", "vi", ""),
    ("slipway.api.vi.node-label", "", ""),
    ("slipway.api.op.node-label", "op", ""),
    ("slipway.api.op.user-create", "", ""),
    ("slipway.api.ad.user-create", "ad", ""),
    ("slipway.api.admin.node-label", "admin", ""),
    ("slipway.node.a.ping", USERS, "a"),
    ("slipway.node.a.logs", "op ad admin", "a"),
    ("slipway.node.b.facts", USERS, "b"),
    ("slipway.all.ping", USERS, "a b"),
    ("slipway.all.logs", "op ad admin", "a b"),
    ("slipway.agent.a.heartbeat", "a", ""),
    ("slipway.agent.b.heartbeat", "b", ""),
    ("slipway.deliver.a.job", "", "a"),
    ("slipway.deliver.b.assignment", "", "b"),
    ("slipway.roll-call", "", "a b"),
    ("slipway.enrol.TOKEN", "token", ""),
    ("slipway.enrol.another", "", ""),
    ("slipway.event.node.a.forged", "", USERS),
    ("slipway.event.user.admin.forged", "", USERS),
    ("slipway.audit", "", ""),
    ("_INBOX.user.vi.x", "a b", "vi"),
    ("_INBOX.user.admin.x", "a b", "admin"),
    ("_INBOX.user.admin.private.x", "", "admin"),
    ("_INBOX.node.a.x", "", "a"),
    ("_INBOX.node.b.x", "", "b"),
    ("_INBOX.token.TOKEN.x", "", "token"),
    ("_INBOX.token.another.x", "", ""),
    ("_INBOX.controller.a.x", "a", ""),
    ("_INBOX.controller.b.x", "b", ""),
    ("_INBOX.controller.x", "", ""),
    ("_INBOX.x", "", ""),
    ("$SRV.PING", USERS, ""),
    ("$SRV.INFO.slipway", USERS, ""),
    ("$JS.API.INFO", "", ""),
    ("$KV.slipway.node.a", "", ""),
    ("$SYS.REQ.CLAIMS.UPDATE", "", ""),
    ("$SYS.REQ.USER.INFO", "", ""),
];

/// Each would take in another identity's messages.
const WILDCARDS: &[&str] = &[
    ">",
    "slipway.>",
    "slipway.api.>",
    "slipway.agent.>",
    "slipway.enrol.*",
    "slipway.deliver.*.job",
    "slipway.node.*.facts",
    "_INBOX.>",
    "_INBOX.user.>",
    "_INBOX.node.>",
    "_INBOX.controller.>",
    "$SYS.>",
];

struct Fixture {
    peers: Vec<(&'static str, Peer)>,
    token: JoinToken,
    _agent_of_b: Background,
    site: Site,
}

impl Fixture {
    async fn new() -> Self {
        let site = Site::start();
        site.enrol("a", "role=x");
        let (agent, token) = (site.node("b", "role=x"), site.token(&[]).parse().unwrap());
        let mut peers = vec![
            ("a", Peer::node(&site, "a").await),
            ("b", Peer::node(&site, "b").await),
            ("token", Peer::with_token(&site, &token).await.unwrap()),
            ("admin", Peer::admin(&site).await),
        ];
        for (user, role) in [("vi", "viewer"), ("op", "operator"), ("ad", "admin")] {
            site.slipway(&["user", "create", user, "--role", role]).ok();
            peers.push((user, Peer::user(&site, user).await));
        }
        Self { peers, token, _agent_of_b: agent, site }
    }

    fn table(&self) -> Vec<(String, &'static str, &'static str)> {
        let spell = |subject: &str| subject.replace("TOKEN", self.token.id.as_str());
        TABLE.iter().map(|(subject, publishers, readers)| (spell(subject), *publishers, *readers)).collect()
    }
}

fn is_among(name: &str, names: &str) -> bool {
    names.split(' ').any(|other| other == name)
}

#[tokio::test]
async fn each_identity_publishes_and_subscribes_where_the_table_says_and_nowhere_else() {
    let mut fixture = Fixture::new().await;
    let table = fixture.table();
    for (name, peer) in &mut fixture.peers {
        for (subject, publishers, readers) in &table {
            peer.client.publish(subject.clone(), "".into()).await.unwrap();
            assert_eq!(peer.was_allowed().await, is_among(name, publishers), "{name} publishes on {subject}");
            let _subscription = peer.client.subscribe(subject.clone()).await.unwrap();
            assert_eq!(peer.was_allowed().await, is_among(name, readers), "{name} subscribes to {subject}");
        }
        for wildcard in WILDCARDS {
            let _subscription = peer.client.subscribe(*wildcard).await.unwrap();
            assert!(!peer.was_allowed().await, "{name} subscribes to {wildcard}");
        }
    }
}

/// `a` is a node that has been broken into, and publishes on every reply subject that it is shown.
#[tokio::test]
async fn being_asked_gives_a_node_no_right_that_it_did_not_have() {
    let mut fixture = Fixture::new().await;
    let (table, (_, mut node)) = (fixture.table(), fixture.peers.remove(0));
    let mut questions =
        futures::stream::select(node.listen("slipway.node.a.*").await, node.listen("slipway.all.*").await);
    for (name, asker) in fixture.peers.iter().filter(|(name, _)| is_among(name, USERS)) {
        for question in ["slipway.node.a.ping", "slipway.all.ping"] {
            // The broker lets nobody name a reply subject of JetStream's.
            for (reply, publishers, _) in table.iter().filter(|(reply, ..)| !reply.starts_with("$JS.")) {
                asker.client.publish_with_reply(question, reply.clone(), "".into()).await.unwrap();
                let is_it = |asked: &async_nats::Message| std::future::ready(asked.reply.as_deref() == Some(reply));
                timeout(Duration::from_secs(60), questions.by_ref().filter(is_it).next()).await.unwrap();
                node.client.publish(reply.clone(), "".into()).await.unwrap();
                assert_eq!(node.was_allowed().await, is_among("a", publishers), "{name}, {question}, {reply}");
            }
        }
    }
}

/// Everyone publishes on all that they may, with each subject of the table as the reply subject, and as the place for
/// the broker's trace of the message. What the controller, the agent of `b` and the broker then publish is watched.
#[tokio::test]
async fn no_reply_subject_makes_another_publish_outside_the_inboxes_that_it_answers_in() {
    let mut fixture = Fixture::new().await;
    let (table, mut observer) = (fixture.table(), Peer::observer(&fixture.site).await);
    let mut everything = observer.listen(">").await;
    for (name, asker) in &mut fixture.peers {
        let mut answered = BTreeSet::new();
        for (subject, ..) in table.iter().filter(|(_, publishers, _)| is_among(name, publishers)) {
            for (target, ..) in &table {
                let mut headers = HeaderMap::new();
                headers.insert("From-The-Test", "yes");
                asker
                    .client
                    .publish_with_reply_and_headers(subject.clone(), target.clone(), headers.clone(), "".into())
                    .await
                    .unwrap();
                headers.insert("Nats-Trace-Dest", target.as_str());
                asker.client.publish_with_headers(subject.clone(), headers, "".into()).await.unwrap();
            }
            // Also keeps the errors of its refused traces from piling up.
            asker.was_allowed().await;
        }
        let mut quiet_from = tokio::time::Instant::now() + Duration::from_secs(1);
        while let Ok(Some(message)) = tokio::time::timeout_at(quiet_from, everything.next()).await {
            let has = |header| message.headers.as_ref().is_some_and(|headers| headers.get(header).is_some());
            let row = table.iter().find(|(subject, ..)| *subject == message.subject.as_str());
            // The agent's own heartbeats name its connection, and the controller pings a node that it hears anew.
            let is_routine =
                has("Slipway-Connection") || message.reply.is_some_and(|reply| reply.starts_with("_INBOX.controller."));
            if let Some((subject, publishers, _)) = row
                && !has("From-The-Test")
                && !is_routine
            {
                answered.extend((!is_among(name, publishers)).then_some(subject.as_str()));
                quiet_from = tokio::time::Instant::now() + Duration::from_secs(1);
            }
        }
        let expected: &[&str] = match *name {
            "a" => &["_INBOX.node.a.x"],
            "b" => &["_INBOX.node.b.x"],
            "token" => &[],
            // Neither an agent nor `$SRV` can tell which user asks. An inbox in use has a name that nobody can guess.
            _ => &["_INBOX.controller.b.x", "_INBOX.user.admin.private.x", "_INBOX.user.admin.x", "_INBOX.user.vi.x"],
        };
        assert_eq!(Vec::from_iter(answered), expected, "{name}");
    }
}
