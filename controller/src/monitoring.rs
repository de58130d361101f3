//! Metrics for Prometheus, and health routes, over plain HTTP. A standby serves them too.

use std::{
    collections::BTreeSet,
    sync::{Arc, OnceLock},
};

use anyhow::Result;
use async_nats::connection::State as Connection;
use axum::{Router, extract::State, http::StatusCode, routing::get};
use prometheus::{IntGaugeVec, Opts, Registry, TextEncoder};
use slipway_installation::{
    directory::{Directory, Keys},
    disk::Disk,
};
use slipway_model::pki;
use slipway_planner::{self as planner, Presence};
use tokio::sync::watch;

use crate::{api::Api, clusters::Scope, https::connections, metrics::Metrics};

const MAX_CONNECTIONS: usize = 64;

pub struct Watched {
    pub directory: Directory,
    pub keys: Arc<Keys>,
    pub disk: Disk,
    /// Set while the store is damaged, to what is wrong and how to recover.
    pub damage: watch::Sender<Option<String>>,
    /// Set once this is the active controller.
    pub api: OnceLock<Arc<Api>>,
}

impl Watched {
    fn active(&self) -> Option<&Api> {
        let is_serving =
            |own: &&Api| own.store.lease.is_held() && own.fleet.client.connection_state() == Connection::Connected;
        self.api.get().map(Arc::as_ref).filter(is_serving)
    }

    fn why_not_ready(&self) -> Option<String> {
        let damage = self.damage.borrow().clone();
        damage.or_else(|| self.disk.blocking_shortage()).or_else(|| match self.active() {
            Some(api) => Some(format!("the store takes no writes: {}", api.store.bucket.failure()?)),
            None => Some("a standby, or without a broker".into()),
        })
    }
}

pub async fn serve(listener: Option<std::net::TcpListener>, watched: Arc<Watched>) -> Result<()> {
    let Some(listener) = listener else { return std::future::pending().await };
    listener.set_nonblocking(true)?;
    let routes =
        Router::new().route("/healthz", get("ok\n")).route("/readyz", get(ready)).route("/metrics", get(metrics));
    match connections::serve(
        tokio::net::TcpListener::from_std(listener)?,
        None,
        routes.with_state(watched),
        MAX_CONNECTIONS,
    )
    .await {}
}

async fn ready(State(watched): State<Arc<Watched>>) -> (StatusCode, String) {
    match watched.why_not_ready() {
        None => (StatusCode::OK, "active\n".into()),
        Some(why) => (StatusCode::SERVICE_UNAVAILABLE, why + "\n"),
    }
}

async fn metrics(State(watched): State<Arc<Watched>>) -> Result<String, (StatusCode, String)> {
    scrape(&watched).map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}\n")))
}

fn scrape(watched: &Watched) -> Result<String> {
    let registry = Registry::new_custom(Some("slipway".into()), None)?;
    let gauge = |name: &str, help: &str, labels: &[&str]| {
        let gauge = IntGaugeVec::new(Opts::new(name, help), labels)?;
        registry.register(Box::new(gauge.clone()))?;
        anyhow::Ok(move |values: &[&str], amount: i64| gauge.with_label_values(values).add(amount))
    };
    gauge("build_info", "The controller's version.", &["version"])?(&[env!("CARGO_PKG_VERSION")], 1);
    gauge("controller_active", "Whether this is the active controller, and has a broker.", &[])?(
        &[],
        watched.active().is_some().into(),
    );
    gauge("store_damaged", "Whether the store has been found damaged.", &[])?(
        &[],
        watched.damage.borrow().is_some().into(),
    );
    let free = watched.disk.free_bytes().try_into().unwrap_or(i64::MAX);
    gauge("disk_free_bytes", "The free space on the disk of this server's broker.", &[])?(&[], free);
    let expiry = gauge(
        "certificate_expiry_timestamp_seconds",
        "When the installation's certificates expire.",
        &["certificate"],
    )?;
    for (name, time) in [("broker", watched.directory.broker_expiry().ok()), ("ca", pki::expiry(watched.keys.ca()))] {
        time.into_iter().for_each(|time| expiry(&[name], time.as_second()));
    }

    if let Some(api) = watched.active() {
        let (Metrics { agent_messages, failed_passes, requests }, observed) = (&api.metrics, api.fleet.observe_all());
        registry.register(Box::new(agent_messages.clone()))?;
        registry.register(Box::new(failed_passes.clone()))?;
        registry.register(Box::new(requests.clone()))?;
        let nodes = gauge("nodes", "Enrolled nodes.", &["agent"])?;
        for (name, presence) in
            [("online", Presence::Online), ("offline", Presence::Offline), ("unknown", Presence::Unknown)]
        {
            nodes(&[name], observed.nodes.values().filter(|node| node.presence == presence).count() as i64);
        }
        let limited = gauge("node_limited", "Nodes that are shut out for flooding.", &["node"])?;
        api.fleet.throttle.suspended().iter().for_each(|name| limited(&[name.as_str()], 1));

        let copied = gauge("offsite_copy_timestamp_seconds", "When the newest copy off the site was made.", &[])?;
        api.clusters
            .offsite
            .summary()
            .and_then(|summary| summary.last_copied)
            .into_iter()
            .for_each(|time| copied(&[], time.as_second()));

        let phase = gauge("cluster_phase", "The phase that a cluster is in.", &["cluster", "phase"])?;
        let members = gauge("cluster_nodes", "A cluster's nodes in each phase.", &["cluster", "phase"])?;
        let condition = gauge(
            "cluster_condition",
            "What is wrong with a cluster or one of its nodes.",
            &["cluster", "node", "type", "outage"],
        )?;
        let snapshot =
            gauge("cluster_snapshot_timestamp_seconds", "When etcd's last snapshot was taken.", &["cluster"])?;
        let proven = gauge(
            "cluster_proven_snapshot_timestamp_seconds",
            "When the newest snapshot was taken that has been unpacked on trial.",
            &["cluster"],
        )?;
        let first = gauge(
            "cluster_certificate_expiry_timestamp_seconds",
            "When the first of its nodes' certificates expires.",
            &["cluster"],
        )?;
        for cluster in observed.clusters.values() {
            let (status, name) =
                (planner::status(cluster, &api.clusters.observe(&cluster.name, Scope::Members)), cluster.name.as_str());
            phase(&[name, &format!("{:?}", status.phase)], 1);
            status.nodes.iter().for_each(|node| members(&[name, &format!("{:?}", node.phase)], 1));
            let conditions: BTreeSet<_> = status.all_conditions().map(|found| (&found.node, found.kind)).collect();
            for (node, kind) in conditions {
                let node = node.as_ref().map_or("", |node| node.as_str());
                condition(&[name, node, &format!("{kind:?}"), &kind.is_outage().to_string()], 1);
            }
            status.last_snapshot.into_iter().for_each(|time| snapshot(&[name], time.as_second()));
            status.last_proven_snapshot.into_iter().for_each(|time| proven(&[name], time.as_second()));
            let soonest = status.nodes.iter().filter_map(|node| node.certificates_expire).min();
            soonest.into_iter().for_each(|time| first(&[name], time.as_second()));
        }
    }
    Ok(TextEncoder::new().encode_to_string(&registry.gather())?)
}
