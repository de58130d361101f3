//! The packets that probe the network: a ping of other nodes' pods, and a query of the cluster's DNS.

use std::{
    io::{self, ErrorKind},
    net::{IpAddr, SocketAddr, TcpStream, UdpSocket},
    time::{Duration, Instant},
};

use slipway_messages::{
    cluster_network::{ClusterDns, ClusterNetwork},
    health::{ConditionKind, Fault, SMALL_PACKETS_PASS},
};
use socket2::{Domain, Protocol, Socket, Type};

const PATIENCE: Duration = Duration::from_secs(1);
/// Nodes with jumbo frames may have neighbours without.
const LARGEST_PING: u32 = 1400;
const SMALL_PING: u32 = 64;

/// `peers` has the address of each node, and that of its probe.
pub fn probe(network: &ClusterNetwork, peers: &[(IpAddr, IpAddr)]) -> Vec<Fault> {
    // As large as a pod may send, since a tunnel whose MTU is wrong lets only small ones through.
    let size = if network.mtu > 1500 { LARGEST_PING } else { network.mtu };
    let deadline = Instant::now() + PATIENCE;
    let pings: Vec<_> = peers.iter().map(|(node, pod)| (*node, *pod, ping(*pod, size))).collect();
    let query = network.dns.as_ref().map(|dns| (dns, ask_dns(dns)));

    let lost = pings.into_iter().filter_map(|(node, pod, sent)| Some((node, pod, answer(sent, deadline).err()?)));
    let lost: Vec<_> = lost.collect();
    let dns_fault = query.and_then(|(dns, sent)| Some((dns, read_dns(answer(sent, deadline)).err()?)));

    let deadline = Instant::now() + PATIENCE / 2;
    let small: Vec<_> = lost.into_iter().map(|(node, pod, error)| (node, error, ping(pod, SMALL_PING))).collect();
    let faults = small.into_iter().map(|(node, error, sent)| Fault {
        kind: ConditionKind::PodTraffic,
        peer: Some(node),
        cause: match answer(sent, deadline) {
            Ok(_) => format!("{SMALL_PACKETS_PASS}, and those of {size} bytes do not"),
            Err(_) => describe(&error),
        },
    });
    faults.chain(dns_fault.map(|(dns, why)| blame(dns, why))).collect()
}

/// Only now is the API's Service tried, since its server logs each connection that says nothing.
fn blame(dns: &ClusterDns, why: String) -> Fault {
    let api = SocketAddr::new(dns.api_service, 443);
    match TcpStream::connect_timeout(&api, PATIENCE / 2) {
        Ok(_) => Fault::new(ConditionKind::Dns, format!("{} for {}: {why}", dns.server, dns.name)),
        Err(_) => Fault::new(
            ConditionKind::Services,
            format!("neither the DNS at {} nor the API at {api} answers", dns.server),
        ),
    }
}

fn describe(error: &io::Error) -> String {
    match error.kind() {
        ErrorKind::WouldBlock | ErrorKind::TimedOut => "no answer".into(),
        kind => kind.to_string(),
    }
}

fn send(to: SocketAddr, protocol: Protocol, packet: &[u8]) -> io::Result<UdpSocket> {
    let socket = Socket::new(Domain::for_address(to), Type::DGRAM, Some(protocol))?;
    socket.connect(&to.into())?;
    socket.send(packet)?;
    Ok(socket.into())
}

/// The kernel fills in the id and the checksum, and gives this socket only the answers to it.
fn ping(to: IpAddr, size: u32) -> io::Result<UdpSocket> {
    let (protocol, echo_request, ip_header) =
        if to.is_ipv4() { (Protocol::ICMPV4, 8, 20) } else { (Protocol::ICMPV6, 128, 40) };
    let mut packet = vec![0; size.max(SMALL_PING) as usize - ip_header];
    packet[0] = echo_request;
    send(SocketAddr::new(to, 0), protocol, &packet)
}

/// Its first bytes.
fn answer(sent: io::Result<UdpSocket>, deadline: Instant) -> io::Result<[u8; 12]> {
    let (socket, mut start) = (sent?, [0; 12]);
    socket.set_read_timeout(Some(deadline.saturating_duration_since(Instant::now()).max(Duration::from_millis(1))))?;
    socket.recv(&mut start).map(|_| start)
}

/// One question, laid out as in RFC 1035, 4.1. A resolver library would not fit in the agent's memory.
fn ask_dns(dns: &ClusterDns) -> io::Result<UdpSocket> {
    let mut query = vec![0x53, 0x57, 0x01, 0x00, 0, 1, 0, 0, 0, 0, 0, 0];
    for label in dns.name.split('.').chain([""]) {
        query.push(label.len() as u8);
        query.extend(label.as_bytes());
    }
    let (a, aaaa, internet) = (1, 28, 1);
    query.extend([0, if dns.api_service.is_ipv4() { a } else { aaaa }, 0, internet]);
    send(SocketAddr::new(dns.server, 53), Protocol::UDP, &query)
}

fn read_dns(header: io::Result<[u8; 12]>) -> Result<(), String> {
    let header = header.map_err(|error| describe(&error))?;
    match (header[3] & 0x0f, u16::from_be_bytes([header[6], header[7]])) {
        (0, 1..) => Ok(()),
        (0 | 3, _) => Err("it does not know that name".into()),
        (code, _) => Err(format!("it answers with the error code {code}")),
    }
}
