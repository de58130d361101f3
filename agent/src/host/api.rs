//! The cluster's API, as a control plane's administrator. A node need not have kubectl.

use std::{fmt, time::Duration};

use anyhow::{Context, Result, anyhow};
use base64::{Engine, prelude::BASE64_STANDARD};
use reqwest::{
    Certificate, Identity, StatusCode,
    blocking::{Client, RequestBuilder},
};
use serde_json::Value;
use slipway_messages::{document::Node, paths};

use super::Host;

const KUBECONFIG: &str = "/etc/kubernetes/admin.conf";

pub struct Api {
    client: Client,
    server: String,
}

/// The API server's refusal of an object, which another try would not change.
#[derive(Debug)]
pub struct Invalid(String);

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Invalid {}

impl Host {
    /// Whether a server with a certificate from the cluster's CA answers at this URL, whatever it says.
    pub fn reach_api(&self, server: &str) -> Result<()> {
        let authorities = self.read(paths::CA_CERTIFICATE)?.context("the cluster's CA is missing")?;
        let builder = Client::builder().http1_only().no_proxy().timeout(Duration::from_secs(5));
        let answer = builder
            .tls_certs_only(Certificate::from_pem_bundle(&authorities)?)
            .build()?
            .get(format!("{server}/livez"))
            .send();
        answer.map(drop).map_err(|error| anyhow!("cannot reach {server}: {}", anyhow::Error::from(error).root_cause()))
    }

    pub fn api(&self) -> Result<Api> {
        let text = self.text(KUBECONFIG).with_context(|| format!("there is no {KUBECONFIG}"))?;
        let config: Value =
            Node::parse(&text).and_then(|tree| tree.read()).map_err(|fault| anyhow!(fault.in_file(KUBECONFIG)))?;
        let field =
            |path| config.pointer(path).and_then(Value::as_str).with_context(|| format!("{KUBECONFIG} lacks {path}"));
        let pem = |path| anyhow::Ok(BASE64_STANDARD.decode(field(path)?)?);
        let identity = [pem("/users/0/user/client-certificate-data")?, pem("/users/0/user/client-key-data")?].concat();
        let authorities = Certificate::from_pem_bundle(&pem("/clusters/0/cluster/certificate-authority-data")?)?;
        let builder = Client::builder()
            .http1_only()
            .no_proxy()
            .timeout(Duration::from_secs(15))
            .identity(Identity::from_pem(&identity)?);
        Ok(Api {
            client: builder.tls_certs_only(authorities).build()?,
            server: field("/clusters/0/cluster/server")?.into(),
        })
    }
}

impl Api {
    /// What the cluster has of this kind and name.
    pub fn get(&self, object: &Value) -> Result<Option<Value>> {
        send(self.client.get(self.url(object)))
    }

    pub fn create(&self, object: &Value, manager: &str) -> Result<()> {
        write(self.client.post(format!("{}?fieldManager={manager}", self.collection(object))), object)
    }

    /// Fails if it has changed since its `resourceVersion`.
    pub fn replace(&self, object: &Value, manager: &str) -> Result<()> {
        write(self.client.put(format!("{}?fieldManager={manager}", self.url(object))), object)
    }

    fn url(&self, object: &Value) -> String {
        format!("{}/{}", self.collection(object), object["metadata"]["name"].as_str().unwrap_or_default())
    }

    /// Only for kinds whose plural adds an `s`.
    fn collection(&self, object: &Value) -> String {
        let [version, kind] = ["apiVersion", "kind"].map(|field| object[field].as_str().unwrap_or_default());
        let root = if version.contains('/') { "apis" } else { "api" };
        let namespace = object["metadata"]["namespace"].as_str().map(|name| format!("/namespaces/{name}"));
        format!("{}/{root}/{version}{}/{}s", self.server, namespace.unwrap_or_default(), kind.to_lowercase())
    }
}

fn write(request: RequestBuilder, object: &Value) -> Result<()> {
    let request = request.header("Content-Type", "application/json").body(object.to_string());
    send(request)?.map(drop).context("it is gone")
}

fn send(request: RequestBuilder) -> Result<Option<Value>> {
    let answer = request.send().map_err(|error| anyhow!("{}", anyhow::Error::from(error).root_cause()))?;
    let (status, body) = (answer.status(), serde_json::from_reader::<_, Value>(answer));
    if status.is_success() {
        return Ok(Some(body?));
    }
    let why = format!("{status}: {}", body.unwrap_or_default()["message"].as_str().unwrap_or_default());
    match status {
        StatusCode::NOT_FOUND => Ok(None),
        StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY => Err(Invalid(why).into()),
        _ => Err(anyhow!(why)),
    }
}
