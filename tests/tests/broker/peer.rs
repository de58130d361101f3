//! A connection to the broker with real credentials, and nothing of Slipway's programs in between.

use std::{path::Path, time::Duration};

use async_nats::{Client, ConnectError, ConnectOptions, Event, Subscriber};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use nkeys::KeyPair;
use serde_json::{Value, json};
use slipway_messages::enrolment::JoinToken;
use slipway_tests::Site;
use tokio::{sync::mpsc, time::timeout};

pub struct Peer {
    pub client: Client,
    errors: mpsc::UnboundedReceiver<String>,
}

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

/// What an enrolled machine has stored.
pub fn identity(site: &Site, machine: &str) -> Value {
    read_json(&site.path(machine).join("identity.json"))["record"].take()
}

pub async fn await_refusal(site: &Site, identity: &Value) {
    let refusal = async {
        while Peer::with_identity(site, identity).await.is_ok() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(180), refusal).await.expect("the broker still takes it");
}

impl Peer {
    async fn connect(site: &Site, options: ConnectOptions, inbox: &str) -> Result<Self, ConnectError> {
        let (sender, errors) = mpsc::unbounded_channel();
        let options = options
            .custom_inbox_prefix(inbox)
            .add_root_certificates(site.directory().join("ca.crt"))
            .event_callback(move |event| {
                if let Event::ServerError(error) = event {
                    sender.send(error.to_string().to_lowercase()).ok();
                }
                std::future::ready(())
            });
        Ok(Self { client: options.connect(format!("tls://127.0.0.1:{}", site.port)).await?, errors })
    }

    async fn with_key(site: &Site, jwt: &str, seed: &str, inbox: &str) -> Result<Self, ConnectError> {
        let key = KeyPair::from_seed(seed).unwrap();
        let options =
            ConnectOptions::with_jwt(jwt.into(), move |nonce| std::future::ready(Ok(key.sign(&nonce).unwrap())));
        Self::connect(site, options, inbox).await
    }

    pub async fn with_identity(site: &Site, identity: &Value) -> Result<Self, ConnectError> {
        let text = |field: &str| identity[field].as_str().unwrap();
        Self::with_key(site, text("jwt"), text("seed"), &format!("_INBOX.node.{}", text("name"))).await
    }

    pub async fn node(site: &Site, name: &str) -> Self {
        Self::with_identity(site, &identity(site, name)).await.unwrap()
    }

    pub async fn with_token(site: &Site, token: &JoinToken) -> Result<Self, ConnectError> {
        Self::with_key(site, token.jwt.expose(), token.seed.expose(), &format!("_INBOX.token.{}", token.id)).await
    }

    pub async fn with_creds(site: &Site, creds: &Path, user: &str) -> Result<Self, ConnectError> {
        let options = ConnectOptions::with_credentials_file(creds).await.unwrap();
        Self::connect(site, options, &format!("_INBOX.user.{user}")).await
    }

    /// One that `slipway user create` has made.
    pub async fn user(site: &Site, user: &str) -> Self {
        Self::with_creds(site, &site.path(&format!("slipway-{user}/{user}.creds")), user).await.unwrap()
    }

    pub async fn admin(site: &Site) -> Self {
        Self::with_creds(site, &site.directory().join("admin.creds"), "admin").await.unwrap()
    }

    /// It sees every message of the account, by a JWT that the test signs with the account's own key.
    pub async fn observer(site: &Site) -> Self {
        let keys = read_json(&site.directory().join("controller/keys.json"));
        let (account, key) =
            (KeyPair::from_seed(keys["accounts"]["fleet"].as_str().unwrap()).unwrap(), KeyPair::new_user());
        let rights =
            json!({"type": "user", "version": 2, "pub": {"deny": [">"]}, "subs": -1, "data": -1, "payload": -1});
        let claims =
            json!({"iat": 4_102_444_800_u64, "iss": account.public_key(), "sub": key.public_key(), "nats": rights});
        let parts = [json!({"typ": "JWT", "alg": "ed25519-nkey"}), claims].map(|part| BASE64.encode(part.to_string()));
        let signed = parts.join(".");
        let jwt = format!("{signed}.{}", BASE64.encode(account.sign(signed.as_bytes()).unwrap()));
        Self::with_key(site, &jwt, &key.seed().unwrap(), "_INBOX.observer").await.unwrap()
    }

    /// Whether the broker has refused nothing since this was last asked. It refuses in order, so its refusal of a
    /// subject that nobody has comes after all the others.
    pub async fn was_allowed(&mut self) -> bool {
        self.client.publish("barrier", "".into()).await.unwrap();
        let mut was_allowed = true;
        loop {
            let error = timeout(Duration::from_secs(60), self.errors.recv()).await.expect("no barrier").unwrap();
            assert!(error.contains("permissions violation"), "{error}");
            if error.contains("\"barrier\"") {
                return was_allowed;
            }
            was_allowed = false;
        }
    }

    /// Returns once the broker has the subscription.
    pub async fn listen(&mut self, subject: &'static str) -> Subscriber {
        let subscription = self.client.subscribe(subject).await.unwrap();
        assert!(self.was_allowed().await, "{subject}");
        subscription
    }
}
