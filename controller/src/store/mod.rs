//! The controller's state, in one JetStream key-value bucket.

mod cipher;
pub mod export;
pub mod records;
mod table;
pub mod upkeep;

use std::{fmt, path::Path, str::FromStr, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use async_nats::jetstream::{self, kv};
use futures::StreamExt;
use slipway_messages::values::{CommandId, Name, NodeName, Secret};

use self::{
    cipher::Cipher,
    records::{Assigned, Cluster, Execution, Node, Reported, Revoked, Run, Token},
    table::Table,
    upkeep::Snapshot,
};

use crate::bundle::Bundle;

const BUCKET: &str = "slipway";

pub struct Store {
    pub tokens: Table<Name, Token>,
    pub nodes: Table<NodeName, Node>,
    /// By public key.
    pub revoked: Table<String, Revoked>,
    pub reports: Table<NodeName, Reported>,
    pub assignments: Table<NodeName, Assigned>,
    pub clusters: Table<Name, Cluster>,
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
    /// Reads every record. One that cannot be read is an error: the controller never acts on part of its state.
    pub async fn open(jetstream: &jetstream::Context, key: &Secret, restored: &Path) -> Result<Self> {
        let config = kv::Config { bucket: BUCKET.into(), history: 1, ..Default::default() };
        let bucket = jetstream.create_key_value(config).await.context("cannot open the store")?;
        export::import(&bucket, restored).await.with_context(|| format!("cannot store {}", restored.display()))?;
        let (entries, cipher) = (read_all(&bucket).await?, Arc::new(Cipher::new(key)?));
        Ok(Self {
            tokens: Table::load("token", &bucket, &cipher, &entries)?,
            nodes: Table::load("node", &bucket, &cipher, &entries)?,
            revoked: Table::load("revoked", &bucket, &cipher, &entries)?,
            reports: Table::load("report", &bucket, &cipher, &entries)?,
            assignments: Table::load("assignment", &bucket, &cipher, &entries)?,
            clusters: Table::load("cluster", &bucket, &cipher, &entries)?,
            bundles: Table::load("bundle", &bucket, &cipher, &entries)?,
            snapshots: Table::load("snapshot", &bucket, &cipher, &entries)?,
            runs: Table::load("run", &bucket, &cipher, &entries)?,
            executions: Table::load("execution", &bucket, &cipher, &entries)?,
        })
    }

    /// Finds out what became of failed writes. Nothing is decided until this has succeeded.
    pub async fn settle(&self) -> Result<()> {
        self.tokens.settle().await?;
        self.nodes.settle().await?;
        self.revoked.settle().await?;
        self.reports.settle().await?;
        self.assignments.settle().await?;
        self.clusters.settle().await?;
        self.bundles.settle().await?;
        self.snapshots.settle().await?;
        self.runs.settle().await?;
        self.executions.settle().await
    }
}

async fn read_all(bucket: &kv::Store) -> Result<Vec<kv::Entry>> {
    let mut entries = Vec::new();
    // `status` would give the count as of when the bucket was opened.
    if bucket.stream.get_info().await?.state.messages == 0 {
        return Ok(entries);
    }
    let mut watch = bucket.watch_with_history(">").await?;
    while entries.last().is_none_or(|entry: &kv::Entry| entry.delta > 0) {
        let next = tokio::time::timeout(Duration::from_secs(30), watch.next()).await.ok().flatten();
        entries.push(next.context("the broker stopped sending the store's records")??);
    }
    Ok(entries)
}
