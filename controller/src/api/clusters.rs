//! Clusters.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::Context;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_machines::Infrastructure;
use slipway_messages::{
    document::{Fault, Node},
    query::Error,
    values::{HostName, Name, NodeName, Period, Secret, digest},
};
use uuid::Uuid;

use super::{Failure, Verb, addons, bad_request, leaving::Volumes, not_found, not_now, page, registered, zones};
use crate::{
    ack,
    addons::Facts,
    broker::UserRole,
    controller::Controller,
    events::Event,
    fleet, kubernetes,
    manifest::{self, Manifest},
    pki::ClusterKeys,
    plan::{self, ClusterStatus, Observed, Origin, Plan, Refused, ZoneRequest},
    store::{addons::Addons, made::VmPhase, records::Cluster},
};

/// Also the limit, since Kubernetes cannot revoke a certificate.
pub const DEFAULT_KUBECONFIG_TTL: Period = Period::seconds(30 * 24 * 3600);
const MAX_NAMED: usize = 1000;

pub(super) fn wrong_manifest(faults: Vec<Fault>) -> Failure {
    let faults: Vec<Fault> = faults.into_iter().map(|fault| Fault { position: None, ..fault }).collect();
    let message = faults.iter().map(Fault::to_string).collect::<Vec<_>>().join("\n");
    Failure(Error { faults, ..Error::new(400, message) })
}

impl From<Refused> for Failure {
    fn from(refused: Refused) -> Self {
        match refused {
            Refused::Edit(faults) => wrong_manifest(faults),
            Refused::State(why) => not_now(why),
        }
    }
}

/// By the same reader as a file, so that the same things are accepted and faults name their fields.
fn read(controller: &Controller, manifest: &serde_json::Value) -> Result<Manifest, Failure> {
    let mut manifest: Manifest =
        Node::parse(&manifest.to_string()).and_then(|tree| tree.read()).map_err(|fault| wrong_manifest(vec![fault]))?;
    plan::keep_sizes(&mut manifest.spec, controller.store.clusters.get(&manifest.metadata.name).as_deref());
    match manifest::validate(&manifest).faults {
        faults if faults.is_empty() => Ok(manifest),
        faults => Err(wrong_manifest(faults)),
    }
}

/// The cluster's members, and the free nodes that a pool which is short could choose.
fn concerned(observed: &Observed, Manifest { metadata, spec, .. }: &Manifest) -> Vec<NodeName> {
    let count = |pool: &str| observed.clusters.get(&metadata.name).map_or(0, |known| known.staying(pool).count());
    let short: Vec<_> =
        spec.all_pools().map(|(_, pool)| pool).filter(|pool| count(pool.name()) < pool.replicas().into()).collect();
    let nodes = observed.nodes.iter().filter(|(name, node)| match observed.cluster_of(name) {
        Some(cluster) => cluster.name == metadata.name,
        None => short.iter().any(|pool| manifest::matches(&pool.selector, &node.record.labels)),
    });
    nodes.map(|(name, _)| name.clone()).collect()
}

async fn ask_driver(
    controller: &Controller,
    Manifest { metadata, spec, .. }: &Manifest,
    removes: Option<HostName>,
) -> Result<ZoneRequest, Failure> {
    let Some(infrastructure) = &spec.infrastructure else { return Ok(ZoneRequest::default()) };
    if let Infrastructure::Exec(_) = infrastructure {
        // Its name is fixed from the first order on, so a slip must show now.
        let missing =
            |error| wrong_manifest(vec![Fault::new("spec.infrastructure.exec.program", format!("{error:#}"))]);
        controller.drivers.call(infrastructure, |_| Ok(())).await.map_err(missing)?;
    }
    let known = controller.store.clusters.get(&metadata.name);
    let added = plan::to_be_added(&spec.zones, known.as_ref().map(|cluster| &cluster.made.zones));
    let zones = added.into_iter().map(|(_, zone)| (zone.name.clone(), plan::flavors(spec, &zone.name))).collect();
    let survey = controller.drivers.survey(infrastructure, zones).await;
    Ok(ZoneRequest { survey: survey.map_err(|error| not_now(format!("cannot check the zones: {error:#}")))?, removes })
}

/// The cluster of that name, or the only one there is.
pub(super) fn pick<T>(mut clusters: BTreeMap<Name, T>, name: Option<&Name>) -> Result<T, Failure> {
    match name {
        Some(name) => clusters.remove(name).ok_or_else(|| not_found(format!("there is no cluster {name}"))),
        None if clusters.len() > 1 => Err(bad_request(format!(
            "name a cluster: {}",
            clusters.keys().map(Name::as_str).collect::<Vec<_>>().join(", ")
        ))),
        None => clusters
            .into_values()
            .next()
            .ok_or_else(|| not_found("there is no cluster\nhelp: make one with `slipway apply -f FILE`")),
    }
}

/// Of those that Slipway built.
pub(super) fn find(controller: &Controller, name: Option<&Name>) -> Result<Arc<Cluster>, Failure> {
    match name.filter(|name| controller.store.registered.get(name).is_some()) {
        Some(name) => Err(not_now(format!("{name} is only registered, and Slipway manages nothing of it but add-ons"))),
        None => pick(controller.store.clusters.all(), name),
    }
}

/// Only one who has asked for the plan knows its digest.
pub(super) fn ensure_consent(plan: &Plan, digest: Option<&String>) -> Result<(), Failure> {
    match plan::volume_refusal(&plan.volumes) {
        Some(why) => Err(not_now(why)),
        None if plan.destroys && digest.is_none() => Err(not_now(
            "this plan destroys something, so nothing was done\nhelp: read the answer to `plan`, and give its `digest` to `apply`",
        )),
        None => Ok(()),
    }
}

/// The records that a manifest changes, and its plan.
struct Proposal {
    cluster: Option<Cluster>,
    addons: Option<(Uuid, Addons)>,
    plan: Plan,
}

fn propose(
    controller: &Controller,
    mut manifest: Manifest,
    observed: &Observed,
    origin: Origin,
    given_up: &BTreeSet<String>,
) -> Result<Proposal, Failure> {
    if controller.store.registered.get(&manifest.metadata.name).is_some() {
        return Err(not_now(format!("a registered cluster has the name {}", manifest.metadata.name)));
    }
    let selections = manifest.spec.take_addons();
    let known = observed.clusters.get(&manifest.metadata.name);
    let old = known.and_then(|cluster| controller.store.addons.get(&cluster.uid)).unwrap_or_default();
    // One that has left the manifest is still installed, and still needs its flags.
    for own in old.all.values().filter(|own| own.is_wanted() && own.inventory.is_installed()) {
        manifest.spec.give_kubelets(&own.wish.recipe.kubelet_extra_args);
    }
    let (mut cluster, mut plan) = plan::propose(&manifest, observed, origin)?;
    plan::weigh(&mut cluster, &mut plan, given_up, observed)?;
    let (addons, ordered) =
        addons::for_manifest(&old, &selections, &Facts::of_own(&cluster, observed)).map_err(wrong_manifest)?;
    Ok(Proposal {
        addons: (!ordered.is_empty()).then_some((cluster.uid, addons)),
        cluster: (!plan.empty).then_some(cluster),
        plan: Plan {
            empty: plan.empty && ordered.is_empty(),
            digest: digest(&(&plan.digest, &ordered)),
            addons: ordered,
            ..plan
        },
    })
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Propose {
    pub manifest: serde_json::Value,
    /// A zone that the manifest no longer lists, and that is to be removed.
    #[serde(rename = "removeZone")]
    pub remove_zone: Option<HostName>,
    /// The PersistentVolumes that may be lost or stranded.
    #[serde(default, rename = "giveUpVolumes")]
    pub give_up_volumes: BTreeSet<String>,
}

impl Verb for Propose {
    const NAME: &str = "plan";
    const ABOUT: &str = "Say what apply would do: {manifest, removeZone?, giveUpVolumes?}";
    type Reply = Plan;

    async fn handle(self, controller: &Controller, _: &Name) -> Result<Plan, Failure> {
        if self.manifest["kind"] == ack::KIND {
            return zones::of_ack(controller, &self.manifest, self.remove_zone, &self.give_up_volumes, None).await;
        }
        let manifest = read(controller, &self.manifest)?;
        let survey = fleet::survey(controller, concerned(&controller.observe(), &manifest)).await;
        let origin = Origin { zones: ask_driver(controller, &manifest, self.remove_zone).await?, ..Origin::default() };
        let volumes = Volumes::of(controller, controller.store.clusters.get(&manifest.metadata.name)).await;
        let observed = volumes.lay_over(survey.lay_over(controller.observe()));
        Ok(propose(controller, manifest, &observed, origin, &self.give_up_volumes)?.plan)
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Apply {
    pub manifest: serde_json::Value,
    /// A zone that the manifest no longer lists, and that is to be removed.
    #[serde(rename = "removeZone")]
    pub remove_zone: Option<HostName>,
    /// The PersistentVolumes that may be lost or stranded.
    #[serde(default, rename = "giveUpVolumes")]
    pub give_up_volumes: BTreeSet<String>,
    /// If given, nothing is done unless the plan still has this digest. It is the consent that a plan which destroys needs.
    pub digest: Option<String>,
}

impl Verb for Apply {
    const NAME: &str = "apply";
    const ABOUT: &str = "Store a cluster's manifest and start on it: {manifest, removeZone?, giveUpVolumes?, digest?}";
    type Reply = Plan;

    fn audit(&self) -> Option<String> {
        let name = self.manifest["metadata"]["name"].as_str().and_then(|name| name.parse::<Name>().ok());
        let what = name.map_or("apply a manifest".into(), |name| format!("apply cluster {name}"));
        Some(what + &super::leaving::spell_given_up(&self.give_up_volumes))
    }

    async fn handle(self, controller: &Controller, user: &Name) -> Result<Plan, Failure> {
        if self.manifest["kind"] == ack::KIND {
            return zones::of_ack(
                controller,
                &self.manifest,
                self.remove_zone,
                &self.give_up_volumes,
                Some(self.digest),
            )
            .await;
        }
        let manifest = read(controller, &self.manifest)?;
        let keys = tokio::task::spawn_blocking(ClusterKeys::generate);
        let survey = fleet::survey(controller, concerned(&controller.observe(), &manifest)).await;
        let zones = ask_driver(controller, &manifest, self.remove_zone).await?;
        let origin = Origin { uid: Uuid::new_v4(), keys: keys.await.map_err(anyhow::Error::from)??, zones };
        let volumes = Volumes::of(controller, controller.store.clusters.get(&manifest.metadata.name)).await;

        let _alone = controller.decide().await?;
        let observed = volumes.lay_over(survey.lay_over(controller.observe()));
        let Proposal { cluster, addons, plan } =
            propose(controller, manifest, &observed, origin, &self.give_up_volumes)?;
        if plan.shortens_retention && controller.role_of(user) != Some(UserRole::Admin) {
            let why = "this etcdSnapshots would erase snapshots sooner, which only an administrator may do";
            return Err(Failure(Error::new(403, why)));
        }
        ensure_consent(&plan, self.digest.as_ref())?;
        if !plan.empty && self.digest.is_some_and(|digest| digest != plan.digest) {
            return Err(not_now(
                "the nodes or the cluster changed after the plan was made, so nothing was done\nhelp: plan again",
            ));
        }
        if let Some(cluster) = cluster {
            controller.store.clusters.put(&plan.cluster, cluster).await?;
            controller.events.emit(Event::new("applied", "it has a new manifest").cluster(&plan.cluster));
        }
        if let Some((uid, addons)) = addons {
            controller.store.addons.put(&uid, addons).await.context("the add-ons were not ordered; apply again")?;
        }
        Ok(plan)
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct List {}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Listed {
    /// Those that Slipway built.
    pub clusters: Vec<Name>,
    pub registered: Vec<registered::Summary>,
    /// The first 1000 nodes, in a cluster or not, that hold credentials which `slipway agent upgrade` would replace.
    #[serde(default)]
    pub legacy_credentials: Vec<NodeName>,
    /// After a restore, no user but the first is admitted until most of these nodes have reported.
    #[serde(default)]
    pub awaited_nodes: Vec<NodeName>,
    /// Set while the controller's disk is full.
    #[serde(default)]
    pub disk_shortage: Option<String>,
}

impl Verb for List {
    const NAME: &str = "cluster-list";
    const ABOUT: &str = "Name the clusters";
    type Reply = Listed;

    async fn handle(self, controller: &Controller, _: &Name) -> Result<Listed, Failure> {
        let registered =
            controller.store.registered.all().into_iter().map(|(name, own)| registered::Summary::of(name, &own));
        Ok(Listed {
            clusters: controller.store.clusters.all().into_keys().collect(),
            registered: registered.collect(),
            legacy_credentials: fleet::credentials::legacy_holders(controller).into_iter().take(MAX_NAMED).collect(),
            awaited_nodes: controller.signers().awaited.iter().cloned().collect(),
            disk_shortage: controller.disk.shortage(),
        })
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Status {
    pub cluster: Option<Name>,
    pub after: Option<NodeName>,
    /// Whether to ask each node what was changed on it by hand.
    #[serde(default)]
    pub drift: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct StatusPage {
    #[serde(flatten)]
    pub status: ClusterStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<NodeName>,
}

impl Verb for Status {
    const NAME: &str = "status";
    const ABOUT: &str = "Show how far a cluster and each of its nodes have come: {cluster?, after?, drift?}";
    type Reply = StatusPage;

    async fn handle(self, controller: &Controller, _: &Name) -> Result<StatusPage, Failure> {
        let cluster = find(controller, self.cluster.as_ref())?;
        // One that is on its way out may be shut down before it answers.
        let staying = cluster.members.iter().filter(|(_, member)| member.leaving.is_none() && !cluster.deleting);
        let asked = staying.map(|(name, _)| name).filter(|name| self.drift && Some(*name) > self.after.as_ref());
        let observed = fleet::survey_drift(controller, asked.cloned().collect()).await.lay_over(controller.observe());
        let status = plan::status(&*find(controller, self.cluster.as_ref())?, &observed);
        let (nodes, next) = page(status.nodes.into_iter(), self.after.as_ref(), |node| &node.name);
        Ok(StatusPage { status: ClusterStatus { nodes, ..status }, next })
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Kubeconfig {
    pub cluster: Option<Name>,
    pub ttl: Option<Period>,
    /// The asker's own, if unset.
    pub role: Option<UserRole>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Issued {
    pub cluster: Name,
    pub kubeconfig: Secret,
}

impl Verb for Kubeconfig {
    const NAME: &str = "kubeconfig";
    const ABOUT: &str = "Issue a kubeconfig: {cluster?, role?, ttl?}";
    type Reply = Issued;

    fn audit(&self) -> Option<String> {
        let (cluster, ttl) = (
            self.cluster.as_ref().map_or("the only cluster", Name::as_str),
            self.ttl.unwrap_or(DEFAULT_KUBECONFIG_TTL),
        );
        Some(format!(
            "issue a kubeconfig for {cluster}, in {} role, for {ttl}",
            self.role.map_or("their own".into(), |role| format!("the {}", role.as_str()))
        ))
    }

    async fn handle(self, controller: &Controller, user: &Name) -> Result<Issued, Failure> {
        if self.ttl > Some(DEFAULT_KUBECONFIG_TTL) {
            return Err(bad_request(
                "a kubeconfig cannot be revoked, so the limit of its ttl is 30d\nhelp: fetch a new one when it is needed",
            ));
        }
        let own = controller.role_of(user).unwrap_or(UserRole::Viewer);
        let role = self.role.unwrap_or(own);
        if role > own {
            return Err(Failure(Error::new(
                403,
                format!("{user} has the role {}, and can get no higher one", own.as_str()),
            )));
        }
        let cluster = find(controller, self.cluster.as_ref())?;
        if !cluster.live || cluster.deleting {
            return Err(not_now(format!(
                "the control plane of {} is not up\nhelp: see `slipway status`",
                cluster.name
            )));
        }
        kubernetes::bind_role(controller.watches.client(cluster.uid), role).await?;
        let kubeconfig = kubernetes::kubeconfig(
            &cluster,
            user.as_str(),
            role,
            self.ttl.unwrap_or(DEFAULT_KUBECONFIG_TTL).duration(),
        )?;
        Ok(Issued { cluster: cluster.name.clone(), kubeconfig })
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Delete {
    pub cluster: Name,
    /// Whether the persistent disks of its slots are deleted too.
    #[serde(default, rename = "persistentDisks")]
    pub persistent_disks: bool,
    /// Says that the nodes which are offline are gone for good, so that they are removed and never reset.
    #[serde(default)]
    pub dead: bool,
    /// The PersistentVolumes that may be deleted with the VMs that they are attached to.
    #[serde(default, rename = "giveUpVolumes")]
    pub give_up_volumes: BTreeSet<String>,
    #[serde(default, rename = "dryRun")]
    pub dry_run: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Deleting {
    pub cluster: Name,
    /// Those that will be reset.
    pub nodes: Vec<NodeName>,
    /// The VMs that will be deleted.
    pub vms: Vec<String>,
    /// The retained VMs and the persistent disks that will be left.
    pub kept: Vec<String>,
    /// The PersistentVolumes that go with the VMs, if the API server answers.
    pub volumes: Vec<plan::VolumeLoss>,
}

impl Verb for Delete {
    const NAME: &str = "delete";
    const ABOUT: &str = "Reset a cluster's nodes, delete the VMs made for it, and forget it: {cluster, persistentDisks?, dead?, giveUpVolumes?, dryRun?}";
    type Reply = Deleting;

    fn audit(&self) -> Option<String> {
        let disks = if self.persistent_disks { " and its persistent disks" } else { "" };
        let volumes = super::leaving::spell_given_up(&self.give_up_volumes);
        (!self.dry_run).then(|| format!("delete cluster {}{disks}{volumes}", self.cluster))
    }

    async fn handle(self, controller: &Controller, _: &Name) -> Result<Deleting, Failure> {
        let with_vms = controller.store.clusters.get(&self.cluster).filter(|cluster| !cluster.made.machines.is_empty());
        let volumes = Volumes::of(controller, with_vms).await;
        let _alone = controller.decide().await?;
        let (old, observed) = (find(controller, Some(&self.cluster))?, volumes.lay_over(controller.observe()));
        // Only the API server knows which Nodes say that their VMs are to be retained.
        let is_unasked = old.live && !old.deleting && !observed.apis.contains_key(&old.uid);
        if is_unasked && !old.made.machines.is_empty() {
            return Err(not_now("the controller has only just started\nhelp: try again in a moment"));
        }
        let cluster = plan::propose_deletion(&old, self.persistent_disks, &observed);
        if !self.dead && !old.deleting {
            plan::may_delete(&cluster, &observed).map_err(not_now)?;
        }
        let volumes = plan::volumes_of_deletion(&cluster, &self.give_up_volumes, &observed);
        plan::volume_refusal(&volumes).map_or(Ok(()), |why| Err(not_now(why)))?;
        let made = &cluster.made;
        let enrolled = cluster.members.keys().filter(|name| !made.machines.contains_key(*name)).cloned();
        let is_offline =
            |name: &NodeName| observed.nodes.get(name).is_some_and(|node| node.presence == plan::Presence::Offline);
        let (dead, nodes): (Vec<_>, Vec<_>) = enrolled.partition(|name| self.dead && is_offline(name));
        for name in dead.into_iter().filter(|_| !self.dry_run) {
            fleet::revoke_node(controller, &name, &observed.nodes[&name].record).await?;
        }
        let vms = |phase| made.machines.values().filter(move |vm| vm.phase == phase).map(|vm| vm.order.name());
        let is_held = |name| made.machines.get(name).is_some_and(|vm| vm.phase == VmPhase::Retained);
        let holders =
            made.disks.iter().filter(|(name, _)| !made.deletes_disks || is_held(*name)).map(|(_, own)| &own.holder);
        let disks = holders.flat_map(|own| own.slot.persistent_disks.iter().map(|disk| own.disk_name(disk)));
        let (vms, kept) = (vms(VmPhase::Ending).collect(), vms(VmPhase::Retained).chain(disks).collect());
        if !self.dry_run {
            controller.store.clusters.put(&self.cluster, cluster).await?;
        }
        Ok(Deleting { cluster: self.cluster, nodes, vms, kept, volumes })
    }
}
