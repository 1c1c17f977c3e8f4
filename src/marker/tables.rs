//! Match rules to map contents. Ties are settled here, so the program only looks up.

use super::abi::{Address, Block, BlockKey, Config, MATCHED, OF_POD, Ports};
use super::abi::{MAX_CGROUPS, MAX_POD_ADDRESSES};
use crate::policy::Policy;
use crate::policy::units::Dscp;
use crate::policy::workloads::Workloads;
use ipnet::IpNet;
use std::collections::BTreeMap;
use std::net::IpAddr;

#[derive(Clone, Debug, PartialEq)]
pub struct Tables {
    /// Without `layout` and `build`, which the loader adds.
    pub config: Config,
    pub ports: Box<Ports>,
    pub blocks: BTreeMap<BlockKey, Block>,
    pub cgroups: BTreeMap<u64, u8>,
    pub pod_addresses: BTreeMap<Address, u8>,
    pub roles: BTreeMap<u32, u8>,
}

impl Default for Tables {
    fn default() -> Self {
        let (blocks, cgroups, pod_addresses, roles) = Default::default();
        Self {
            config: Config::default(),
            ports: Box::new([0; _]),
            blocks,
            cgroups,
            pod_addresses,
            roles,
        }
    }
}

fn verdict(dscp: Dscp) -> u8 {
    MATCHED | dscp.value()
}

impl From<IpAddr> for Address {
    fn from(address: IpAddr) -> Self {
        let mut bytes = [0; 16];
        match address {
            IpAddr::V4(address) => bytes[..4].copy_from_slice(&address.octets()),
            IpAddr::V6(address) => bytes = address.octets(),
        }
        Self {
            bytes,
            ipv6: address.is_ipv6().into(),
        }
    }
}

/// Keeps the lowest keys, which for cgroups are the oldest. Half of a map is left free for the next update.
fn fit<K: Ord + Copy>(entries: &mut BTreeMap<K, u8>, size: u32, what: &str) -> Option<String> {
    let first_left_out = *entries.keys().nth(size as usize / 2)?;
    let count = entries.split_off(&first_left_out).len();
    Some(format!(
        "the marker's map of {what} is full at {}, so {count} are left to the other rules",
        size / 2
    ))
}

/// `roles` has each interface's. What does not fit in a map is left out, with a warning.
pub fn build(
    policy: &Policy,
    workloads: &Workloads,
    roles: BTreeMap<u32, u8>,
    warnings: &mut Vec<String>,
) -> Tables {
    let dscps: Vec<Dscp> = policy.marked_classes().map(|(_, dscp)| dscp).collect();
    let mut tables = Tables {
        roles,
        ..Tables::default()
    };
    tables.cgroups.extend(
        workloads
            .cgroups
            .iter()
            .map(|(id, found)| (*id, verdict(dscps[found.class]))),
    );
    tables.pod_addresses.extend(
        workloads
            .addresses
            .iter()
            .map(|(it, class)| ((*it).into(), verdict(dscps[*class]))),
    );
    for (id, _) in workloads
        .pods
        .iter()
        .filter(|_| policy.classes_pods())
        .filter_map(|pod| pod.cgroup.as_ref())
    {
        *tables.cgroups.entry(*id).or_default() |= OF_POD;
    }
    warnings.extend(fit(&mut tables.cgroups, MAX_CGROUPS, "cgroups"));
    warnings.extend(fit(
        &mut tables.pod_addresses,
        MAX_POD_ADDRESSES,
        "pod addresses",
    ));

    // Later writes win, so the class written first goes last, and so does the longest prefix.
    let mut prefixes = Vec::new();
    for (class, dscp) in policy.marked_classes().rev() {
        for range in &class.rules.ports {
            tables.ports[usize::from(*range.start())..=usize::from(*range.end())]
                .fill(verdict(dscp));
        }
        prefixes.extend(class.rules.addresses.iter().map(|net| (net, verdict(dscp))));
    }
    prefixes.sort_by_key(|(net, _)| net.prefix_len());
    for (net, verdict) in prefixes {
        let (key, first, count) = locate(net);
        tables.blocks.entry(key).or_insert([0; _])[first..first + count].fill(verdict);
        tables.config.depths[usize::from(key.ipv6)] |= 1 << key.depth;
    }

    let default = dscps[policy.default_class];
    tables.config.has_cgroups = (!tables.cgroups.is_empty()).into();
    tables.config.has_pod_addresses = (!tables.pod_addresses.is_empty()).into();
    if !policy.trust_dscp {
        tables.config.default_dscp = default.value();
        tables.config.untrusted = dscps
            .iter()
            .filter(|dscp| **dscp != default)
            .map(|dscp| 1 << dscp.value())
            .sum();
    }
    tables
}

/// The block in which a prefix ends, and the run of entries that it covers there.
fn locate(net: &IpNet) -> (BlockKey, usize, usize) {
    let mut bytes = Address::from(net.network()).bytes;
    let depth = net.prefix_len().saturating_sub(1) / 8;
    let first = std::mem::take(&mut bytes[usize::from(depth)]);
    let key = BlockKey {
        prefix: bytes,
        ipv6: matches!(net, IpNet::V6(_)).into(),
        depth,
        padding: [0; 2],
    };
    (key, first.into(), 256 >> (net.prefix_len() - depth * 8))
}
