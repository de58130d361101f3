//! Erasing etcd's data from a node that once was a control plane.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::{
    command::EtcdErase,
    values::{CommandId, Name, NodeName, Period},
};

use super::{
    Failure, Verb, bad_request,
    nodes::find,
    not_found, not_now,
    runs::{Launch, Results, launch},
};
use crate::{controller::Controller, fleet};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Erase {
    pub node: NodeName,
    /// Of each entry of the node's fact `keptEtcd` that is to go.
    pub before: Vec<CommandId>,
}

impl Verb for Erase {
    const NAME: &str = "node-erase";
    const ABOUT: &str = "Delete etcd's data that a reset or a restore has moved aside: {node, before}";
    type Reply = Results;

    fn run_of(reply: &Results) -> Option<CommandId> {
        Some(reply.id.clone())
    }

    fn audit(&self) -> Option<String> {
        Some(format!("erase etcd's kept data from {}", self.node))
    }

    async fn handle(self, controller: &Controller, user: &Name) -> Result<Results, Failure> {
        let Self { node: name, before } = self;
        if before.is_empty() {
            return Err(bad_request("before must name what is to go; see keptEtcd in the node's facts"));
        }
        let observed = fleet::survey_facts(controller, vec![name.clone()]).await.lay_over(controller.observe());
        let node = find(&observed, &name)?;
        let Some(facts) = node.facts().filter(|_| node.clock_skew.is_some()) else {
            return Err(not_now(format!("{name} does not answer, and erasing is never queued")));
        };
        if let Some(why) = node.doubt(&name) {
            return Err(not_now(format!("{name}: {why}")));
        } else if observed.cluster_of(&name).is_some_and(|cluster| cluster.restore.is_some()) {
            return Err(not_now("a snapshot is being restored, and what was moved aside is the only way back"));
        } else if let Some(id) = before.iter().find(|id| facts.kept_etcd.iter().all(|kept| kept.before != **id)) {
            return Err(not_found(format!("{name} keeps no data from before {id}, so nothing was erased")));
        }
        let how = Launch { nodes: [name].into(), timeout: Period::seconds(600), queue: None, wait: true };
        launch(controller, user, how, |id| EtcdErase { id, before }.into()).await
    }
}
