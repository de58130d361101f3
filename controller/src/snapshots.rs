//! Carries etcd's snapshots from a control plane to the controller's disk, and back.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{File, Metadata},
    io::{Read, Seek, Write},
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use slipway_installation::{
    blobs::BlobStore,
    snapshot_file::{self, Examined},
};
use slipway_messages::{
    Problem,
    etcd::{Proof, SNAPSHOT_PART, SnapshotReply, SnapshotRequest},
    link::verb,
    values::{Name, NodeName, Sha256, shorten},
};
use slipway_model::{
    events::Event,
    records::{Cluster, Reason, Snapshot, SnapshotSource},
};
use slipway_planner as planner;
use tokio::task::block_in_place;
use uuid::Uuid;

use crate::{
    errors::problem_of,
    fleet::{self, Fleet},
};

/// For a node to unpack one.
const PROOF_PATIENCE: Duration = Duration::from_secs(600);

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
        let (message, error) = match &taken {
            Ok((id, _, None)) => (format!("took the snapshot {id}"), None),
            Ok((id, _, Some(doubt))) => {
                (format!("took the snapshot {id}, and could not prove it"), Some(doubt.clone()))
            }
            Err(error) => ("a snapshot failed".into(), Some(problem_of(error))),
        };
        match error {
            Some(error) => self.state().errors.insert(cluster.uid, error),
            None => self.state().errors.remove(&cluster.uid),
        };
        self.fleet.wakers.wake(name);
        self.fleet.events.emit(Event::new("snapshot", message).cluster(name));
        taken.map(|(id, snapshot, _)| (id, snapshot))
    }

    /// With why its proof failed, if it did. It is kept all the same, since the fault may be the node's.
    async fn try_take(&self, cluster: &Cluster, reason: Reason) -> Result<(Name, Snapshot, Option<Problem>)> {
        let view = fleet::etcd::look(&self.fleet, cluster).await;
        // A member with no quorum may be behind. That is worth having only when an operator is saving what is left.
        let survivors = cluster.control_planes().filter(|(_, member)| member.leaving.is_none()).map(|(name, _)| name);
        let survivors =
            if view.healthy.is_empty() && reason == Reason::Requested { survivors.collect() } else { Vec::new() };
        let mut nodes: Vec<_> = view.healthy.values().chain(survivors).collect();
        nodes.sort_by_key(|node| !self.can_prove(node));
        let mut fetched = Err(anyhow!("no member of etcd answers with a quorum"));
        for node in nodes {
            fetched =
                self.fetch(cluster, node, reason).await.map(|snapshot| (node, snapshot)).context(node.to_string());
            if fetched.is_ok() {
                break;
            }
        }
        let (node, mut snapshot) = fetched?;
        self.state().unrecorded.insert(cluster.uid, snapshot.sha256.clone());
        let mut doubt = None;
        if self.can_prove(node) {
            let proof =
                Proof { sha256: snapshot.database_sha256().clone(), etcdutl: planner::etcdutl_config(cluster, node) };
            doubt = fleet::ask::<()>(&self.fleet, node, verb::PROVE_SNAPSHOT, &proof, PROOF_PATIENCE).await.err();
            snapshot.proven = doubt.is_none();
        }
        let id = self.record(&snapshot).await?;
        let doubt = doubt
            .map(|why| problem_of(&anyhow!("{id} is kept, but {node} could not unpack it: {}", shorten(&why, 2000))));
        Ok((id, snapshot, doubt))
    }

    fn can_prove(&self, node: &NodeName) -> bool {
        self.fleet.store.reports.get(node).is_some_and(|reported| !reported.agent.is_outdated())
    }

    /// Stores the file, and reads it back.
    async fn fetch(&self, cluster: &Cluster, node: &NodeName, reason: Reason) -> Result<Snapshot> {
        let (keys, taken_at, mut examined) = (&self.fleet.keys, Timestamp::now(), None);
        // With no kubelet to ask, the record's is the best there is.
        let found =
            if cluster.is_as_found() { fleet::inspection::encryption_key(&self.fleet, node).await.ok() } else { None };
        let fill = async |file: &mut File| {
            let mut writer = snapshot_file::Writer::new(keys, file)?;
            receive(&self.fleet, node, writer.database()).await?;
            let source = self.source(cluster, taken_at);
            let encryption_keys = found.clone().map_or(source.encryption_keys.clone(), |key| vec![key]);
            writer.finish(&SnapshotSource { encryption_keys, ..source })?;
            file.rewind()?;
            examined =
                Some(block_in_place(|| snapshot_file::examine(keys, file.try_clone()?)).context("the snapshot")?);
            Ok(())
        };
        let sha256 = self.blobs.add(None, fill).await?;
        Ok(unproven(examined.context("the file was filled")?, sha256, reason))
    }

    fn source(&self, cluster: &Cluster, taken_at: Timestamp) -> SnapshotSource {
        let mut encryption_keys = cluster.keys.encryption_keys.clone();
        // A rotation may have gone on meanwhile.
        let newer = self.fleet.store.clusters.get(&cluster.name).filter(|now| now.uid == cluster.uid);
        let newer = newer.iter().flat_map(|now| now.keys.encryption_keys.clone());
        encryption_keys.extend(newer.filter(|key| !cluster.keys.encryption_keys.contains(key)));
        SnapshotSource {
            cluster: cluster.name.clone(),
            cluster_uid: cluster.uid,
            revision: cluster.revision,
            restores: cluster.finished_restores(),
            taken_at,
            kubernetes_version: cluster.uploaded.kubernetes_version.clone(),
            encryption_keys,
        }
    }

    pub async fn record(&self, snapshot: &Snapshot) -> Result<Name> {
        let id = format!("{}-{:04x}", snapshot.source.taken_at.strftime("%Y%m%d-%H%M%S"), rand::random::<u16>());
        let id: Name = id.parse().map_err(anyhow::Error::msg)?;
        self.fleet.store.snapshots.put(&id, snapshot.clone()).await?;
        Ok(id)
    }

    /// The record that a stray file would have.
    pub fn examine_stray(&self, sha256: &Sha256) -> Result<Snapshot> {
        let examined =
            block_in_place(|| snapshot_file::examine(&self.fleet.keys, File::open(self.blobs.path(sha256))?))?;
        Ok(unproven(examined, sha256.clone(), Reason::Imported))
    }

    pub fn verify(&self, snapshot: &Snapshot) -> Result<()> {
        block_in_place(|| snapshot_file::verify(&self.fleet.keys, &self.blobs.path(&snapshot.sha256), snapshot))
    }

    /// Drops its record, and with that the keys that only it needed, and then its file.
    pub async fn remove(&self, id: &Name) -> Result<()> {
        let Some(snapshot) = self.fleet.store.snapshots.get(id) else { return Ok(()) };
        self.fleet.store.snapshots.remove(id).await?;
        self.erase_unless_named(&snapshot.sha256).map(drop)
    }

    /// Two snapshots of an idle etcd may be one file, if they are not encrypted.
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
        let id = &restore.ok_or("this node is not to restore a snapshot")?.snapshot;
        let snapshot = self.fleet.store.snapshots.get(id).ok_or("the snapshot is gone")?;
        let (path, mut part) = (self.blobs.path(&snapshot.sha256), Vec::new());
        let read = snapshot_file::database(&self.fleet.keys, &path, &snapshot, request.offset)
            .and_then(|database| Ok(database.take(SNAPSHOT_PART).read_to_end(&mut part)?));
        read.map(|_| BASE64_STANDARD.encode(part))
            .map_err(|error| format!("the controller cannot read the snapshot: {error:#}"))
    }
}

fn unproven(Examined { source, size_bytes, plain_sha256 }: Examined, sha256: Sha256, reason: Reason) -> Snapshot {
    Snapshot { source, reason, sha256, size_bytes, plain_sha256: Some(plain_sha256), proven: false }
}

async fn receive(fleet: &Fleet, node: &NodeName, file: &mut impl Write) -> Result<()> {
    let mut size = 0;
    loop {
        // The first answer comes when the node has the whole of it.
        let patience = Duration::from_secs(if size == 0 { 270 } else { 30 });
        let part: Result<String, _> =
            fleet::ask(fleet, node, verb::SNAPSHOT, &SnapshotRequest { offset: size, keeps: true }, patience).await;
        let part = BASE64_STANDARD.decode(part.map_err(anyhow::Error::msg)?)?;
        file.write_all(&part)?;
        size += part.len() as u64;
        ensure!(size <= snapshot_file::MAX_BYTES, "the snapshot passes the limit of 16 GiB");
        if (part.len() as u64) < SNAPSHOT_PART {
            return Ok(());
        }
    }
}
