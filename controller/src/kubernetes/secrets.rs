//! Brings every Secret under the key that the API servers write with.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, Patch},
};

/// An API server stores an object again on a patch that changes nothing, if it is under another key than the first.
pub async fn rewrite(client: &Client) -> Result<()> {
    let (mut page, mut all) = (ListParams::default().limit(500), Vec::new());
    // Listed first, since the token for the next page does not last as long as the rewriting may.
    loop {
        let listed = Api::<Secret>::all(client.clone()).list_metadata(&page).await?;
        all.extend(listed.iter().map(|secret| (secret.namespace().unwrap_or_default(), secret.name_any())));
        page.continue_token = listed.metadata.continue_.filter(|token| !token.is_empty());
        if page.continue_token.is_none() {
            break;
        }
    }
    for (namespace, name) in all {
        let (secrets, nothing) = (Api::<Secret>::namespaced(client.clone(), &namespace), serde_json::json!({}));
        match secrets.patch_metadata(&name, &Default::default(), &Patch::Merge(nothing)).await {
            Err(kube::Error::Api(status)) if status.code == 404 => {}
            other => drop(other.with_context(|| format!("secret {namespace}/{name}"))?),
        }
    }
    Ok(())
}
