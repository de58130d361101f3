//! What the planner asks of a driver, and what it hears back. None of this is stored: after a crash it asks again.

use std::{collections::BTreeMap, fmt, net::IpAddr, sync::Arc, time::Duration};

use jiff::Timestamp;
use slipway_messages::{
    Problem,
    values::{HostName, NodeName},
};
use slipway_model::{
    infrastructure::{Found, Resource, ZoneNetwork},
    records::Cluster,
};
use uuid::Uuid;

/// How often in a row something has failed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Failures(u32);

impl Failures {
    pub fn and_one(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    /// Whether they are worth an operator's attention.
    pub fn are_lasting(self) -> bool {
        self.0 > 2
    }

    /// How long to wait before the next try.
    pub fn pause(self) -> Duration {
        Duration::from_secs(1 << self.0.min(6))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Job {
    Create(NodeName),
    Find(NodeName),
    Stop {
        name: NodeName,
        force: bool,
    },
    Start(NodeName),
    Detach(NodeName),
    Delete(NodeName),
    DeleteDisks(NodeName),
    Balance {
        backends: Vec<IpAddr>,
        revision: u64,
    },
    Clear,
    OpenZone(HostName),
    /// Runs pods on the zone's canary.
    Probe(HostName),
    CloseZone(HostName),
}

impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Create(name) => write!(f, "making {name}"),
            Self::Find(name) => write!(f, "looking for {name}"),
            Self::Stop { name, .. } => write!(f, "stopping {name}"),
            Self::Start(name) => write!(f, "starting {name}"),
            Self::Detach(name) => write!(f, "detaching the disks of {name}"),
            Self::Delete(name) => write!(f, "deleting {name}"),
            Self::DeleteDisks(name) => write!(f, "deleting the persistent disks of {name}"),
            Self::Balance { .. } => f.write_str("telling the driver of the control planes"),
            Self::Clear => f.write_str("deleting what was made for the cluster"),
            Self::OpenZone(name) | Self::Probe(name) | Self::CloseZone(name) => write!(f, "zone {name}"),
        }
    }
}

impl Job {
    /// What it is about. Jobs about one thing run one at a time.
    pub fn topic(&self, cluster: &Cluster) -> (Uuid, String) {
        let made = &cluster.provisioned;
        let topic = match self {
            Self::Create(name)
            | Self::Find(name)
            | Self::Stop { name, .. }
            | Self::Start(name)
            | Self::Detach(name)
            | Self::Delete(name) => {
                format!("machine {}", made.machines[name].order.id)
            }
            Self::DeleteDisks(name) => format!("disks {name}"),
            Self::Balance { .. } | Self::Clear => "cluster".into(),
            Self::OpenZone(name) | Self::Probe(name) | Self::CloseZone(name) => {
                format!("zone {name} {}", made.zones[name].order)
            }
        };
        (cluster.uid, topic)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Done,
    /// Each job about a machine ends with a look at it.
    Seen(Option<Found>),
    /// The driver cannot start a VM.
    Unsupported,
    Opened(ZoneNetwork),
    /// What was shown, or what was wrong.
    Probed(Result<Vec<String>, String>),
    /// With what was kept.
    Closed(Vec<Resource>),
}

#[derive(Clone, Debug)]
pub struct Trouble {
    pub job: Job,
    pub failures: Failures,
    pub why: Problem,
    /// The cluster's. An edit or a deletion may have done away with the cause.
    revision: u64,
}

/// The last job about one thing.
#[derive(Clone, Debug)]
pub struct Done {
    pub job: Job,
    pub at: Timestamp,
    /// None if it failed.
    pub answer: Option<Answer>,
    /// The last job that failed. A look that succeeds meanwhile does not end it.
    pub trouble: Option<Trouble>,
    /// When a machine was first asked to stop.
    pub stopping_since: Option<Timestamp>,
}

impl Done {
    pub fn after(
        last: Option<&Self>,
        cluster: &Cluster,
        job: Job,
        result: Result<Answer, Problem>,
        at: Timestamp,
    ) -> Self {
        let (known, revision) = (last.and_then(|last| last.trouble_of(cluster)), cluster.revision);
        let trouble = match &result {
            Err(why) => {
                let failures = known.map(|known| known.failures).unwrap_or_default().and_one();
                Some(Trouble { job: job.clone(), failures, why: why.clone(), revision })
            }
            Ok(_) => known.filter(|known| matches!(job, Job::Find(_)) && known.job != job).cloned(),
        };
        let stopping_since = match job {
            Job::Start(_) => None,
            _ => last.and_then(|last| last.stopping_since).or(matches!(job, Job::Stop { .. }).then_some(at)),
        };
        Self { job, at, answer: result.ok(), trouble, stopping_since }
    }

    fn trouble_of(&self, cluster: &Cluster) -> Option<&Trouble> {
        self.trouble.as_ref().filter(|trouble| trouble.revision == cluster.revision)
    }

    pub fn lasting_trouble(&self, cluster: &Cluster) -> Option<&Trouble> {
        self.trouble_of(cluster).filter(|trouble| trouble.failures.are_lasting())
    }
}

#[derive(Clone, Default)]
pub struct Drivers {
    /// When this controller began.
    pub since: Timestamp,
    pub done: BTreeMap<(Uuid, String), Arc<Done>>,
}

impl Drivers {
    pub fn last(&self, cluster: &Cluster, job: &Job) -> Option<&Done> {
        self.done.get(&job.topic(cluster)).map(Arc::as_ref)
    }
}
