//! A bucket or a directory, behind one set of calls that each end in time.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io::{Seek, Write},
    os::unix::fs::MetadataExt,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use futures::{StreamExt, TryStreamExt};
use object_store::{
    Certificate, ClientOptions, ObjectStore, ObjectStoreExt, RetryConfig, aws::AmazonS3Builder, buffered::BufWriter,
    local::LocalFileSystem, path::Path, prefix::PrefixStore,
};
use slipway_messages::values::shorten;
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

pub struct Remote {
    store: Arc<dyn ObjectStore>,
    /// Of a directory.
    pub device: Option<u64>,
}

async fn within<T>(patience: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(patience, work)
        .await
        .map_err(|_| anyhow!("it did not finish within {} s", patience.as_secs()))?
}

/// Not the server's own answer, which may quote the request's credentials, nor a time that differs at each try.
fn explain(error: &(dyn std::error::Error + 'static)) -> anyhow::Error {
    let causes = Vec::from_iter(std::iter::successors(Some(error), |error| error.source()));
    let text = causes.last().map(ToString::to_string).unwrap_or_default();
    let answer = text.split_once("status code: ").map(|(_, answer)| answer);
    let Some(answer) = answer else { return anyhow!(shorten(text.split('<').next().unwrap_or_default(), 300)) };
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

/// A call into a mount that hangs keeps its thread, so no second one follows it there.
fn open_directory(path: &std::path::Path) -> Result<Remote> {
    static ENTERED: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
    let entered = || ENTERED.lock().expect("nothing panics with this lock");
    ensure!(entered().insert(path.into()), "it has not answered an earlier try");
    let open = || {
        ensure!(path.metadata()?.is_dir(), "it is not a directory");
        // NFS asks its server for this, where it may have a file's attributes in its cache.
        nix::sys::statvfs::statvfs(path)?;
        let store = LocalFileSystem::new_with_prefix(path).map_err(|error| explain(&error))?.with_fsync(true);
        Ok(Remote { store: Arc::new(store), device: Some(path.metadata()?.dev()) })
    };
    let opened = open();
    entered().remove(path);
    opened
}

impl Remote {
    pub async fn open(place: &Place) -> Result<Self> {
        place.check().map_err(anyhow::Error::msg)?;
        let place = place.clone();
        let opening = spawn_blocking(move || match &place {
            Place::S3(bucket) => {
                open_bucket(bucket).map(|store| Self { store, device: None }).map_err(|error| explain(&error))
            }
            Place::Directory(path) => open_directory(path),
        });
        within(PATIENCE, async { opening.await? }).await
    }

    /// The names in a folder, with their sizes.
    pub async fn list(&self, folder: &str) -> Result<BTreeMap<String, u64>> {
        let listing = self
            .store
            .list(Some(&folder.into()))
            .take(MAX_LISTED + 1)
            .map_ok(|found| (found.location.to_string(), found.size));
        let listed = within(3 * PATIENCE, listing.map_err(|error| explain(&error)).try_collect::<Vec<_>>()).await;
        let names = listed.with_context(|| format!("cannot list {folder}/"))?;
        ensure!(names.len() <= MAX_LISTED, "{folder}/ has more than {MAX_LISTED} objects");
        Ok(names.into_iter().collect())
    }

    pub async fn put_small(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        let putting =
            async { self.store.put(&name.into(), bytes.into()).await.map(drop).map_err(|error| explain(&error)) };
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
            let found = match within(PATIENCE, async { Ok(self.store.get(&name.into()).await) }).await? {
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
        let writer = BufWriter::with_capacity(self.store.clone(), Path::from(name), PART).with_max_concurrency(2);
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
            match self.store.delete(&name.into()).await {
                Err(object_store::Error::NotFound { .. }) => Ok(()),
                other => other.map_err(|error| explain(&error)),
            }
        };
        within(PATIENCE, deleting).await.with_context(|| format!("cannot delete {name}"))
    }
}
