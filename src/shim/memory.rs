//! The accounts of what this process holds on one device. `limit` checks them against its class's.

use crate::real::Handle;
use std::collections::BTreeMap;

#[derive(Default)]
pub struct Accounts {
    /// All but the pools, with allocations that are under way.
    bytes: u64,
    /// By address: context and size.
    plain: BTreeMap<u64, (Handle, u64)>,
    /// By handle: size, and the references that keep it, mappings among them.
    physical: BTreeMap<u64, (u64, u32)>,
    /// By address: handle.
    mappings: BTreeMap<u64, u64>,
    /// What each pool has taken from the device, used or not.
    pub pools: BTreeMap<Handle, u64>,
}

impl Accounts {
    pub fn held(&self) -> u64 {
        self.bytes + self.pools.values().sum::<u64>()
    }

    /// Counts an allocation that is under way, until `settle`.
    pub fn claim(&mut self, size: u64) {
        self.bytes += size;
    }

    /// `made` is `None` if the allocation failed. A pool's memory is counted with its pool.
    pub fn settle(&mut self, claimed: u64, context: Handle, made: Option<Made>) {
        self.bytes -= claimed;
        match made {
            Some(Made::Plain { address, size }) => {
                self.free(address);
                self.plain.insert(address, (context, size));
                self.bytes += size;
            }
            Some(Made::Physical { handle }) => {
                self.physical.insert(handle, (claimed, 1));
                self.bytes += claimed;
            }
            Some(Made::FromPool(_)) | None => {}
        }
    }

    pub fn free(&mut self, address: u64) {
        self.bytes -= self.plain.remove(&address).map_or(0, |(_, size)| size);
    }

    /// Of one context, or of all.
    pub fn free_all(&mut self, context: Option<Handle>) {
        let gone = self.plain.extract_if(.., |_, (owner, _)| {
            context.is_none_or(|context| context == *owner)
        });
        self.bytes -= gone.map(|(_, (_, size))| size).sum::<u64>();
    }

    /// An imported handle is not ours, and is not counted.
    pub fn retain(&mut self, handle: u64, mapped_at: Option<u64>) {
        if let Some((_, references)) = self.physical.get_mut(&handle) {
            *references += 1;
            self.mappings
                .extend(mapped_at.map(|address| (address, handle)));
        }
    }

    pub fn release(&mut self, handle: u64) {
        self.physical
            .entry(handle)
            .and_modify(|(_, references)| *references -= 1);
        if let Some((size, 0)) = self.physical.get(&handle).copied() {
            self.physical.remove(&handle);
            self.bytes -= size;
        }
    }

    pub fn unmap(&mut self, address: u64, size: u64) {
        let handles: Vec<_> = self
            .mappings
            .extract_if(address..address.saturating_add(size), |_, _| true)
            .collect();
        for (_, handle) in handles {
            self.release(handle);
        }
    }
}

/// What an allocation turned out to be.
#[derive(Clone, Copy)]
pub enum Made {
    Plain { address: u64, size: u64 },
    Physical { handle: u64 },
    FromPool(Handle),
}
