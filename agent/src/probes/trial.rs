//! This node's part in a plan's trial of the network. It changes nothing, and is over within two seconds.

use std::{
    io::{self, ErrorKind},
    net::{IpAddr, SocketAddr, TcpStream, UdpSocket},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use slipway_messages::cluster_network::{Datagrams, Lost, Trial, TrialResult, VXLAN_PORT};
use socket2::{Domain, Socket, Type};

use crate::host::{Host, Program};

/// Long enough for a lost SYN to be sent again.
const PATIENCE: Duration = Duration::from_millis(1800);
const BETWEEN_DATAGRAMS: Duration = Duration::from_millis(20);
/// So many from the node's address, with none from the pod's among them, are no chance.
const ENOUGH: usize = 10;
const FROM_NODE: u8 = 0;
const FROM_POD: u8 = 1;

pub fn run(host: &Host, trial: &Trial) -> Result<TrialResult> {
    ensure!(host.is_live(), "nothing is sent under --root");
    Ok(thread::scope(|scope| {
        let connections: Vec<_> = trial.connect_to.iter().map(|to| (*to, scope.spawn(|| is_blocked(to)))).collect();
        // If a socket cannot be had, as when the port is in use, nothing is known.
        let lost = trial.datagrams.as_ref().and_then(|datagrams| exchange(host, datagrams).unwrap_or(None));
        let blocked = connections.into_iter().filter_map(|(to, tried)| tried.join().unwrap_or(false).then_some(to));
        TrialResult { blocked: blocked.collect(), lost }
    }))
}

fn is_blocked(to: &SocketAddr) -> bool {
    TcpStream::connect_timeout(to, PATIENCE).is_err_and(|error| error.kind() != ErrorKind::ConnectionRefused)
}

/// One that may have an address which is not this machine's.
fn socket_from(address: IpAddr) -> io::Result<UdpSocket> {
    let own = SocketAddr::new(address, 0);
    let socket = Socket::new(Domain::for_address(own), Type::DGRAM, None)?;
    if address.is_ipv4() { socket.set_ip_transparent_v4(true) } else { socket.set_ip_transparent_v6(true) }?;
    socket.bind(&own.into())?;
    Ok(socket.into())
}

/// Until there is a route back to that pod, `rp_filter` may drop what it sends.
fn would_take_in(host: &Host, own: IpAddr, pod: IpAddr) -> bool {
    let nic = host.nics().into_iter().find(|nic| nic.addresses.iter().any(|address| address.addr() == own));
    let (to, from) = (own.to_string(), pod.to_string());
    nic.is_some_and(|nic| Program::new("ip", ["route", "get", &to, "from", &from, "iif", &nic.name]).run().is_ok())
}

fn exchange(host: &Host, &Datagrams { token, own, next, pods }: &Datagrams) -> io::Result<Option<Lost>> {
    let (began, listener) = (Instant::now(), UdpSocket::bind((own, VXLAN_PORT)));
    let mut senders = vec![(FROM_NODE, socket_from(own)?)];
    if let Some(pods) = pods {
        senders.insert(0, (FROM_POD, socket_from(pods.own)?));
    }
    // It goes on after this node has answered, since the next may begin to listen later.
    thread::spawn(move || {
        while began.elapsed() < PATIENCE {
            for (mark, socket) in &senders {
                // Without the pod's datagram, the node's would look like proof of a filter.
                if socket.send_to(&[token.as_bytes(), &[*mark][..]].concat(), (next, VXLAN_PORT)).is_err() {
                    return;
                }
            }
            thread::sleep(BETWEEN_DATAGRAMS);
        }
    });

    let (listener, mut from_node, mut datagram) = (listener?, 0, [0; 17]);
    while from_node < ENOUGH {
        listener.set_read_timeout(Some(PATIENCE.saturating_sub(began.elapsed())))?;
        match listener.recv(&mut datagram) {
            Err(error) if error.kind() == ErrorKind::WouldBlock && from_node == 0 => return Ok(Some(Lost::All)),
            received => received?,
        };
        match datagram.strip_prefix(token.as_bytes()) {
            Some([FROM_NODE]) if pods.is_some() => from_node += 1,
            Some(_) => return Ok(None),
            None => {}
        }
    }
    Ok(pods.is_some_and(|pods| would_take_in(host, own, pods.previous)).then_some(Lost::FromPod))
}
