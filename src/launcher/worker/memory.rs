//! One pool of device memory, of which each class may hold only so much.
//!
//! A class with `gpu_memory` has that as its limit, over all its processes, which publish what they
//! hold in the queue. The other classes divide what is left equally, and only within this process.
//! Classes are known by their keys.

use super::cuda::{Address, Context, Pool, Stream};
use super::tag;
use crate::launcher::sync::lock;
use crate::sched::board::{Table, Uuid};
use crate::sched::control::Control;
use crate::sched::seat::Seat;
use crate::sched::shared::now;
use anyhow::{Result, bail};
use indicatif::BinaryBytes;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

/// The pool rounds sizes up to this. So do we, or many small buffers would cost more than they are
/// charged.
const GRANULARITY: u64 = 512;
/// Up to this much freed memory stays in the pool, so that a request need not map its own.
const SPARE: u64 = 256 << 20;

type BytesByClass = BTreeMap<u64, u64>;

pub struct Allocator {
    control: &'static Control,
    table: &'static Table,
    device: Uuid,
    total: u64,
    /// What was free at the start, less a twentieth for code and the driver.
    usable: u64,
    pool: Pool,
    free_stream: Stream,
    /// It has an entry for each class that may use this device. Lock it before `seats`.
    held: Mutex<BytesByClass>,
    /// Each class's entry in the queue, where its processes tell each other what they hold.
    seats: Mutex<BTreeMap<u64, Seat<'static>>>,
}

/// Device memory that is charged to a class until it is dropped.
pub struct Allocation {
    pub address: Address,
    pub bytes: u64,
    class: u64,
    allocator: Arc<Allocator>,
}

impl Allocator {
    pub fn new(
        context: &Context,
        control: &'static Control,
        table: &'static Table,
    ) -> Result<Self> {
        Ok(Self {
            control,
            table,
            device: context.uuid,
            total: context.memory_total,
            usable: context.memory_free / 20 * 19,
            pool: context.pool,
            free_stream: Stream::new(0)?,
            held: Mutex::default(),
            seats: Mutex::default(),
        })
    }

    /// Says which classes may use the device. Any other keeps its share while it holds memory.
    pub fn share_among(&self, classes: impl Iterator<Item = u64>) {
        let mut held = lock(&self.held);
        held.retain(|_, bytes| *bytes > 0);
        for class in classes {
            held.entry(class).or_default();
        }
    }

    /// Renews what is published, which other processes stop believing after `PRESENCE`.
    pub fn publish_all(&self) {
        let held = lock(&self.held);
        lock(&self.seats).retain(|class, _| held.get(class).is_some_and(|&bytes| bytes > 0));
        for (&class, &bytes) in held.iter() {
            if bytes > 0 {
                self.publish(class, bytes);
            }
        }
    }

    /// The memory may be used on `stream` at once, and elsewhere once that is synchronised.
    pub fn allocate(
        self: &Arc<Self>,
        class: u64,
        bytes: u64,
        stream: &Stream,
    ) -> Result<Allocation> {
        self.charge(class, bytes)?;
        // It exists before its address does, so that a failure refunds the charge.
        let mut allocation = Allocation {
            address: 0,
            bytes,
            class,
            allocator: self.clone(),
        };
        allocation.address = stream.allocate(rounded(bytes))?;
        Ok(allocation)
    }

    fn charge(&self, class: u64, bytes: u64) -> Result<()> {
        let mut held = lock(&self.held);
        let written_limit = self.written_limit(class);
        let limit = written_limit.unwrap_or_else(|| self.equal_share(&held));
        let before = *held.entry(class).or_default();
        let after = before + rounded(bytes);
        // Publishing before judging keeps two processes from both taking the last of the room.
        let in_all_processes = self.publish(class, after);
        let counted = match written_limit {
            Some(_) => in_all_processes,
            None => after,
        };
        if counted > limit {
            self.publish(class, before);
            bail!(
                "{} is too much: the class holds {} of its {}; see `gpu_memory`",
                BinaryBytes(bytes),
                BinaryBytes(counted - rounded(bytes)),
                BinaryBytes(limit)
            );
        }
        held.insert(class, after);
        self.resize_pool(&held);
        Ok(())
    }

    fn refund(&self, class: u64, bytes: u64) {
        let mut held = lock(&self.held);
        *held.entry(class).or_default() -= rounded(bytes);
        self.resize_pool(&held);
    }

    fn resize_pool(&self, held: &BytesByClass) {
        let in_use: u64 = held.values().sum();
        self.pool.set_release_threshold(in_use + SPARE);
    }

    /// Publishes what the class holds here, and returns what it holds in all processes.
    fn publish(&self, class: u64, bytes: u64) -> u64 {
        let mut seats = lock(&self.seats);
        let seat = seats.entry(class).or_insert_with(|| {
            let id = tag::new_owner();
            Seat::new(self.control, self.table, self.device, class, id)
        });
        seat.hold_memory(now(), bytes)
    }

    fn written_limit(&self, class: u64) -> Option<u64> {
        let limit = self.control.find(class)?.memory?;
        Some(limit.of(self.total))
    }

    /// The limit of each class that has no `gpu_memory`.
    fn equal_share(&self, held: &BytesByClass) -> u64 {
        let mut left = self.usable;
        let mut sharers = 0;
        for &class in held.keys() {
            match self.written_limit(class) {
                Some(limit) => left = left.saturating_sub(limit),
                None => sharers += 1,
            }
        }
        left / sharers.max(1)
    }
}

/// Work in flight holds the allocations that it uses, so nothing on the device still uses this one.
impl Drop for Allocation {
    fn drop(&mut self) {
        if self.address != 0 {
            self.allocator.free_stream.free(self.address);
        }
        self.allocator.refund(self.class, self.bytes);
    }
}

fn rounded(bytes: u64) -> u64 {
    bytes.next_multiple_of(GRANULARITY)
}
