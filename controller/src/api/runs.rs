//! Ad-hoc scripts: stored, sent, and run at most once on each node.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use slipway_installation::store::OnNode;
use slipway_messages::{
    Problem,
    assignment::StepState,
    command::{Command, Shell},
    link::Outcome,
    values::{CommandId, Name, NodeName, Period, Secret, shorten},
};
use slipway_model::{
    api::runs::{DEFAULT_TIMEOUT, List, Listed, NodeResult, OnOneNode, Results, Show, Start, State},
    manifest::{self, Labels},
    records::{Execution, Run},
};

use super::{Api, Failure, Handle, bad_request, nodes::unknown_node, not_found, not_now};
use crate::{
    fleet::{
        Fleet,
        runs::{self, Launch},
    },
    paging::page,
};

const LONGEST: Period = Period::seconds(7 * 24 * 3600);

const MAX_LISTED: usize = 20;

const MAX_LISTED_SCRIPT: usize = 2000;
const MAX_SCRIPT: usize = 128 << 10;

/// How long a reply waits for results: less than the five seconds after which `nats request` gives up.
const REPLY_WITHIN: Duration = Duration::from_secs(4);

pub(super) fn targets(
    api: &Api,
    nodes: &BTreeSet<NodeName>,
    selector: &Labels,
    all: bool,
) -> Result<BTreeSet<NodeName>, Failure> {
    if [!nodes.is_empty(), !selector.is_empty(), all].iter().filter(|given| **given).count() != 1 {
        return Err(bad_request("give exactly one of nodes, selector and all"));
    }
    if let Some(name) = nodes.iter().find(|name| api.store.nodes.get(name).is_none()) {
        return Err(unknown_node(name));
    }
    let is_named = |name: &NodeName| nodes.is_empty() || nodes.contains(name);
    let targets = api.store.nodes.matching(|name, node| is_named(name) && manifest::matches(selector, &node.labels));
    if targets.is_empty() {
        Err(not_found(Problem::new("no enrolled node matches").help("see `slipway node list`")))
    } else {
        Ok(targets.into_keys().collect())
    }
}

pub(super) fn check_script(script: &Secret) -> Result<(), Failure> {
    match script.expose().trim().is_empty() || script.expose().len() > MAX_SCRIPT {
        true => Err(bad_request("the command must not be empty, nor longer than 128 KiB")),
        false => Ok(()),
    }
}

impl Handle for Start {
    async fn handle(self, api: &Api, user: &Name) -> Result<Results, Failure> {
        check_script(&self.command)?;
        if self.timeout.max(self.queue) > Some(LONGEST) {
            return Err(bad_request("the limit of timeout and queue is 7d"));
        }
        let (nodes, timeout) =
            (targets(api, &self.nodes, &self.selector, self.all)?, self.timeout.unwrap_or(DEFAULT_TIMEOUT));
        let shell = |id: CommandId| Shell { name: id.to_string(), id, script: self.command, timeout }.into();
        launch(api, user, Launch { nodes, timeout, queue: self.queue }, self.wait != Some(false), shell).await
    }
}

/// Stores a run of the command that `make` gives for its id, and offers it to the nodes.
pub(super) async fn launch(
    api: &Api,
    user: &Name,
    launch: Launch,
    waits: bool,
    make: impl FnOnce(CommandId) -> Command,
) -> Result<Results, Failure> {
    runs::ensure_room(&api.store, launch.nodes.len()).map_err(not_now)?;
    let until = Instant::now() + if waits { REPLY_WITHIN } else { Duration::ZERO };
    let id: CommandId = format!("run-{:016x}", rand::random::<u64>()).parse().map_err(anyhow::Error::msg)?;
    let run = runs::store(&api.store, &id, user, make(id.clone()), launch).await?;
    let offers = tokio::spawn(runs::offer(api.fleet.clone(), id.clone(), run.clone()));
    tokio::time::timeout(REPLY_WITHIN, offers).await.ok();
    Ok(await_results(&api.fleet, id, &run, None, until).await)
}

impl Handle for Show {
    async fn handle(self, api: &Api, _: &Name) -> Result<Results, Failure> {
        let run = api.store.runs.get(&self.id).ok_or_else(|| not_found(format!("there is no run {}", self.id)))?;
        Ok(await_results(&api.fleet, self.id, &run, self.after.as_ref(), Instant::now() + REPLY_WITHIN).await)
    }
}

impl Handle for List {
    async fn handle(self, api: &Api, _: &Name) -> Result<Listed, Failure> {
        api.store.nodes.get(&self.node).ok_or_else(|| unknown_node(&self.node))?;
        let mut runs = Vec::from_iter(api.store.runs.matching(|_, run| run.nodes.contains(&self.node)));
        runs.sort_by_key(|(_, run)| std::cmp::Reverse(run.created_at));
        let last = runs.into_iter().take(MAX_LISTED).map(|(id, run)| {
            let result = result_of(&api.fleet, &id, &run, &self.node);
            let command = match &run.command {
                Command::Shell(shell) => shorten(shell.script.expose(), MAX_LISTED_SCRIPT),
                other => other.to_string(),
            };
            OnOneNode { id, user: run.user.clone(), created_at: run.created_at, command, result }
        });
        Ok(Listed { runs: page(last, None, |entry| &entry.result.node).0 })
    }
}

/// How many nodes are in each state: `3 succeeded, 1 failed`.
pub(super) fn tally(fleet: &Fleet, id: &CommandId) -> Option<String> {
    let (run, mut counts) = (fleet.store.runs.get(id)?, BTreeMap::<_, usize>::new());
    for name in &run.nodes {
        *counts.entry(runs::state_on(fleet, id, &run, name)).or_default() += 1;
    }
    let counts: Vec<_> = counts.iter().map(|(state, count)| format!("{count} {state:?}").to_lowercase()).collect();
    Some(counts.join(", "))
}

fn result_of(fleet: &Fleet, id: &CommandId, run: &Run, name: &NodeName) -> NodeResult {
    let execution = fleet.store.job(&OnNode(id.clone(), name.clone()));
    let state = runs::state(run, execution.as_deref(), fleet.roster.presence(name));
    let Outcome { exit_code, stdout, stderr, truncated, error, .. } = match execution.as_deref() {
        Some(Execution::Ended(outcome)) => outcome.clone(),
        _ => Outcome::without_output(StepState::Pending, None),
    };
    NodeResult { node: name.clone(), state, exit_code, stdout, stderr, truncated, error }
}

async fn await_results(fleet: &Fleet, id: CommandId, run: &Run, after: Option<&NodeName>, until: Instant) -> Results {
    let state = |name: &NodeName| runs::state_on(fleet, &id, run, name);
    let mut open = run.nodes.iter().peekable();
    let settled = loop {
        while open.next_if(|name| !matches!(state(name), State::Pending | State::Running)).is_some() {}
        if open.peek().is_none() || after.is_some() || Instant::now() >= until {
            break open.peek().is_none();
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    };
    let results = run.nodes.iter().filter(|name| Some(*name) > after).map(|name| result_of(fleet, &id, run, name));
    let (results, next) = page(results, None, |result| &result.node);
    Results { settled, expires: run.expires, results, next, id }
}
