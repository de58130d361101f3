//! `plan` and `apply`.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc, time::Duration};

use anyhow::Context;
use futures::future::join_all;
use nix::sys::socket::SockaddrStorage;
use slipway_addons::Facts;
use slipway_installation::store::{ClusterLock, Store};
use slipway_messages::{
    cluster_network::{Lost, TrialResult},
    document::{Fault, Node},
    link::verb,
    query::Error,
    values::{HostName, Name, NodeName, digest, first_line},
};
use slipway_model::{
    alibaba_ack,
    api::clusters::{Apply, Propose},
    infrastructure::Infrastructure,
    manifest::{self, Manifest, Spec, concealed},
    pki::ClusterKeys,
    plan::{Forecast, ForecastKind, Plan, PolicyChange},
    records::{Cluster, Revision, addons::Addons},
    role::UserRole,
};
use slipway_planner::{self as planner, Action, Description, Drains, Observed, Order, Origin, Presence, ZoneRequest};
use tokio::task::block_in_place;
use uuid::Uuid;

use super::{
    Api, Failure, Handle, addons, history, machines, manifest_text::Text, network_policy, not_now, orders::Volumes,
    takeover::Reading, wrong_manifest, zones,
};
use crate::{
    clusters::{self, Conflict, Scope},
    fleet::{self, Survey},
    kubernetes,
};

/// How often nodes are chosen anew, when another cluster has taken one meanwhile.
const MAX_TRIES: usize = 3;
const FORECAST_PATIENCE: Duration = Duration::from_secs(20);
const TRIAL_PATIENCE: Duration = Duration::from_secs(4);

/// A manifest, and what nodes, the driver and the API server have just said.
struct Application {
    manifest: Manifest,
    given_up: BTreeSet<String>,
    origin: Origin,
    survey: Survey,
    volumes: Volumes,
    policies: Option<Vec<String>>,
    /// Why `origin` has no inventory.
    unchecked: Option<String>,
}

/// What a manifest comes to.
struct Proposal {
    plan: Plan,
    actions: Vec<Action>,
    addons: Option<(Uuid, Addons)>,
    /// The one that no `apply` is known for, which is stored before the record forgets it.
    found: Option<Revision>,
    revision: Option<Revision>,
    observed: Observed,
}

impl Proposal {
    fn record(&self) -> Option<&Cluster> {
        self.actions.iter().find_map(Action::ordered_record)
    }
}

fn own_addresses() -> Vec<IpAddr> {
    let all = nix::ifaddrs::getifaddrs().into_iter().flatten().filter_map(|interface| interface.address);
    let as_ip = |found: SockaddrStorage| {
        found.as_sockaddr_in().map(|v4| v4.ip().into()).or(found.as_sockaddr_in6().map(|v6| v6.ip().into()))
    };
    all.filter_map(as_ip).collect()
}

/// With the description of the cluster as it runs, if the manifest is to be compared with that.
async fn read(
    api: &Api,
    given: &serde_json::Value,
    role: UserRole,
) -> Result<(Manifest, Option<Description>), Failure> {
    // By the same reader as a file, so that the same things are accepted and faults name their fields.
    let given: Manifest = block_in_place(|| Node::parse(&given.to_string()).and_then(|tree| tree.read()))
        .map_err(|fault| wrong_manifest(vec![fault]))?;
    let (name, known) = (&given.metadata.name, api.store.clusters.get(&given.metadata.name));
    let completed = block_in_place(|| complete(&api.store, given.clone(), None, role));
    let is_as_found = known.as_ref().map_or(given.spec.as_found.is_some(), |known| known.is_as_found());
    match completed {
        Ok(manifest) if !planner::needs_description(known.as_deref(), &manifest.spec) => return Ok((manifest, None)),
        Err(failure) if !is_as_found => return Err(failure),
        // A reference that `import` has printed stands for what only the nodes have.
        _ => {}
    }
    let is_online = |name: &&NodeName| api.fleet.roster.presence(name) != Presence::Offline;
    let node = match &known {
        Some(known) => known.control_planes().map(|(name, _)| name).find(is_online),
        None if role == UserRole::Viewer => return Err(Error::new(403, "a viewer may not plan a takeover").into()),
        None => given.spec.as_found.as_ref().map(|as_found| &as_found.node),
    };
    let reading = Reading {
        cluster: name,
        node: node.ok_or_else(|| not_now("the cluster must be read for this, and every control plane is offline"))?,
        pod_cidr: Some(given.spec.network.pod_cidr.clone()),
        pool_names: given.spec.pools.iter().filter_map(|pool| pool.name.clone()).collect(),
    };
    let description = reading.describe(api).await?;
    description.ensure_no_obstacles().map_err(not_now)?;
    Ok((block_in_place(|| complete(&api.store, given.clone(), description.spec.as_ref(), role))?, Some(description)))
}

/// Resolves its references, fills in what it leaves out, and checks it. `found` is what the cluster's nodes have.
fn complete(store: &Store, mut manifest: Manifest, found: Option<&Spec>, role: UserRole) -> Result<Manifest, Failure> {
    let (name, known) = (&manifest.metadata.name, store.clusters.get(&manifest.metadata.name));
    if store.registered.get(name).is_some() {
        return Err(not_now(format!("a registered cluster has the name {name}")));
    }
    let revisions = known.as_ref().map(|cluster| history::of(store, cluster).revisions).unwrap_or_default();
    let stored = || revisions.iter().rev().map(|revision| &revision.spec).chain(found);
    let guards_secrets = role == UserRole::Viewer && known.is_some();
    if guards_secrets {
        concealed::discard_credentials(&mut manifest.spec, stored());
    }
    let key = match &known {
        Some(known) => history::reference_key(store, known),
        None => history::imported_key(store, &manifest.metadata.name),
    };
    concealed::resolve(&mut manifest, &key, stored()).map_err(wrong_manifest)?;
    // Its expressions are given the add-on's secrets, and can put them in a refusal.
    let is_new =
        |addon| stored().flat_map(|spec| &spec.addons).all(|earlier| earlier.definition.as_ref() != Some(addon));
    if guards_secrets && manifest.spec.addons.iter().flat_map(|listed| &listed.definition).any(is_new) {
        return Err(Error::new(403, "a viewer may plan an add-on of your own only as it has been applied").into());
    }
    planner::fill_omitted(&mut manifest.spec, known.as_deref(), |node| store.reports.get(node));
    match slipway_addons::validate(&manifest).faults {
        faults if faults.is_empty() => Ok(manifest),
        faults => Err(wrong_manifest(faults)),
    }
}

/// Asks each member for its drift, and for fresh facts each node whose disks or fitness the plan may depend on.
async fn survey(api: &Api, Manifest { metadata, spec, .. }: &Manifest) -> Survey {
    let observed = block_in_place(|| api.fleet.observe_all());
    let old = observed.clusters.get(&metadata.name);
    let count = |pool: &str| old.map_or(0, |old| old.staying(pool).count());
    let short: Vec<_> =
        spec.all_pools().map(|(_, pool)| pool).filter(|pool| count(pool.name()) < pool.replicas().into()).collect();
    let chooses_disks = old.is_none_or(|old| planner::may_choose_disks(&old.spec, spec));

    let (mut in_depth, mut only_drift) = (Vec::new(), Vec::new());
    for (name, node) in &observed.nodes {
        match observed.cluster_of(name) {
            Some(cluster) if cluster.name != metadata.name => {}
            Some(_) if chooses_disks || node.halted().is_some() => in_depth.push(name.clone()),
            Some(_) => only_drift.push(name.clone()),
            None if short.iter().any(|pool| manifest::matches(&pool.selector, &node.record.labels)) => {
                in_depth.push(name.clone())
            }
            None => {}
        }
    }
    let (in_depth, only_drift) =
        tokio::join!(fleet::survey(&api.fleet, in_depth), fleet::survey_drift(&api.fleet, only_drift));
    in_depth.and(only_drift)
}

async fn ask_driver(
    api: &Api,
    Manifest { metadata, spec, .. }: &Manifest,
    removes: Option<HostName>,
    role: UserRole,
) -> Result<ZoneRequest, Failure> {
    let Some(infrastructure) = &spec.infrastructure else { return Ok(ZoneRequest::default()) };
    if let Infrastructure::Exec(_) = infrastructure {
        // Its name is fixed from the first order on, so a slip must show now.
        let missing =
            |error| wrong_manifest(vec![Fault::new("spec.infrastructure.exec.program", format!("{error:#}"))]);
        api.clusters.drivers.check(infrastructure).map_err(missing)?;
    }
    let known = api.store.clusters.get(&metadata.name);
    let added = planner::to_be_added(&spec.zones, known.as_ref().map(|cluster| &cluster.provisioned.zones));
    // The controller would run a program, or call a server, of the viewer's choice.
    let is_known = known.as_ref().is_some_and(|cluster| cluster.spec.infrastructure == spec.infrastructure);
    if role == UserRole::Viewer && !is_known && !added.is_empty() {
        return Err(
            Error::new(403, "a viewer may plan new zones only with the driver's settings that are stored").into()
        );
    }
    let zones = added.into_iter().map(|(_, zone)| (zone.name.clone(), planner::flavors(spec, &zone.name))).collect();
    let survey = api.clusters.drivers.survey(infrastructure, zones).await;
    Ok(ZoneRequest { survey: survey.map_err(|error| not_now(format!("cannot check the zones: {error:#}")))?, removes })
}

impl Application {
    async fn gather(
        api: &Api,
        manifest: &serde_json::Value,
        removes: Option<HostName>,
        given_up: BTreeSet<String>,
        role: UserRole,
    ) -> Result<Self, Failure> {
        let (manifest, description) = read(api, manifest, role).await?;
        let survey = survey(api, &manifest).await;
        let (zones, inventory) =
            tokio::join!(ask_driver(api, &manifest, removes, role), machines::inventory_for(api, &manifest, role));
        let (zones, unchecked) = (zones?, inventory.as_ref().err().cloned());
        let inventory = inventory.unwrap_or_default().into();
        let origin = Origin { zones, inventory, description: description.map(Arc::new), ..Origin::default() };
        let volumes = Volumes::of(api, &manifest.metadata.name).await;
        let policies = network_policy::policies(api, &manifest).await;
        Ok(Self { manifest, given_up, origin, survey, volumes, policies, unchecked })
    }

    /// The first proposal says which nodes would join. They try the network between them, and the next is made with that.
    async fn try_network(&mut self, api: &Api, lock: &ClusterLock, user: &Name) -> Result<Proposal, Failure> {
        self.origin.trials.clear();
        let first = block_in_place(|| self.propose(api, lock, user))?;
        let trials = first.record().map(|cluster| planner::trials(cluster, &first.observed, Uuid::new_v4()));
        let asked = trials.into_iter().flatten().map(async |(name, trial)| {
            let result =
                fleet::ask::<TrialResult>(&api.fleet, &name, verb::NETWORK_TRIAL, &trial, TRIAL_PATIENCE).await;
            // A released agent makes no trial. Any other can speak only of what it was asked.
            let TrialResult { mut blocked, lost } = result.ok()?;
            blocked.retain(|to| trial.connect_to.contains(to));
            Some((name, TrialResult { blocked, lost: trial.datagrams.and(lost) }))
        });
        let results = join_all(asked).await;
        let have_all_sent = results.iter().all(Option::is_some);
        // A machine that has only just gone off has no firewall to blame.
        let answered = results.iter().flatten().filter_map(|(name, _)| first.record()?.members.get(name));
        let answered: BTreeSet<IpAddr> = answered.map(|member| member.address()).collect();
        for (name, mut result) in results.into_iter().flatten() {
            result.blocked.retain(|to| answered.contains(&to.ip()));
            result.lost.take_if(|lost| *lost == Lost::All && !have_all_sent);
            if result != TrialResult::default() {
                self.origin.trials.insert(name, result);
            }
        }
        if self.origin.trials.is_empty() { Ok(first) } else { block_in_place(|| self.propose(api, lock, user)) }
    }

    fn propose(&self, api: &Api, lock: &ClusterLock, user: &Name) -> Result<Proposal, Failure> {
        let mut observed = self.volumes.lay_over(self.survey.lay_over(api.clusters.observe(&lock.name, Scope::Fleet)));
        observed.own_addresses = own_addresses();
        let (mut manifest, known) = (self.manifest.clone(), observed.clusters.get(&lock.name));
        let selections = manifest.spec.take_addons();
        let old = known.and_then(|cluster| api.store.addons.get(&cluster.uid)).unwrap_or_default();
        // One that has left the manifest is still installed, and still needs its flags.
        for addon in old.all.values().filter(|addon| addon.is_wanted() && addon.inventory.is_installed()) {
            manifest.spec.ready_nodes_for(&addon.spec.recipe);
        }
        let order = Order::Apply {
            manifest: manifest.into(),
            origin: self.origin.clone().into(),
            given_up: self.given_up.clone(),
        };
        let decision = clusters::decide(lock, order, Some(user), &observed)?;

        let cluster = decision.record().or(known.map(Arc::as_ref)).context("a new cluster has a record")?;
        let facts = Facts::of_own(cluster, |name| observed.nodes.get(name)?.reported.clone());
        let (addons, ordered) = addons::for_manifest(&old, &selections, &facts).map_err(wrong_manifest)?;
        network_policy::refuse_namesake(cluster, &old)?;
        network_policy::refuse_old_bundles(cluster, &addons, &ordered)?;
        let removal = network_policy::removal(cluster, &addons)?;
        let policy = decision.plan.as_ref().and_then(|plan| plan.policy.as_ref()).map(|change| change.enforces);
        let policy = policy.or(removal.is_some().then_some(false));
        let addons = removal.or((!ordered.is_empty()).then_some(addons));
        let addons = addons.map(|addons| (cluster.uid, addons));
        let (history, mut listed) =
            (known.map(|known| history::of(&api.store, known)), self.manifest.spec.addons.clone());
        if let Some(history) = &history {
            listed = history.with_earlier_addons(listed, addons.as_ref().map_or(&old, |(_, addons)| addons));
        }
        let revision = Revision {
            cluster_uid: cluster.uid,
            number: history.as_ref().map_or(1, |history| history.newest().number + 1),
            author: Some(user.clone()),
            at: Some(observed.now),
            spec: Spec { addons: listed, ..cluster.spec.clone() },
        };
        let plan = decision.plan.context("a manifest has a plan")?;
        let mut plan = Plan {
            empty: plan.empty && addons.is_none(),
            // With the key, since it is made of secrets and a viewer gets it.
            digest: digest(&(&api.store.reference_key, &plan.digest, &ordered, revision.number)),
            policy: policy.map(|enforces| PolicyChange { enforces, policies: self.policies.clone() }),
            addons: ordered,
            unchecked: self.unchecked.clone(),
            uncompared: known.map(|known| self.survey.uncompared(known, &observed)).unwrap_or_default(),
            ..plan
        };
        let is_edited = !plan.empty && history.as_ref().is_none_or(|history| history.newest().spec != revision.spec);
        let history = if is_edited { history } else { None };
        history.iter().for_each(|history| history.compare(&revision.spec, user, &mut plan));
        let found = history.filter(|history| history.has_unstored).map(|history| history.newest().clone());
        Ok(Proposal {
            plan,
            actions: decision.actions,
            addons,
            found,
            revision: is_edited.then_some(revision),
            observed,
        })
    }
}

async fn forecast(api: &Api, cluster: &Name, drains: Drains) -> Vec<Forecast> {
    let listing = async {
        let (_, client) = api.clusters.answering_client(cluster).context("the API server does not answer")?;
        let listed = tokio::time::timeout(FORECAST_PATIENCE, kubernetes::workloads::list(&client)).await;
        listed.context("the API server takes too long to list them")?
    };
    match listing.await {
        Ok(workloads) => block_in_place(|| drains.forecast(&workloads)),
        Err(error) => {
            let message = format!("what the drains will do to the pods: {}", first_line(&format!("{error:#}")));
            vec![Forecast { kind: ForecastKind::Unknown, subject: String::new(), message }]
        }
    }
}

impl Handle for Propose {
    async fn handle(mut self, api: &Api, user: &Name) -> Result<Plan, Failure> {
        let role = api.store.role_of(user).unwrap_or(UserRole::Viewer);
        let _in_line = if role == UserRole::Viewer { Some(api.viewers_plan.lock().await) } else { None };
        let Some(text) = Text::take(&mut self.manifest)? else { return plan(self, api, user, role).await };
        let plan = plan(self, api, user, role).await.map_err(|failure| text.locate(failure))?;
        Ok(text.review(plan, role)?)
    }
}

impl Handle for Apply {
    async fn handle(mut self, api: &Api, user: &Name) -> Result<Plan, Failure> {
        let Some(text) = Text::take(&mut self.manifest)? else { return apply(self, api, user).await };
        apply(self, api, user).await.map_err(|failure| text.locate(failure))
    }
}

async fn plan(request: Propose, api: &Api, user: &Name, role: UserRole) -> Result<Plan, Failure> {
    if request.manifest["kind"] == alibaba_ack::KIND {
        if role == UserRole::Viewer {
            return Err(Error::new(403, "a viewer may not plan ACKZones, which calls the cloud").into());
        }
        return zones::of_ack(api, &request.manifest, request.remove_zone, &request.give_up_volumes, None).await;
    }
    let mut application =
        Application::gather(api, &request.manifest, request.remove_zone, request.give_up_volumes, role).await?;
    let lock = api.store.lock_cluster(&application.manifest.metadata.name).await?;
    let proposal = application.try_network(api, &lock, user).await?;
    drop(lock);
    let drains = proposal.record().and_then(|cluster| Drains::of(&proposal.plan, cluster));
    let mut plan = proposal.plan;
    if let Some(drains) = drains {
        plan.workloads = forecast(api, &plan.cluster, drains).await;
    }
    if role == UserRole::Viewer {
        plan.hide_parts_of_user_data();
    }
    Ok(plan)
}

async fn apply(request: Apply, api: &Api, user: &Name) -> Result<Plan, Failure> {
    if request.manifest["kind"] == alibaba_ack::KIND {
        return zones::of_ack(
            api,
            &request.manifest,
            request.remove_zone,
            &request.give_up_volumes,
            Some(request.digest),
        )
        .await;
    }
    let keys = tokio::task::spawn_blocking(ClusterKeys::generate);
    let role = api.store.role_of(user).unwrap_or(UserRole::Viewer);
    let mut application =
        Application::gather(api, &request.manifest, request.remove_zone, request.give_up_volumes, role).await?;
    (application.origin.uid, application.origin.keys) = (Uuid::new_v4(), keys.await.map_err(anyhow::Error::from)??);

    let (lock, mut tries) = (api.store.lock_cluster(&application.manifest.metadata.name).await?, 0);
    loop {
        let Proposal { plan, actions, addons, found, revision, observed } =
            application.try_network(api, &lock, user).await?;
        planner::ensure_consent(&plan, request.digest.as_deref(), role)?;
        if let Some(found) = found {
            api.store.revisions.put(&found.key(), found).await?;
        }
        tries += 1;
        match api.clusters.carry_out(&lock, &actions, &observed).await {
            Err(error) if error.is::<Conflict>() && tries < MAX_TRIES => continue,
            stored => stored?,
        }
        if let Some((uid, addons)) = addons {
            api.store.addons.put(&uid, addons).await.context("the add-ons were not ordered; apply again")?;
        }
        if let Some(revision) = revision {
            api.store
                .revisions
                .put(&revision.key(), revision)
                .await
                .context("it is applied, and its history lacks the author")?;
        }
        return Ok(plan);
    }
}
