//! Follows a cluster until it comes to rest: a live line for each node on a terminal, plain lines otherwise.

use std::{
    collections::{HashMap, HashSet},
    io::IsTerminal,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};
use serde_json::{Value, json};
use slipway_messages::health::ConditionKind;
use slipway_messages::{
    assignment::StepState,
    query::Error,
    values::{Name, NodeName, Period, printable},
};
use slipway_model::{
    api::operations::Kind,
    status::{ClusterPhase, ClusterStatus, NodePhase, NodeStatus},
};

use crate::{
    addons,
    client::{Client, Detail, insist},
    operations,
    output::{Output, gist, remark, say},
};

const INTERVAL: Duration = Duration::from_millis(200);
const LONGEST_INTERVAL: Duration = Duration::from_secs(3);
/// An outage that is younger may be a machine that is just booting, so it is waited out.
const MOMENT: Duration = Duration::from_secs(60);
pub const MAX_CONDITIONS: usize = 50;
/// More nodes than this do not fit on a screen.
const MAX_LIVE_LINES: usize = 40;
/// Of more nodes than this, nobody reads each step. Only their phases are told.
const MAX_NODES_WITH_STEPS: usize = 200;

#[derive(clap::Args)]
pub struct Follow {
    /// Return once the controller has stored the order
    #[arg(long)]
    no_wait: bool,
    /// Stop following after this long; the controller goes on
    #[arg(long)]
    timeout: Option<Period>,
}

/// What is followed.
pub struct Ordered<'a> {
    pub cluster: &'a Name,
    pub addons: &'a [Name],
    /// False if an order that the cluster says was cancelled can only be an earlier one.
    pub may_lapse: bool,
    /// Of the operation that the order has begun, if it has begun one that can be cancelled.
    pub kind: Option<Kind>,
}

impl Follow {
    /// Follows an order, and says how it ended. As JSON, that is `answer` with the cluster's status added.
    pub async fn to_its_end(
        &self,
        client: &Client,
        cluster: &Name,
        kind: Option<Kind>,
        output: Output,
        answer: Value,
    ) -> Result<()> {
        self.with_addons(client, Ordered { cluster, addons: &[], may_lapse: true, kind }, output, answer).await
    }

    /// The same, and then these add-ons.
    pub async fn with_addons(
        &self,
        client: &Client,
        Ordered { cluster, addons: names, may_lapse, kind }: Ordered<'_>,
        output: Output,
        mut answer: Value,
    ) -> Result<()> {
        if self.no_wait {
            return output.print(&answer, || "Follow it with `slipway status`.".into());
        }
        let began = Instant::now();
        let all = if kind.is_some() { operations::all_of(client, cluster).await? } else { Vec::new() };
        let operation = all.into_iter().rfind(|operation| Some(operation.kind) == kind);
        // A removal may begin only later, once a VM has been made, and the last one is then somebody else's.
        let operation = operation.filter(|operation| operation.kind != Kind::Removal || operation.outcome.is_none());
        let Some(mut status) = follow(client, cluster, output, self.timeout, may_lapse).await? else {
            bail!("cluster {cluster} was deleted meanwhile")
        };
        // The status tells only of the last order, which may be another's by now.
        if let Some(operation) = operation {
            let now = operations::all_of(client, cluster).await?.into_iter().find(|other| other.id == operation.id);
            now.as_ref().and_then(operations::why_cancelled).map_or(Ok(()), |what| Err(cancelled(&what)))?;
        }
        let mut installed = Ok(());
        // The add-on that is being installed may be what ends that condition.
        let lacks_policy = status.all_conditions().any(|condition| condition.kind == ConditionKind::NetworkPolicy);
        if !names.is_empty() && (lacks_policy || ensure_not_stuck(&status).is_ok()) {
            let left = self.timeout.map_or(Duration::MAX, |timeout| timeout.duration().saturating_sub(began.elapsed()));
            let listing = tokio::time::timeout(left, addons::follow(client, cluster, names, output)).await;
            let listing = listing.ok().context("the add-ons are not done; the controller goes on with them")??;
            (answer["addons"], installed) = (json!(listing.addons), addons::ensure_none_failed(&listing));
            // One of them may have been the pod network.
            status = follow(client, cluster, output, self.timeout, false).await?.unwrap_or(status);
        }
        if output == Output::Json {
            let detail = Detail { steps: true, drift: false };
            status = insist(async || client.status(cluster, detail).await).await?;
        }
        let status = &status;
        if output == Output::Json {
            answer["status"] = json!(status);
            return output.print(&answer, String::new).and_then(|()| ensure_not_stuck(status)).and(installed);
        }
        ensure_not_stuck(status)?;
        status.all_conditions().take(MAX_CONDITIONS).for_each(|condition| remark(&format!("warning: {condition}")));
        let (ready, wanted) = (status.ready_nodes, status.wanted_nodes);
        say(&match status.phase {
            _ if let Some(opens) = status.window_opens => {
                format!("Cluster {cluster} is not done. {}", slipway_model::plan::window_note(opens))
            }
            ClusterPhase::Paused => {
                format!("The rollout of {cluster} is paused; `slipway rollout resume` lets it go on.")
            }
            ClusterPhase::Degraded => format!(
                "Cluster {cluster} works, and is Degraded: {ready} node(s), after {} s.",
                began.elapsed().as_secs()
            ),
            _ if ready >= wanted => {
                format!("Cluster {cluster} is Ready: {ready} node(s), after {} s.", began.elapsed().as_secs())
            }
            _ => format!(
                "All {wanted} node(s) of {cluster} have joined. They become Ready once you install a pod network."
            ),
        });
        installed
    }

    pub fn timeout(&self) -> Option<Period> {
        self.timeout
    }

    pub fn waits(&self) -> bool {
        !self.no_wait
    }
}

/// None if the cluster is gone.
pub async fn follow(
    client: &Client,
    cluster: &Name,
    output: Output,
    timeout: Option<Period>,
    may_lapse: bool,
) -> Result<Option<ClusterStatus>> {
    let (began, mut view) = (Instant::now(), None::<View>);
    let mut degraded_since = None;
    let mut detail = Detail { steps: output == Output::Text, drift: false };
    loop {
        let asked = Instant::now();
        match insist(async || client.status(cluster, detail).await).await {
            Ok(ClusterStatus { cancelled: Some(what), .. }) if may_lapse => return Err(cancelled(&what)),
            Ok(status) => {
                detail.steps &= status.nodes.len() <= MAX_NODES_WITH_STEPS;
                let may_pass = status.phase == ClusterPhase::Degraded
                    && has_only_new_outages(&status)
                    && degraded_since.get_or_insert_with(Instant::now).elapsed() < MOMENT;
                let at_rest = !may_pass && !matches!(status.phase, ClusterPhase::Working | ClusterPhase::Deleting);
                if output == Output::Text && (view.is_some() || !at_rest) {
                    view.get_or_insert_with(|| View::new(&status)).show(&status, began.elapsed());
                }
                if at_rest {
                    return Ok(Some(status));
                }
                if let Some(timeout) = timeout.filter(|timeout| began.elapsed() > timeout.duration()) {
                    let busy = status.nodes.iter().filter(|node| node.phase != NodePhase::Ready);
                    let busy: String =
                        busy.map(|node| format!("\n  {}: {}", node.name, gist(&node.message.cause))).collect();
                    bail!("cluster {cluster} is not done after {timeout}; the controller goes on with it{busy}");
                }
            }
            Err(error) if error.downcast_ref::<Error>().is_some_and(|error| error.code == 404) => {
                if let Some(View::Live { lines }) = &view {
                    lines.values().for_each(|line| line.finish_with_message("Released"));
                }
                return Ok(None);
            }
            Err(error) => return Err(error),
        }
        // A large cluster is asked less often, so that following it does not slow it down.
        tokio::time::sleep((asked.elapsed() * 4).clamp(INTERVAL, LONGEST_INTERVAL)).await;
    }
}

fn has_only_new_outages(status: &ClusterStatus) -> bool {
    let mut outages = status.all_conditions().filter(|condition| condition.kind.is_outage()).peekable();
    let moment_ago = jiff::Timestamp::now() - MOMENT;
    outages.peek().is_some() && outages.all(|outage| outage.since > Some(moment_ago))
}

pub fn cancelled(what: &str) -> anyhow::Error {
    anyhow::anyhow!("{what}\nhelp: it does not go on by itself; if it is still wanted, give the order again")
}

/// Each stuck node and each outage with its cause, as one error.
pub fn ensure_not_stuck(status: &ClusterStatus) -> Result<()> {
    if matches!(status.phase, ClusterPhase::Stuck | ClusterPhase::Frozen)
        || (status.phase == ClusterPhase::Degraded && !status.works())
    {
        bail!("{}", problems(status).join("\nerror: "));
    }
    Ok(())
}

pub fn problems(status: &ClusterStatus) -> Vec<String> {
    let is_a_condition = |node: &NodeStatus| {
        node.conditions.iter().chain(&status.conditions).any(|condition| condition.problem() == node.message)
    };
    let stuck = status.nodes.iter().filter(|node| node.phase == NodePhase::Stuck && !is_a_condition(node));
    let unnamed = status.all_conditions().skip(MAX_CONDITIONS).count();
    let machines = status.machines.iter().filter_map(|vm| Some(format!("{}: {}", vm.name, vm.problem.as_ref()?)));
    status
        .problem
        .iter()
        .map(ToString::to_string)
        .chain(stuck.map(|node| format!("{}: {}", node.name, node.message)))
        .chain(machines)
        .chain(status.all_conditions().take(MAX_CONDITIONS).map(ToString::to_string))
        .chain(
            (unnamed > 0).then(|| format!("and {unnamed} more condition(s), which `slipway status --output json` has")),
        )
        .collect()
}

enum View {
    Live {
        lines: HashMap<NodeName, ProgressBar>,
    },
    /// What has been said, so that it is not said again.
    Plain {
        steps: HashSet<(NodeName, String, &'static str)>,
        phases: HashMap<String, String>,
        /// The nodes that had joined before. Their lists still have kubeadm and the scripts, as done.
        veterans: HashSet<NodeName>,
        width: usize,
    },
}

impl View {
    fn new(status: &ClusterStatus) -> Self {
        let names = status.nodes.iter().map(|node| &node.name).chain(status.machines.iter().map(|vm| &vm.name));
        let width = names.map(|name| name.as_str().len()).max().unwrap_or(0);
        let is_dumb = std::env::var_os("TERM").is_none_or(|term| term == "dumb");
        if !std::io::stdout().is_terminal() || is_dumb || status.nodes.len() > MAX_LIVE_LINES || status.driver.is_some()
        {
            // Nodes that had nothing to do have nothing to tell.
            let idle = status.nodes.iter().filter(|node| node.phase == NodePhase::Ready);
            let steps = idle.flat_map(|node| {
                node.steps.iter().map(|step| (node.name.clone(), step.name.clone(), step.state.as_str()))
            });
            let veterans = status.nodes.iter().filter(|node| node.joined).map(|node| node.name.clone()).collect();
            return Self::Plain { steps: steps.collect(), phases: HashMap::new(), veterans, width };
        }
        let screen = MultiProgress::with_draw_target(ProgressDrawTarget::stdout());
        let style = ProgressStyle::with_template("{spinner} {prefix:.bold}  {bar:16} {pos:>2}/{len:2}  {wide_msg}")
            .expect("a valid template");
        let line = |node: &NodeStatus| {
            ProgressBar::new(1).with_style(style.clone()).with_prefix(format!("{:width$}", node.name))
        };
        Self::Live { lines: status.nodes.iter().map(|node| (node.name.clone(), screen.add(line(node)))).collect() }
    }

    fn show(&mut self, status: &ClusterStatus, elapsed: Duration) {
        if let Self::Plain { steps, phases, veterans, width } = self {
            let machines = status.machines.iter().map(|vm| (vm.name.to_string(), format!("{}: {}", vm.vm, vm.phase)));
            let zones =
                status.zones.iter().map(|other| (format!("zone {}", other.zone.name), format!("{:?}", other.phase)));
            let activity = status.activity.iter().map(|what| (status.name.to_string(), what.clone()));
            for (name, what) in machines.chain(zones).chain(activity) {
                if phases.insert(name.clone(), what.clone()).as_ref() != Some(&what) {
                    say(&format!("{:>4}s  {name:width$}  {what}", elapsed.as_secs()));
                    // The next machine of its slot has the same steps to tell of.
                    steps.retain(|(node, ..)| node.as_str() != name);
                    veterans.retain(|node| node.as_str() != name);
                }
            }
        }
        for node in &status.nodes {
            let summary = match node.phase {
                NodePhase::Working | NodePhase::Waiting => gist(&node.message.cause),
                phase if node.message.cause.is_empty() => format!("{phase:?}"),
                phase => format!("{phase:?}: {}", gist(&node.message.cause)),
            };
            match self {
                Self::Live { lines } => {
                    let Some(line) = lines.get(&node.name) else { continue };
                    line.set_length(node.steps.len().max(1) as u64);
                    let done = node.steps.iter().filter(|step| step.state.succeeded()).count();
                    line.set_position(done.max(usize::from(node.phase == NodePhase::Released)) as u64);
                    line.set_message(printable(&summary));
                    line.tick();
                }
                Self::Plain { steps, phases, veterans, width } => {
                    let tell = |what: &str| say(&format!("{:>4}s  {:width$}  {what}", elapsed.as_secs(), node.name));
                    for step in &node.steps {
                        let told = |state: StepState| (node.name.clone(), step.name.clone(), state.as_str());
                        let is_news = match (step.state, &step.id) {
                            (StepState::Done, Some(_)) if veterans.contains(&node.name) => {
                                steps.contains(&told(StepState::Running))
                            }
                            (StepState::Done, _) | (StepState::Running, Some(_)) => true,
                            _ => false,
                        };
                        if is_news && steps.insert(told(step.state)) {
                            tell(&format!("{}: {}", step.name, step.state.as_str()));
                        }
                    }
                    let has_steps_left = node.steps.is_empty() || !node.steps.iter().all(|step| step.state.succeeded());
                    let is_between_steps = node.phase == NodePhase::Working && has_steps_left && !node.leaving;
                    if !is_between_steps
                        && phases.insert(node.name.to_string(), summary.clone()).as_ref() != Some(&summary)
                    {
                        tell(&summary);
                    }
                }
            }
        }
    }
}

impl Drop for View {
    fn drop(&mut self) {
        if let Self::Live { lines } = self {
            lines.values().for_each(ProgressBar::abandon);
        }
    }
}
