//! The product's attribute readers, beside a socket that only repeats given replies.

#[path = "../../../../src/net/netlink.rs"]
pub mod real;

use netlink_packet_route::RouteNetlinkMessage;
pub use real::*;

#[derive(Clone, Copy, PartialEq)]
pub enum Dump {
    Links,
    Qdiscs,
    Classes,
    Filters,
}

pub struct Netlink {
    pub replies: Vec<(Dump, Vec<u8>)>,
}

impl Netlink {
    pub fn dump(&mut self, message: RouteNetlinkMessage) -> anyhow::Result<Vec<Vec<u8>>> {
        let asked = match message {
            RouteNetlinkMessage::GetLink(_) => Dump::Links,
            RouteNetlinkMessage::GetQueueDiscipline(_) => Dump::Qdiscs,
            RouteNetlinkMessage::GetTrafficClass(_) => Dump::Classes,
            _ => Dump::Filters,
        };
        let replies = self.replies.iter().filter(|(dump, _)| *dump == asked);
        Ok(replies.map(|(_, reply)| reply.clone()).collect())
    }
}
