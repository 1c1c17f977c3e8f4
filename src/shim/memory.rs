//! What this process holds on one device, against its class's limit.

use crate::device::Device;
use crate::process::lock;
use crate::real::{self, Code, Handle, OUT_OF_MEMORY};
use crate::sched::shared::now;
use std::collections::{BTreeMap, BTreeSet};

const RESERVED: i32 = 5;
const USED: i32 = 7;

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
    pools: BTreeMap<Handle, u64>,
}

impl Accounts {
    pub fn held(&self) -> u64 {
        self.bytes + self.pools.values().sum::<u64>()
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
        handles
            .into_iter()
            .for_each(|(_, handle)| self.release(handle));
    }
}

/// What an allocation turned out to be.
pub enum Made {
    Plain { address: u64, size: u64 },
    Physical { handle: u64 },
    FromPool(Handle),
}

impl Device {
    /// The class's limit and what is left of it, over all its processes.
    pub fn allowance(&self) -> Option<(u64, u64)> {
        self.count_pools(None);
        let state = &mut *lock(&self.state);
        let held = state.gate.seat.hold_memory(now(), state.memory.held());
        let limit = state.gate.seat.class()?.memory?.of(self.total_memory);
        Some((limit, limit.saturating_sub(held)))
    }

    /// For our own thread, which must keep out of the driver during a reset or an exit.
    pub fn tend_pools(&self) {
        let has_pools = !lock(&self.state).memory.pools.is_empty();
        if has_pools && let Some(_exclusive) = self.try_exclusive() {
            self.count_pools(None);
        }
    }

    /// Never skipped: a pool shrinks without telling us, and an old count would refuse memory that is free.
    fn count_pools(&self, new: Option<Handle>) {
        let _counting = lock(&self.counting);
        let pools: BTreeSet<Handle> = lock(&self.state)
            .memory
            .pools
            .keys()
            .copied()
            .chain(new)
            .collect();
        for pool in pools {
            if let Some(reserved) = real::relaxed(|| real::pool_attribute(pool, RESERVED)) {
                lock(&self.state).memory.pools.insert(pool, reserved);
            }
        }
    }

    /// Once this returns, we make no call with the pool's handle.
    pub fn forget_pool(&self, pool: Handle) {
        let _counting = lock(&self.counting);
        self.amend(|it| _ = it.pools.remove(&pool));
    }

    /// How much of a request its pool cannot meet from what it already has.
    pub fn beyond_pool(&self, pool: Handle, size: u64) -> u64 {
        let spare =
            || real::pool_attribute(pool, RESERVED)?.checked_sub(real::pool_attribute(pool, USED)?);
        size.saturating_sub(real::relaxed(spare).unwrap_or(0))
    }

    /// The claim is published before the sum is read, so two processes cannot both take the last of the limit.
    pub fn allocate(&self, size: u64, make: impl FnOnce() -> Result<Made, Code>) -> Code {
        let size = size.min(self.total_memory + 1);
        let context = real::context().unwrap_or(0);
        self.count_pools(None);
        let fits = {
            let state = &mut *lock(&self.state);
            state.memory.bytes += size;
            let held = state.gate.seat.hold_memory(now(), state.memory.held());
            let limit = state.gate.seat.class().and_then(|class| class.memory);
            size == 0 || limit.is_none_or(|limit| held <= limit.of(self.total_memory))
        };
        let made = if fits { make() } else { Err(OUT_OF_MEMORY) };
        if let Ok(Made::FromPool(pool)) = made {
            self.count_pools(Some(pool));
        }
        let state = &mut *lock(&self.state);
        state.memory.bytes -= size;
        match made {
            Ok(Made::Plain { address, size }) => {
                state.memory.free(address);
                state.memory.plain.insert(address, (context, size));
                state.memory.bytes += size;
            }
            Ok(Made::Physical { handle }) => {
                state.memory.physical.insert(handle, (size, 1));
                state.memory.bytes += size;
            }
            _ => {}
        }
        state.gate.seat.hold_memory(now(), state.memory.held());
        made.err().unwrap_or(0)
    }

    pub fn amend(&self, change: impl FnOnce(&mut Accounts)) {
        let state = &mut *lock(&self.state);
        change(&mut state.memory);
        state.gate.seat.hold_memory(now(), state.memory.held());
    }
}
