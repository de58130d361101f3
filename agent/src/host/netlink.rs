//! The kernel's word that links, addresses, routes, forwarding or nftables have changed. To hear of it costs nothing
//! while all is quiet, which polling would.

use std::{io::ErrorKind, os::fd::AsRawFd};

use anyhow::Result;
use nix::{
    libc,
    sys::socket::{AddressFamily, NetlinkAddr, SockFlag, SockProtocol, SockType, bind, socket},
};
use tokio::net::UdpSocket;

/// To receive, any datagram socket can go by that type.
pub struct NetworkChanges([UdpSocket; 2]);

fn subscribe(protocol: SockProtocol, groups: &[u32]) -> Result<UdpSocket> {
    let socket =
        socket(AddressFamily::Netlink, SockType::Raw, SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK, protocol)?;
    bind(socket.as_raw_fd(), &NetlinkAddr::new(0, groups.iter().map(|group| 1 << (group - 1)).sum()))?;
    Ok(UdpSocket::from_std(socket.into())?)
}

impl NetworkChanges {
    pub fn listen() -> Result<Self> {
        let of_routing = [
            libc::RTNLGRP_LINK,
            libc::RTNLGRP_IPV4_IFADDR,
            libc::RTNLGRP_IPV4_ROUTE,
            libc::RTNLGRP_IPV4_NETCONF,
            libc::RTNLGRP_IPV6_IFADDR,
            libc::RTNLGRP_IPV6_ROUTE,
            libc::RTNLGRP_IPV6_NETCONF,
        ];
        let routing = subscribe(SockProtocol::NetlinkRoute, &of_routing)?;
        Ok(Self([routing, subscribe(SockProtocol::NetlinkNetFilter, &[libc::NFNLGRP_NFTABLES as u32])?]))
    }

    /// Waits for any. Whoever is woken looks at everything, so what the messages say is of no account.
    pub async fn next(&self) {
        let ([routing, nftables], mut one, mut other) = (&self.0, [0], [0]);
        // An error is an overflow, which only says that there were more.
        tokio::select! {
            _ = routing.recv(&mut one) => {}
            _ = nftables.recv(&mut other) => {}
        }
        for socket in &self.0 {
            // Bounded, since the kernel may write as fast as this reads.
            (0..10_000).find(|_| socket.try_recv(&mut one).is_err_and(|error| error.kind() == ErrorKind::WouldBlock));
        }
    }
}
