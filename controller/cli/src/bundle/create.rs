//! Gathers what a manifest's cluster needs, on a machine that can reach it.

use std::{
    collections::BTreeMap,
    fs::{self, File, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use slipway_addons::{Facts, Fetcher, orders};
use slipway_download::{Download, Trust};
use slipway_installation::blobs::BlobStore;
use slipway_messages::{
    command::{Architecture, Checksum, Component},
    values::Sha256,
};
use slipway_model::{
    bundle::{Bundle, FORMAT},
    manifest::{ImageName, Manifest, Spec},
};

use super::{archive, images};

pub struct Recipe<'a> {
    pub manifest: &'a Manifest,
    pub architecture: Architecture,
    /// Beside those that kubeadm needs.
    pub images: Vec<ImageName>,
    /// A directory of .deb files.
    pub packages: Option<PathBuf>,
}

/// The file appears only when it is whole.
pub async fn create(recipe: Recipe<'_>, path: &Path, tell: impl Fn(&str)) -> Result<Bundle> {
    let (spec, architecture) = (&recipe.manifest.spec, recipe.architecture);
    let directory = std::path::absolute(path)?.with_file_name("");
    let scratch =
        tempfile::tempdir_in(&directory).with_context(|| format!("cannot write in {}", directory.display()))?;
    let blobs = BlobStore(scratch.path().into());
    let mut bundle = Bundle {
        format: FORMAT,
        kubernetes_version: spec.kubernetes_version.clone(),
        architecture,
        components: BTreeMap::new(),
        versions: Component::RUNTIME.map(|one| (one, spec.install.version(one, &spec.kubernetes_version))).into(),
        packages: BTreeMap::new(),
        downloads: BTreeMap::new(),
        images: Vec::new(),
        blobs: Default::default(),
    };
    if let Some(directory) = &recipe.packages {
        bundle.packages = packages(directory, &blobs)
            .await
            .with_context(|| format!("cannot take packages from {}", directory.display()))?;
    }
    for component in Component::ALL {
        tell(component.as_str());
        bundle.components.insert(component, download(spec, component, architecture, &blobs).await?);
    }
    let own: Architecture = std::env::consts::ARCH.parse().map_err(anyhow::Error::msg)?;
    let kubeadm = if own == architecture {
        bundle.components[&Component::Kubeadm].clone()
    } else {
        download(spec, Component::Kubeadm, own, &blobs).await?
    };

    let mut names = kubeadms_images(&blobs.path(&kubeadm), spec)?;
    if let Some(tag) = spec.etcdutl_tag() {
        let etcd =
            names.iter().find_map(|name| name.as_str().rsplit_once("/etcd:")).context("kubeadm names no etcd")?;
        names.push(format!("{}/etcd:{tag}", etcd.0).parse().map_err(anyhow::Error::msg)?);
    }
    names.extend(recipe.images.into_iter().chain(spec.containerd.sandbox_image.clone()));
    names.extend(gather_addons(recipe.manifest, &blobs, &mut bundle, &tell).await?);
    for name in names.iter().collect::<std::collections::BTreeSet<_>>() {
        tell(name.as_str());
        images::pull(name, spec, &blobs, &mut bundle).await.with_context(|| format!("cannot pull {name}"))?;
    }

    let mut file = tempfile::NamedTempFile::new_in(scratch.path())?;
    archive::pack(&bundle, &blobs, file.as_file_mut())?;
    file.as_file().sync_all()?;
    file.persist(path).with_context(|| format!("cannot write {}", path.display()))?;
    Ok(bundle)
}

/// Adds their manifests and charts, and gives their images.
async fn gather_addons(
    Manifest { metadata, spec, .. }: &Manifest,
    blobs: &BlobStore,
    bundle: &mut Bundle,
    tell: impl Fn(&str),
) -> Result<Vec<ImageName>> {
    let trusted_cas = spec.trusted_cas.iter().flatten().map(|ca| ca.text()).collect();
    let mut fetcher = Fetcher { blobs: blobs.clone(), trusted_cas, known: BTreeMap::new(), used: BTreeMap::new() };
    let mut images = Vec::new();
    for (name, own) in
        orders::from_scratch(&spec.all_addons()).ok().context("the manifest's add-ons are not valid")?.all
    {
        tell(&format!("the add-on {name}"));
        let recipe = slipway_addons::render(&own.spec, &Facts::of_manifest(&metadata.name, spec))?;
        let found = fetcher.gather(&name, &recipe, &own.spec.chart_values, &spec.kubernetes_version).await;
        images.extend(found.with_context(|| format!("cannot fetch the add-on {name}"))?);
    }
    bundle.downloads = fetcher.used;
    images.iter().map(|image| image.parse().map_err(anyhow::Error::msg)).collect()
}

async fn packages(directory: &Path, blobs: &BlobStore) -> Result<BTreeMap<String, Sha256>> {
    let mut packages = BTreeMap::new();
    for entry in fs::read_dir(directory)? {
        let (path, name) = entry.map(|entry| (entry.path(), entry.file_name().to_string_lossy().into_owned()))?;
        if name.ends_with(".deb") {
            packages.insert(
                name,
                blobs.add(None, async |file| Ok(std::io::copy(&mut File::open(path)?, file).map(drop)?)).await?,
            );
        }
    }
    ensure!(!packages.is_empty(), "it holds no .deb file");
    Ok(packages)
}

async fn download(spec: &Spec, component: Component, architecture: Architecture, blobs: &BlobStore) -> Result<Sha256> {
    let artifact = spec.install.upstream(component, &spec.kubernetes_version, architecture);
    let trust = Trust::SystemAnd(spec.trusted_cas.iter().flatten().map(|ca| ca.text().into()).collect());
    let request = |url: &str, max_bytes| Download {
        trust: trust.clone(),
        max_bytes,
        total_timeout: Duration::from_secs(1800),
        ..Download::new(url)
    };
    let expected = match &artifact.checksum {
        Checksum::Sha256(sum) => sum.clone(),
        Checksum::PublishedAt(url) => {
            let published = request(url.as_str(), 1 << 20).to_vec()?;
            artifact
                .sum_in(&String::from_utf8_lossy(&published))
                .with_context(|| format!("{url} holds no checksum for it"))?
        }
    };
    let added = blobs.add(Some(&expected), async |file| request(artifact.url.as_str(), 1 << 30).to_file(file)).await;
    added.with_context(|| format!("cannot fetch {}", component.as_str()))
}

/// Only kubeadm knows which versions of etcd, CoreDNS and the sandbox go with it.
fn kubeadms_images(kubeadm: &Path, spec: &Spec) -> Result<Vec<ImageName>> {
    let given = &spec.kubeadm.cluster_configuration;
    let etcd = json!({"imageRepository": given.etcd.local.image_repository, "imageTag": given.etcd.local.image_tag});
    let config = json!({
        "apiVersion": "kubeadm.k8s.io/v1beta4",
        "kind": "ClusterConfiguration",
        "kubernetesVersion": spec.kubernetes_version,
        "imageRepository": given.image_repository,
        "etcd": {"local": etcd},
        "dns": given.dns,
        "proxy": given.proxy,
    });
    let config_file = kubeadm.with_extension("json");
    fs::write(&config_file, config.to_string())?;
    fs::set_permissions(kubeadm, Permissions::from_mode(0o700))?;
    let output = Command::new(kubeadm)
        .args(["config", "images", "list", "--config"])
        .arg(config_file)
        .output()
        .context("cannot run kubeadm")?;
    ensure!(
        output.status.success(),
        "kubeadm cannot list its images: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    String::from_utf8(output.stdout)?.lines().map(|line| line.parse().map_err(anyhow::Error::msg)).collect()
}
