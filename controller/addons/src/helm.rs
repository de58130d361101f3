//! The `helm` program. Values and credentials reach it in private files, never as arguments.

use std::{io::ErrorKind, os::unix::fs::PermissionsExt, path::Path, process::Stdio, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use slipway_messages::values::{Name, Secret, digest, last_lines};
use slipway_model::{addons::Chart, manifest::Settings};
use tempfile::TempDir;
use tracing::debug;

use crate::sources;

const PATIENCE: Duration = Duration::from_secs(15 * 60);

/// A home of its own, so that nobody's repositories, plugins or kubeconfig count.
pub struct Helm(TempDir);

impl Helm {
    fn new() -> Result<Self> {
        Ok(Self(tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o700)).tempdir()?))
    }

    pub fn connected(kubeconfig: &Secret) -> Result<Self> {
        let helm = Self::new()?;
        helm.write("kubeconfig", kubeconfig.expose())?;
        Ok(helm)
    }

    fn write(&self, name: &str, text: &str) -> Result<()> {
        Ok(std::fs::write(self.0.path().join(name), text)?)
    }

    /// The arguments that name them.
    pub fn put(&self, Fetched { file, values }: Fetched) -> Result<[&'static str; 3]> {
        std::fs::copy(file, self.0.path().join("chart.tgz"))?;
        self.write("own.json", &json!(values[0]).to_string())?;
        self.write("given.json", &json!(values[1]).to_string())?;
        Ok(["./chart.tgz", "--values=own.json", "--values=given.json"])
    }

    pub async fn run(&self, words: &[&str]) -> Result<String> {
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
        debug!("ran helm {}: {}", words[0], output.status);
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
    pub fn digest(&self) -> String {
        digest(&(self.file.file_name().and_then(|sum| sum.to_str()), self.values))[..32].into()
    }
}

/// The objects of a release, with no cluster.
pub async fn render(name: &Name, namespace: &Name, chart: Fetched<'_>, kubernetes: &str) -> Result<Vec<Value>> {
    let (helm, version) = (Helm::new()?, format!("--kube-version={kubernetes}"));
    let words = ["template", &version, name.as_str(), "--namespace", namespace.as_str()];
    sources::parse(&helm.run(&[&words[..], &helm.put(chart)?[..]].concat()).await?)
}
