//! `slipway status`, `kubeconfig` and `delete`.

use anyhow::{Result, ensure};
use clap::Args;
use serde::Serialize;
use slipway_messages::values::{Name, NodeName, Period};
use slipway_model::{
    api::clusters,
    role::UserRole,
    status::{ClusterPhase, ClusterStatus, MachineStatus, NodeStatus, unknown_drift},
};

use crate::{
    Session,
    client::Detail,
    consent::{GiveUp, confirm_by_name},
    output::{Output, gist, table},
    progress,
};

#[derive(Args)]
pub struct Status {
    /// [default: all of them]
    cluster: Option<Name>,
    /// Exit with 1 unless there is a cluster, and each is Ready with all its nodes and is known to have nothing changed by hand
    #[arg(long)]
    check: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Overview<'a> {
    clusters: &'a [ClusterStatus],
    legacy_credentials: &'a [NodeName],
    awaited_nodes: &'a [NodeName],
    disk_shortage: Option<&'a str>,
    offsite: Option<&'a slipway_model::api::offsite::Summary>,
}

impl Status {
    pub async fn run(self, session: &Session) -> Result<()> {
        let client = session.connect().await?;
        let listed = client.call(&clusters::List {}).await?;
        let names = self.cluster.map_or(listed.clusters.clone(), |name| vec![name]);
        let mut clusters = Vec::new();
        for name in &names {
            clusters.push(client.status(name, Detail { steps: session.output == Output::Json, drift: true }).await?);
        }
        let all = Overview {
            clusters: &clusters,
            legacy_credentials: &listed.legacy_credentials,
            awaited_nodes: &listed.awaited_nodes,
            disk_shortage: listed.disk_shortage.as_deref(),
            offsite: listed.offsite.as_ref(),
        };
        session.output.print(&all, || {
            let text = match clusters.is_empty() {
                true => "There is no cluster. Make one with `slipway apply -f FILE`.\n".into(),
                false => clusters.iter().map(describe).collect::<Vec<_>>().join("\n"),
            };
            text + &describe_installation(&listed)
        })?;
        if self.check {
            ensure!(!clusters.is_empty(), "there is no cluster");
            let faults =
                clusters.iter().filter_map(|status| Some(format!("cluster {} {}", status.name, why_unwell(status)?)));
            let faults: Vec<String> = faults.chain(listed.disk_shortage).collect();
            ensure!(faults.is_empty(), "{}", faults.join("\nerror: "));
        }
        Ok(())
    }
}

fn why_unwell(status: &ClusterStatus) -> Option<String> {
    if status.phase != ClusterPhase::Ready {
        Some(format!("is {:?}", status.phase))
    } else if status.ready_nodes < status.wanted_nodes {
        Some(format!("has {} of {} nodes Ready", status.ready_nodes, status.wanted_nodes))
    } else if let Some(node) = status.nodes.iter().find(|node| !node.online) {
        Some(format!("has no word from the agent of {}", node.name))
    } else if let Some(node) = status.nodes.iter().find(|node| !node.drift.is_empty()) {
        Some(format!("was changed by hand, on {}", node.name))
    } else if let Some(node) = status.uncompared.first() {
        Some(format!("has no answer from the agent of {node} about changes by hand"))
    } else {
        status.snapshot_error.as_ref().map(|_| "has failed to take a snapshot".into())
    }
}

fn describe_installation(listed: &clusters::Listed) -> String {
    let spell = |nodes: &[NodeName]| nodes.iter().map(NodeName::as_str).collect::<Vec<_>>().join(", ");
    let mut text = String::new();
    if !listed.clusters.is_empty() || listed.offsite.is_some() {
        text += &format!("\n{}", crate::offsite::describe(listed.offsite.as_ref()));
    }
    if !listed.legacy_credentials.is_empty() {
        text += &format!(
            "\nwarning: these nodes hold old credentials, which may allow more than they should: {}\n\
             help: run `slipway agent upgrade`, and remove those that are gone for good\n",
            spell(&listed.legacy_credentials)
        );
    }
    if !listed.awaited_nodes.is_empty() {
        text += &format!(
            "\nOnly admin is admitted until most of these nodes have said who was revoked after the backup: {}\n\
             help: start them, and remove those that are gone for good\n",
            spell(&listed.awaited_nodes)
        );
    }
    if let Some(shortage) = &listed.disk_shortage {
        text += &format!("\nwarning: {shortage}\n");
    }
    text
}

fn day(time: jiff::Timestamp) -> String {
    time.strftime("%F").to_string()
}

fn describe_snapshots(status: &ClusterStatus) -> Option<String> {
    let age = |time: jiff::Timestamp| match jiff::Timestamp::now().duration_since(time).as_mins().max(0) {
        minutes @ ..120 => format!("{minutes} min old, from {time:.0}"),
        minutes @ ..2880 => format!("{} h old, from {time:.0}", minutes / 60),
        minutes => format!("{} days old, from {time:.0}", minutes / 1440),
    };
    Some(match status.last_proven_snapshot {
        Some(proven) => format!("The newest proven snapshot of etcd is {}.", age(proven)),
        None => format!("No snapshot of etcd is proven. The newest is {}.", age(status.last_snapshot?)),
    })
}

fn describe(status: &ClusterStatus) -> String {
    let ClusterStatus { name, phase, kubernetes_version, endpoint, .. } = status;
    let ready = status.spell_ready();
    let row = |node: &NodeStatus| {
        let agent = if node.online { "online" } else { "offline" }.into();
        [
            node.name.to_string(),
            node.pool.clone(),
            node.address.to_string(),
            agent,
            node.kubernetes_version.iter().map(ToString::to_string).collect(),
            node.certificates_expire.map(day).unwrap_or_default(),
            format!("{:?}", node.phase),
            gist(&node.message.cause),
        ]
    };
    let nodes = table(
        ["NODE", "POOL", "ADDRESS", "AGENT", "VERSION", "CERTS UNTIL", "PHASE", "DETAIL"],
        status.nodes.iter().map(row),
    );
    let machine = |own: &MachineStatus| {
        [
            own.name.to_string(),
            own.pool.clone(),
            own.vm.clone(),
            own.zone.clone().unwrap_or_default(),
            own.phase.to_string(),
        ]
    };
    let nodes = match status.machines.is_empty() {
        true => nodes,
        false => format!(
            "{}{}",
            if status.nodes.is_empty() { String::new() } else { nodes + "\n\n" },
            table(["MACHINE", "POOL", "VM", "ZONE", "PHASE"], status.machines.iter().map(machine))
        ),
    };
    let problems: String = progress::problems(status).iter().map(|problem| format!("\n{problem}\n")).collect();
    let drift = status.nodes.iter().flat_map(|node| node.drift.iter().map(move |drift| (&node.name, drift)));
    let drift: String = drift.map(|(node, drift)| format!("  {node}: {}: {}\n", drift.name, drift.message)).collect();
    let drift = if drift.is_empty() { drift } else { format!("\nChanged by hand; `slipway apply` would:\n{drift}") };
    let endpoint = if endpoint.is_empty() { String::new() } else { format!(", https://{endpoint}") };
    let kubernetes_version = match &status.running_versions[..] {
        running if running.iter().all(|version| version == kubernetes_version) => kubernetes_version.clone(),
        running => format!("{} running, {kubernetes_version} wanted", running.join(" and ")),
    };
    let deleting = if status.deleting && *phase != ClusterPhase::Deleting { " while being deleted" } else { "" };
    let offline = match status.nodes.iter().filter(|node| !node.online).count() {
        0 => String::new(),
        count => format!(", {count} agent(s) offline"),
    };
    let notes = [
        status.activity.as_ref().map(|what| format!("Under way: {what}.")),
        status.repair.as_ref().map(|what| format!("Repair: {}.", what.replace('\n', "\n  "))),
        status.cancelled.as_ref().map(|what| format!("note: {}", what.replace('\n', "\n  "))),
        status.paused.then(|| "The rollout is paused; `slipway rollout resume` lets it go on.".into()),
        status.window_opens.map(slipway_model::plan::window_note),
        status.recurring_maintenance.as_ref().map(|what| match status.next_maintenance {
            Some(due) => format!("Maintenance: {what}. It is due on {}.", due.strftime("%F at %H:%M UTC")),
            None => format!("warning: this maintenance came back with a backup, and must be ordered again: {what}"),
        }),
        (!status.stopped_machines.is_empty()).then(|| {
            let names = Vec::from_iter(status.stopped_machines.iter().map(|name| name.as_str())).join(", ");
            format!("Stopped until `slipway machine start`: {names}.")
        }),
        status.driver_error.as_ref().map(|why| format!("warning: {why}")),
        unknown_drift(&status.uncompared).map(|why| format!("warning: {why}")),
        status.ca_expires.map(|time| format!("The CA expires on {}.", day(time))),
        describe_snapshots(status),
        status.snapshot_error.as_ref().map(|why| format!("warning: the last try at a snapshot failed: {why}")),
    ];
    let notes: String = notes.into_iter().flatten().map(|note| format!("{note}\n")).collect();
    format!(
        "Cluster {name}: {phase:?}{deleting}, {ready}{offline}, \
         {kubernetes_version}{endpoint}\n{notes}\n{nodes}\n{drift}{problems}"
    )
}

#[derive(Args)]
pub struct Kubeconfig {
    /// [default: the only one]
    cluster: Option<Name>,
    /// How long it is good for, at most 30d; it cannot be revoked
    #[arg(long, default_value_t = clusters::DEFAULT_KUBECONFIG_TTL)]
    ttl: Period,
    /// Its rights are those of the ClusterRole view, edit or cluster-admin [default: your own role]
    #[arg(long, hide_possible_values = true, value_name = "viewer|operator|admin")]
    role: Option<UserRole>,
}

impl Kubeconfig {
    pub async fn run(self, session: &Session) -> Result<()> {
        let issued = session
            .connect()
            .await?
            .call(&clusters::Kubeconfig { cluster: self.cluster, ttl: Some(self.ttl), role: self.role })
            .await?;
        session.output.print(&issued, || issued.kubeconfig.expose().into())
    }
}

#[derive(Args)]
pub struct Delete {
    cluster: Name,
    /// Also delete the persistent disks of its slots, with all that is on them
    #[arg(long)]
    persistent_disks: bool,
    /// The nodes that are offline are gone for good: remove them, and never reset them
    #[arg(long)]
    dead: bool,
    #[command(flatten)]
    give_up: GiveUp,
    /// Do not ask for the cluster's name again
    #[arg(short, long)]
    yes: bool,
}

impl Delete {
    pub async fn run(self, session: &Session) -> Result<()> {
        let (client, name) = (session.connect().await?, self.cluster);
        let (status, persistent_disks) = (client.status(&name, Detail::default()).await?, self.persistent_disks);
        let fate = match (&status.driver, persistent_disks) {
            (None, _) => "What is on their data disks is kept.",
            (Some(_), false) => "The VMs that Slipway made are DELETED, with all but their persistent disks.",
            (Some(_), true) => "The VMs that Slipway made are DELETED, and their persistent disks too.",
        };
        let request = |dry_run| clusters::Delete {
            cluster: name.clone(),
            persistent_disks,
            dead: self.dead,
            give_up_volumes: self.give_up.names(),
            dry_run,
        };
        let volumes: String =
            client.call(&request(true)).await?.volumes.iter().map(|loss| format!("\n  {loss}")).collect();
        let warning = format!(
            "This stops every pod on {} node(s) and resets them, and the cluster is gone. {fate}{volumes}\n\
             To stop managing it and leave it running, use `slipway release {name}` instead.",
            status.nodes.len()
        );
        confirm_by_name(self.yes, &warning, &name)?;
        let deleting = client.call(&request(false)).await?;
        if let Some(status) = progress::follow(&client, &name, session.output, None, false).await? {
            progress::ensure_not_stuck(&status)?;
        }
        session.output.print(&deleting, || {
            let notes = [
                (!deleting.nodes.is_empty()).then(|| " A control plane keeps etcd's data until `slipway node erase`. The nodes stay enrolled, with their volumes mounted.".into()),
                (!deleting.vms.is_empty()).then(|| format!(" {} VM(s) are deleted.", deleting.vms.len())),
                Some(volumes),
                (!deleting.kept.is_empty())
                    .then(|| format!("\nKept, and now yours to delete: {}", deleting.kept.join(", "))),
            ];
            format!("Deleted cluster {name}.{}", notes.into_iter().flatten().collect::<String>())
        })
    }
}
