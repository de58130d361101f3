//! Letting go of a cluster. Nothing is reset, and first its control planes lose what would keep plain kubeadm from working.

use slipway_messages::{Problem, paths, values::NodeName};
use slipway_model::{
    manifest::{InstallFrom, Plugin},
    records::{Cluster, Release, Work},
};

use crate::{
    Action, Change, Observed, Presence,
    operations::under_way,
    render::{assignment, hardening},
    rollout::turns::Turns,
    words::some_of,
};

pub fn begin(old: &Cluster, as_is: bool, observed: &Observed) -> Result<Cluster, Problem> {
    let letting_go = Cluster { release: Some(Release::LettingGo), ..old.clone() };
    if as_is || old.release == Some(Release::LettingGo) {
        return Ok(letting_go);
    } else if old.release.is_some() {
        return Ok(old.clone());
    }
    let help = "see `slipway status`; or pass --as-is, and take it as it is now";
    let is_busy = match &under_way(old)[..] {
        [Work::Takeover] => false,
        works => !works.is_empty() || !Turns::new(old, observed).are_all_idle() || !old.is_uploaded(),
    };
    if is_busy {
        return Err(Problem::new(format!("cluster {} is being changed", old.name)).help(help));
    } else if old.is_as_found() {
        return Ok(letting_go);
    }
    let is_offline = |name: &&NodeName| observed.nodes.get(*name).is_none_or(|node| node.presence == Presence::Offline);
    let offline: Vec<_> = old.control_planes().map(|(name, _)| name).filter(is_offline).collect();
    if !offline.is_empty() {
        return Err(Problem::new(format!("these control planes are offline: {}", some_of(&offline))).help(help));
    } else if old.rollout.paused || old.rollout.stopped.is_some() {
        return Err(Problem::new("the rollout is paused or has stopped, and the API servers must restart").help(help));
    }
    Ok(with_release(old, Some(Release::Reverting)))
}

/// A frozen record is never advanced, so the order itself does all. It is for a backup from before a release.
pub fn let_go_of_frozen(cluster: &Cluster, observed: &Observed) -> Vec<Action> {
    let is_elsewhere = |name: &NodeName| {
        let mut claimed = observed.nodes[name].reported.iter().flat_map(|reported| &reported.progress.cluster);
        claimed.any(|owner| owner.uid != cluster.uid)
    };
    let is_ours = |action: &Action| matches!(action, Action::Assign(name, _) if !is_elsewhere(name));
    let_go(cluster, observed).into_iter().filter(is_ours).chain([Action::Forget]).collect()
}

/// Whether it begins or is cancelled, the control planes and the cluster's copy of the settings follow.
pub fn with_release(old: &Cluster, release: Option<Release>) -> Cluster {
    let mut cluster = Cluster { release, rollout: crate::orders::unstopped(&old.rollout), ..old.clone() };
    cluster.rollout.must_upload = true;
    cluster.revise(|_, member| member.is_control_plane());
    cluster
}

pub fn next(turns: &Turns) -> Option<Action> {
    let is_reverted = turns.are_control_planes_idle() && turns.cluster.is_uploaded();
    (turns.cluster.release == Some(Release::Reverting) && is_reverted).then_some(Action::Record(Change::LetGo))
}

/// A node that is offline gets its empty assignment when it returns.
pub fn let_go(cluster: &Cluster, observed: &Observed) -> Vec<Action> {
    let nodes = cluster.members.keys().filter_map(|name| Some((name, observed.nodes.get(name)?)));
    let held = nodes.filter(|(_, node)| node.assigned_in(cluster).is_some());
    let actions: Vec<_> = held.map(|(name, node)| Action::Assign(name.clone(), assignment::release(node))).collect();
    if actions.is_empty() { vec![Action::Forget] } else { actions }
}

/// What the owner must do once it is released. `is_reverted` says whether its control planes are changed first.
pub fn duties(cluster: &Cluster, is_reverted: bool, observed: &Observed) -> Vec<String> {
    // A restore from nothing builds a control plane in a cluster that is otherwise as it was found.
    let has_built = cluster.control_planes().any(|(_, member)| member.found_with.is_none());
    let (spec, is_slipways) = (&cluster.spec, !cluster.is_as_found() || has_built);
    let cordoned =
        cluster.members.keys().filter(|name| observed.kube_node(cluster, name).is_some_and(|own| own.cordoned));
    let cordoned: Vec<_> = cordoned.collect();
    let audit = if hardening::audits(cluster) { format!(" and {}", hardening::POLICY_DIR) } else { String::new() };
    let for_all = [
        Some("Take your own snapshots of etcd. Those that the controller has stay until you remove them.".into()),
        Some("Renew the control planes' certificates each year: `kubeadm upgrade` does, and so does `kubeadm certs renew all`.".into()),
        Some("Get kubeconfigs from /etc/kubernetes/admin.conf on a control plane. Those from Slipway work until they expire.".into()),
        (!cordoned.is_empty()).then(|| format!("Uncordon {}.", some_of(&cordoned))),
        Some("The agents still run, as root. To end that, `slipway node remove` each node, and disable slipway-agent there.".into()),
    ];
    let for_slipways = [
        (!is_reverted && !cluster.is_as_found()).then(|| {
            "Before a node can join, take enable-bootstrap-token-auth and kubelet-certificate-authority out of each API \
             server's pod and the ConfigMap kubeadm-config, and tlsCertFile and tlsPrivateKeyFile out of kubelet-config."
                .into()
        }),
        Some(format!(
            "To upgrade, replace kubeadm and the kubelet, in {} if they are there, and give `kubeadm upgrade` --patches {}.",
            paths::PROGRAM_DIR,
            paths::KUBEADM_PATCHES
        )),
        Some(format!(
            "Before a control plane joins, copy {}{audit} to it. The first holds the key to the Secrets: keep a copy.",
            paths::ENCRYPTION_DIR
        )),
        Some("Nothing renews the kubelets' serving certificates, and a new node's is self-signed. Reconfigure clients that verify them, such as metrics-server.".into()),
        (spec.network.plugin == Plugin::Bridge).then(|| {
            format!(
                "The pod network goes on working between these nodes, and reaches no new one. Give that a file like {}, with \
                 its Node's podCIDR, and add its routes to {} on each node; or install another pod network.",
                paths::CNI_CONFIG,
                paths::POD_NETWORK_ROUTES
            )
        }),
        spec.vip().map(|vip| format!("keepalived still holds {vip}. When control planes change, edit {} on each.", paths::VIP_CONFIG)),
        (spec.install.from == InstallFrom::Bundle)
            .then(|| "The controller serves these nodes no more images. Give containerd another registry.".into()),
        (!cluster.provisioned.machines.is_empty())
            .then(|| "The VMs, disks and networks that Slipway made are yours to replace and to delete.".into()),
    ];
    let for_slipways = if is_slipways { Vec::from(for_slipways) } else { Vec::new() };
    half_done(cluster).into_iter().chain(for_slipways.into_iter().chain(for_all).flatten()).collect()
}

/// What `--as-is` leaves in the middle.
fn half_done(cluster: &Cluster) -> Vec<String> {
    let of_work = under_way(cluster).into_iter().filter_map(|work| match work {
        Work::Rotation => Some(format!(
            "The key to the Secrets is half rotated: keep every key that any control plane has in {}.",
            paths::ENCRYPTION_DIR
        )),
        Work::CaRotation => Some(format!(
            "The CAs are half rotated, and control planes may sign with different ones: make {} alike on all, and keep both trusted.",
            paths::PKI_DIR
        )),
        Work::Maintenance { .. } => Some("A maintenance has not reached every node.".into()),
        Work::Removal { nodes, .. } => Some(format!(
            "These are half removed, and may be drained or out of etcd: {}.",
            some_of(&nodes)
        )),
        Work::Repair { node, .. } => Some(format!("{node} is unhealthy and half repaired, and may be off.")),
        Work::Move => Some("The endpoint is half changed: keep both the old and the new one working.".into()),
        Work::Conversion => Some("The conversion is half done: some nodes have Slipway's files, and some their own.".into()),
        Work::Takeover | Work::Release | Work::Defragmentation | Work::Restore { .. } | Work::Deletion => None,
    });
    let turns = &cluster.rollout.turns;
    let of_turns = (!turns.is_empty())
        .then(|| format!("Check these, which are in the middle of a change: {}.", some_of(turns.keys())));
    of_work.chain(of_turns).collect()
}
