//! Lists a cluster's NetworkPolicies.

use anyhow::Result;
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::{Api, Client, ResourceExt};

use super::soon;

pub async fn names(client: &Client) -> Result<Vec<String>> {
    let all = soon(Api::<NetworkPolicy>::all(client.clone()).list_metadata(&Default::default())).await?;
    Ok(all.iter().map(|policy| format!("{}/{}", policy.namespace().unwrap_or_default(), policy.name_any())).collect())
}
