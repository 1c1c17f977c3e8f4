//! A node whose disk, GPU driver or network is sick: what must go on working, and what is said.

mod disk;
mod driver;
mod every_step;
mod weights;

use crate::rig::Node;

/// One link at this rate, and two classes.
fn link_at(megabits: u32) -> String {
    format!(
        "version = 1\ndefault_class = 'training'\n\
         class.inference = {{ weight = 100, dscp = 'EF' }}\n\
         class.training = {{ weight = 10, dscp = 'BE' }}\n\
         [[link]]\ninterface = 'eth0'\nrate = '{megabits}mbit'\n"
    )
}

/// Whether tc shows that rate on the link.
fn has_rate(node: &Node, megabits: u32) -> bool {
    let classes = node.ns.sh("tc class show dev eth0");
    classes.contains(&format!("root rate {megabits}Mbit"))
}

/// Leaves the node with a link of 200 Mbit/s and an hour to confirm it, before it goes back to 100.
/// Both policies end with `rest`.
fn make_pending(node: &Node, rest: &str) {
    node.apply(&(link_at(100) + rest));
    node.run("apply - --confirm-within 1h", &(link_at(200) + rest))
        .exits(0);
    assert!(has_rate(node, 200));
}
