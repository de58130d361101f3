//! What a cluster stores of its own CAs and tokens, and does not bring up to date by itself.

use anyhow::{Context, Result};
use aws_lc_rs::digest::{SHA256, digest};
use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, Patch},
};
use serde_json::{Value, json};
use slipway_model::pki::ClusterKeys;

use super::{Refused, pages, soon};

/// From this, every server but the API servers learns whose clients to let in.
const AUTHENTICATION: &str = "extension-apiserver-authentication";

pub async fn update(client: &Client, keys: &ClusterKeys) -> Result<()> {
    // API servers add their CAs to it, and take out only those that have expired.
    let (trusted, maps) = (keys.trusted(), Api::<ConfigMap>::namespaced(client.clone(), "kube-system"));
    let data = json!({"client-ca-file": trusted.ca, "requestheader-client-ca-file": trusted.front_proxy_ca});
    soon(maps.patch(AUTHENTICATION, &Default::default(), &Patch::Merge(json!({"data": data}))))
        .await
        .with_context(|| format!("the ConfigMap kube-system/{AUTHENTICATION}"))?;
    renew_tokens(client, &key_id(&keys.authorities.service_account_public_key)?).await
}

/// The controller manager fills in a token that is missing, and replaces none.
async fn renew_tokens(client: &Client, key_id: &str) -> Result<()> {
    let if_outdated = |secret: Secret| {
        let token = secret.data.as_ref()?.get("token")?;
        (signer_of(&token.0).as_deref() != Some(key_id))
            .then(|| (secret.namespace().unwrap_or_default(), secret.name_any()))
    };
    let of_accounts = ListParams::default().fields("type=kubernetes.io/service-account-token");
    let outdated = pages::list(Api::all(client.clone()), of_accounts, if_outdated).await?;
    for (namespace, name) in outdated {
        let (secrets, emptied) =
            (Api::<Secret>::namespaced(client.clone(), &namespace), json!({"data": {"token": null}}));
        match soon(secrets.patch_metadata(&name, &Default::default(), &Patch::Merge(emptied))).await {
            Err(error) if error.downcast_ref::<Refused>().is_some_and(|refused| refused.code == 404) => {}
            other => drop(other.with_context(|| format!("the token in the Secret {namespace}/{name}"))?),
        }
    }
    Ok(())
}

/// As Kubernetes names a key in the tokens that it signs.
fn key_id(public_key: &str) -> Result<String> {
    let der = BASE64_STANDARD.decode(public_key.lines().filter(|line| !line.starts_with('-')).collect::<String>())?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, &der)))
}

fn signer_of(token: &[u8]) -> Option<String> {
    let header = BASE64_URL_SAFE_NO_PAD.decode(token.split(|byte| *byte == b'.').next()?).ok()?;
    serde_json::from_slice::<Value>(&header).ok()?["kid"].as_str().map(Into::into)
}
