//! Connects as the user of a directory, and replaces their JWT when it is outdated.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use async_nats::{ConnectError, ConnectErrorKind, ConnectOptions, Event};
use nkeys::KeyPair;
use slipway_download::{Download, Proxy, Trust};
use slipway_installation::{
    accounts,
    directory::{self, Directory, NatsContext},
};
use slipway_messages::{credentials::controllers, subject, values::Name};
use slipway_model::{
    api::users::{self, Access},
    role::FIRST_USER,
};
use tokio::sync::watch;

use crate::client::Client;

/// The command that was asked for waits meanwhile.
const PATIENCE: Duration = Duration::from_secs(3);

struct Login<'a> {
    directory: &'a Directory,
    context: NatsContext,
    user: Name,
    key: KeyPair,
}

pub async fn connect(directory: &Directory) -> Result<Client> {
    let context = directory.context()?;
    let user = subject::verb_of(&context.inbox_prefix).parse().map_err(anyhow::Error::msg)?;
    let (jwt, key) = read_creds(&context).with_context(|| format!("cannot read {}", context.creds.display()))?;
    let login = Login { directory, context, user, key };
    match login.connect(&jwt).await {
        // The old JWT works, so whatever stands in the way of a new one can wait for the next command.
        Ok(client) if accounts::is_legacy(&jwt) => match login.renew(Some(&client)).await {
            Ok(renewed) => Ok(renewed),
            Err(_) => login.connect(&jwt).await.map_err(|error| login.explain(error)),
        },
        Err(error) if error.kind() == ConnectErrorKind::AuthorizationViolation => login
            .renew(None)
            .await
            .map_err(|why| anyhow!("{}\nnote: the controller gave no new credentials: {why:#}", login.explain(error))),
        connected => connected.map_err(|error| login.explain(error)),
    }
}

/// Each stands on the line after the one that names it.
fn read_creds(context: &NatsContext) -> Result<(String, KeyPair)> {
    let text = std::fs::read_to_string(&context.creds)?;
    let after = |what: &str| {
        let line = text.lines().skip_while(|line| !line.contains(&format!("BEGIN {what}"))).nth(1);
        line.map(str::trim).with_context(|| format!("it has no {what}"))
    };
    let key = KeyPair::from_seed(after("USER NKEY SEED")?).map_err(|_| anyhow!("its seed is damaged"))?;
    Ok((after("NATS USER JWT")?.into(), key))
}

impl Login<'_> {
    fn brokers(&self) -> Vec<String> {
        self.context.url.split(',').map(Into::into).collect()
    }

    async fn connect(&self, jwt: &str) -> Result<Client, ConnectError> {
        let (denied, is_denied) = watch::channel(false);
        let on_event = move |event| {
            if matches!(event, Event::ServerError(error) if error.to_string().to_lowercase().contains("permissions violation"))
            {
                denied.send_replace(true);
            }
            std::future::ready(())
        };
        let key = self.key.clone();
        let sign = move |nonce: Vec<u8>| std::future::ready(key.sign(&nonce).map_err(async_nats::AuthError::new));
        let options = ConnectOptions::with_jwt(jwt.into(), sign)
            .name("slipway")
            .require_tls(true)
            .add_root_certificates(self.context.ca.clone())
            .retain_servers_order()
            .event_callback(on_event)
            .custom_inbox_prefix(subject::private_inbox(&self.user));
        Ok(Client::new(options.connect(self.brokers()).await?, self.user.clone(), is_denied))
    }

    fn explain(&self, error: ConnectError) -> anyhow::Error {
        match error.kind() {
            ConnectErrorKind::AuthorizationViolation => anyhow!(
                "the broker refuses the user {}, who may have been revoked\n\
                 help: after a restore, users wait for the nodes; an administrator's `slipway status` says so",
                self.user
            ),
            // The library gives no other sign of it.
            _ if error.to_string().contains("UnknownIssuer") => anyhow!(
                "the broker at {} has another CA than {}\n\
                 help: it may be another installation's, or restored from a backup with keys that were replaced",
                self.context.url,
                self.context.ca.display()
            ),
            _ => anyhow!(
                "cannot reach the broker at {}: {error}\n\
                 help: start slipway-broker.service, or `slipway-controller --with-broker`",
                self.context.url
            ),
        }
    }

    /// The new JWT is saved only once the broker has taken it.
    async fn renew(&self, connected: Option<&Client>) -> Result<Client> {
        let jwt = match connected {
            _ if self.user.as_str() == FIRST_USER => {
                self.directory.keys()?.accounts.first_user_jwt(&self.key.public_key())?
            }
            Some(client) => client.call_within(&users::Renew {}, PATIENCE).await?.jwt,
            None => {
                let Access { jwt, ca, .. } = self.fetch()?;
                // After a rotation of the controller's keys.
                if !std::fs::read_to_string(&self.context.ca)?.contains(ca.trim()) {
                    directory::replace(&self.context.ca, &ca).ok();
                }
                jwt
            }
        };
        let client = self.connect(&jwt).await?;
        // Credentials that cannot be written, such as a mounted secret, are renewed for each command.
        directory::replace(&self.context.creds, &directory::creds_text(&jwt, &self.key)?).ok();
        Ok(client)
    }

    /// Of several servers, only the active controller answers.
    fn fetch(&self) -> Result<Access> {
        let path = format!("credentials/user/{}/{}", self.user, self.key.public_key());
        let ca = std::fs::read(&self.context.ca)?;
        let mut failure = anyhow!("{} names no broker", self.directory.context_file().display());
        for controller in controllers(&self.brokers(), self.context.https_port) {
            let download = Download {
                trust: Trust::Only(vec![ca.clone()]),
                proxy: Proxy::None,
                header_timeout: PATIENCE,
                retries: 0,
                ..Download::new(controller.join(&path).as_str())
            };
            match download.to_vec() {
                Ok(json) => return Ok(serde_json::from_slice(&json)?),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }
}
