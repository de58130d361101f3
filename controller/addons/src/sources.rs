//! Turns a recipe's sources into objects. Each download is kept under its sum, and so is made once.

use std::{collections::BTreeMap, io::Write, path::PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use slipway_download::{Download, Trust};
use slipway_installation::blobs::BlobStore;
use slipway_messages::values::{Name, Sha256, Version};
use slipway_model::{
    addons::{Chart, Recipe},
    manifest::Settings,
    records::addons::Identity,
};

use crate::{helm, template};

const MAX_MANIFEST: u64 = 16 << 20;
/// For the sum of the sizes that objects have after each `copy` of a JSON patch.
const MAX_COPIED: usize = 16 << 20;
pub const MAX_OBJECTS: usize = 1000;

/// As `kubectl` reads it: YAML 1.1, with the items of a List in its place.
pub fn documents(text: &str) -> Result<Vec<Value>> {
    let options = serde_saphyr::options! {
        legacy_octal_numbers: true,
        with_snippet: false,
        budget: serde_saphyr::budget! { max_nodes: 1_000_000, max_events: 4_000_000 },
    };
    let documents: Vec<Value> = serde_saphyr::from_multiple_with_options(text.trim_start_matches('\u{feff}'), options)?;
    let mut objects = Vec::new();
    for mut document in documents.into_iter().filter(|document| !document.is_null()) {
        match document.get_mut("items").map(Value::take) {
            Some(Value::Array(items)) if document["kind"].as_str().is_some_and(|kind| kind.ends_with("List")) => {
                objects.extend(items)
            }
            Some(items) => {
                document["items"] = items;
                objects.push(document);
            }
            None => objects.push(document),
        }
    }
    Ok(objects)
}

/// The same, and each must say what it is.
pub fn parse(text: &str) -> Result<Vec<Value>> {
    let objects = documents(text)?;
    for (object, number) in objects.iter().zip(1..) {
        identify(object).with_context(|| format!("object {number}"))?;
    }
    Ok(objects)
}

/// Its namespace is empty if it names none.
pub fn identify(object: &Value) -> Result<Identity> {
    // Each goes into the path of a request.
    let text = |field: &str, slashes: usize| {
        let found = object.pointer(&format!("/{}", field.replace('.', "/"))).and_then(Value::as_str);
        let is_fit = |text: &&str| {
            let is_plain = text.bytes().all(|b| b.is_ascii_alphanumeric() || b".-_:/@".contains(&b));
            is_plain
                && text.matches('/').count() <= slashes
                && text.split('/').all(|part| !["", ".", ".."].contains(&part))
        };
        found.filter(is_fit).map(String::from).with_context(|| format!("its {field} is missing, or is not a name"))
    };
    let has_namespace = object["metadata"]["namespace"].as_str().is_some_and(|name| !name.is_empty());
    Ok(Identity {
        api_version: text("apiVersion", 1)?,
        kind: text("kind", 0)?,
        namespace: if has_namespace { text("metadata.namespace", 0)? } else { String::new() },
        name: text("metadata.name", 0)?,
    })
}

/// The same, with the add-on's namespace for one that names none.
pub fn place(object: &Value, namespace: &Name) -> Result<Identity> {
    let identity = identify(object)?;
    Ok(if identity.namespace.is_empty() { Identity { namespace: namespace.to_string(), ..identity } } else { identity })
}

pub struct Fetcher {
    pub blobs: BlobStore,
    /// In PEM.
    pub trusted_cas: Vec<String>,
    /// The sums of earlier downloads, by address.
    pub known: BTreeMap<String, Sha256>,
    /// Those of what was asked for since.
    pub used: BTreeMap<String, Sha256>,
}

impl Fetcher {
    async fn fetch(
        &mut self,
        address: String,
        sum: Option<&Sha256>,
        get: impl Future<Output = Result<Vec<u8>>>,
    ) -> Result<PathBuf> {
        let sum = match sum.or(self.known.get(&address)) {
            Some(sum) if self.blobs.path(sum).exists() => sum.clone(),
            expected => {
                let bytes = get.await?;
                let added = self.blobs.add(expected, async move |file| Ok(file.write_all(&bytes)?)).await;
                added.with_context(|| format!("what was downloaded is not what is pinned, at {address}"))?
            }
        };
        let path = self.blobs.path(&sum);
        self.used.insert(address, sum);
        Ok(path)
    }

    /// Those of its manifests, patched, and then its own.
    pub async fn objects(&mut self, recipe: &Recipe) -> Result<Vec<Value>> {
        let mut objects = Vec::new();
        for manifest in &recipe.manifests {
            let Some(url) = &manifest.url else {
                objects.extend(parse(manifest.content.as_deref().unwrap_or_default())?);
                continue;
            };
            let trust = Trust::SystemAnd(self.trusted_cas.iter().map(|ca| ca.clone().into()).collect());
            let download = Download { trust, max_bytes: MAX_MANIFEST, ..Download::new(url.as_str()) };
            let get = async { tokio::task::spawn_blocking(move || download.to_vec()).await? };
            let file = self.fetch(url.to_string(), manifest.sha256.as_ref(), get).await?;
            let parsed = tokio::task::spawn_blocking(move || parse(&std::fs::read_to_string(file)?)).await?;
            objects.extend(parsed.with_context(|| format!("cannot read {url}"))?);
        }
        let mut copied = 0;
        for patch in recipe.patches.iter().filter(|patch| template::is_true(&patch.when)) {
            let what = format!("{} {}", patch.kind, patch.name);
            let object = objects
                .iter_mut()
                .find(|object| object["kind"] == *patch.kind && object["metadata"]["name"] == *patch.name);
            let object = object.with_context(|| format!("the manifests have no {what} to patch"))?;
            patch.merge.iter().for_each(|merge| json_patch::merge(object, merge));
            let operations: json_patch::Patch = serde_json::from_value(json!(patch.operations))
                .ok()
                .with_context(|| format!("the operations for {what} are not a JSON patch"))?;
            for (index, operation) in operations.iter().enumerate() {
                let applied = json_patch::patch(object, std::slice::from_ref(operation));
                applied.map_err(|error| {
                    anyhow!("cannot patch {what}: operation {index}, at {}: {}", error.path, error.kind)
                })?;
                // Each copy can double it.
                if matches!(operation, json_patch::PatchOperation::Copy(_)) {
                    copied += object.to_string().len();
                    ensure!(copied <= MAX_COPIED, "cannot patch {what}: the copies pass the limit of 16 MiB");
                }
            }
        }
        objects.extend(recipe.objects.iter().cloned());
        ensure!(objects.len() <= MAX_OBJECTS, "it has more than the limit of {MAX_OBJECTS} objects");
        objects.iter_mut().for_each(fold_string_data);
        Ok(objects)
    }

    pub async fn chart(&mut self, chart: &Chart) -> Result<PathBuf> {
        let (address, cas) =
            (format!("{}/{}:{}", chart.repository, chart.name, chart.version), self.trusted_cas.clone());
        self.fetch(address, chart.sha256.as_ref(), helm::pull(chart, &cas)).await
    }

    /// Fetches its sources, and names the images that it needs.
    pub async fn gather(
        &mut self,
        name: &Name,
        recipe: &Recipe,
        chart_values: &Settings,
        kubernetes: &Version,
    ) -> Result<Vec<String>> {
        let mut objects = self.objects(recipe).await?;
        if let Some(chart) = &recipe.chart {
            let chart = helm::Fetched { file: &self.chart(chart).await?, values: [&chart.values, chart_values] };
            objects.extend(helm::render(name, &recipe.namespace, chart, kubernetes.as_str()).await?);
        }
        let mut images: Vec<String> = recipe.images.iter().map(ToString::to_string).collect();
        objects.iter().for_each(|object| find_images(object, &mut images));
        let trials = recipe.checks.iter().chain(&recipe.present_if).map(|check| json!(check));
        images.extend(trials.filter_map(|check| check["pod"]["image"].as_str().map(Into::into)));
        Ok(images)
    }
}

fn find_images(value: &Value, images: &mut Vec<String>) {
    for (key, value) in value.as_object().into_iter().flatten() {
        match (key.as_str(), value) {
            ("containers" | "initContainers", Value::Array(containers)) => {
                images.extend(containers.iter().filter_map(|container| container["image"].as_str().map(Into::into)))
            }
            _ => find_images(value, images),
        }
    }
}

/// The API server cannot tell who owns a key that came as `stringData`.
fn fold_string_data(object: &mut Value) {
    let is_secret = object["apiVersion"] == "v1" && object["kind"] == "Secret";
    if !is_secret {
        return;
    }
    let Some(fields) = object.as_object_mut() else { return };
    let Some(Value::Object(texts)) = fields.remove("stringData") else { return };
    let mut data = fields.get("data").and_then(Value::as_object).cloned().unwrap_or_default();
    for (key, text) in texts {
        data.insert(key, BASE64_STANDARD.encode(text.as_str().map_or(text.to_string(), Into::into)).into());
    }
    fields.insert("data".into(), data.into());
}
