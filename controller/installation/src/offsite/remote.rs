//! A bucket or a directory, behind one set of calls that each end in time.

use std::{
    fs::File,
    io::{Seek, Write},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use futures::{StreamExt, TryStreamExt};
use object_store::{
    Certificate, ClientOptions, ObjectStore, ObjectStoreExt, RetryConfig, aws::AmazonS3Builder, buffered::BufWriter,
    local::LocalFileSystem, path::Path, prefix::PrefixStore,
};
use slipway_model::records::{Bucket, Place};
use tokio::task::spawn_blocking;
use tokio_util::io::SyncIoBridge;

/// For a request that moves no large file.
const PATIENCE: Duration = Duration::from_secs(20);
/// The least that S3 takes. It allows 10,000 parts.
const PART: usize = 5 << 20;
/// In bytes a second. A transfer that is slower counts as hung.
const SLOWEST: u64 = 50_000;
const MAX_LISTED: usize = 100_000;
const MAX_SMALL: u64 = 64 << 10;

pub struct Remote(Arc<dyn ObjectStore>);

async fn within<T>(patience: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(patience, work)
        .await
        .map_err(|_| anyhow!("it did not finish within {} s", patience.as_secs()))?
}

/// Not the server's own answer, which may quote the request's credentials, nor a time that differs at each try.
fn explain(error: &(dyn std::error::Error + 'static)) -> anyhow::Error {
    let causes = Vec::from_iter(std::iter::successors(Some(error), |error| error.source()));
    let text = causes.last().map(ToString::to_string).unwrap_or_default();
    let Some((_, answer)) = text.split_once("status code: ") else { return anyhow!("{text:.300}") };
    let code = answer
        .split_once("<Code>")
        .and_then(|(_, rest)| rest.split_once('<'))
        .map(|(code, _)| format!(" ({code:.60})"));
    anyhow!("the server answered {}{}", answer.split(':').next().unwrap_or_default(), code.unwrap_or_default())
}

fn open_bucket(bucket: &Bucket) -> object_store::Result<Arc<dyn ObjectStore>> {
    let mut options = ClientOptions::new().with_allow_http(true).with_timeout_disabled();
    // It also covers the wait for the answer to a part, of which two are under way.
    options = options.with_read_timeout(Duration::from_secs(2 * PART as u64 / SLOWEST));
    for certificate in Certificate::from_pem_bundle(bucket.ca.as_deref().unwrap_or_default().as_bytes())? {
        options = options.with_root_certificate(certificate);
    }
    // With keys given, it asks no metadata service for any.
    let mut builder = AmazonS3Builder::new()
        .with_access_key_id(bucket.access_key_id.expose())
        .with_secret_access_key(bucket.secret_access_key.expose())
        .with_bucket_name(&bucket.name)
        .with_region(&bucket.region)
        .with_client_options(options)
        .with_disable_bulk_delete(true)
        .with_retry(RetryConfig { max_retries: 3, ..RetryConfig::default() });
    if let Some(endpoint) = &bucket.endpoint {
        builder = builder.with_endpoint(endpoint.as_str());
    }
    Ok(Arc::new(PrefixStore::new(builder.build()?, bucket.prefix.as_str())))
}

impl Remote {
    pub async fn open(place: &Place) -> Result<Self> {
        place.check().map_err(anyhow::Error::msg)?;
        let place = place.clone();
        let opening = spawn_blocking(move || match &place {
            Place::S3(bucket) => open_bucket(bucket),
            Place::Directory(path) => Ok(Arc::new(LocalFileSystem::new_with_prefix(path)?.with_fsync(true)) as _),
        });
        within(PATIENCE, async { opening.await?.map(Self).map_err(|error| explain(&error)) }).await
    }

    /// The names in a folder, in order.
    pub async fn list(&self, folder: &str) -> Result<Vec<String>> {
        let listing = self.0.list(Some(&folder.into())).take(MAX_LISTED + 1).map_ok(|found| found.location.to_string());
        let listed = within(3 * PATIENCE, listing.map_err(|error| explain(&error)).try_collect::<Vec<_>>()).await;
        let mut names = listed.with_context(|| format!("cannot list {folder}/"))?;
        ensure!(names.len() <= MAX_LISTED, "{folder}/ has more than {MAX_LISTED} objects");
        names.sort();
        Ok(names)
    }

    pub async fn put_small(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        let putting = async { self.0.put(&name.into(), bytes.into()).await.map(drop).map_err(|error| explain(&error)) };
        within(PATIENCE, putting).await.with_context(|| format!("cannot write {name}"))
    }

    /// None if there is no such object.
    pub async fn get_small(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let mut bytes = Vec::new();
        Ok(self.get(name, MAX_SMALL, &mut bytes).await?.then_some(bytes))
    }

    /// Into a file in `directory` that has no name.
    pub async fn get_file(&self, name: &str, directory: &std::path::Path) -> Result<Option<File>> {
        let mut file = tempfile::tempfile_in(directory)?;
        let is_there = self.get(name, crate::space::Space::at(directory).spare() / 2, &mut file).await?;
        file.rewind()?;
        Ok(is_there.then_some(file))
    }

    async fn get(&self, name: &str, limit: u64, to: &mut impl Write) -> Result<bool> {
        let getting = async {
            let found = match within(PATIENCE, async { Ok(self.0.get(&name.into()).await) }).await? {
                Err(object_store::Error::NotFound { .. }) => return Ok(false),
                other => other.map_err(|error| explain(&error))?,
            };
            ensure!(found.meta.size <= limit, "it has {} bytes, and there is room for {limit}", found.meta.size);
            let mut parts = found.into_stream().map_err(|error| explain(&error));
            while let Some(part) = within(3 * PATIENCE, parts.try_next()).await? {
                to.write_all(&part)?;
            }
            Ok(true)
        };
        getting.await.with_context(|| format!("cannot read {name}"))
    }

    /// The object appears only if `fill`, which writes about `size` bytes, succeeds.
    pub async fn put(
        &self,
        name: &str,
        size: u64,
        fill: impl FnOnce(&mut dyn Write) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let writer = BufWriter::with_capacity(self.0.clone(), Path::from(name), PART).with_max_concurrency(2);
        let mut bridge = SyncIoBridge::new(writer);
        let putting = async {
            let (bridge, filled) = spawn_blocking(move || {
                let filled = fill(&mut bridge);
                (bridge, filled)
            })
            .await?;
            let mut writer = bridge.into_inner();
            if let Err(error) = filled {
                // Or its parts would be kept, and paid for.
                writer.abort().await.ok();
                return Err(explain(&*error));
            }
            tokio::io::AsyncWriteExt::shutdown(&mut writer).await.map_err(|error| explain(&error))
        };
        within(PATIENCE + Duration::from_secs(size / SLOWEST), putting)
            .await
            .with_context(|| format!("cannot write {name}"))
    }

    pub async fn delete(&self, name: &str) -> Result<()> {
        let deleting = async {
            match self.0.delete(&name.into()).await {
                Err(object_store::Error::NotFound { .. }) => Ok(()),
                other => other.map_err(|error| explain(&error)),
            }
        };
        within(PATIENCE, deleting).await.with_context(|| format!("cannot delete {name}"))
    }
}
