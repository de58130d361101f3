//! The way into a cluster that Slipway did not build. Unlike a kubeconfig, it can name no file and no program.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use slipway_messages::{
    document::{self, Node},
    values::{HostName, Secret, Url},
};

use crate::manifest::read_file;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Access {
    pub server: Url,
    /// The name of the kubeconfig's context.
    #[serde(default)]
    pub context: String,
    pub tls_server_name: Option<HostName>,
    /// In PEM, as the next two. By default, the controller's machine's own CAs.
    pub ca: Option<String>,
    pub certificate: Option<String>,
    pub key: Option<Secret>,
    pub token: Option<Secret>,
}

impl Access {
    /// With the files that it names read in.
    pub fn from_kubeconfig(path: &Path, context: Option<&str>) -> Result<Self> {
        let bytes = read_file(path).map_err(anyhow::Error::msg)?;
        let tree = document::decode(&bytes).and_then(|text| Node::parse(&text));
        let config: Value =
            tree.and_then(|tree| tree.read()).map_err(|fault| anyhow::Error::msg(fault.in_file(path.display())))?;
        Self::pick(&config, context, path.parent().unwrap_or(Path::new(""))).with_context(|| path.display().to_string())
    }

    fn pick(config: &Value, context: Option<&str>, directory: &Path) -> Result<Self> {
        let named = |sort: &str, name: &Value| {
            let mut all = config[format!("{sort}s")].as_array().into_iter().flatten();
            all.find(|own| own["name"] == *name)
                .map(|own| &own[sort])
                .with_context(|| format!("it has no {sort} {name}"))
        };
        let context = context.or(config["current-context"].as_str().filter(|name| !name.is_empty()));
        let context = context.context("it has no current context; give --context")?;
        let chosen = named("context", &json!(context))?;
        let (cluster, user) = (named("cluster", &chosen["cluster"])?, named("user", &chosen["user"])?);
        let is_given = |value: &Value| !value.is_null() && *value != false;
        if let Some(field) =
            ["exec", "auth-provider", "username", "as"].into_iter().find(|field| is_given(&user[field]))
        {
            bail!(
                "its user has `{field}`, which the controller does not use\nhelp: give it a service account's token, or a certificate"
            );
        } else if let Some(field) =
            ["insecure-skip-tls-verify", "proxy-url"].into_iter().find(|field| is_given(&cluster[field]))
        {
            bail!("its cluster has `{field}`; the controller connects directly, and verifies the server");
        }
        let file = |place: &Value, field: &str| {
            let bytes = place[field].as_str().map(|name| read_file(&directory.join(name)).map_err(anyhow::Error::msg));
            bytes.map(|bytes| String::from_utf8(bytes?).with_context(|| format!("{field} is not text"))).transpose()
        };
        let pem = |place: &Value, field: &str| match place[format!("{field}-data")].as_str() {
            None => file(place, field),
            Some(data) => {
                let text = BASE64_STANDARD.decode(data.trim()).ok().and_then(|bytes| String::from_utf8(bytes).ok());
                text.map(Some).with_context(|| format!("{field}-data is not PEM in base64"))
            }
        };
        let token = user["token"].as_str().map(String::from).or(file(user, "tokenFile")?);
        let access = Self {
            server: cluster["server"]
                .as_str()
                .unwrap_or_default()
                .parse()
                .map_err(anyhow::Error::msg)
                .context("server")?,
            context: context.into(),
            tls_server_name: cluster["tls-server-name"]
                .as_str()
                .map(str::parse)
                .transpose()
                .map_err(anyhow::Error::msg)?,
            ca: pem(cluster, "certificate-authority")?,
            certificate: pem(user, "client-certificate")?,
            key: pem(user, "client-key")?.map(Into::into),
            token: token.map(|token| token.trim().to_owned().into()),
        };
        access.check().map(|()| access)
    }

    pub fn check(&self) -> Result<()> {
        ensure!(self.server.parts().0 == "https", "its server is not reached over https");
        ensure!(self.certificate.is_some() == self.key.is_some(), "a certificate and its key go together");
        ensure!(self.key.is_some() || self.token.is_some(), "it has neither a certificate nor a token");
        Ok(())
    }

    pub fn kubeconfig(&self) -> Secret {
        let encode = |pem: Option<&str>| pem.map(|pem| BASE64_STANDARD.encode(pem));
        let cluster = json!({"server": self.server, "tls-server-name": self.tls_server_name, "certificate-authority-data": encode(self.ca.as_deref())});
        let user = json!({
            "client-certificate-data": encode(self.certificate.as_deref()),
            "client-key-data": encode(self.key.as_ref().map(Secret::expose)),
            "token": self.token,
        });
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "cluster", "cluster": cluster}],
            "users": [{"name": "user", "user": user}],
            "contexts": [{"name": "context", "context": {"cluster": "cluster", "user": "user"}}],
            "current-context": "context",
        });
        config.to_string().into()
    }
}
