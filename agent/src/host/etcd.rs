//! This machine's own member of etcd, through its JSON gateway.

use std::{
    collections::BTreeSet,
    io::Write,
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use reqwest::blocking::{Client, RequestBuilder, Response};
use serde::Deserialize;
use serde_json::{Value, json};
use slipway_messages::{
    etcd::{Member, Request},
    paths,
    values::Size,
};

use super::Host;

const PATIENCE: Duration = Duration::from_secs(3);
/// For a compaction or a defragmentation.
const LONG_PATIENCE: Duration = Duration::from_secs(300);
/// etcd's own.
const DEFAULT_QUOTA: u64 = 2 << 30;
const URL: &str = "https://localhost:2379";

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

pub struct EtcdStatus {
    /// Of the file, which is what counts against the quota.
    pub size_bytes: u64,
    /// What would be left of that after a defragmentation.
    pub used_bytes: u64,
    pub quota_bytes: u64,
    member: Value,
    revision: Value,
    pub alarms: BTreeSet<String>,
}

impl EtcdStatus {
    pub const NEARLY_FULL_PERCENT: u64 = 80;

    pub fn is_nearly_full(&self) -> bool {
        self.size_bytes * 100 > self.quota_bytes * Self::NEARLY_FULL_PERCENT
    }

    pub fn is_fragmented(&self) -> bool {
        self.size_bytes * 2 > self.quota_bytes && self.used_bytes * 10 < self.size_bytes * 7
    }
}

/// Only etcd 3.6 and later say it themselves.
fn quota_in(manifest: &str) -> u64 {
    let given =
        manifest.lines().rev().find_map(|line| line.split_once("--quota-backend-bytes=")?.1.trim().parse().ok());
    given.filter(|quota| *quota > 0).unwrap_or(DEFAULT_QUOTA)
}

fn send(request: RequestBuilder) -> Result<Response> {
    let answer = request.send().map_err(|error| anyhow!("{}", anyhow::Error::from(error).root_cause()))?;
    if !answer.status().is_success() {
        bail!("{}", serde_json::from_reader::<_, Value>(answer)?["message"].as_str().unwrap_or("it refused"));
    }
    Ok(answer)
}

impl Host {
    fn etcd_client(&self) -> Result<Client> {
        let read = |name: &str| {
            self.read(format!("{}/etcd/{name}", paths::PKI_DIR))?.with_context(|| format!("there is no etcd/{name}"))
        };
        let identity =
            reqwest::Identity::from_pem(&[read("healthcheck-client.crt")?, read("healthcheck-client.key")?].concat())?;
        let builder = Client::builder().http1_only().no_proxy().timeout(PATIENCE).identity(identity);
        // kubeadm has etcd listen on the loopback address of the cluster's first family, and both are in its certificate.
        let builder = builder.resolve_to_addrs("localhost", &["127.0.0.1:2379".parse()?, "[::1]:2379".parse()?]);
        Ok(builder.tls_certs_only(reqwest::Certificate::from_pem_bundle(&read("ca.crt")?)?).build()?)
    }

    /// The members, after the request has been carried out.
    pub fn ask_etcd(&self, request: Request) -> Result<Vec<Member>> {
        let client = self.etcd_client()?;
        let call = |verb: &str, body: Value| {
            send(client.post(format!("{URL}/v3/cluster/member/{verb}")).body(body.to_string()))
        };
        if let Request::Remove { id } = request {
            call("remove", json!({"ID": id.to_string()}))?;
        }
        let listing: Listing = serde_json::from_reader(call("list", json!({"linearizable": true}))?)?;
        let members = listing.members.into_iter().map(|listed| {
            let peer = listed.peer_urls.iter().find_map(|url| url.split_once("://")?.1.parse::<SocketAddr>().ok());
            Ok(Member { id: listed.id.parse()?, address: peer.map(|peer| peer.ip()), is_learner: listed.is_learner })
        });
        members.collect()
    }

    /// Tells the other members that this one is at this address, unless they know.
    pub fn advertise_etcd_peer(&self, address: IpAddr) -> Result<()> {
        if self.ask_etcd(Request::Members)?.iter().any(|member| member.address == Some(address)) {
            return Ok(());
        }
        let body = json!({"ID": self.etcd_status()?.member, "peerURLs": [format!("https://{}", SocketAddr::new(address, 2380))]});
        send(self.etcd_client()?.post(format!("{URL}/v3/cluster/member/update")).body(body.to_string())).map(drop)
    }

    pub fn etcd_status(&self) -> Result<EtcdStatus> {
        let request = self.etcd_client()?.post(format!("{URL}/v3/maintenance/status")).body("{}");
        let status: Value = serde_json::from_reader(send(request)?)?;
        // Each alarm of any member is among the errors, as `memberID:… alarm:NOSPACE`.
        let errors = status["errors"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let size = |name: &str| anyhow::Ok(status[name].as_str().context("etcd gives no size")?.parse()?);
        Ok(EtcdStatus {
            size_bytes: size("dbSize")?,
            used_bytes: size("dbSizeInUse")?,
            quota_bytes: quota_in(&self.text(format!("{}/etcd.yaml", paths::MANIFEST_DIR)).unwrap_or_default()),
            member: status["header"]["member_id"].clone(),
            revision: status["header"]["revision"].clone(),
            alarms: errors.filter_map(|error| Some(error.split_once("alarm:")?.1.trim().to_owned())).collect(),
        })
    }

    /// Gives the member's free pages back, and clears its NOSPACE alarm if that leaves it room. It answers nothing meanwhile.
    pub fn defragment_etcd(&self) -> Result<()> {
        let client = self.etcd_client()?;
        let call = |path: &str, body: Value| {
            send(client.post(format!("{URL}/v3/{path}")).timeout(LONG_PATIENCE).body(body.to_string())).map(drop)
        };
        // The API server drops the history every five minutes, but cannot while etcd takes no writes.
        let before = self.etcd_status()?;
        let has_alarm = before.alarms.contains("NOSPACE");
        if has_alarm || before.is_nearly_full() {
            match call("kv/compaction", json!({"revision": before.revision, "physical": true})) {
                Err(error) if error.to_string().contains("has been compacted") => {}
                other => other.context("cannot compact etcd")?,
            }
        }
        call("maintenance/defragment", json!({}))?;
        let after = self.etcd_status()?;
        if !has_alarm {
            return Ok(());
        }
        ensure!(
            after.size_bytes * 20 < after.quota_bytes * 19,
            "its objects take {} of its quota of {}; delete some, or raise quota-backend-bytes, and defragment again",
            Size(after.size_bytes).rounded(),
            Size(after.quota_bytes).rounded()
        );
        call("maintenance/alarm", json!({"action": "DEACTIVATE", "memberID": after.member, "alarm": "NOSPACE"}))
    }

    /// The version that the members have agreed on. An older etcd refuses to start on their data.
    pub fn etcd_cluster_version(&self) -> Result<String> {
        let versions: Value = serde_json::from_reader(send(self.etcd_client()?.get(format!("{URL}/version")))?)?;
        Ok(versions["etcdcluster"].as_str().context("etcd gives no version")?.into())
    }

    /// As `etcdctl snapshot save` writes it: the database, and then its SHA-256.
    pub fn save_etcd_snapshot(&self, file: &mut impl Write) -> Result<()> {
        let request = self.etcd_client()?.post(format!("{URL}/v3/maintenance/snapshot")).body("{}");
        let stream = std::io::BufReader::new(send(request.timeout(Duration::from_secs(240)))?);
        for message in serde_json::Deserializer::from_reader(stream).into_iter::<Value>() {
            let message = message?;
            let blob = message["result"]["blob"].as_str().with_context(|| format!("etcd: {}", message["error"]))?;
            file.write_all(&BASE64_STANDARD.decode(blob)?)?;
        }
        Ok(())
    }
}
