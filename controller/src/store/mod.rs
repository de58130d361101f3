//! The controller's state, in one JetStream key-value bucket.

pub mod addons;
mod bucket;
mod cipher;
pub mod export;
mod lease;
mod ledger;
pub mod made;
pub mod records;
#[cfg(test)]
mod released;
mod salvage;
mod scrub;
pub mod streams;
mod table;
pub mod upkeep;
mod witness;

use std::{fmt, str::FromStr, sync::Arc};

use anyhow::{Context, Result};
use async_nats::jetstream;
pub use lease::Lease;
pub use ledger::Damage;
pub use salvage::read_records;
use slipway_messages::values::{CommandId, Name, NodeName};
use uuid::Uuid;
pub use witness::Witness;

use self::{
    addons::{Addons, Registered},
    bucket::Bucket,
    cipher::Cipher,
    ledger::Reading,
    records::{Assigned, Bearer, Cluster, Execution, Node, Reported, Revoked, Run, Token, User},
    table::{Backing, Table},
    upkeep::Snapshot,
};

use crate::{
    broker::signers::Signers,
    bundle::Bundle,
    disk::Disk,
    installation::{Directory, Keys},
};

const BUCKET: &str = "slipway";
/// The stream that holds the bucket.
pub const STREAM: &str = "KV_slipway";
/// The one key of [`Store::brokers`].
pub const ANNOUNCED: &str = "announced";
/// The one key of [`Store::signers`].
pub const CURRENT: &str = "current";

pub struct Store {
    pub bucket: Arc<Bucket>,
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
    pub registered: Table<Name, Registered>,
    /// By the UID of their cluster.
    pub addons: Table<Uuid, Addons>,
    /// Likewise.
    pub ack: Table<Uuid, crate::ack::Record>,
    /// By [`Bundle::name`].
    pub bundles: Table<String, Bundle>,
    pub snapshots: Table<Name, Snapshot>,
    pub runs: Table<CommandId, Run>,
    pub executions: Table<OnNode, Execution>,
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
        let bucket = Arc::new(Bucket::open(jetstream.clone(), kv, &reading, lease, witness, disk).await?);
        let backing = Arc::new(Backing { bucket: bucket.clone(), cipher: Cipher::new(&keys.store_key)? });
        let entries = Vec::from_iter(reading.entries.into_values());
        Ok(Self {
            bucket,
            users: Table::load("user", &backing, &entries)?,
            brokers: Table::load("brokers", &backing, &entries)?,
            bearers: Table::load("bearer", &backing, &entries)?,
            tokens: Table::load("token", &backing, &entries)?,
            nodes: Table::load("node", &backing, &entries)?,
            revoked: Table::load("revoked", &backing, &entries)?,
            signers: Table::load("signers", &backing, &entries)?,
            reports: Table::load("report", &backing, &entries)?,
            assignments: Table::load("assignment", &backing, &entries)?,
            clusters: Table::load("cluster", &backing, &entries)?,
            registered: Table::load("registered", &backing, &entries)?,
            addons: Table::load("addons", &backing, &entries)?,
            ack: Table::load("ack", &backing, &entries)?,
            bundles: Table::load("bundle", &backing, &entries)?,
            snapshots: Table::load("snapshot", &backing, &entries)?,
            runs: Table::load("run", &backing, &entries)?,
            executions: Table::load("execution", &backing, &entries)?,
        })
    }

    /// Finds out what became of failed writes. Nothing is decided until this has succeeded.
    pub async fn settle(&self) -> Result<()> {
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
        self.registered.settle().await?;
        self.addons.settle().await?;
        self.ack.settle().await?;
        self.bundles.settle().await?;
        self.snapshots.settle().await?;
        self.runs.settle().await?;
        self.executions.settle().await
    }
}
