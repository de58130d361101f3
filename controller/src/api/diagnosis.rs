//! Finding out what is wrong with a cluster.

use serde_json::json;
use slipway_messages::{
    Problem, paths,
    query::{Logs, LogsRequest},
    values::{Name, NodeName, first_line},
};
use slipway_model::{
    api::diagnosis::{DEFAULT_IMAGE, Gathered, Support, Verified, Verify},
    events::RECENT,
    status::ClusterStatus,
};
use slipway_planner as planner;

use super::{Api, Failure, Handle, clusters::find, nodes, not_now};
use crate::{clusters::Scope, fleet, kubernetes, scrub::Scrubber};

const UNITS: [&str; 4] = ["slipway-agent.service", "kubelet.service", "containerd.service", paths::VIP_UNIT];

impl Handle for Verify {
    async fn handle(self, api: &Api, _: &Name) -> Result<Verified, Failure> {
        let cluster = find(api, self.cluster.as_ref())?;
        let observed = api.fleet.observe(cluster.members.keys());
        let client = api.clusters.answering_client(&cluster.name).map(|(_, client)| client);
        let why =
            || Problem::new(format!("the controller cannot reach {}", cluster.endpoint())).help("see `slipway status`");
        let client = client.ok_or_else(|| not_now(why()))?;
        let staying =
            cluster.members.iter().filter(|(_, member)| member.leaving.is_none()).map(|(name, _)| name.clone());
        let nodes = staying.filter(|name| observed.nodes.get(name).is_some_and(|node| node.has_joined(&cluster)));
        let image = self.image.map_or(DEFAULT_IMAGE.into(), |image| image.to_string());
        let trials = kubernetes::verify(&client, &cluster, nodes.collect(), &image).await?;
        let passed = !trials.is_empty() && trials.iter().all(|trial| trial.error.is_none());
        Ok(Verified { cluster: cluster.name.clone(), passed, trials })
    }
}

impl Handle for Support {
    async fn handle(self, api: &Api, _: &Name) -> Result<Gathered, Failure> {
        let files = match &self.node {
            Some(name) => of_node(api, name).await?,
            None => of_controller(api),
        };
        let scrubber = Scrubber::of(api.store.clusters.all().values().map(|cluster| &**cluster));
        Ok(Gathered { files: files.into_iter().map(|(name, text)| (name, scrubber.scrub(&text))).collect() })
    }
}

fn of_controller(api: &Api) -> Vec<(String, String)> {
    let events = api.fleet.events.last(RECENT, |_| true);
    let events = events.iter().map(|event| format!("{}\n", json!(event))).collect();
    let clusters = api.store.clusters.all();
    let clusters = clusters.values().map(|cluster| {
        let observed = api.clusters.observe(&cluster.name, Scope::Members);
        let status = planner::status(cluster, &observed);
        let status = ClusterStatus {
            nodes: Vec::new(),
            problem: status.problem.as_ref().map(|problem| first_line(&problem.cause).into()),
            ..status
        };
        let etcd =
            observed.etcds.get(&cluster.uid).map(|view| json!({"members": view.members, "failures": view.failures}));
        let (network, turns, claim) = (&cluster.spec.network, &cluster.rollout.turns, &cluster.etcd_claim);
        let all = json!({"status": status, "network": network, "turns": turns, "etcdClaim": claim, "etcd": etcd});
        (format!("clusters/{}.json", cluster.name), format!("{all:#}\n"))
    });
    clusters.chain([("events.jsonl".into(), events), ("version".into(), env!("CARGO_PKG_VERSION").into())]).collect()
}

async fn of_node(api: &Api, name: &NodeName) -> Result<Vec<(String, String)>, Failure> {
    let survey = fleet::survey(&api.fleet, vec![name.clone()]).await;
    let observed = survey.lay_over(api.fleet.observe_all());
    let node = nodes::find(&observed, name)?;
    let mut progress = node.reported.as_ref().map(|reported| reported.progress.clone()).unwrap_or_default();
    let scripts =
        progress.steps.iter_mut().filter(|step| step.id.as_ref().is_some_and(|id| id.as_str().starts_with("shell-")));
    scripts.for_each(|step| step.detail = first_line(&step.detail).into());
    let journal = json!({"node": nodes::summary(&observed, name, node), "answered": survey.has_all_of(name), "progress": progress, "drift": node.drift});
    let mut files = vec![
        (format!("nodes/{name}/facts.json"), format!("{:#}\n", json!(node.facts()))),
        (format!("nodes/{name}/journal.json"), format!("{journal:#}\n")),
    ];
    for unit in UNITS {
        let request = json!(LogsRequest { unit: unit.parse().ok(), lines: Some(1000) }).to_string();
        let logs = fleet::query::<Logs>(&api.fleet, name, "logs", request).await;
        let text = logs.map_or("The agent did not give this log.".into(), |logs| logs.lines.join("\n"));
        files.push((format!("nodes/{name}/{unit}.log"), text + "\n"));
    }
    Ok(files)
}
