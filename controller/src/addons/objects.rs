//! Objects of any kind, read and applied on behalf of one add-on.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use kube::{
    Api, Client, ResourceExt,
    api::{DynamicObject, GroupVersionKind, Patch, PatchParams},
    discovery::{self, ApiResource, Scope},
};
use serde_json::{Value, json};
use slipway_messages::values::Name;
use slipway_model::records::addons::Identity;

use crate::kubernetes::soon;

/// Names the add-on that may change and delete an object.
pub const OWNER: &str = "slipway.dev/addon";
pub const HELM_POLICY: &str = "helm.sh/resource-policy";
pub const CRD: &str = "CustomResourceDefinition";
pub const PAUSE: Duration = Duration::from_millis(500);

pub struct Objects<'a> {
    pub client: &'a Client,
    pub addon: &'a Name,
    /// The namespace of its Helm release, if it has one.
    release: Option<&'a Name>,
    pub deadline: Instant,
    kinds: HashMap<(String, String), (ApiResource, Scope)>,
}

/// Whether its group is none of Kubernetes's own.
pub fn is_custom(identity: &Identity) -> bool {
    identity.group().contains('.') && !identity.group().ends_with(".k8s.io")
}

/// Each of `all` that is none of `others`, once.
pub fn without(all: &[Identity], others: &[Identity]) -> Vec<Identity> {
    let is_new = |(index, own): &(usize, &Identity)| !all[..*index].iter().chain(others).any(|other| other.is(own));
    all.iter().enumerate().filter(is_new).map(|(_, identity)| identity.clone()).collect()
}

pub fn has_condition(status: &Value, wanted: &str) -> bool {
    status["conditions"]
        .as_array()
        .into_iter()
        .flatten()
        .any(|condition| condition["type"] == wanted && condition["status"] == "True")
}

impl<'a> Objects<'a> {
    pub fn new(client: &'a Client, addon: &'a Name, release: Option<&'a Name>, deadline: Instant) -> Self {
        Self { client, addon, release, deadline, kinds: HashMap::new() }
    }

    /// None if the cluster has no such kind.
    pub async fn api(&mut self, identity: &Identity) -> Result<Option<Api<DynamicObject>>> {
        let key = (identity.api_version.clone(), identity.kind.clone());
        if !self.kinds.contains_key(&key) {
            let version = identity.api_version.rsplit('/').next().unwrap_or_default();
            let kind = GroupVersionKind::gvk(identity.group(), version, &identity.kind);
            let found = soon(async {
                match discovery::pinned_kind(self.client, &kind).await {
                    Err(kube::Error::Discovery(_)) => Ok(None),
                    Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
                    other => other.map(Some),
                }
            });
            let Some((resource, capabilities)) = found.await? else { return Ok(None) };
            self.kinds.insert(key.clone(), (resource, capabilities.scope));
        }
        Ok(Some(match &self.kinds[&key] {
            (resource, Scope::Cluster) => Api::all_with(self.client.clone(), resource),
            (resource, Scope::Namespaced) => Api::namespaced_with(self.client.clone(), &identity.namespace, resource),
        }))
    }

    pub async fn get(&mut self, identity: &Identity) -> Result<Option<DynamicObject>> {
        let Some(api) = self.api(identity).await? else { return Ok(None) };
        soon(api.get_opt(&identity.name)).await.with_context(|| format!("cannot read {identity}"))
    }

    pub async fn are_there(&mut self, all: &[Identity]) -> Result<bool> {
        for identity in all {
            if self.get(identity).await?.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Without the namespace of those whose kind has none, which may not have been known before.
    pub async fn locate(&mut self, mut all: Vec<Identity>) -> Result<Vec<Identity>> {
        for identity in &mut all {
            if self.api(identity).await?.is_some_and(|api| api.namespace().is_none()) {
                identity.namespace.clear();
            }
        }
        Ok(without(&all, &[]))
    }

    pub fn is_own(&self, object: &DynamicObject) -> bool {
        let names = |key: &str, name: &Name| object.annotations().get(key).map(|found| found == name.as_str());
        names(OWNER, self.addon).unwrap_or_else(|| {
            let is_home = self.release.and_then(|home| names("meta.helm.sh/release-namespace", home));
            is_home.zip(names("meta.helm.sh/release-name", self.addon)) == Some((true, true))
        })
    }

    /// Has Helm spare these, and makes them the add-on's even with no release.
    pub async fn protect(&mut self, all: &[Identity]) -> Result<()> {
        let patch = Patch::Merge(json!({"metadata": {"annotations": {OWNER: self.addon, HELM_POLICY: "keep"}}}));
        for identity in all {
            let Some(api) = self.api(identity).await? else { continue };
            soon(api.patch(&identity.name, &Default::default(), &patch))
                .await
                .with_context(|| format!("cannot mark {identity}"))?;
        }
        Ok(())
    }

    /// Whether that changed it. Its kind, or a webhook for it, may still be on its way.
    pub async fn apply(&mut self, identity: &Identity, object: &Value) -> Result<bool> {
        loop {
            let error = match self.try_apply(identity, object).await {
                Ok(changed) => return Ok(changed),
                Err(error) => error,
            };
            let code = error.downcast_ref::<crate::kubernetes::Refused>().map(|refused| refused.code);
            // A new namespace gets its service account a moment later.
            let is_early = code == Some(403) && error.to_string().contains("serviceaccount \"default\" not found");
            if (code.is_some_and(|code| code < 500 && code != 429) && !is_early) || Instant::now() > self.deadline {
                return Err(error.context(format!("cannot apply {identity}")));
            }
            tokio::time::sleep(PAUSE * 2).await;
        }
    }

    async fn try_apply(&mut self, identity: &Identity, object: &Value) -> Result<bool> {
        let before = self.get(identity).await?;
        if before.as_ref().is_some_and(|before| before.metadata.deletion_timestamp.is_some()) {
            bail!("it is still being deleted");
        }
        let api = self
            .api(identity)
            .await?
            .with_context(|| format!("the cluster has no such kind in {}", identity.api_version))?;
        let how = PatchParams::apply(&format!("slipway-{}", self.addon)).force();
        let after = soon(api.patch(&identity.name, &how, &Patch::Apply(object))).await?;
        // Its status, and so its version, may change at any time.
        let substance = |mut object: DynamicObject| {
            (object.metadata.resource_version, object.metadata.managed_fields) = (None, None);
            object.data["status"] = Value::Null;
            json!(object)
        };
        Ok(before.map(substance) != Some(substance(after)))
    }

    pub async fn await_established(&mut self, identity: &Identity) -> Result<()> {
        while !self.get(identity).await?.is_some_and(|found| has_condition(&found.data["status"], "Established")) {
            anyhow::ensure!(Instant::now() < self.deadline, "{identity} is not established");
            tokio::time::sleep(PAUSE / 5).await;
        }
        Ok(())
    }
}
