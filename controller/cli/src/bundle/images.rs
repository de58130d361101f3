//! Pulls an image into a bundle, byte for byte, so that its digest stays what it was.

use std::{io::Write, time::Duration};

use anyhow::{Context, Result, anyhow};
use oci_client::{
    Client, Reference,
    client::{Certificate, CertificateEncoding, ClientConfig, ClientProtocol},
    manifest::{self, OciManifest},
    secrets::RegistryAuth,
};
use slipway_installation::blobs::BlobStore;
use slipway_messages::{command::Login, values::Sha256};
use slipway_model::{
    bundle::{Bundle, Image},
    manifest::{ImageName, Spec},
    pki,
};

const MEDIA_TYPES: [&str; 4] = [
    manifest::OCI_IMAGE_INDEX_MEDIA_TYPE,
    manifest::IMAGE_MANIFEST_LIST_MEDIA_TYPE,
    manifest::OCI_IMAGE_MEDIA_TYPE,
    manifest::IMAGE_MANIFEST_MEDIA_TYPE,
];

/// One place that may have the image.
struct Place<'a> {
    client: Client,
    auth: RegistryAuth,
    reference: Reference,
    blobs: &'a BlobStore,
}

/// From the manifest's mirrors first, as a node would.
pub async fn pull(name: &ImageName, spec: &Spec, blobs: &BlobStore, bundle: &mut Bundle) -> Result<()> {
    let reference: Reference = name.as_str().parse()?;
    let settings = spec.containerd.registries.iter().find(|registry| registry.host.as_str() == reference.registry());
    let settings = settings.map(|registry| registry.lower()).unwrap_or_default();
    let mirrors = settings.mirrors.iter().map(|mirror| {
        let (scheme, host, path) = mirror.url.parts();
        let project = path.strip_prefix("v2/").map(|project| format!("{project}/")).unwrap_or_default();
        let mut there = Reference::with_tag(
            reference.registry().into(),
            format!("{project}{}", reference.repository()),
            reference.tag().unwrap_or("latest").into(),
        );
        there = reference.digest().map_or(there.clone(), |digest| there.clone_with_digest(digest.into()));
        there.set_mirror_registry(host.into());
        (there, scheme == "http", &mirror.ca, &mirror.login)
    });

    let mut failures = Vec::new();
    for (there, is_plain, ca, login) in mirrors.chain([(reference.clone(), false, &settings.ca, &settings.login)]) {
        let cas = spec.trusted_cas.iter().flatten().map(|ca| ca.text()).chain(ca.clone());
        let place = Place::new(there, is_plain, cas, login.as_ref(), blobs)?;
        match place.pull(bundle).await {
            Ok(digest) => {
                let registry = reference.registry().parse().map_err(anyhow::Error::msg)?;
                let tag = reference.tag().map(Into::into);
                bundle.images.push(Image { registry, repository: reference.repository().into(), tag, digest });
                return Ok(());
            }
            Err(error) => failures.push(format!("\n  {}: {error:#}", place.reference.resolve_registry())),
        }
    }
    Err(anyhow!("no place has it:{}", failures.concat()))
}

fn sum_of(digest: &str) -> Result<Sha256> {
    digest.strip_prefix("sha256:").and_then(|sum| sum.parse().ok()).context("a digest is not a SHA-256")
}

impl<'a> Place<'a> {
    fn new(
        reference: Reference,
        is_plain: bool,
        cas: impl Iterator<Item = String>,
        login: Option<&Login>,
        blobs: &'a BlobStore,
    ) -> Result<Self> {
        let cas = cas.flat_map(|text| pki::certificates_in(&text).unwrap_or_default());
        let config = ClientConfig {
            protocol: if is_plain { ClientProtocol::Http } else { ClientProtocol::Https },
            extra_root_certificates: cas
                .map(|pem| Certificate { encoding: CertificateEncoding::Pem, data: pem.into() })
                .collect(),
            connect_timeout: Some(Duration::from_secs(15)),
            read_timeout: Some(Duration::from_secs(60)),
            ..Default::default()
        };
        let auth = login.map_or(RegistryAuth::Anonymous, |login| {
            RegistryAuth::Basic(login.username.clone(), login.password.expose().into())
        });
        Ok(Self { client: config.try_into()?, auth, reference, blobs })
    }

    async fn pull(&self, bundle: &mut Bundle) -> Result<Sha256> {
        let (top, mut manifest) = self.manifest(&self.reference, bundle).await?;
        if let OciManifest::ImageIndex(index) = &manifest {
            let wanted = format!("linux/{}", bundle.architecture.as_str());
            let mut entries = index.manifests.iter();
            let entry = entries.find(|entry| {
                entry
                    .platform
                    .as_ref()
                    .is_some_and(|offered| format!("{}/{}", offered.os, offered.architecture) == wanted)
            });
            let digest = entry.with_context(|| format!("it is not built for {wanted}"))?.digest.clone();
            manifest = self.manifest(&self.reference.clone_with_digest(digest), bundle).await?.1;
        }
        let OciManifest::Image(image) = manifest else { return Err(anyhow!("its index holds another index")) };
        for blob in image.layers.iter().chain([&image.config]) {
            let sum = sum_of(&blob.digest)?;
            if !bundle.blobs.contains(&sum) {
                let fill = async |file: &mut std::fs::File| {
                    let mut file = tokio::fs::File::from_std(file.try_clone()?);
                    self.client.pull_blob(&self.reference, blob.digest.as_str(), &mut file).await?;
                    Ok(file.sync_all().await?)
                };
                bundle.blobs.insert(self.blobs.add(Some(&sum), fill).await?);
            }
        }
        Ok(top)
    }

    async fn manifest(&self, reference: &Reference, bundle: &mut Bundle) -> Result<(Sha256, OciManifest)> {
        let (bytes, _) = self.client.pull_manifest_raw(reference, &self.auth, &MEDIA_TYPES).await?;
        let expected = reference.digest().map(sum_of).transpose()?;
        let sum = self.blobs.add(expected.as_ref(), async |file| Ok(file.write_all(&bytes)?)).await?;
        bundle.blobs.insert(sum.clone());
        Ok((sum, serde_json::from_slice(&bytes).context("its manifest cannot be read")?))
    }
}
