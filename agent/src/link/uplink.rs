//! The connection of an enrolled node, and its boxed requests to the controller.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use async_nats::{
    Client, ClientError, ConnectErrorKind, ConnectOptions, Event, HeaderMap, Message, Request, connection::State,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::SignedDuration;
use serde::{Serialize, de::DeserializeOwned};
use slipway_messages::{
    credentials::{Credentials, Succession},
    etcd::{SnapshotReply, SnapshotRequest},
    link::{CONNECTION_HEADER, SignReply, SignRequest, backoff, verb},
    sealed::Channel,
    subject,
    values::{NodeName, Secret},
};
use tokio::{
    runtime::Handle,
    sync::{Notify, watch},
};
use tracing::{info, warn};
use uuid::Uuid;

use super::{Identity, Settled};
use crate::{commands::Controller, journal::Journal};

pub struct Uplink {
    pub name: NodeName,
    pub client: Client,
    /// Notified at each connection to the broker.
    pub connected: Arc<Notify>,
    /// Notified each time that the broker refuses this node's JWT.
    pub refused: Arc<Notify>,
    channel: Mutex<Channel>,
    /// For the name and the key, which never change.
    identity: Identity,
    jwt: watch::Sender<Secret>,
    brokers: Mutex<Vec<String>>,
    ca: PathBuf,
    /// New with each connection, so that even a clone of this very process comes to differ from it.
    connection: Arc<Mutex<Uuid>>,
    clock_skew: Mutex<Option<SignedDuration>>,
    runtime: Handle,
}

/// Spreads a fleet over the brokers. The library would, too, but then always goes back to the one that last worked.
fn shuffled(mut brokers: Vec<String>) -> Vec<String> {
    rand::seq::SliceRandom::shuffle(&mut brokers[..], &mut rand::rng());
    brokers
}

fn options(identity: &Identity, ca: PathBuf, jwt: watch::Receiver<Secret>) -> Result<ConnectOptions> {
    let Identity { name, seed, .. } = identity;
    Ok(super::options(ca, jwt, seed.expose(), subject::node_inbox(name))?.name(name.as_str()))
}

impl Uplink {
    /// Returns at once, and goes on trying for as long as the broker is absent.
    pub async fn open(journal: &Journal, settled: Settled) -> Result<Self> {
        let (identity, jwt) = (settled.identity, watch::Sender::new(settled.jwt));
        let ca = identity.ca_file(journal)?;
        let (connected, refused) = (Arc::new(Notify::new()), Arc::new(Notify::new()));
        let connection = Arc::new(Mutex::new(Uuid::new_v4()));
        let (notify, current, last) = (connected.clone(), connection.clone(), Mutex::new(String::new()));
        let refusal = Event::ClientError(ClientError::Other(ConnectErrorKind::AuthorizationViolation.to_string()));
        let notify_refused = refused.clone();
        let on_event = move |event: Event| {
            if event == refusal {
                notify_refused.notify_waiters();
            }
            // Each failed try gives the same event again.
            let is_news =
                std::mem::replace(&mut *last.lock().expect("nothing panics with this lock"), event.to_string())
                    != event.to_string();
            if event == Event::Connected {
                info!("connected to the broker");
                *current.lock().expect("nothing panics with this lock") = Uuid::new_v4();
                notify.notify_one();
            } else if is_news {
                warn!("broker: {event}");
            }
            std::future::ready(())
        };
        let brokers = shuffled(identity.installation.brokers.clone());
        let client = options(&identity, ca.clone(), jwt.subscribe())?
            .event_callback(on_event)
            .retry_on_initial_connect()
            .subscription_capacity(256)
            .connect(&brokers)
            .await?;
        let (channel, runtime) = (Mutex::new(identity.channel()?), Handle::current());
        let (name, brokers) = (identity.name.clone(), Mutex::new(brokers));
        Ok(Self {
            name,
            client,
            connected,
            refused,
            channel,
            identity,
            jwt,
            brokers,
            ca,
            connection,
            clock_skew: Mutex::new(None),
            runtime,
        })
    }

    fn channel(&self) -> MutexGuard<'_, Channel> {
        self.channel.lock().expect("nothing panics with this lock")
    }

    fn headers(&self) -> HeaderMap {
        let mut headers = HeaderMap::new();
        headers.insert(CONNECTION_HEADER, self.connection.lock().expect("nothing panics with this lock").to_string());
        headers
    }

    /// What is published while disconnected would queue up, and be stale when it arrived.
    fn is_connected(&self) -> bool {
        self.client.connection_state() == State::Connected
    }

    /// False if another broker might have done better.
    pub async fn heartbeat(&self) -> bool {
        if !self.is_connected() {
            return true;
        }
        let subject = subject::agent(&self.name, verb::HEARTBEAT);
        if self.brokers().len() > 1 {
            let request = Request::new().headers(self.headers()).timeout(Some(Duration::from_secs(3)));
            return self.client.send_request(subject, request).await.is_ok();
        }
        self.client.publish_with_headers(subject, self.headers(), Default::default()).await.ok();
        true
    }

    fn brokers(&self) -> Vec<String> {
        self.brokers.lock().expect("nothing panics with this lock").clone()
    }

    async fn reach(&self, brokers: &[String], jwt: watch::Receiver<Secret>) -> Result<()> {
        options(&self.identity, self.ca.clone(), jwt)?
            .connection_timeout(Duration::from_secs(5))
            .connect(brokers)
            .await
            .map(drop)
            .map_err(|error| anyhow!("cannot reach {}: {error}", brokers.join(" or ")))
    }

    /// Takes the list only if one of them lets this node in, so that a slip cannot cut it off.
    pub async fn move_to(&self, journal: &Journal, brokers: Vec<String>) -> Result<()> {
        self.reach(&brokers, self.jwt.subscribe()).await?;
        let mut identity = Settled::load(journal)?.identity;
        identity.installation.brokers = brokers.clone();
        identity.store(journal)?;
        info!("the brokers are now {}", brokers.join(", "));
        self.prefer(shuffled(brokers)).await
    }

    /// Takes them only if the broker does, since the controller then revokes the old ones.
    pub async fn take_credentials(
        &self,
        journal: &Journal,
        Credentials { jwt, issuer }: Credentials,
        succession: Option<Succession>,
    ) -> Result<()> {
        self.reach(&self.brokers(), watch::channel(jwt.clone()).1).await?;
        let mut identity = Identity { jwt: Some(jwt.clone()), issuer, ..Settled::load(journal)?.identity };
        if let Some(Succession { ca, controller_key }) = succession {
            info!("the controller has new keys, and its old ones count no more");
            (identity.installation.ca, identity.installation.controller_key) = (ca, controller_key);
        }
        let channel = identity.channel()?;
        identity.store(journal)?;
        // The client library reads the file for each connection.
        identity.ca_file(journal)?;
        *self.channel() = channel;
        self.jwt.send_replace(jwt);
        info!("took new credentials");
        Ok(self.client.force_reconnect().await?)
    }

    pub async fn try_another_broker(&self) -> Result<()> {
        let mut brokers = self.brokers();
        brokers.rotate_left(1);
        self.prefer(brokers).await?;
        Ok(self.client.force_reconnect().await?)
    }

    async fn prefer(&self, brokers: Vec<String>) -> Result<()> {
        self.client.set_server_pool(&brokers[..]).await?;
        *self.brokers.lock().expect("nothing panics with this lock") = brokers;
        Ok(())
    }

    pub async fn ask_once<T: DeserializeOwned>(&self, verb: &str, body: &impl Serialize) -> Result<T> {
        if !self.is_connected() {
            bail!("not connected to the broker");
        }
        let subject = subject::agent(&self.name, verb);
        let sealed = self.channel().seal(&subject, body);
        self.open_message(&self.client.request_with_headers(subject, self.headers(), sealed.into()).await?)
    }

    /// Asks until the controller answers.
    pub async fn ask<T: DeserializeOwned>(&self, verb: &str, body: &impl Serialize) -> T {
        let mut attempt = 1;
        loop {
            if let Ok(reply) = self.ask_once(verb, body).await {
                return reply;
            }
            attempt += 1;
            tokio::time::sleep(backoff(attempt, Duration::from_secs(5), rand::random())).await;
        }
    }

    pub async fn answer(&self, reply: async_nats::Subject, body: &impl Serialize) {
        let sealed = self.channel().seal(&reply, body);
        self.client.publish(reply, sealed.into()).await.ok();
    }

    pub fn open_message<T: DeserializeOwned>(&self, message: &Message) -> Result<T> {
        self.channel().open(&message.subject, &message.payload).map_err(anyhow::Error::msg)
    }

    pub fn set_clock_skew(&self, skew: SignedDuration) {
        *self.clock_skew.lock().expect("nothing panics with this lock") = Some(skew);
    }
}

/// Commands run on threads of their own, and so may block on these.
impl Controller for Uplink {
    fn sign(&self, request: SignRequest) -> Result<String> {
        let asking = async { tokio::time::timeout(Duration::from_secs(300), self.ask(verb::SIGN, &request)).await };
        match self.runtime.block_on(asking).context("the controller did not answer the request for a certificate")? {
            SignReply::Signed { certificate } => Ok(certificate),
            SignReply::Refused { reason } => bail!("the controller refused a certificate: {reason}"),
        }
    }

    fn snapshot_part(&self, offset: u64) -> Result<Vec<u8>> {
        let request = SnapshotRequest { offset, keeps: false };
        let asking = async { tokio::time::timeout(Duration::from_secs(300), self.ask(verb::SNAPSHOT, &request)).await };
        let reply: SnapshotReply = self.runtime.block_on(asking).context("the controller did not send the snapshot")?;
        Ok(BASE64_STANDARD.decode(reply.map_err(anyhow::Error::msg)?)?)
    }

    fn reach_anew(&self) -> Result<()> {
        self.runtime.block_on(self.reach(&self.brokers(), self.jwt.subscribe()))
    }

    fn clock_skew(&self) -> Option<SignedDuration> {
        *self.clock_skew.lock().expect("nothing panics with this lock")
    }
}
