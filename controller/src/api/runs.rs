//! Ad-hoc scripts: stored, sent, and run at most once on each node.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::{
    assignment::StepState,
    command::{Command, Shell},
    link::Outcome,
    values::{CommandId, Name, NodeName, Period, Secret},
};

use super::{Failure, Verb, bad_request, nodes::unknown_node, not_found, not_now, page};
use crate::{
    controller::Controller,
    fleet, housekeeping,
    manifest::{self, Labels},
    plan::Presence,
    store::{
        OnNode,
        records::{Execution, Run},
    },
};

pub const DEFAULT_TIMEOUT: Period = Period::seconds(60);
pub const DEFAULT_QUEUE: Period = Period::seconds(24 * 3600);
const LONGEST: Period = Period::seconds(7 * 24 * 3600);
const MAX_LISTED: usize = 20;
const MAX_SCRIPT: usize = 128 << 10;
/// How long a node has to start a job that is not queued. It covers one lost offer and the next heartbeat.
const START_WITHIN: Duration = Duration::from_secs(15);
/// How long a reply waits for results: less than the five seconds after which `nats request` gives up.
const REPLY_WITHIN: Duration = Duration::from_secs(4);

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Start {
    /// A script for /bin/sh.
    pub command: Secret,
    #[serde(default)]
    pub nodes: BTreeSet<NodeName>,
    #[serde(default)]
    pub selector: Labels,
    #[serde(default)]
    pub all: bool,
    pub timeout: Option<Period>,
    /// How long to keep it for nodes that are offline.
    pub queue: Option<Period>,
    /// False answers as soon as the run is stored and offered.
    pub wait: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum State {
    Pending,
    /// The node is offline, and runs it if it returns in time.
    Queued,
    Running,
    Succeeded,
    Failed,
    /// It started, and no result came.
    Interrupted,
    /// It did not start, and never will.
    Unanswered,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeResult {
    pub node: NodeName,
    pub state: State,
    pub exit_code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    pub truncated: bool,
    pub error: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Results {
    pub id: CommandId,
    /// Whether every node that is there has finished.
    pub settled: bool,
    pub expires: Timestamp,
    pub results: Vec<NodeResult>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<NodeName>,
}

pub(super) fn targets(
    controller: &Controller,
    nodes: &BTreeSet<NodeName>,
    selector: &Labels,
    all: bool,
) -> Result<BTreeSet<NodeName>, Failure> {
    if [!nodes.is_empty(), !selector.is_empty(), all].iter().filter(|given| **given).count() != 1 {
        return Err(bad_request("give exactly one of nodes, selector and all"));
    }
    if let Some(name) = nodes.iter().find(|name| controller.store.nodes.get(name).is_none()) {
        return Err(unknown_node(name));
    }
    let is_named = |name: &NodeName| nodes.is_empty() || nodes.contains(name);
    let targets =
        controller.store.nodes.matching(|name, node| is_named(name) && manifest::matches(selector, &node.labels));
    if targets.is_empty() {
        Err(not_found("no enrolled node matches\nhelp: see `slipway node list`"))
    } else {
        Ok(targets.into_keys().collect())
    }
}

pub(super) fn spell_targets(nodes: &BTreeSet<NodeName>, selector: &Labels, all: bool) -> String {
    let named: Vec<&str> = nodes.iter().take(20).map(NodeName::as_str).collect();
    format!("{}{}{}", named.join(","), manifest::spell(selector), if all { "all nodes" } else { "" })
}

pub(super) fn check_script(script: &Secret) -> Result<(), Failure> {
    match script.expose().trim().is_empty() || script.expose().len() > MAX_SCRIPT {
        true => Err(bad_request("the command must not be empty, nor longer than 128 KiB")),
        false => Ok(()),
    }
}

impl Verb for Start {
    const NAME: &str = "run";
    const ABOUT: &str = "Run a script once on nodes: {command, nodes | selector | all, timeout?, queue?, wait?}";
    type Reply = Results;

    fn run_of(reply: &Results) -> Option<CommandId> {
        Some(reply.id.clone())
    }

    fn audit(&self) -> Option<String> {
        Some(format!("run a script on {}", spell_targets(&self.nodes, &self.selector, self.all)))
    }

    async fn handle(self, controller: &Controller, user: &Name) -> Result<Results, Failure> {
        check_script(&self.command)?;
        if self.timeout.max(self.queue) > Some(LONGEST) {
            return Err(bad_request("the limit of timeout and queue is 7d"));
        }
        let (nodes, timeout) =
            (targets(controller, &self.nodes, &self.selector, self.all)?, self.timeout.unwrap_or(DEFAULT_TIMEOUT));
        let shell = |id: CommandId| Shell { name: id.to_string(), id, script: self.command, timeout }.into();
        launch(controller, user, Launch { nodes, timeout, queue: self.queue, wait: self.wait != Some(false) }, shell)
            .await
    }
}

pub(super) struct Launch {
    pub nodes: BTreeSet<NodeName>,
    pub timeout: Period,
    pub queue: Option<Period>,
    pub wait: bool,
}

/// Stores a run of the command that `make` gives for its id, and offers it to the nodes.
pub(super) async fn launch(
    controller: &Controller,
    user: &Name,
    launch: Launch,
    make: impl FnOnce(CommandId) -> Command,
) -> Result<Results, Failure> {
    let (Launch { nodes, timeout, queue, wait }, now) = (launch, Timestamp::now());
    ensure_room(controller, nodes.len())?;
    let until = Instant::now() + if wait { REPLY_WITHIN } else { Duration::ZERO };
    // A large fleet needs longer for all its grants to be stored.
    let window = queue.map_or(START_WITHIN + Duration::from_millis(10) * nodes.len() as u32, Period::duration);
    let id: CommandId = format!("run-{:016x}", rand::random::<u64>()).parse().map_err(anyhow::Error::msg)?;
    let (command, queued) = (make(id.clone()), queue.is_some());
    let run = Run { command, timeout, nodes, user: user.clone(), created_at: now, expires: now + window, queued };
    controller.store.runs.put(&id, run.clone()).await?;

    // Whatever is lost here is offered again at the node's next heartbeat.
    let offers = tokio::spawn(offer(controller.this.upgrade().expect("it is in use"), id.clone(), run.clone()));
    tokio::time::timeout(REPLY_WITHIN, offers).await.ok();
    Ok(await_results(controller, id, &run, None, until).await)
}

/// Runs that are over make way for new ones. The others cannot.
fn ensure_room(controller: &Controller, nodes: usize) -> Result<(), Failure> {
    let (max_runs, max_results) = (housekeeping::MAX_RUNS, housekeeping::MAX_RESULTS);
    let mut runs = controller.store.runs.all();
    let fits = |runs: &BTreeMap<_, Arc<Run>>| {
        runs.len() < max_runs && runs.values().map(|run| run.nodes.len()).sum::<usize>() + nodes <= max_results
    };
    if !fits(&runs) {
        runs.retain(|id, run| !housekeeping::is_over(&controller.store, id, run));
    }
    fits(&runs).then_some(()).ok_or_else(|| {
        not_now(format!(
            "the limit is {max_runs} runs that are queued or under way, on {max_results} nodes in all\n\
             help: wait for some to end, or remove the offline nodes that they are queued for"
        ))
    })
}

async fn offer(controller: Arc<Controller>, id: CommandId, run: Run) {
    let offers = run.nodes.iter().map(|name| fleet::offer_job(&controller, name, &id, &run));
    stream::iter(offers).for_each_concurrent(256, |offer| async { drop(offer.await) }).await;
}

/// How many nodes are in each state: `3 succeeded, 1 failed`.
pub(super) fn tally(controller: &Controller, id: &CommandId) -> Option<String> {
    let (run, mut counts) = (controller.store.runs.get(id)?, BTreeMap::<_, usize>::new());
    for name in &run.nodes {
        let execution = controller.store.executions.get(&OnNode(id.clone(), name.clone()));
        *counts.entry(state(&run, execution.as_deref(), controller.roster.presence(name))).or_default() += 1;
    }
    let counts: Vec<_> = counts.iter().map(|(state, count)| format!("{count} {state:?}").to_lowercase()).collect();
    Some(counts.join(", "))
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Show {
    pub id: CommandId,
    pub after: Option<NodeName>,
}

impl Verb for Show {
    const NAME: &str = "run-show";
    const ABOUT: &str = "Show the results of a run: {id, after?}";
    type Reply = Results;

    async fn handle(self, controller: &Controller, _: &Name) -> Result<Results, Failure> {
        let run =
            controller.store.runs.get(&self.id).ok_or_else(|| not_found(format!("there is no run {}", self.id)))?;
        Ok(await_results(controller, self.id, &run, self.after.as_ref(), Instant::now() + REPLY_WITHIN).await)
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct List {
    pub node: NodeName,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Listed {
    pub runs: Vec<OnOneNode>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OnOneNode {
    pub id: CommandId,
    pub user: Name,
    pub created_at: Timestamp,
    #[serde(flatten)]
    pub result: NodeResult,
}

impl Verb for List {
    const NAME: &str = "run-list";
    const ABOUT: &str = "List a node's last runs with their output, newest first: {node}";
    type Reply = Listed;

    async fn handle(self, controller: &Controller, _: &Name) -> Result<Listed, Failure> {
        controller.store.nodes.get(&self.node).ok_or_else(|| unknown_node(&self.node))?;
        let mut runs = Vec::from_iter(controller.store.runs.matching(|_, run| run.nodes.contains(&self.node)));
        runs.sort_by_key(|(_, run)| std::cmp::Reverse(run.created_at));
        let last = runs.into_iter().take(MAX_LISTED).map(|(id, run)| {
            let result = result_of(controller, &id, &run, &self.node);
            OnOneNode { id, user: run.user.clone(), created_at: run.created_at, result }
        });
        Ok(Listed { runs: page(last, None, |own| &own.result.node).0 })
    }
}

fn result_of(controller: &Controller, id: &CommandId, run: &Run, name: &NodeName) -> NodeResult {
    let execution = controller.store.executions.get(&OnNode(id.clone(), name.clone()));
    let state = state(run, execution.as_deref(), controller.roster.presence(name));
    let Outcome { exit_code, stdout, stderr, truncated, error, .. } = match execution.as_deref() {
        Some(Execution::Ended(outcome)) => outcome.clone(),
        _ => Outcome::without_output(StepState::Pending, None),
    };
    NodeResult { node: name.clone(), state, exit_code, stdout, stderr, truncated, error }
}

async fn await_results(
    controller: &Controller,
    id: CommandId,
    run: &Run,
    after: Option<&NodeName>,
    until: Instant,
) -> Results {
    let execution = |name: &NodeName| controller.store.executions.get(&OnNode(id.clone(), name.clone()));
    let state = |name: &NodeName| state(run, execution(name).as_deref(), controller.roster.presence(name));
    let mut open = run.nodes.iter().peekable();
    let settled = loop {
        while open.next_if(|name| !matches!(state(name), State::Pending | State::Running)).is_some() {}
        if open.peek().is_none() || after.is_some() || Instant::now() >= until {
            break open.peek().is_none();
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    };
    let results = run.nodes.iter().filter(|name| Some(*name) > after).map(|name| result_of(controller, &id, run, name));
    let (results, next) = page(results, None, |result| &result.node);
    Results { settled, expires: run.expires, results, next, id }
}

fn state(run: &Run, execution: Option<&Execution>, presence: Presence) -> State {
    let now = Timestamp::now();
    match execution {
        Some(Execution::Ended(outcome)) if outcome.state.succeeded() => State::Succeeded,
        Some(Execution::Ended(outcome)) if outcome.state == StepState::Interrupted => State::Interrupted,
        Some(Execution::Ended(_)) => State::Failed,
        Some(Execution::Started { at, .. }) if now < *at + run.timeout.duration() + START_WITHIN => State::Running,
        Some(Execution::Started { .. }) => State::Interrupted,
        None if now < run.expires && run.queued && presence == Presence::Offline => State::Queued,
        None if now < run.expires => State::Pending,
        None | Some(Execution::Missed) => State::Unanswered,
    }
}
