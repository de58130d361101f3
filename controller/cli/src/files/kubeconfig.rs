//! The way into a cluster, from a kubeconfig.

use std::path::Path;

use anyhow::{Context, Result, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use slipway_messages::document::{self, Node};
use slipway_model::access::Access;

use super::read_file;

/// With the files that it names read in.
pub fn read(path: &Path, context: Option<&str>) -> Result<Access> {
    let bytes = read_file(path).map_err(anyhow::Error::msg)?;
    let tree = document::decode(&bytes).and_then(|text| Node::parse(&text));
    let config: Value =
        tree.and_then(|tree| tree.read()).map_err(|fault| anyhow::Error::msg(fault.in_file(path.display())))?;
    pick(&config, context, path.parent().unwrap_or(Path::new(""))).with_context(|| path.display().to_string())
}

fn pick(config: &Value, context: Option<&str>, directory: &Path) -> Result<Access> {
    let named = |sort: &str, name: &Value| {
        let mut all = config[format!("{sort}s")].as_array().into_iter().flatten();
        all.find(|entry| entry["name"] == *name)
            .map(|entry| &entry[sort])
            .with_context(|| format!("it has no {sort} {name}"))
    };
    let context = context.or(config["current-context"].as_str().filter(|name| !name.is_empty()));
    let context = context.context("it has no current context; give --context")?;
    let chosen = named("context", &json!(context))?;
    let (cluster, user) = (named("cluster", &chosen["cluster"])?, named("user", &chosen["user"])?);
    let is_given = |value: &Value| !value.is_null() && *value != false;
    if let Some(field) = ["exec", "auth-provider", "username", "as"].into_iter().find(|field| is_given(&user[field])) {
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
    let access = Access {
        server: cluster["server"].as_str().unwrap_or_default().parse().map_err(anyhow::Error::msg).context("server")?,
        context: context.into(),
        tls_server_name: cluster["tls-server-name"].as_str().map(str::parse).transpose().map_err(anyhow::Error::msg)?,
        ca: pem(cluster, "certificate-authority")?,
        certificate: pem(user, "client-certificate")?,
        key: pem(user, "client-key")?.map(Into::into),
        token: token.map(|token| token.trim().to_owned().into()),
    };
    access.check().map(|()| access)
}
