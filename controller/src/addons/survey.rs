//! Finds what would be refused, before anything is applied.

use anyhow::{Result, anyhow, ensure};
use kube::{ResourceExt, api::DynamicObject};
use serde_json::{Value, json};
use slipway_addons::{
    helm::{self, Fetched},
    sources,
};
use slipway_model::{addons::Recipe, records::addons::Identity};

use super::{
    objects::{CRD, OWNER, Objects, is_custom},
    release::Release,
    target::Connection,
};
use crate::kubernetes::soon;

/// Marks an object that others write too. It is applied beside what they wrote, and never deleted.
const SHARED: &str = "slipway.dev/shared";
const TAKE_OVER: &str = "help: remove that first, or pass --take-over";

pub struct Item {
    pub identity: Identity,
    pub object: Value,
    pub is_own: bool,
    pub stage: ApplyOrder,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ApplyOrder {
    /// Namespaces and CRDs.
    Ground,
    Plain,
    /// After the chart, which may bring their kinds.
    Late,
}

fn in_the_way(identity: &Identity, found: &DynamicObject) -> anyhow::Error {
    let other = found.annotations().get(OWNER).map(|other| format!("belongs to the add-on {other}"));
    anyhow!("the cluster has {identity} already, which {}\n{TAKE_OVER}", other.unwrap_or("is not Slipway's".into()))
}

pub async fn survey_chart(
    objects: &mut Objects<'_>,
    connection: &Connection,
    release: &Release<'_>,
    chart: Fetched<'_>,
) -> Result<()> {
    let name = release.name;
    ensure!(
        !release.is_foreign(objects.client).await?,
        "the cluster has a Helm release {name} that is not Slipway's\n{TAKE_OVER}"
    );
    // A chart that reads the cluster may not render without it. Helm itself then refuses what is in the way.
    let version = soon(connection.client.apiserver_version()).await?.git_version;
    let rendered = helm::render(release.name, release.namespace, chart, &version).await.unwrap_or_default();
    for object in rendered.iter().filter(|object| object["metadata"]["annotations"]["helm.sh/hook"].is_null()) {
        let identity = sources::place(object, release.namespace)?;
        if let Some(found) = objects.get(&identity).await?.filter(|found| !objects.is_own(found)) {
            return Err(in_the_way(&identity, &found));
        }
    }
    Ok(())
}

pub async fn survey(
    objects: &mut Objects<'_>,
    recipe: &Recipe,
    mut wanted: Vec<Value>,
    take_over: bool,
) -> Result<Vec<Item>> {
    let home = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": recipe.namespace}});
    if !wanted
        .iter()
        .any(|object| object["kind"] == home["kind"] && object["metadata"]["name"] == home["metadata"]["name"])
    {
        wanted.insert(0, home.clone());
    }
    let defined: Vec<_> =
        wanted.iter().filter(|object| object["kind"] == CRD).map(|crd| crd["spec"]["names"]["kind"].clone()).collect();
    let mut items: Vec<Item> = Vec::new();
    for mut object in wanted {
        let mut identity = sources::place(&object, &recipe.namespace)?;
        let api = objects.api(&identity).await?;
        let may_come = recipe.chart.is_some() || defined.contains(&object["kind"]);
        ensure!(
            api.is_some() || may_come,
            "{identity} is of a kind that the cluster does not have in {}",
            identity.api_version
        );
        // So that it is the same object if the add-on's namespace changes.
        if api.as_ref().is_some_and(|api| api.namespace().is_none()) {
            identity.namespace.clear();
        }
        ensure!(!items.iter().any(|earlier| earlier.identity.is(&identity)), "it has {identity} twice");

        let is_namespace = identity.api_version == "v1" && identity.kind == "Namespace";
        let foreign = objects.get(&identity).await?.filter(|found| !objects.is_own(found));
        if foreign.is_some() && object == home {
            continue;
        }
        let mut annotations = object["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
        let is_own = annotations.remove(SHARED).is_none() && !(is_namespace && foreign.is_some());
        if let Some(found) = foreign
            && is_own
            && !take_over
        {
            return Err(in_the_way(&identity, &found));
        }
        annotations.extend(is_own.then(|| (OWNER.into(), json!(objects.addon))));
        if let Some(metadata) = object["metadata"].as_object_mut() {
            metadata.remove("annotations");
            metadata.extend((!annotations.is_empty()).then(|| ("annotations".into(), annotations.into())));
        }
        let stage = match () {
            () if is_namespace || identity.kind == CRD => ApplyOrder::Ground,
            // A webhook would be asked about the rest before its server runs.
            () if api.is_none() || is_custom(&identity) || identity.kind.ends_with("WebhookConfiguration") => {
                ApplyOrder::Late
            }
            () => ApplyOrder::Plain,
        };
        items.push(Item { identity, object, is_own, stage });
    }
    Ok(items)
}
