//! `import` and `release`.

use std::{net::SocketAddr, time::Duration};

use anyhow::Context;
use futures::{StreamExt, stream};
use slipway_messages::{
    Problem,
    command::KubePart,
    inspection::{self, Pod, flag},
    paths,
    values::{Name, NodeName},
};
use slipway_model::{
    api::takeover::{Import, Imported, Release, Releasing},
    manifest::{self, API_PORT, Cidrs},
    pki::{Authorities, Authority, ClusterKeys},
    records,
    role::UserRole,
};
use slipway_planner::{self as planner, Description, Found, Order};
use tokio::task::block_in_place;

use super::{Api, Failure, Handle, clusters::find, history, not_found, not_now, orders::Ordering};
use crate::{
    fleet::{self, inspection::inspect},
    kubernetes,
};

const AT_ONCE: usize = 128;
/// So that what is said of a large cluster can still be read.
const MAX_REMARKS: usize = 200;

pub struct Reading<'a> {
    pub cluster: &'a Name,
    /// One of its control planes.
    pub node: &'a NodeName,
    pub pod_cidr: Option<Cidrs>,
    pub pool_names: Vec<Name>,
}

impl Reading<'_> {
    /// It changes nothing, and stores nothing.
    pub async fn describe(self, api: &Api) -> Result<Description, Failure> {
        let (authorities, address) = self.first_look(api).await?;
        let keys = ClusterKeys { authorities, ..ClusterKeys::default() };
        let connect = async |endpoint: &str| {
            let life = Duration::from_secs(600);
            kubernetes::connect(&kubernetes::kubeconfig_for(
                self.cluster,
                endpoint,
                &keys,
                "controller",
                UserRole::Admin,
                life,
            )?)
            .await
        };
        let read = async { kubernetes::kubeadm::read(&connect(&address.to_string()).await?).await };
        let found = read.await.map_err(|error| not_now(format!("cannot read the cluster at {address}: {error:#}")))?;

        let enrolled = found.nodes.keys().filter_map(|name| name.parse().ok());
        let enrolled: Vec<NodeName> = enrolled.filter(|name| api.store.nodes.get(name).is_some()).collect();
        let request = &inspection::Request { cluster_configuration: Some(found.cluster_configuration.clone()) };
        let asking = stream::iter(enrolled.clone()).map(|name| async move {
            let answer = inspect(&api.fleet, &name, request).await;
            (name, answer)
        });
        let (inspections, survey) =
            tokio::join!(asking.buffer_unordered(AT_ONCE).collect(), fleet::survey_facts(&api.fleet, enrolled));
        let mut found = Found {
            authorities: keys.authorities.clone(),
            inspections,
            given_pod_cidr: self.pod_cidr.clone(),
            ..found
        };
        if let Some(endpoint) = found.endpoint() {
            let tried = async { kubernetes::soon(connect(&endpoint).await?.apiserver_version()).await };
            found.endpoint_error = tried.await.err().map(|error| format!("{endpoint}: {error:#}"));
        }
        let mut description = block_in_place(|| {
            let observed = survey.lay_over(api.fleet.observe_all());
            planner::describe(self.cluster, self.node, &self.pool_names, &found, &observed)
        });
        let remarks = &mut description.remarks;
        for list in [&mut remarks.obstacles, &mut remarks.losses, &mut remarks.notes] {
            if let more @ 1.. = list.len().saturating_sub(MAX_REMARKS) {
                list.splice(MAX_REMARKS.., [format!("and {more} more")]);
            }
        }
        Ok(description)
    }

    /// The cluster's keys, and where that node's API server listens.
    async fn first_look(&self, api: &Api) -> Result<(Authorities, SocketAddr), Failure> {
        let (name, observed) = (self.node, api.fleet.observe([self.node]));
        let node = observed.nodes.get(name).ok_or_else(|| {
            not_found(
                Problem::new(format!("there is no node {name}"))
                    .help("see `slipway node list`; or enrol it with `slipway token create`"),
            )
        })?;
        if let Some(why) = node.blocked_reason(name) {
            return Err(not_now(why.about(name)));
        } else if let Some(other) = observed.cluster_of(name).filter(|other| other.name != *self.cluster) {
            return Err(not_now(format!("{name}: Slipway manages it already, in cluster {}", other.name)));
        } else if node.has_outdated_agent() {
            return Err(not_now(
                Problem::new(format!("{name}: its agent is too old for that")).help("run `slipway agent upgrade`"),
            ));
        }
        let asked = inspect(&api.fleet, name, &inspection::Request::default()).await;
        let inspection = asked.map_err(|why| not_now(format!("{name}: {why}")))?;
        let own = inspection
            .control_plane
            .ok_or_else(|| not_now(Problem::new(format!("{name} is a worker")).help("name a control plane")))?;
        // Nothing of the cluster can be read without this one. Whatever else is missing is listed with its obstacles.
        let ca = Authority::from_files(&own.keys, "ca").map_err(|why| {
            not_now(format!("{name}: Slipway cannot sign for this cluster: in {}, {why}", paths::PKI_DIR))
        })?;
        let authorities = Authorities::from_files(&own.keys).unwrap_or(Authorities { ca, ..Authorities::default() });
        let flags = own.pods.get(&KubePart::KubeApiserver).map(|pod| Pod(&pod.found).flags()).unwrap_or_default();
        let address = flag(&flags, "advertise-address").and_then(|address| address.parse().ok());
        let port = flag(&flags, "secure-port").and_then(|port| port.parse().ok()).unwrap_or(API_PORT);
        let address = address.ok_or_else(|| not_now(format!("{name}: its API server advertises no address")))?;
        Ok((authorities, SocketAddr::new(address, port)))
    }
}

impl Handle for Import {
    async fn handle(self, api: &Api, _: &Name) -> Result<Imported, Failure> {
        let (name, known) = (&self.cluster, api.store.clusters.get(&self.cluster));
        if api.store.registered.get(name).is_some() {
            let help = format!("give another; or `slipway cluster forget {name}` first");
            return Err(not_now(Problem::new(format!("a registered cluster has the name {name}")).help(help)));
        } else if known.as_ref().is_some_and(|known| !known.is_as_found() || !known.members.contains_key(&self.node)) {
            let help = format!("give another name; or `slipway get {name}` prints its manifest");
            return Err(not_now(Problem::new(format!("Slipway manages a cluster {name} already")).help(help)));
        }
        let pod_cidr = self.pod_cidr.clone().or(known.as_ref().map(|known| known.spec.network.pod_cidr.clone()));
        let reading = Reading { cluster: name, node: &self.node, pod_cidr, pool_names: Vec::new() };
        let Description { spec, mut remarks, .. } = reading.describe(api).await?;
        if let Some((given, spec)) = self.pod_cidr.zip(spec.as_ref())
            && given != spec.network.pod_cidr
        {
            remarks.notes.push(format!("--pod-cidr is ignored, since the cluster has {}", spec.network.pod_cidr));
        }
        let spec = spec.map(|spec| known.as_ref().map_or(spec.clone(), |known| known.spec.updated_with(&spec)));
        let manifest = spec.map(|spec| manifest::printed(name, &spec, Some(&history::imported_key(&api.store, name))));
        Ok(Imported { manifest, obstacles: remarks.obstacles, losses: remarks.losses, notes: remarks.notes })
    }
}

impl Handle for Release {
    async fn handle(self, api: &Api, user: &Name) -> Result<Releasing, Failure> {
        let known = find(api, Some(&self.cluster))?;
        let ordering = Ordering { dry_run: self.dry_run, ..Ordering::new(&self.cluster, user) };
        let (decision, observed) = ordering.give(api, Order::Release { as_is: self.as_is }).await?;
        let cluster = decision.record().context("a release has a record")?;
        let reverts = cluster.release == Some(records::Release::Reverting);
        let restarts = known.control_planes().filter(|_| reverts).map(|(name, _)| name.clone()).collect();
        Ok(Releasing { restarts, duties: planner::duties(cluster, reverts, &observed), cluster: self.cluster })
    }
}
