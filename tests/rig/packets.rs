//! Sending single packets, and seeing them as they cross a wire.

use super::namespace::Namespace;
use super::wait::{HANG_LIMIT, eventually};
use nix::sys::socket::{
    self, AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, setsockopt, sockopt,
};
use nix::sys::time::TimeVal;
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv6Addr, UdpSocket};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};

const ETHERNET_HEADER: usize = 14;
const HOP_LIMIT: u8 = 64;

/// A packet socket on one interface.
pub struct Tap(OwnedFd);

impl Tap {
    pub fn on(namespace: &Namespace, interface: &str) -> Self {
        namespace.within(|| {
            let tap = socket::socket(
                AddressFamily::Packet,
                SockType::Raw,
                SockFlag::SOCK_CLOEXEC,
                SockProtocol::EthAll,
            )
            .unwrap();
            let address = libc::sockaddr_ll {
                sll_family: libc::AF_PACKET as u16,
                sll_protocol: (libc::ETH_P_ALL as u16).to_be(),
                sll_ifindex: nix::net::if_::if_nametoindex(interface).unwrap() as i32,
                // SAFETY: all zeroes is a valid sockaddr_ll.
                ..unsafe { std::mem::zeroed() }
            };
            // SAFETY: the address is as long as stated.
            let bound = unsafe {
                libc::bind(
                    tap.as_raw_fd(),
                    (&raw const address).cast(),
                    size_of_val(&address) as u32,
                )
            };
            assert_eq!(bound, 0);
            setsockopt(&tap, sockopt::RcvBufForce, &(64 << 20)).unwrap();
            let limit = TimeVal::new(HANG_LIMIT.as_secs() as i64, 0);
            setsockopt(&tap, sockopt::ReceiveTimeout, &limit).unwrap();
            Self(tap)
        })
    }

    pub fn send(&self, frame: &[u8]) {
        socket::send(self.0.as_raw_fd(), frame, MsgFlags::empty()).unwrap();
    }

    /// Returns the next frame that holds `token`.
    #[track_caller]
    pub fn find(&self, token: &[u8]) -> Vec<u8> {
        let mut frame = vec![0; 1 << 16];
        loop {
            let length = socket::recv(self.0.as_raw_fd(), &mut frame, MsgFlags::empty())
                .expect("the packet never came");
            if frame[..length]
                .windows(token.len())
                .any(|window| window == token)
            {
                return frame[..length].to_vec();
            }
        }
    }

    /// Sends a datagram with this TOS byte, and returns the DSCP that it has here.
    #[track_caller]
    pub fn dscp(&self, from: &UdpSocket, to: &str, port: u16, tos: u8) -> u8 {
        let token = send(from, to, port, tos);
        let frame = self.find(&token);
        let seen = tos_of(&frame[ETHERNET_HEADER..]);
        assert_eq!(seen & 3, tos & 3, "the ECN bits changed");
        seen >> 2
    }
}

impl AsFd for Tap {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Returns a socket for both IP versions. Port 0 picks one that no test's rule names.
pub fn udp(namespace: &Namespace, port: u16) -> UdpSocket {
    // A closed socket keeps its port while another test's child, between fork and exec, has a copy.
    let bind = || match UdpSocket::bind(("::", port)) {
        Err(error) if error.kind() == ErrorKind::AddrInUse => None,
        bound => Some(bound.unwrap()),
    };
    namespace.within(|| eventually(bind))
}

/// Sends a datagram and returns its payload, which no other datagram has.
pub fn send(from: &UdpSocket, to: &str, port: u16, tos: u8) -> Vec<u8> {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    let token = format!("probe {:012}", NEXT.fetch_add(1, Ordering::Relaxed));
    setsockopt(from, sockopt::Ipv4Tos, &tos.into()).unwrap();
    setsockopt(from, sockopt::Ipv6TClass, &tos.into()).unwrap();
    from.send_to(token.as_bytes(), (to.parse::<IpAddr>().unwrap(), port))
        .unwrap();
    token.into_bytes()
}

/// Returns an IPv4 header's TOS byte, or an IPv6 header's traffic class.
pub fn tos_of(ip: &[u8]) -> u8 {
    if ip[0] >> 4 == 4 {
        ip[1]
    } else {
        ip[0] << 4 | ip[1] >> 4
    }
}

/// Returns the Internet checksum, which is 0 over a header whose own is right.
pub fn checksum(header: &[u8]) -> u16 {
    let sum: u32 = header
        .chunks(2)
        .map(|pair| u32::from(u16::from_be_bytes([pair[0], pair[1]])))
        .sum();
    let sum = (sum & 0xffff) + (sum >> 16);
    !(sum + (sum >> 16)) as u16
}

/// Builds a packet from 10.42.0.1 to `to`. `fragment` is the flags and offset field.
pub fn ipv4(
    tos: u8,
    to: [u8; 4],
    protocol: u8,
    fragment: u16,
    options: &[u8],
    payload: &[u8],
) -> Vec<u8> {
    let header_length = 20 + options.len();
    let total_length = (header_length + payload.len()) as u16;
    let mut packet = vec![0x40 | (header_length / 4) as u8, tos];
    packet.extend(total_length.to_be_bytes());
    packet.extend([0xab, 0xcd]); // The identification.
    packet.extend(fragment.to_be_bytes());
    packet.extend([HOP_LIMIT, protocol, 0, 0]);
    packet.extend([10, 42, 0, 1]);
    packet.extend(to);
    packet.extend(options);
    let sum = checksum(&packet);
    packet[10..12].copy_from_slice(&sum.to_be_bytes());
    packet.extend(payload);
    packet
}

/// Builds a packet from fd00::1 to fd00::2, with a flow label.
pub fn ipv6(tos: u8, next_header: u8, payload: &[u8]) -> Vec<u8> {
    const FLOW_LABEL: u32 = 0xabcde;
    let first_word = 6 << 28 | u32::from(tos) << 20 | FLOW_LABEL;
    let mut packet = first_word.to_be_bytes().to_vec();
    packet.extend((payload.len() as u16).to_be_bytes());
    packet.extend([next_header, HOP_LIMIT]);
    packet.extend(Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, 1).octets());
    packet.extend(Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, 2).octets());
    packet.extend(payload);
    packet
}

/// Builds an empty UDP header, which also serves as the start of a TCP one.
pub fn ports(source: u16, destination: u16) -> Vec<u8> {
    let length = 8;
    let no_checksum = 0;
    [source, destination, length, no_checksum]
        .map(u16::to_be_bytes)
        .concat()
}
