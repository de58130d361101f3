//! Erasing etcd's data from a node that once was a control plane.

use slipway_messages::{
    command::EtcdErase,
    values::{Name, Period},
};
use slipway_model::api::{kept_etcd::Erase, runs::Results};
use slipway_planner::{self as planner, Intent};

use super::{Api, Failure, Handle, bad_request, nodes::find, not_found, not_now, runs::launch};
use crate::fleet::{self, runs::Launch};

impl Handle for Erase {
    async fn handle(self, api: &Api, user: &Name) -> Result<Results, Failure> {
        let Self { node: name, before } = self;
        if before.is_empty() {
            return Err(bad_request("before must name what is to go; see keptEtcd in the node's facts"));
        }
        let observed = fleet::survey_facts(&api.fleet, vec![name.clone()]).await.lay_over(api.fleet.observe_all());
        let node = find(&observed, &name)?;
        let (Some(facts), Some(_)) = (node.facts(), node.clock_skew) else {
            return Err(not_now(format!("{name} does not answer, and erasing is never queued")));
        };
        if let Some(why) = node.stale_reason(&name) {
            return Err(not_now(format!("{name}: {why}")));
        } else if let Some(Err(why)) =
            observed.cluster_of(&name).map(|cluster| planner::admit(cluster, Intent::EraseEtcd, &observed))
        {
            return Err(not_now(why));
        } else if let Some(id) = before.iter().find(|id| facts.kept_etcd.iter().all(|kept| kept.before != **id)) {
            return Err(not_found(format!("{name} keeps no data from before {id}, so nothing was erased")));
        }
        let how = Launch { nodes: [name].into(), timeout: Period::seconds(600), queue: None };
        launch(api, user, how, true, |id| EtcdErase { id, before }.into()).await
    }
}
