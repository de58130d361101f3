//! Keeps a standby's bundles and snapshots the same as the active controller's. They are files, and so are not
//! replicated with the records.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::Result;
use axum::{
    extract::{Path, State},
    http::{HeaderMap, StatusCode},
};
use serde::{Deserialize, Serialize};
use slipway_download::{Download, Proxy, Trust};
use slipway_installation::{
    directory::{Directory, Keys},
    space::Space,
};
use slipway_messages::values::{Sha256, Url};
use tracing::{info, warn};

use super::{Answer, carries, send};
use crate::{api::Api, bundle_usage};

const INTERVAL: Duration = Duration::from_secs(5);
const MAX_BYTES: u64 = 16 << 30;

/// What the records name.
#[derive(Serialize, Deserialize)]
struct Wanted {
    files: BTreeSet<Sha256>,
    snapshots: BTreeSet<Sha256>,
    /// The files that need not be copied are among these too. Without it, none is removed.
    kept: Option<BTreeSet<Sha256>>,
}

fn admit(api: &Api, headers: &HeaderMap) -> Result<(), StatusCode> {
    let is_peer = carries(headers, &api.fleet.keys.peer_authorization());
    (is_peer && api.store.lease.is_held()).then_some(()).ok_or(StatusCode::FORBIDDEN)
}

pub(super) async fn list(State(api): State<Arc<Api>>, headers: HeaderMap) -> Result<String, StatusCode> {
    admit(&api, &headers)?;
    let (files, kept) = (bundle_usage::files_of_bundles(&api.store), Some(bundle_usage::files_in_use(&api.store)));
    let snapshots = api.store.snapshots.all().values().map(|snapshot| snapshot.sha256.clone()).collect();
    Ok(serde_json::json!(Wanted { files, snapshots, kept }).to_string())
}

pub(super) async fn file(
    State(api): State<Arc<Api>>,
    Path((blobs, sum)): Path<(String, Sha256)>,
    headers: HeaderMap,
) -> Answer {
    admit(&api, &headers)?;
    send(&if blobs == "snapshots" { &api.clusters.snapshots.blobs } else { &api.blobs }.path(&sum)).await
}

/// For a standby. Only the active controller listens, so the others refuse at once.
pub async fn follow(directory: &Directory, keys: &Keys) -> ! {
    let mut last_error = None;
    loop {
        for server in keys.site.servers.iter().skip(1) {
            let url = keys.site.https_of(server).join("mirror");
            let listing = download(keys, &url);
            let Ok(Ok(listing)) = tokio::task::spawn_blocking(move || listing.to_vec()).await else { continue };
            let error = copy(directory, keys, &url, &listing).await.err().map(|error| format!("{error:#}"));
            if error != last_error {
                error.iter().for_each(|error| warn!("cannot mirror {server}: {error}"));
            }
            last_error = error;
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

fn download(keys: &Keys, url: &Url) -> Download {
    let headers = vec![("Authorization".into(), keys.peer_authorization().expose().into())];
    Download {
        headers,
        trust: Trust::Only(vec![keys.ca().into()]),
        proxy: Proxy::None,
        retries: 0,
        ..Download::new(url.as_str())
    }
}

/// One file that cannot be had does not hold up the others.
async fn copy(directory: &Directory, keys: &Keys, url: &Url, listing: &[u8]) -> Result<()> {
    let (Wanted { files, snapshots, kept }, mut result) = (serde_json::from_slice(listing)?, Ok(()));
    for entry in std::fs::read_dir(directory.snapshots().0)? {
        let sum = entry?.file_name().to_string_lossy().parse::<Sha256>();
        if let Some(sum) = sum.ok().filter(|sum| !snapshots.contains(sum)) {
            std::fs::remove_file(directory.snapshots().path(&sum))?;
        }
    }
    directory.snapshots().sweep(|_| true)?;
    directory.blobs().sweep(|sum| kept.as_ref().is_none_or(|kept| kept.contains(sum)))?;
    for (name, blobs, sums) in [("snapshots", directory.snapshots(), snapshots), ("files", directory.blobs(), files)] {
        for sum in sums.iter().filter(|sum| !blobs.path(sum).exists()) {
            let max_bytes = MAX_BYTES.min(Space::at(&blobs.0).spare());
            let download = Download { max_bytes, ..download(keys, &url.join(&format!("{name}/{sum}"))) };
            let added = blobs.add(Some(sum), async |file| {
                let mut file = file.try_clone()?;
                tokio::task::spawn_blocking(move || download.to_file(&mut file)).await?
            });
            result = added.await.map(|_| info!("copied {name}/{sum} from the active controller")).and(result);
        }
    }
    result
}
