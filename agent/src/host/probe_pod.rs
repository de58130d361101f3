//! A network namespace that stands where a pod would, with an address of the node's range and no image or process.

use std::{fs::File, net::IpAddr, thread};

use anyhow::{Context, Result, anyhow};
use ipnet::IpNet;
use nix::sched::{CloneFlags, setns, unshare};
use slipway_messages::cluster_network::{ClusterNetwork, probe_address};

use super::Host;

/// The node's end of its link.
pub const LINK: &str = "slipway-probe";
/// With these, neither end needs an address by which to find the other.
const NODE_MAC: &str = "02:53:ff:00:00:01";
const POD_MAC: &str = "02:53:ff:00:00:02";

/// Only this handle keeps it, so the kernel removes it and its link when the agent ends.
pub struct ProbePod {
    namespace: File,
    addresses: Vec<IpAddr>,
}

/// A namespace is a property of a thread, and the programs that it starts take it over.
fn on_own_thread<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| scope.spawn(work).join()).map_err(|_| anyhow!("a probe has panicked"))?
}

impl ProbePod {
    pub fn new(host: &Host, network: &ClusterNetwork) -> Result<Self> {
        let addresses: Vec<IpAddr> = network.pod_ranges.iter().copied().filter_map(probe_address).collect();
        let (mtu, agent) = (network.mtu, std::process::id());
        let mut batch = format!(
            "link add eth0 address {POD_MAC} mtu {mtu} type veth peer name {LINK} address {NODE_MAC} mtu {mtu} netns {agent}\n\
             link set eth0 up\n"
        );
        for address in &addresses {
            let (gateway, all, no_wait) =
                if address.is_ipv4() { ("169.254.1.1", "0.0.0.0/0", "") } else { ("fe80::1", "::/0", " nodad") };
            batch += &format!(
                "address add {} dev eth0{no_wait}\n\
                 neighbour add {gateway} lladdr {NODE_MAC} dev eth0 nud permanent\n\
                 route add {all} via {gateway} dev eth0 onlink\n",
                IpNet::from(*address)
            );
        }
        // The kernel takes a moment to remove the last one.
        host.remove_link(LINK).ok();
        let namespace = on_own_thread(|| {
            unshare(CloneFlags::CLONE_NEWNET).context("cannot make a network namespace")?;
            host.run_ip_batch(batch)?;
            // For sockets that ping, of both families. It holds in this namespace alone.
            host.write_in_place("/proc/sys/net/ipv4/ping_group_range", b"0 0")?;
            Ok(File::open("/proc/thread-self/ns/net")?)
        })?;
        let pod = Self { namespace, addresses };
        pod.attach(host).map(|()| pod)
    }

    /// Sets up the node's end. It is safe to repeat.
    pub fn attach(&self, host: &Host) -> Result<()> {
        let mut batch = format!("link set {LINK} up\n");
        for address in &self.addresses {
            // Before Linux 5.14 the first address of the bridge's subnet is a broadcast route in that table.
            let table = if address.is_ipv4() { "local" } else { "main" };
            batch += &format!(
                "neighbour replace {address} lladdr {POD_MAC} dev {LINK} nud permanent\n\
                 route replace {} dev {LINK} table {table}\n",
                IpNet::from(*address)
            );
        }
        host.run_ip_batch(batch)
    }

    /// The sockets that `work` opens are the pod's.
    pub fn within<T: Send>(&self, work: impl FnOnce() -> T + Send) -> Result<T> {
        on_own_thread(|| Ok(setns(&self.namespace, CloneFlags::CLONE_NEWNET).map(|()| work())?))
    }
}
