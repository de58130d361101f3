//! The way into a cluster that Slipway did not build. Unlike a kubeconfig, it can name no file and no program.

use anyhow::{Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use slipway_messages::values::{HostName, Secret, Url};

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
