//! Charts, through the `helm` program. Values and credentials reach it in private files, never as arguments.

use std::{io::ErrorKind, os::unix::fs::PermissionsExt, path::Path, process::Stdio, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client, ResourceExt, api::ListParams, core::PartialObjectMeta};
use serde_json::{Value, json};
use slipway_messages::values::{Name, digest, last_lines};
use tempfile::TempDir;

use super::{definition::Chart, sources, target::Connection};
use crate::{kubernetes::soon, manifest::Settings, store::addons::Identity};

/// The label of a release that says what Slipway made it from.
const DIGEST: &str = "slipway.dev/digest";
const PATIENCE: Duration = Duration::from_secs(15 * 60);

/// A home of its own, so that nobody's repositories, plugins or kubeconfig count.
struct Helm(TempDir);

impl Helm {
    fn new() -> Result<Self> {
        Ok(Self(tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o700)).tempdir()?))
    }

    fn connected(connection: &Connection) -> Result<Self> {
        let helm = Self::new()?;
        helm.write("kubeconfig", connection.kubeconfig.expose())?;
        Ok(helm)
    }

    fn write(&self, name: &str, text: &str) -> Result<()> {
        Ok(std::fs::write(self.0.path().join(name), text)?)
    }

    /// The arguments that name them.
    fn put(&self, Fetched { file, values }: Fetched) -> Result<[&'static str; 3]> {
        std::fs::copy(file, self.0.path().join("chart.tgz"))?;
        self.write("own.json", &json!(values[0]).to_string())?;
        self.write("given.json", &json!(values[1]).to_string())?;
        Ok(["./chart.tgz", "--values=own.json", "--values=given.json"])
    }

    async fn run(&self, words: &[&str]) -> Result<String> {
        let (home, mut command) = (self.0.path(), tokio::process::Command::new("helm"));
        // Clusters are reached directly, whatever proxy there is for the internet.
        let is_passed = |name: &str| {
            ["PATH", "SSL_CERT_FILE"].contains(&name) || (words[0] == "pull" && name.to_uppercase().ends_with("_PROXY"))
        };
        command.env_clear().envs(std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_passed)));
        command.env("HOME", home).env("KUBECONFIG", home.join("kubeconfig")).env("SSL_CERT_DIR", home.join("cas"));
        let running = command.args(words).current_dir(home).stdin(Stdio::null()).kill_on_drop(true).output();
        let output = match tokio::time::timeout(PATIENCE, running).await.context("helm did not end in 15 minutes")? {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                bail!("a chart needs helm 3.17 or later on this machine's PATH")
            }
            other => other.context("cannot run helm")?,
        };
        let said = last_lines(&String::from_utf8_lossy(&output.stderr), 8);
        ensure!(output.status.success(), "helm {} failed\n  {}", words[0], said.join("\n  "));
        Ok(String::from_utf8(output.stdout)?)
    }
}

pub async fn pull(Chart { repository, name, version, .. }: &Chart, trusted_cas: &[String]) -> Result<Vec<u8>> {
    let helm = Helm::new()?;
    let [cas, pulled] = ["cas", "pulled"].map(|name| helm.0.path().join(name));
    [&cas, &pulled].into_iter().try_for_each(std::fs::create_dir)?;
    helm.write("cas/trusted.pem", &trusted_cas.join("\n"))?;
    let (whole, version) = (format!("{repository}/{name}"), format!("--version={version}"));
    let source: &[&str] =
        if whole.starts_with("oci:") { &[&whole] } else { &[name.as_str(), "--repo", repository.as_str()] };
    helm.run(&[&["pull", &version, "--destination=pulled"], source].concat()).await?;
    Ok(std::fs::read(std::fs::read_dir(pulled)?.next().context("helm has pulled nothing")??.path())?)
}

#[derive(Clone, Copy)]
pub struct Fetched<'a> {
    /// Named by its sum.
    pub file: &'a Path,
    /// The add-on's, and the user's over them.
    pub values: [&'a Settings; 2],
}

impl Fetched<'_> {
    fn digest(&self) -> String {
        digest(&(self.file.file_name().and_then(|sum| sum.to_str()), self.values))[..32].into()
    }
}

pub struct Release<'a> {
    pub name: &'a Name,
    pub namespace: &'a Name,
}

impl Release<'_> {
    fn words<'a>(&'a self, verb: &[&'a str]) -> Vec<&'a str> {
        [verb, &[self.name.as_str(), "--namespace", self.namespace.as_str()]].concat()
    }

    /// With no cluster.
    pub async fn render(&self, chart: Fetched<'_>, kubernetes: &str) -> Result<Vec<Value>> {
        let (helm, version) = (Helm::new()?, format!("--kube-version={kubernetes}"));
        sources::parse(&helm.run(&[&self.words(&["template", &version]), &helm.put(chart)?[..]].concat()).await?)
    }

    fn secrets(&self, client: &Client) -> (Api<Secret>, ListParams) {
        let own = ListParams::default().labels(&format!("owner=helm,name={}", self.name));
        (Api::namespaced(client.clone(), self.namespace.as_str()), own)
    }

    /// Helm's record of its last revision.
    async fn last(&self, client: &Client) -> Result<Option<PartialObjectMeta<Secret>>> {
        let (secrets, own) = self.secrets(client);
        let revisions = soon(secrets.list_metadata(&own)).await?.into_iter();
        Ok(revisions.max_by_key(|own| own.labels().get("version").and_then(|number| number.parse::<u32>().ok())))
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
        let (helm, label) = (Helm::connected(connection)?, format!("--labels={DIGEST}={}", chart.digest()));
        let mut words =
            [&self.words(&["upgrade", "--install", "--reset-values", &label]), &helm.put(chart)?[..]].concat();
        words.extend(take_over.then_some("--take-ownership"));
        helm.run(&words).await.map(drop)
    }

    /// None if there is no such release of Slipway's.
    pub async fn objects(&self, connection: &Connection) -> Result<Option<Vec<Identity>>> {
        if !self.last(&connection.client).await?.is_some_and(|last| last.labels().contains_key(DIGEST)) {
            return Ok(None);
        }
        let objects = sources::parse(&Helm::connected(connection)?.run(&self.words(&["get", "manifest"])).await?)?;
        objects.iter().map(|object| sources::place(object, self.namespace)).collect::<Result<_>>().map(Some)
    }

    /// Deletes every object of it, and runs its hooks.
    pub async fn uninstall(&self, connection: &Connection) -> Result<()> {
        Helm::connected(connection)?.run(&self.words(&["uninstall"])).await.map(drop)
    }

    /// Deletes only Helm's records of it.
    pub async fn forget(&self, client: &Client) -> Result<()> {
        let (secrets, own) = self.secrets(client);
        soon(secrets.delete_collection(&Default::default(), &own)).await.map(drop)
    }
}
