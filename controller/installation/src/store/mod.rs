//! The controller's state, in one JetStream key-value bucket.

mod bucket;
mod cipher;
pub mod export;
mod job_log;
mod lease;
mod ledger;
mod locks;
#[cfg(test)]
mod released;
mod salvage;
mod scrub;
pub mod streams;
mod table;
mod texts;
mod witness;

use std::{fmt, str::FromStr, sync::Arc};

use anyhow::{Context, Result};
use async_nats::jetstream;
pub use lease::Lease;
pub use ledger::Damage;
pub use locks::ClusterLock;
pub use salvage::read_records;
use slipway_messages::values::{CommandId, Name, NodeName, Secret, digest};
use slipway_model::{
    bundle::Bundle,
    records::{
        AgentRollout, Assigned, Author, Bearer, Cluster, Execution, Node, Offsite, PastOperation, Reported, Revision,
        Revoked, Run, Snapshot, Token, User,
        addons::{Addons, Registered},
    },
    role::{FIRST_USER, UserRole},
};
use uuid::Uuid;
pub use witness::Witness;

use self::{
    bucket::Bucket,
    cipher::Cipher,
    job_log::JobLog,
    ledger::Reading,
    locks::Locks,
    table::{Backing, Table},
    texts::Texts,
};
use crate::{
    accounts::signers::Signers,
    directory::{Directory, Keys},
    disk::Disk,
};

const BUCKET: &str = "slipway";
/// The stream that holds the bucket.
pub const STREAM: &str = "KV_slipway";
/// The one key of [`Store::brokers`].
pub const ANNOUNCED: &str = "announced";
/// The one key of [`Store::signers`], and of [`Store::offsite`].
pub const CURRENT: &str = "current";

pub struct Store {
    pub bucket: Arc<Bucket>,
    pub lease: Arc<Lease>,
    locks: Locks,
    /// The long texts of assignments and revisions.
    pub texts: Arc<Texts>,
    /// For the references that stand for a manifest's secrets, and the digests of plans.
    pub reference_key: Secret,
    pub users: Table<Name, User>,
    /// The addresses that an operator has announced, in the place of the site's own.
    pub brokers: Table<String, Vec<String>>,
    pub bearers: Table<Name, Bearer>,
    pub tokens: Table<Name, Token>,
    pub nodes: Table<NodeName, Node>,
    /// By public key.
    pub revoked: Table<String, Revoked>,
    pub signers: Table<String, Signers>,
    pub reports: Table<NodeName, Reported>,
    pub assignments: Table<NodeName, Assigned>,
    pub clusters: Table<Name, Cluster>,
    /// By [`Revision::key`].
    pub revisions: Table<String, Revision>,
    /// By id, as is the next.
    pub past_operations: Table<Name, PastOperation>,
    pub agent_rollouts: Table<Name, AgentRollout>,
    pub registered: Table<Name, Registered>,
    /// By the UID of their cluster.
    pub addons: Table<Uuid, Addons>,
    /// Likewise.
    pub ack: Table<Uuid, slipway_model::alibaba_ack::Record>,
    /// By [`Bundle::name`].
    pub bundles: Table<String, Bundle>,
    pub snapshots: Table<Name, Snapshot>,
    pub offsite: Table<String, Offsite>,
    pub runs: Table<CommandId, Run>,
    /// Of the commands of assignments, and of the runs that release 0.1 has stored.
    pub executions: Table<OnNode, Execution>,
    pub jobs: JobLog,
}

/// One command on one node.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct OnNode(pub CommandId, pub NodeName);

impl fmt::Display for OnNode {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

impl FromStr for OnNode {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (id, node) = text.split_once('.').ok_or("no node")?;
        Ok(Self(id.parse()?, node.parse()?))
    }
}

impl Store {
    /// Reads every record. One that is lost, which gives [`Damage`], or that cannot be read is an error: the controller
    /// never acts on part of its state.
    pub async fn open(
        jetstream: &jetstream::Context,
        directory: &Directory,
        keys: &Keys,
        lease: Arc<Lease>,
        witness: Arc<Witness>,
    ) -> Result<Self> {
        let (restored, replicas) = (directory.restored_records(), keys.site.replicas());
        let read = || async {
            let kv = match bucket::find(jetstream, witness.revision()).await? {
                Some(kv) => kv,
                None => streams::bucket(jetstream, BUCKET, replicas).await.context("cannot make the store")?,
            };
            // Before anything is read: once the broker has met the damage, it forgets what it had.
            witness.note_stream(&kv.stream);
            export::import(&kv, keys, &restored)
                .await
                .with_context(|| format!("cannot store {}", restored.display()))?;
            let reading = Reading::of(&kv).await.context("cannot read the store")?;
            reading.check(witness.seen())?;
            Ok((kv, reading))
        };
        let ((kv, reading), disk) = (bucket::confirming_damage(read).await?, Disk::new(directory, replicas));
        let bucket = Arc::new(Bucket::open(jetstream.clone(), kv, &reading, lease.clone(), witness, disk).await?);
        let backing = Arc::new(Backing { bucket: bucket.clone(), cipher: Cipher::new(&keys.store_key)? });
        let entries = Vec::from_iter(reading.entries.into_values());
        let texts = Arc::new(Texts::new(Table::load(texts::KIND, &backing, &entries)?, &keys.store_key));
        Ok(Self {
            bucket,
            lease,
            locks: Locks::default(),
            users: Table::load("user", &backing, &entries)?,
            brokers: Table::load("brokers", &backing, &entries)?,
            bearers: Table::load("bearer", &backing, &entries)?,
            tokens: Table::load("token", &backing, &entries)?,
            nodes: Table::load("node", &backing, &entries)?,
            revoked: Table::load("revoked", &backing, &entries)?,
            signers: Table::load("signers", &backing, &entries)?,
            reports: Table::load("report", &backing, &entries)?,
            assignments: Table::load_sharing("assignment", &backing, &entries, Some(texts.clone()))?,
            revisions: Table::load_sharing("revision", &backing, &entries, Some(texts.clone()))?,
            texts,
            reference_key: digest(&("references", &keys.store_key)).into(),
            past_operations: Table::load("operation", &backing, &entries)?,
            agent_rollouts: Table::load("agent-rollout", &backing, &entries)?,
            clusters: Table::load("cluster", &backing, &entries)?,
            registered: Table::load("registered", &backing, &entries)?,
            addons: Table::load("addons", &backing, &entries)?,
            ack: Table::load("ack", &backing, &entries)?,
            bundles: Table::load("bundle", &backing, &entries)?,
            snapshots: Table::load("snapshot", &backing, &entries)?,
            offsite: Table::load("offsite", &backing, &entries)?,
            runs: Table::load("run", &backing, &entries)?,
            executions: Table::load("execution", &backing, &entries)?,
            jobs: JobLog::new(Table::load(job_log::KIND, &backing, &entries)?),
        })
    }

    pub fn signers(&self) -> Arc<Signers> {
        self.signers.get(&CURRENT.into()).unwrap_or_default()
    }

    /// It grows with each write that a restored backup would miss. A restore drops the other tables, or needs them little.
    pub fn lasting_writes(&self) -> u64 {
        let access = self.users.writes() + self.nodes.writes() + self.revoked.writes() + self.signers.writes();
        let clusters =
            self.clusters.writes() + self.assignments.writes() + self.registered.writes() + self.ack.writes();
        access
            + clusters
            + self.revisions.writes()
            + self.addons.writes()
            + self.bundles.writes()
            + self.snapshots.writes()
    }

    /// One that is not revoked. The first user has no record.
    pub fn user(&self, name: &Name) -> Option<Arc<User>> {
        self.users.get(name).filter(|user| self.revoked.get(&user.public_key).is_none())
    }

    /// None for one that is not admitted now.
    pub fn role_of(&self, user: &Name) -> Option<UserRole> {
        let stored = if self.signers().awaited.is_empty() { self.user(user) } else { None };
        stored.map(|user| user.role).or((user.as_str() == FIRST_USER).then_some(UserRole::Admin))
    }

    /// Whether that user has been revoked since.
    pub fn is_disowned(&self, author: &Author) -> bool {
        author.is_revoked(self.user(&author.user).map(|user| user.created_at))
    }

    /// The one that has this node as a member.
    pub fn cluster_of(&self, node: &NodeName) -> Option<Arc<Cluster>> {
        self.clusters.matching(|_, cluster| cluster.members.contains_key(node)).into_values().next()
    }

    /// What became of a run on one of its nodes.
    pub fn job(&self, key: &OnNode) -> Option<Arc<Execution>> {
        self.jobs.get(key).or_else(|| self.executions.get(key))
    }

    /// Stores what `change` makes of that, if anything, and gives what then stands.
    pub async fn update_job(
        &self,
        key: OnNode,
        change: impl FnOnce(Option<&Execution>) -> Option<Execution> + Send + 'static,
    ) -> Result<Option<Arc<Execution>>> {
        let released = self.executions.get(&key);
        let fallback = released.clone();
        let stands = self.jobs.update(key, Box::new(move |old| change(old.or(fallback.as_deref())))).await?;
        Ok(stands.or(released))
    }

    /// Likewise for many, and what they held is gone from the store.
    pub async fn amend_jobs(
        &self,
        keys: &[OnNode],
        change: impl Fn(&Execution) -> Option<Execution> + Sync,
    ) -> Result<()> {
        for key in keys.iter().filter(|key| self.executions.get(key).is_some()) {
            self.executions.update(key, |old| change(old?)).await?;
        }
        self.jobs.amend(keys, change).await
    }

    /// Finds out what became of failed writes. Nothing is decided until this has succeeded.
    async fn settle(&self) -> Result<()> {
        self.bucket.ensure_trusted()?;
        self.users.settle().await?;
        self.brokers.settle().await?;
        self.bearers.settle().await?;
        self.tokens.settle().await?;
        self.nodes.settle().await?;
        self.revoked.settle().await?;
        self.signers.settle().await?;
        self.reports.settle().await?;
        self.assignments.settle().await?;
        self.clusters.settle().await?;
        self.revisions.settle().await?;
        self.past_operations.settle().await?;
        self.agent_rollouts.settle().await?;
        self.registered.settle().await?;
        self.addons.settle().await?;
        self.ack.settle().await?;
        self.bundles.settle().await?;
        self.snapshots.settle().await?;
        self.offsite.settle().await?;
        self.runs.settle().await?;
        self.jobs.settle().await?;
        self.executions.settle().await
    }
}
