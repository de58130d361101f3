//! A chart's release in a cluster.

use anyhow::Result;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client, ResourceExt, api::ListParams, core::PartialObjectMeta};
use slipway_addons::{
    helm::{Fetched, Helm},
    sources,
};
use slipway_messages::values::Name;
use slipway_model::records::addons::Identity;

use super::target::Connection;
use crate::kubernetes::soon;

/// The label of a release that says what Slipway made it from.
const DIGEST: &str = "slipway.dev/digest";

pub struct Release<'a> {
    pub name: &'a Name,
    pub namespace: &'a Name,
}

impl Release<'_> {
    fn words<'a>(&'a self, verb: &[&'a str]) -> Vec<&'a str> {
        [verb, &[self.name.as_str(), "--namespace", self.namespace.as_str()]].concat()
    }

    fn secrets(&self, client: &Client) -> (Api<Secret>, ListParams) {
        let own = ListParams::default().labels(&format!("owner=helm,name={}", self.name));
        (Api::namespaced(client.clone(), self.namespace.as_str()), own)
    }

    /// Helm's record of its last revision.
    async fn last(&self, client: &Client) -> Result<Option<PartialObjectMeta<Secret>>> {
        let (secrets, own) = self.secrets(client);
        let revisions = soon(secrets.list_metadata(&own)).await?.into_iter();
        Ok(revisions
            .max_by_key(|revision| revision.labels().get("version").and_then(|number| number.parse::<u32>().ok())))
    }

    /// Whether there is a release of this name that Slipway did not make.
    pub async fn is_foreign(&self, client: &Client) -> Result<bool> {
        Ok(self.last(client).await?.is_some_and(|last| !last.labels().contains_key(DIGEST)))
    }

    /// Whether it is installed from this very chart and these values.
    pub async fn is_current(&self, client: &Client, chart: Fetched<'_>) -> Result<bool> {
        let labels = self.last(client).await?.map(|last| last.labels().clone()).unwrap_or_default();
        Ok(labels.get("status").is_some_and(|status| status == "deployed")
            && labels.get(DIGEST) == Some(&chart.digest()))
    }

    pub async fn install(&self, connection: &Connection, chart: Fetched<'_>, take_over: bool) -> Result<()> {
        if let Some(last) = self.last(&connection.client).await?.filter(|last| last.labels().contains_key(DIGEST))
            && last.labels().get("status").is_some_and(|status| status.starts_with("pending-"))
        {
            // Helm was killed with the controller, and would take its own mark for another's lock.
            soon(self.secrets(&connection.client).0.delete(&last.name_any(), &Default::default())).await?;
        }
        let (helm, label) = (Helm::connected(&connection.kubeconfig)?, format!("--labels={DIGEST}={}", chart.digest()));
        let mut words =
            [&self.words(&["upgrade", "--install", "--reset-values", &label]), &helm.put(chart)?[..]].concat();
        // Helm 4 stops at a field that somebody has changed by hand, where Helm 3 sets it back.
        if !helm.run(&["version", "--short"]).await?.starts_with("v3.") {
            words.extend(["--server-side=true", "--force-conflicts"]);
        }
        words.extend(take_over.then_some("--take-ownership"));
        helm.run(&words).await.map(drop)
    }

    /// None if there is no such release of Slipway's.
    pub async fn objects(&self, connection: &Connection) -> Result<Option<Vec<Identity>>> {
        if !self.last(&connection.client).await?.is_some_and(|last| last.labels().contains_key(DIGEST)) {
            return Ok(None);
        }
        let objects =
            sources::parse(&Helm::connected(&connection.kubeconfig)?.run(&self.words(&["get", "manifest"])).await?)?;
        objects.iter().map(|object| sources::place(object, self.namespace)).collect::<Result<_>>().map(Some)
    }

    /// Deletes every object of it, and runs its hooks.
    pub async fn uninstall(&self, connection: &Connection) -> Result<()> {
        Helm::connected(&connection.kubeconfig)?.run(&self.words(&["uninstall"])).await.map(drop)
    }

    /// Deletes only Helm's records of it.
    pub async fn forget(&self, client: &Client) -> Result<()> {
        let (secrets, own) = self.secrets(client);
        soon(secrets.delete_collection(&Default::default(), &own)).await.map(drop)
    }
}
