//! What an operator can do about each condition. Nothing here asks for an agent that is silent.

use slipway_messages::{
    cluster_network::VXLAN_PORT,
    health::{ConditionKind as Kind, SMALL_PACKETS_PASS},
    paths,
    values::NodeName,
};
use slipway_model::records::Cluster;

use crate::{Observed, Presence};

const GUIDE: &str = "docs/troubleshooting.md";

pub fn restore(cluster: &Cluster) -> String {
    let dead = Vec::from_iter(cluster.control_planes().map(|(name, _)| name.as_str())).join(",");
    format!("`slipway etcd restore {}{}{dead}`", cluster.name, if dead.is_empty() { "" } else { " --dead " })
}

pub fn if_gone(cluster: &Cluster, node: Option<&NodeName>) -> String {
    let remedy = match node {
        Some(name) if cluster.live && cluster.is_only_control_plane(name) => restore(cluster),
        _ => format!("`slipway node remove --dead {}`", node.map_or("NODE", NodeName::as_str)),
    };
    format!("if the machine is gone for good, {remedy}")
}

pub fn of(kind: Kind, node: Option<&NodeName>, cause: &str, cluster: &Cluster, observed: &Observed) -> String {
    let is_silent = |name: &NodeName| observed.nodes.get(name).is_some_and(|node| node.presence == Presence::Offline);
    let name = node.map_or("NODE", NodeName::as_str);
    let (restore, if_gone) = (|| restore(cluster), if_gone(cluster, node));
    let is_stopped = node.is_some_and(|name| cluster.provisioned.is_stopped(name));
    match kind {
        Kind::AgentSilent | Kind::NodeNotReady if is_stopped => format!("it was stopped; `slipway machine start {name}`"),
        Kind::AgentSilent => format!("start the machine, or slipway-agent on it; {if_gone}"),
        Kind::NodeNotReady if node.is_some_and(is_silent) => format!("start the machine; {if_gone}"),
        Kind::NodeNotReady => format!("see `slipway logs {name} --unit kubelet.service`"),
        Kind::ApiUnreachable if !cluster.control_planes().any(|(name, _)| observed.nodes.get(name).is_some_and(|node| node.has_joined(cluster))) => {
            format!("no control plane is left; `slipway etcd restore {}`", cluster.name)
        }
        Kind::ApiUnreachable if cluster.control_planes().all(|(name, _)| is_silent(name)) => {
            format!("every control plane is silent; start their machines; if they are gone for good, {}", restore())
        }
        Kind::ApiUnreachable => {
            format!("check that it runs, and that {} is open to the controller", cluster.endpoint())
        }
        Kind::AddressLost => "give it that address back; or `slipway apply`, which moves it to its new one".into(),
        Kind::EtcdMember if node.is_none() => format!("remove it with `etcdctl member remove`; see {GUIDE}"),
        Kind::EtcdMember => {
            format!("bring a majority of the control planes back, and see its log in /var/log/pods on {name}")
        }
        Kind::EtcdAlarm if cause.contains("NOSPACE") => "`slipway etcd defrag`".into(),
        Kind::EtcdAlarm => "replace the member whose data differs, or `slipway etcd restore` a snapshot".into(),
        Kind::EtcdSize => format!("`slipway etcd defrag`, or raise its quota-backend-bytes; see {GUIDE}"),
        Kind::ControlPlane => format!("see its log in /var/log/pods on {name}"),
        Kind::PodNetwork if cause.contains("sorts first") => {
            format!("move that file out of {}, and delete the pods that were started since it came", paths::CNI_DIR)
        }
        Kind::PodNetwork => format!("`slipway apply` puts Slipway's files back; see also `slipway logs {name}`"),
        Kind::PodTraffic if cause.contains(SMALL_PACKETS_PASS) => {
            "give the nodes' interfaces an MTU that the network between them carries".into()
        }
        Kind::PodTraffic if cluster.vxlan => format!("open UDP port {VXLAN_PORT} between the nodes"),
        Kind::PodTraffic => format!(
            "let {} through between the nodes; if a hypervisor filters addresses, set network.routing: vxlan and apply",
            cluster.spec.network.pod_cidr
        ),
        Kind::Services => format!(
            "if a firewall has flushed kube-proxy's rules, `kubectl -n kube-system delete pod -l k8s-app=kube-proxy --field-selector spec.nodeName={name}`"
        ),
        Kind::Dns => "see `kubectl -n kube-system describe pods -l k8s-app=kube-dns`, and their logs".into(),
        Kind::NetworkPolicy => {
            "`slipway addon install network-policy` puts it back, or says why it does not start; if its values are wrong, correct them and apply".into()
        }
        Kind::Offsite => "it is tried again by itself, or now with `slipway offsite copy`; `slipway offsite set` gives other settings".into(),
        Kind::DiskSpace => "free some space, or grow the disk".into(),
        Kind::Clock => "turn on NTP on both, or set `ntp` in the manifest".into(),
        Kind::Certificate if cause.starts_with(paths::CA_CERTIFICATE) => format!("`slipway rotate ca {}`", cluster.name),
        Kind::Certificate => format!("its agent renews it once it is online, and its clock is right; see `slipway logs {name}`"),
    }
}
