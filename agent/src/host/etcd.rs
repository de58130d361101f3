//! This machine's own member of etcd, through its JSON gateway.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::{Value, json};
use slipway_messages::{
    etcd::{Member, Request},
    paths,
};

use super::Host;

const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Deserialize)]
struct Listing {
    members: Vec<Listed>,
}

#[derive(Deserialize)]
struct Listed {
    /// The gateway writes a 64-bit number as text.
    #[serde(rename = "ID")]
    id: String,
    #[serde(rename = "peerURLs")]
    peer_urls: Vec<String>,
    #[serde(default, rename = "isLearner")]
    is_learner: bool,
}

impl Host {
    /// The members, after the request has been carried out.
    pub async fn ask_etcd(&self, request: Request) -> Result<Vec<Member>> {
        let read = |name: &str| {
            self.read(format!("{}/etcd/{name}", paths::PKI_DIR))?.with_context(|| format!("there is no etcd/{name}"))
        };
        let identity =
            reqwest::Identity::from_pem(&[read("healthcheck-client.crt")?, read("healthcheck-client.key")?].concat())?;
        let builder = reqwest::Client::builder().no_proxy().timeout(PATIENCE).identity(identity);
        // kubeadm has etcd listen on the loopback address of the cluster's first family, and both are in its certificate.
        let builder = builder.resolve_to_addrs("localhost", &["127.0.0.1:2379".parse()?, "[::1]:2379".parse()?]);
        let client = builder.tls_certs_only([reqwest::Certificate::from_pem(&read("ca.crt")?)?]).build()?;
        let call = async |verb: &str, body: Value| {
            let answer = client
                .post(format!("https://localhost:2379/v3/cluster/member/{verb}"))
                .body(body.to_string())
                .send()
                .await;
            let answer = answer.map_err(|error| anyhow::anyhow!("{}", anyhow::Error::from(error).root_cause()))?;
            match (answer.status().is_success(), answer.bytes().await?) {
                (true, body) => Ok(body),
                (false, body) => {
                    bail!("{}", serde_json::from_slice::<Value>(&body)?["message"].as_str().unwrap_or("it refused"))
                }
            }
        };
        if let Request::Remove { id } = request {
            call("remove", json!({"ID": id.to_string()})).await?;
        }
        let listing: Listing = serde_json::from_slice(&call("list", json!({"linearizable": true})).await?)?;
        let members = listing.members.into_iter().map(|listed| {
            let peer = listed.peer_urls.iter().find_map(|url| url.split_once("://")?.1.parse::<SocketAddr>().ok());
            Ok(Member { id: listed.id.parse()?, address: peer.map(|peer| peer.ip()), is_learner: listed.is_learner })
        });
        members.collect()
    }
}
