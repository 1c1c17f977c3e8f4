//! Sending single packets, and seeing them as they cross a wire.

use super::Namespace;
use nix::sys::socket::{
    self, AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, setsockopt, sockopt,
};
use nix::sys::time::TimeVal;
use std::net::{IpAddr, UdpSocket};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};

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
            setsockopt(&tap, sockopt::ReceiveTimeout, &TimeVal::new(10, 0)).unwrap();
            Self(tap)
        })
    }

    pub fn send(&self, frame: &[u8]) {
        socket::send(self.0.as_raw_fd(), frame, MsgFlags::empty()).unwrap();
    }

    /// The next frame that holds `token`.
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
        let seen = tos_of(&self.find(&send(from, to, port, tos))[14..]);
        assert_eq!(seen & 3, tos & 3, "the ECN bits changed");
        seen >> 2
    }
}

/// For both IP versions. Port 0 picks one that no test's rule names.
pub fn udp(namespace: &Namespace, port: u16) -> UdpSocket {
    namespace.within(|| UdpSocket::bind(("::", port)).unwrap())
}

/// Returns the payload, which no other datagram has.
pub fn send(from: &UdpSocket, to: &str, port: u16, tos: u8) -> Vec<u8> {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    let token = format!("probe {:012}", NEXT.fetch_add(1, Ordering::Relaxed));
    setsockopt(from, sockopt::Ipv4Tos, &tos.into()).unwrap();
    setsockopt(from, sockopt::Ipv6TClass, &tos.into()).unwrap();
    from.send_to(token.as_bytes(), (to.parse::<IpAddr>().unwrap(), port))
        .unwrap();
    token.into_bytes()
}

pub fn tos_of(ip: &[u8]) -> u8 {
    if ip[0] >> 4 == 4 {
        ip[1]
    } else {
        ip[0] << 4 | ip[1] >> 4
    }
}

/// 0 over a header whose checksum is right.
pub fn checksum(header: &[u8]) -> u16 {
    let sum: u32 = header
        .chunks(2)
        .map(|pair| u32::from(u16::from_be_bytes([pair[0], pair[1]])))
        .sum();
    let sum = (sum & 0xffff) + (sum >> 16);
    !(sum + (sum >> 16)) as u16
}

/// From 10.42.0.1 to `to`. `fragment` is the flags and offset field.
pub fn ipv4(
    tos: u8,
    to: [u8; 4],
    protocol: u8,
    fragment: u16,
    options: &[u8],
    payload: &[u8],
) -> Vec<u8> {
    let header = 20 + options.len();
    let [high, low] = fragment.to_be_bytes();
    let [long, short] = ((header + payload.len()) as u16).to_be_bytes();
    let start = [
        0x40 | (header / 4) as u8,
        tos,
        long,
        short,
        0xab,
        0xcd,
        high,
        low,
        64,
        protocol,
        0,
        0,
        10,
        42,
        0,
        1,
    ];
    let mut packet = [&start, &to[..], options].concat();
    let sum = checksum(&packet);
    packet[10..12].copy_from_slice(&sum.to_be_bytes());
    [&packet, payload].concat()
}

/// From fd00::1 to fd00::2, with a flow label.
pub fn ipv6(tos: u8, next: u8, payload: &[u8]) -> Vec<u8> {
    let [long, short] = (payload.len() as u16).to_be_bytes();
    let address = |last| std::net::Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, last).octets();
    [
        &[
            0x60 | tos >> 4,
            tos << 4 | 0xa,
            0xbc,
            0xde,
            long,
            short,
            next,
            64,
        ],
        &address(1)[..],
        &address(2),
        payload,
    ]
    .concat()
}

/// The start of a TCP or UDP header.
pub fn ports(source: u16, destination: u16) -> Vec<u8> {
    [
        source.to_be_bytes(),
        destination.to_be_bytes(),
        [0, 8],
        [0, 0],
    ]
    .concat()
}
