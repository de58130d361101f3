//! The command line's requests, to the controller and to agents.

use std::{
    fmt,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use async_nats::StatusCode;
use futures::StreamExt;
use serde::{Serialize, de::DeserializeOwned};
use slipway_messages::{
    query::{Error, Refusal},
    sealed::MAX_MESSAGE,
    subject,
    values::{Name, NodeName},
};
use slipway_model::{
    api::{PART_HEADER, Verb, clusters, nodes},
    manifest::Labels,
    status::ClusterStatus,
};
use tokio::sync::watch;

use crate::{Session, bad_input, output::remark};

const PATIENCE: Duration = Duration::from_secs(60);
/// For what is asked again and again, where a lost request should not cost a minute.
pub const SHORT_PATIENCE: Duration = Duration::from_secs(8);
/// The controller may restart while it is followed, and takes up where it was.
const MAX_SILENCE: Duration = Duration::from_secs(120);

pub struct Client {
    pub nats: async_nats::Client,
    user: Name,
    /// Whether the broker has refused a subject.
    is_denied: watch::Receiver<bool>,
}

/// No answer came, so what was asked may or may not have been done.
#[derive(Debug)]
pub struct Silence(String);

impl fmt::Display for Silence {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Silence {}

/// Asks again for as long as the controller may need to come back.
pub async fn insist<T>(ask: impl AsyncFn() -> Result<T>) -> Result<T> {
    let (began, mut is_told) = (Instant::now(), false);
    loop {
        match ask().await {
            Err(error) if error.is::<Silence>() && began.elapsed() < MAX_SILENCE => {
                if !std::mem::replace(&mut is_told, true) {
                    remark("The controller does not answer; waiting for it.");
                }
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
            answer => return answer,
        }
    }
}

impl Session {
    pub async fn connect(&self) -> Result<Client> {
        crate::login::connect(&self.directory).await
    }
}

impl Client {
    pub fn new(nats: async_nats::Client, user: Name, is_denied: watch::Receiver<bool>) -> Self {
        Self { nats, user, is_denied }
    }

    /// A reply subject for agents. From one, they cannot guess another.
    pub fn inbox_for_nodes(&self) -> String {
        format!("{}.{}", subject::user_inbox(&self.user), uuid::Uuid::new_v4().simple())
    }

    pub async fn call<V: Verb>(&self, request: &V) -> Result<V::Reply> {
        self.call_within(request, PATIENCE).await
    }

    pub async fn call_within<V: Verb>(&self, request: &V, patience: Duration) -> Result<V::Reply> {
        let absent = "the controller is not running\nhelp: start slipway-controller";
        self.request(subject::api(&self.user, V::NAME), request, (self.nats.new_inbox(), patience), absent).await
    }

    /// For a question that changes nothing, asked while work is followed.
    pub async fn poll<V: Verb>(&self, request: &V) -> Result<V::Reply> {
        insist(async || self.call_within(request, SHORT_PATIENCE).await).await
    }

    pub async fn ask_node<T: DeserializeOwned>(&self, node: &NodeName, verb: &str, body: &impl Serialize) -> Result<T> {
        let absent =
            format!("no agent is connected as {node}\nhelp: `slipway node list` shows which are enrolled and online");
        self.request(subject::node(node, verb), body, (self.inbox_for_nodes(), PATIENCE), &absent).await
    }

    async fn request<T: DeserializeOwned>(
        &self,
        subject: String,
        body: &impl Serialize,
        (inbox, patience): (String, Duration),
        absent: &str,
    ) -> Result<T> {
        let body = serde_json::to_vec(body)?;
        if body.len() > MAX_MESSAGE {
            return Err(bad_input("with the files that it names, this passes the limit of 1000 KiB"));
        }
        let exchange = tokio::time::timeout(patience, self.exchange(subject.clone(), inbox, body));
        let reply = match self.unless_denied(&subject, exchange).await? {
            Ok(Ok(Some(reply))) => reply,
            Ok(Ok(None)) => bail!(Silence(absent.into())),
            Ok(Err(error)) => bail!(Silence(format!("no answer came: {error}"))),
            Err(_) => bail!(Silence("no answer came: request timed out".into())),
        };
        match serde_json::from_slice::<Refusal>(&reply) {
            Ok(refusal) => Err(refusal.error.into()),
            Err(_) => serde_json::from_slice(&reply).context("cannot read the answer"),
        }
    }

    /// The whole reply, which may come in parts. None if nobody listens.
    async fn exchange(&self, subject: String, inbox: String, body: Vec<u8>) -> Result<Option<Vec<u8>>> {
        let mut parts = self.nats.subscribe(inbox.clone()).await?;
        self.nats.publish_with_reply(subject, inbox, body.into()).await?;
        let (mut reply, mut number) = (Vec::new(), 0);
        loop {
            let part = parts.next().await.context("the connection was closed")?;
            if part.status == Some(StatusCode::NO_RESPONDERS) {
                return Ok(None);
            }
            reply.extend_from_slice(&part.payload);
            number += 1;
            match part.headers.as_ref().and_then(|headers| headers.get(PART_HEADER)?.as_str().split_once('/')) {
                Some((this, _)) if this != number.to_string() => bail!("a part of it was lost"),
                Some((this, last)) if this != last => {}
                _ => return Ok(Some(reply)),
            }
        }
    }

    /// The broker drops what a role does not allow, and says so apart from the request.
    pub async fn unless_denied<T>(&self, subject: &str, work: impl Future<Output = T>) -> Result<T> {
        let mut is_denied = self.is_denied.clone();
        tokio::select! {
            done = work => Ok(done),
            Ok(_) = is_denied.wait_for(|is_denied| *is_denied) => {
                Err(Error::new(403, format!("the role of {} does not allow {}", self.user, subject::verb_of(subject))).into())
            }
        }
    }

    pub async fn names(&self, selector: &Labels) -> Result<Vec<NodeName>> {
        let (mut names, mut after) = (Vec::new(), None);
        loop {
            let page = self.call(&nodes::Names { selector: selector.clone(), after }).await?;
            names.extend(page.nodes);
            let Some(next) = page.next else { return Ok(names) };
            after = Some(next);
        }
    }

    /// Every page of them.
    pub async fn nodes(&self, selector: Labels) -> Result<nodes::Listed> {
        let first = nodes::List { selector, after: None };
        let mut listed = self.call(&first).await?;
        while let after @ Some(_) = listed.next.take() {
            let more = self.call(&nodes::List { after, ..first.clone() }).await?;
            listed.nodes.extend(more.nodes);
            listed.next = more.next;
        }
        Ok(listed)
    }

    pub async fn status(&self, cluster: &Name, detail: Detail) -> Result<ClusterStatus> {
        let Detail { steps, drift } = detail;
        let request =
            clusters::Status { cluster: Some(cluster.clone()), after: None, drift, whole: true, brief: !steps };
        Ok(self.call_within(&request, if drift { PATIENCE } else { SHORT_PATIENCE }).await?.status)
    }
}

/// What a status is to have beside the phases. In a large cluster, each costs more than all the rest.
#[derive(Clone, Copy, Default)]
pub struct Detail {
    pub steps: bool,
    pub drift: bool,
}
