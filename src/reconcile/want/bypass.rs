//! What shaping a link's arriving traffic would bypass.
//!
//! Packets that come back from an ifb skip the link's ingress programs, and some of nftables'
//! chains. Each of those that is someone else's is a *hole*, and a link with one is not redirected.
//! A firewall that should be readable and is not counts as a hole too.

use crate::marker::{Point, Slot};
use crate::net::firewall::{Chain, Firewall};
use crate::net::interface::{Interface, Interfaces};
use crate::policy::Direction;
use crate::reconcile::node::Observed;

/// Each list has sentences that start with the link's name.
#[derive(Default)]
pub struct Bypass {
    pub holes: Vec<String>,
    /// These would be holes if their tables were switched on.
    pub dormant: Vec<String>,
    /// This says what we lack the privilege to look for.
    pub unseen: Vec<String>,
}

impl Bypass {
    pub fn of(link: &Interface, seen: &Observed) -> Self {
        let name = &link.name;
        let is_redirected = seen.net.redirect(link.index).is_some();
        let mut bypass = Self::default();
        let mut skipped = foreign_programs(link, seen, is_redirected);
        // A redirect that is there already was checked by someone who could see the programs.
        if seen.tcx_hidden && !is_redirected {
            bypass.unseen.push(format!(
                "{name}: without root, tcx programs that ingress shaping would bypass go unseen"
            ));
        }

        match &seen.net.firewall {
            Firewall::Unread => {}
            Firewall::Hidden => bypass.unseen.push(format!(
                "{name}: without root, nftables chains that ingress shaping would bypass go unseen"
            )),
            Firewall::Unreadable(cause) => {
                skipped.push(format!(
                    "any nftables ingress chain, and the ruleset cannot be read ({cause})"
                ));
            }
            Firewall::Chains(chains) => {
                let interfaces = &seen.net.interfaces;
                for chain in chains {
                    if !chain.is_skipped_from(link, interfaces) {
                        continue;
                    }
                    if chain.dormant {
                        bypass.dormant.push(format!(
                            "{name}: the {chain} is dormant, and cannot work beside ingress shaping"
                        ));
                    } else {
                        skipped.push(describe(chain, interfaces));
                    }
                }
            }
        }

        for what in skipped {
            bypass.holes.push(format!(
                "{name}: shaping arriving traffic would bypass {what}"
            ));
        }
        bypass
    }
}

fn foreign_programs(link: &Interface, seen: &Observed, is_redirected: bool) -> Vec<String> {
    let mut programs = Vec::new();
    for attached in seen.marker.chain((link.index, Point::Ingress)) {
        // The first release put its marker here, and without root it has no name.
        let is_presumed_ours = seen.marker_hidden && is_redirected && attached.slot == Slot::Tcx;
        if !attached.is_ours() && !is_presumed_ours {
            programs.push(format!(
                "someone else's ingress program ({})",
                attached.name
            ));
        }
    }
    programs
}

fn describe(chain: &Chain, interfaces: &Interfaces) -> String {
    let hooked = interfaces.values().find(|device| chain.hooks(device));
    match (chain.direction, hooked) {
        (Direction::Egress, Some(device)) => format!(
            "the firewall's {chain}, for what is forwarded to {}",
            device.name
        ),
        _ => format!("the firewall's {chain}"),
    }
}
