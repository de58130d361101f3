//! Carries etcd's snapshots from a control plane to the controller's disk, and back.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{File, Metadata},
    io::{Read, Seek, SeekFrom, Write},
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use slipway_installation::blobs::BlobStore;
use slipway_messages::{
    Problem,
    etcd::{SNAPSHOT_PART, SnapshotReply, SnapshotRequest},
    link::verb,
    values::{Name, NodeName, Sha256},
};
use slipway_model::{
    events::Event,
    records::{Cluster, Reason, Snapshot},
};
use uuid::Uuid;

use crate::{
    errors::problem_of,
    fleet::{self, Fleet},
};

/// Twice what etcd's makers advise as the most.
const MAX_BYTES: u64 = 16 << 30;

pub struct Snapshots {
    fleet: Arc<Fleet>,
    pub blobs: BlobStore,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    errors: BTreeMap<Uuid, Problem>,
    /// By cluster, held while one is taken.
    taking: BTreeMap<Uuid, Arc<tokio::sync::Mutex<()>>>,
    /// By cluster, the file that is stored, and is about to get its record.
    unrecorded: BTreeMap<Uuid, Sha256>,
}

impl Snapshots {
    pub fn new(fleet: Arc<Fleet>, blobs: BlobStore) -> Self {
        Self { fleet, blobs, state: Default::default() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("nothing panics with this lock")
    }

    pub fn errors(&self) -> BTreeMap<Uuid, Problem> {
        self.state().errors.clone()
    }

    pub fn forget(&self, cluster: Uuid) {
        let mut state = self.state();
        state.errors.remove(&cluster);
        state.taking.remove(&cluster);
    }

    pub async fn take(&self, name: &Name, reason: Reason) -> Result<(Name, Snapshot)> {
        let stored = || self.fleet.store.clusters.get(name).context("the cluster is gone");
        let taking = self.state().taking.entry(stored()?.uid).or_default().clone();
        let _alone = taking.lock().await;
        let cluster = stored()?;
        let taken = self.try_take(&cluster, reason).await;
        self.state().unrecorded.remove(&cluster.uid);
        let message = match &taken {
            Ok((id, _)) => {
                self.state().errors.remove(&cluster.uid);
                format!("took the snapshot {id}")
            }
            Err(error) => {
                self.state().errors.insert(cluster.uid, problem_of(error));
                "a snapshot failed".into()
            }
        };
        self.fleet.wakers.wake(name);
        self.fleet.events.emit(Event::new("snapshot", message).cluster(name));
        taken
    }

    async fn try_take(&self, cluster: &Cluster, reason: Reason) -> Result<(Name, Snapshot)> {
        let (view, taken_at) = (fleet::etcd::look(&self.fleet, cluster).await, Timestamp::now());
        // A member with no quorum may be behind. That is worth having only when an operator is saving what is left.
        let survivors = cluster.control_planes().filter(|(_, member)| member.leaving.is_none()).map(|(name, _)| name);
        let survivors =
            if view.healthy.is_empty() && reason == Reason::Requested { survivors.collect() } else { Vec::new() };
        let mut fetched = Err(anyhow!("no member of etcd answers with a quorum"));
        for node in view.healthy.values().chain(survivors).collect::<Vec<_>>() {
            fetched = self.blobs.add(None, async |file| fetch(&self.fleet, node, file).await).await;
            fetched = fetched.with_context(|| node.to_string());
            if fetched.is_ok() {
                break;
            }
        }
        let (sha256, mut encryption_keys) = (fetched?, cluster.keys.encryption_keys.clone());
        self.state().unrecorded.insert(cluster.uid, sha256.clone());
        // A rotation may have gone on meanwhile.
        let newer = self.fleet.store.clusters.get(&cluster.name).filter(|now| now.uid == cluster.uid);
        let newer = newer.iter().flat_map(|now| now.keys.encryption_keys.clone());
        encryption_keys.extend(newer.filter(|key| !cluster.keys.encryption_keys.contains(key)));
        let snapshot = Snapshot {
            cluster: cluster.name.clone(),
            cluster_uid: cluster.uid,
            revision: cluster.revision,
            restores: cluster.finished_restores(),
            taken_at,
            reason,
            kubernetes_version: cluster.uploaded.kubernetes_version.clone(),
            size_bytes: self.blobs.path(&sha256).metadata()?.len(),
            sha256,
            encryption_keys,
        };
        let id = format!("{}-{:04x}", taken_at.strftime("%Y%m%d-%H%M%S"), rand::random::<u16>());
        let id: Name = id.parse().map_err(anyhow::Error::msg)?;
        self.fleet.store.snapshots.put(&id, snapshot.clone()).await?;
        Ok((id, snapshot))
    }

    /// Drops its record, and with that the keys that only it needed, and then its file.
    pub async fn remove(&self, id: &Name) -> Result<()> {
        let Some(snapshot) = self.fleet.store.snapshots.get(id) else { return Ok(()) };
        self.fleet.store.snapshots.remove(id).await?;
        self.erase_unless_named(&snapshot.sha256).map(drop)
    }

    /// Two snapshots of an idle etcd are one file.
    fn named(&self) -> BTreeSet<Sha256> {
        let unrecorded = self.state().unrecorded.clone().into_values();
        self.fleet.store.snapshots.all().values().map(|snapshot| snapshot.sha256.clone()).chain(unrecorded).collect()
    }

    /// False if a snapshot has this file, or there is none.
    pub fn erase_unless_named(&self, file: &Sha256) -> Result<bool> {
        let blobs = &self.blobs;
        if self.named().contains(file) || !blobs.path(file).exists() {
            return Ok(false);
        }
        blobs.remove(file).map(|_| true)
    }

    /// The files that no record names. Only an operator erases one, since after the loss of a store it may be all there is.
    pub fn strays(&self) -> BTreeMap<Sha256, Metadata> {
        let entries = std::fs::read_dir(&self.blobs.0).into_iter().flatten().flatten();
        let mut files: BTreeMap<Sha256, _> = entries
            .filter_map(|entry| Some((entry.file_name().to_str()?.parse().ok()?, entry.metadata().ok()?)))
            .collect();
        let named = self.named();
        files.retain(|file, _| !named.contains(file));
        files
    }

    /// Only for a control plane that is to restore it.
    pub fn part_for(&self, node: &NodeName, request: SnapshotRequest) -> SnapshotReply {
        let clusters = self.fleet.store.clusters.all();
        let restore = clusters
            .values()
            .filter_map(|cluster| cluster.restore.as_ref())
            .find(|restore| restore.members.contains(node));
        let path = self.blobs.path(&restore.ok_or("this node is not to restore a snapshot")?.sha256);
        let mut part = Vec::new();
        let read = File::open(path).and_then(|mut file| {
            file.seek(SeekFrom::Start(request.offset))?;
            file.take(SNAPSHOT_PART).read_to_end(&mut part)
        });
        read.map(|_| BASE64_STANDARD.encode(part))
            .map_err(|error| format!("the controller cannot read the snapshot: {error}"))
    }
}

async fn fetch(fleet: &Fleet, node: &NodeName, file: &mut File) -> Result<()> {
    let mut size = 0;
    loop {
        // The first answer comes when the node has the whole of it.
        let patience = Duration::from_secs(if size == 0 { 270 } else { 30 });
        let part: Result<String, _> =
            fleet::ask(fleet, node, verb::SNAPSHOT, &SnapshotRequest { offset: size }, patience).await;
        let part = BASE64_STANDARD.decode(part.map_err(anyhow::Error::msg)?)?;
        file.write_all(&part)?;
        size += part.len() as u64;
        ensure!(size <= MAX_BYTES, "the snapshot passes the limit of 16 GiB");
        if (part.len() as u64) < SNAPSHOT_PART {
            break;
        }
    }
    // etcd ends a snapshot with the SHA-256 of the rest.
    file.rewind()?;
    let (found, mut given) = (Sha256::of(Read::take(&*file, size.saturating_sub(32)))?, Vec::new());
    file.read_to_end(&mut given)?;
    ensure!(found.as_str() == data_encoding::HEXLOWER.encode(&given), "the snapshot is damaged or cut short");
    Ok(())
}
