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
use slipway_messages::{
    etcd::{SNAPSHOT_PART, SnapshotReply, SnapshotRequest},
    link::verb,
    values::{Name, NodeName, Sha256},
};
use uuid::Uuid;

use crate::{
    bundle::Shelf,
    controller::Controller,
    events::Event,
    store::{
        records::Cluster,
        upkeep::{Reason, Snapshot},
    },
};

/// Twice what etcd's makers advise as the most.
const MAX_BYTES: u64 = 16 << 30;
const RETRY_AFTER: Duration = Duration::from_secs(30);

pub struct Snapshots {
    pub shelf: Shelf,
    /// Held while one is taken.
    alone: tokio::sync::Mutex<()>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    busy: BTreeSet<Uuid>,
    errors: BTreeMap<Uuid, String>,
    /// The file that is on the shelf, and is about to get its record.
    unrecorded: Option<Sha256>,
}

impl Snapshots {
    pub fn new(shelf: Shelf) -> Self {
        Self { shelf, alone: Default::default(), state: Default::default() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("nothing panics with this lock")
    }

    pub fn errors(&self) -> BTreeMap<Uuid, String> {
        self.state().errors.clone()
    }

    pub fn forget(&self, cluster: Uuid) {
        self.state().errors.remove(&cluster);
    }
}

/// Returns at once. The store shows the result.
pub fn begin(controller: &Arc<Controller>, cluster: &Cluster, reason: Reason) {
    if controller.snapshots.state().busy.insert(cluster.uid) {
        let (controller, name, uid) = (controller.clone(), cluster.name.clone(), cluster.uid);
        tokio::spawn(async move {
            let has_failed = take(&controller, &name, reason).await.is_err();
            controller.changed.notify_one();
            tokio::time::sleep(if has_failed { RETRY_AFTER } else { Duration::from_secs(1) }).await;
            controller.snapshots.state().busy.remove(&uid);
        });
    }
}

pub async fn take(controller: &Controller, name: &Name, reason: Reason) -> Result<(Name, Snapshot)> {
    let _alone = controller.snapshots.alone.lock().await;
    let cluster = controller.store.clusters.get(name).context("the cluster is gone")?;
    let taken = try_take(controller, &cluster, reason).await;
    controller.snapshots.state().unrecorded = None;
    let message = match &taken {
        Ok((id, _)) => {
            controller.snapshots.state().errors.remove(&cluster.uid);
            format!("took the snapshot {id}")
        }
        Err(error) => {
            controller.snapshots.state().errors.insert(cluster.uid, format!("{error:#}").chars().take(1000).collect());
            "a snapshot failed".into()
        }
    };
    controller.events.emit(Event::new("snapshot", message).cluster(name));
    taken
}

async fn try_take(controller: &Controller, cluster: &Cluster, reason: Reason) -> Result<(Name, Snapshot)> {
    let (view, taken_at) = (super::etcd::look(controller, cluster).await, Timestamp::now());
    // A member with no quorum may be behind. That is worth having only when an operator is saving what is left.
    let survivors = cluster.control_planes().filter(|(_, member)| member.leaving.is_none()).map(|(name, _)| name);
    let survivors = survivors.filter(|_| view.healthy.is_empty() && reason == Reason::Requested);
    let mut fetched = Err(anyhow!("no member of etcd answers with a quorum"));
    for node in view.healthy.values().chain(survivors).collect::<Vec<_>>() {
        fetched = controller.snapshots.shelf.add(None, async |file| fetch(controller, node, file).await).await;
        fetched = fetched.with_context(|| node.to_string());
        if fetched.is_ok() {
            break;
        }
    }
    let (sha256, mut encryption_keys) = (fetched?, cluster.keys.encryption_keys.clone());
    controller.snapshots.state().unrecorded = Some(sha256.clone());
    // A rotation may have gone on meanwhile.
    let newer = controller.store.clusters.get(&cluster.name).filter(|now| now.uid == cluster.uid);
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
        size_bytes: controller.snapshots.shelf.path(&sha256).metadata()?.len(),
        sha256,
        encryption_keys,
    };
    let id = format!("{}-{:04x}", taken_at.strftime("%Y%m%d-%H%M%S"), rand::random::<u16>());
    let id: Name = id.parse().map_err(anyhow::Error::msg)?;
    controller.store.snapshots.put(&id, snapshot.clone()).await?;
    Ok((id, snapshot))
}

async fn fetch(controller: &Controller, node: &NodeName, file: &mut File) -> Result<()> {
    let mut size = 0;
    loop {
        // The first answer comes when the node has the whole of it.
        let patience = Duration::from_secs(if size == 0 { 270 } else { 30 });
        let part: Result<String, _> =
            super::ask(controller, node, verb::SNAPSHOT, &SnapshotRequest { offset: size }, patience).await;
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

/// Drops its record, and with that the keys that only it needed, and then its file.
pub async fn remove(controller: &Controller, id: &Name) -> Result<()> {
    let Some(snapshot) = controller.store.snapshots.get(id) else { return Ok(()) };
    controller.store.snapshots.remove(id).await?;
    erase_unless_named(controller, &snapshot.sha256).map(drop)
}

/// Two snapshots of an idle etcd are one file.
fn named(controller: &Controller) -> BTreeSet<Sha256> {
    let unrecorded = controller.snapshots.state().unrecorded.clone();
    controller.store.snapshots.all().values().map(|snapshot| snapshot.sha256.clone()).chain(unrecorded).collect()
}

/// False if a snapshot has this file, or there is none.
pub fn erase_unless_named(controller: &Controller, file: &Sha256) -> Result<bool> {
    let shelf = &controller.snapshots.shelf;
    if named(controller).contains(file) || !shelf.path(file).exists() {
        return Ok(false);
    }
    shelf.remove(file).map(|_| true)
}

/// The files that no record names. Only an operator erases one, since after the loss of a store it may be all there is.
pub fn strays(controller: &Controller) -> BTreeMap<Sha256, Metadata> {
    let entries = std::fs::read_dir(&controller.snapshots.shelf.0).into_iter().flatten().flatten();
    let mut files: BTreeMap<Sha256, _> =
        entries.filter_map(|entry| Some((entry.file_name().to_str()?.parse().ok()?, entry.metadata().ok()?))).collect();
    let named = named(controller);
    files.retain(|file, _| !named.contains(file));
    files
}

/// Only for a control plane that is to restore it.
pub fn part_for(controller: &Controller, node: &NodeName, request: SnapshotRequest) -> SnapshotReply {
    let clusters = controller.store.clusters.all();
    let restore =
        clusters.values().filter_map(|cluster| cluster.restore.as_ref()).find(|own| own.members.contains(node));
    let path = controller.snapshots.shelf.path(&restore.ok_or("this node is not to restore a snapshot")?.sha256);
    let mut part = Vec::new();
    let read = File::open(path).and_then(|mut file| {
        file.seek(SeekFrom::Start(request.offset))?;
        file.take(SNAPSHOT_PART).read_to_end(&mut part)
    });
    read.map(|_| BASE64_STANDARD.encode(part))
        .map_err(|error| format!("the controller cannot read the snapshot: {error}"))
}
