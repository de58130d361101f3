//! What became of each run on each of its nodes.
//!
//! The broker syncs one write after the other, so two for each node would make a large run as slow as the disk. What
//! nodes ask for meanwhile is stored together, as the run's next page. A page is only ever made where there is none, so
//! a controller that has missed one fails, and reads it before it decides again.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, VecDeque},
    fmt,
    str::FromStr,
    sync::{Arc, Mutex, MutexGuard},
};

use anyhow::{Result, anyhow};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use slipway_messages::values::{CommandId, NodeName};
use slipway_model::records::Execution;
use tokio::sync::oneshot::{self, error::TryRecvError};

use super::{OnNode, table::Table};

pub(super) const KIND: &str = "jobs";
/// A page takes no more once it has this many bytes. With the largest outcome on top, it still fits in a message.
const PAGE_BYTES: usize = 128 << 10;

/// A later page overrides an earlier one.
type Page = BTreeMap<NodeName, Shared>;
type Change = Box<dyn FnOnce(Option<&Execution>) -> Option<Execution> + Send>;
type Answer = Result<Option<Arc<Execution>>, String>;

/// So that to read one does not copy its output.
#[derive(Clone, PartialEq)]
pub(super) struct Shared(Arc<Execution>);

impl Serialize for Shared {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Execution::serialize(&self.0, serializer)
    }
}

impl<'de> Deserialize<'de> for Shared {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(Execution::deserialize(deserializer)?.into()))
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct PageKey(CommandId, u32);

impl fmt::Display for PageKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

impl FromStr for PageKey {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (id, number) = text.split_once('.').ok_or("no page")?;
        Ok(Self(id.parse()?, number.parse().map_err(|_| "no page")?))
    }
}

#[derive(Default)]
struct Index {
    next_page: u32,
    /// The last page that has each node.
    latest: HashMap<NodeName, u32>,
}

struct Request {
    key: OnNode,
    change: Change,
    answer: oneshot::Sender<Answer>,
}

pub struct JobLog {
    pages: Table<PageKey, Page>,
    runs: Mutex<HashMap<CommandId, Index>>,
    waiting: Mutex<VecDeque<Request>>,
    /// Whoever has it writes for all that wait.
    writer: tokio::sync::Mutex<()>,
}

impl JobLog {
    pub(super) fn new(pages: Table<PageKey, Page>) -> Self {
        let log = Self { pages, runs: Mutex::default(), waiting: Mutex::default(), writer: Default::default() };
        log.pages.all().iter().for_each(|(key, page)| log.index(key, page));
        log
    }

    fn runs(&self) -> MutexGuard<'_, HashMap<CommandId, Index>> {
        self.runs.lock().expect("nothing panics with this lock")
    }

    fn waiting(&self) -> MutexGuard<'_, VecDeque<Request>> {
        self.waiting.lock().expect("nothing panics with this lock")
    }

    fn index(&self, PageKey(id, number): &PageKey, page: &Page) {
        let mut runs = self.runs();
        let index = runs.entry(id.clone()).or_default();
        index.next_page = number + 1;
        index.latest.extend(page.keys().map(|name| (name.clone(), *number)));
    }

    fn page_of(&self, OnNode(id, name): &OnNode) -> Option<PageKey> {
        Some(PageKey(id.clone(), *self.runs().get(id)?.latest.get(name)?))
    }

    pub(super) fn get(&self, key: &OnNode) -> Option<Arc<Execution>> {
        self.pages.get(&self.page_of(key)?)?.get(&key.1).map(|found| found.0.clone())
    }

    /// Stores what `change` makes of it, if anything, and gives what then stands.
    pub(super) async fn update(&self, key: OnNode, change: Change) -> Result<Option<Arc<Execution>>> {
        let (id, (answer, mut answered)) = (key.0.clone(), oneshot::channel());
        self.waiting().push_back(Request { key, change, answer });
        let _alone = self.writer.lock().await;
        loop {
            match answered.try_recv() {
                Ok(answer) => return answer.map_err(|why| anyhow!(why)),
                Err(TryRecvError::Closed) => return Err(anyhow!("the write of {KIND}.{id} was given up")),
                Err(TryRecvError::Empty) => self.write_page(&id).await,
            }
        }
    }

    fn next_request(&self, id: &CommandId) -> Option<Request> {
        let mut waiting = self.waiting();
        // Nobody waits for one whose task is gone, so nobody would write its run's page.
        loop {
            let place = waiting.iter().position(|request| request.key.0 == *id || request.answer.is_closed())?;
            match waiting.remove(place)? {
                request if request.answer.is_closed() => {}
                request => return Some(request),
            }
        }
    }

    /// Answers at least one request of this run.
    async fn write_page(&self, id: &CommandId) {
        let key = match self.next_page(id).await {
            Ok(key) => key,
            Err(error) => {
                while let Some(request) = self.next_request(id) {
                    request.answer.send(Err(format!("{error:#}"))).ok();
                }
                return;
            }
        };
        let (mut page, mut bytes, mut answers) = (Page::new(), 0, Vec::new());
        while bytes < PAGE_BYTES
            && let Some(Request { key, change, answer }) = self.next_request(id)
        {
            let mut stands = page.get(&key.1).map(|found| found.0.clone()).or_else(|| self.get(&key));
            if let Some(new) = change(stands.as_deref()).map(Arc::new) {
                bytes += serde_json::to_vec(&(&key.1, &*new)).map_or(0, |json| json.len());
                page.insert(key.1, Shared(new.clone()));
                stands = Some(new);
            }
            answers.push((answer, stands));
        }
        let written = match page.is_empty() {
            true => Ok(()),
            false => self.pages.update(&key, |_| Some(page)).await.map(|page| {
                page.iter().for_each(|page| self.index(&key, page));
            }),
        };
        for (answer, stands) in answers {
            answer.send(written.as_ref().map(|()| stands).map_err(|error| format!("{error:#}"))).ok();
        }
    }

    /// The first that does not exist. A write that failed may have made one, or have met another controller's.
    async fn next_page(&self, id: &CommandId) -> Result<PageKey> {
        loop {
            let key = PageKey(id.clone(), self.runs().get(id).map_or(0, |index| index.next_page));
            match self.pages.update(&key, |_| None).await? {
                Some(page) => self.index(&key, &page),
                None => return Ok(key),
            }
        }
    }

    /// Rewrites these where they stand, and so takes away what they held.
    pub(super) async fn amend(
        &self,
        keys: &[OnNode],
        change: impl Fn(&Execution) -> Option<Execution> + Sync,
    ) -> Result<()> {
        let mut by_page = BTreeMap::<_, Vec<_>>::new();
        for (page, OnNode(_, name)) in keys.iter().filter_map(|key| Some((self.page_of(key)?, key))) {
            by_page.entry(page).or_default().push(name);
        }
        for (key, names) in by_page {
            let amended = |old: Option<&Page>| {
                let mut page = old?.clone();
                for name in names {
                    page.extend(change(&old?.get(name)?.0).map(|new| (name.clone(), Shared(new.into()))));
                }
                Some(page)
            };
            self.pages.update(&key, amended).await?;
        }
        Ok(())
    }

    /// Drops the pages of every run that is gone.
    pub async fn sweep(&self, is_gone: impl Fn(&CommandId) -> bool) -> Result<()> {
        let mut gone = BTreeSet::from_iter(self.runs().keys().cloned());
        gone.retain(is_gone);
        if gone.is_empty() {
            return Ok(());
        }
        for key in self.pages.matching(|PageKey(id, _), _| gone.contains(id)).keys() {
            self.pages.remove(key).await?;
        }
        self.runs().retain(|id, _| !gone.contains(id));
        Ok(())
    }

    pub(super) async fn settle(&self) -> Result<()> {
        self.pages.settle().await
    }
}
