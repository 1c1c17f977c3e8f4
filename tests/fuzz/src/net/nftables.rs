//! Reading nftables' chains and tables, with the input as one reply.

#[path = "../../../../src/net/firewall.rs"]
pub mod firewall;

use super::interface;
use super::netlink::real as netlink;

pub fn reply(bytes: &[u8]) {
    _ = firewall::read_chain(bytes);
    _ = firewall::read_dormant_table(bytes);
}
