//! One pool of device memory, of which each class may hold only so much.

use super::cuda::{Address, Context, Pool, Stream};
use super::lock;
use crate::sched::board::{Table, Uuid};
use crate::sched::control::{Control, Limit};
use crate::sched::seat::Seat;
use crate::sched::shared::now;
use anyhow::{Result, ensure};
use indicatif::BinaryBytes;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

/// What the pool rounds to, so that many small buffers cannot cost more than they are charged.
const GRAIN: u64 = 512;
/// Freed memory stays in the pool up to this much, so that a request need not map its own.
const SPARE: u64 = 256 << 20;

pub struct Arenas {
    control: &'static Control,
    total: u64,
    /// What was free at the start, less a twentieth for code and the driver.
    room: u64,
    pool: Pool,
    frees: Stream,
    /// The bytes held by each class that may use this device.
    held: Mutex<BTreeMap<u64, u64>>,
    /// Through which other processes of a class learn what it holds here, and we what it holds there.
    seats: Mutex<BTreeMap<u64, Seat<'static>>>,
    table: &'static Table,
    device: Uuid,
}

pub struct Memory {
    pub address: Address,
    pub bytes: u64,
    class: u64,
    arenas: Arc<Arenas>,
}

impl Arenas {
    pub fn new(
        context: &Context,
        control: &'static Control,
        table: &'static Table,
    ) -> Result<Self> {
        let total = context.memory_total;
        let room = context.memory_free / 20 * 19;
        let frees = Stream::new(0)?;
        Ok(Self {
            control,
            total,
            room,
            pool: context.pool,
            frees,
            held: Mutex::default(),
            seats: Mutex::default(),
            table,
            device: context.uuid,
        })
    }

    pub fn share_among(&self, classes: &[u64]) {
        let mut held = lock(&self.held);
        held.retain(|_, bytes| *bytes > 0);
        classes
            .iter()
            .for_each(|class| _ = held.entry(*class).or_default());
    }

    /// Must be repeated within `PRESENCE`. Returns what the class holds in all processes.
    fn publish(&self, class: u64, bytes: u64) -> u64 {
        let seat = || {
            Seat::new(
                self.control,
                self.table,
                self.device,
                class,
                fastrand::u64(1..),
            )
        };
        lock(&self.seats)
            .entry(class)
            .or_insert_with(seat)
            .hold_memory(now(), bytes)
    }

    pub fn publish_all(&self) {
        let held = lock(&self.held);
        lock(&self.seats).retain(|class, _| held.get(class) > Some(&0));
        held.iter()
            .filter(|(_, bytes)| **bytes > 0)
            .for_each(|(class, bytes)| _ = self.publish(*class, *bytes));
    }

    /// A class with no `gpu_memory` gets an equal part of what the others' limits leave.
    fn limit(&self, class: u64, held: &BTreeMap<u64, u64>) -> u64 {
        let written = |class: &u64| {
            self.control
                .find(*class)?
                .memory
                .map(|limit: Limit| limit.of(self.total))
        };
        let taken = held.keys().filter_map(written).sum();
        let others = held.keys().filter(|it| written(it).is_none()).count();
        written(&class).unwrap_or(self.room.saturating_sub(taken) / others.max(1) as u64)
    }

    /// It may be used on `stream` at once, and elsewhere once that has drained.
    pub fn allocate(self: &Arc<Self>, class: u64, bytes: u64, stream: &Stream) -> Result<Memory> {
        let charged = bytes.next_multiple_of(GRAIN);
        let mut held = lock(&self.held);
        let limit = self.limit(class, &held);
        let used = held.entry(class).or_default();
        // Only a written limit binds other processes.
        let written = self
            .control
            .find(class)
            .is_some_and(|class| class.memory.is_some());
        let all = Some(self.publish(class, *used + charged))
            .filter(|_| written)
            .unwrap_or(*used + charged);
        self.publish(class, *used + if all <= limit { charged } else { 0 });
        let [asked, holds, may] = [bytes, all - charged, limit].map(BinaryBytes);
        ensure!(
            all <= limit,
            "{asked} is too much: the class holds {holds} of its {may}; see `gpu_memory`"
        );
        *used += charged;
        self.pool.keep(held.values().sum::<u64>() + SPARE);
        drop(held);
        let mut memory = Memory {
            address: 0,
            bytes,
            class,
            arenas: self.clone(),
        };
        memory.address = stream.allocate(charged)?;
        Ok(memory)
    }
}

/// Work in flight holds what it uses, so nothing is still using it.
impl Drop for Memory {
    fn drop(&mut self) {
        if self.address != 0 {
            self.arenas.frees.free(self.address);
        }
        let mut held = lock(&self.arenas.held);
        *held.entry(self.class).or_default() -= self.bytes.next_multiple_of(GRAIN);
        self.arenas.pool.keep(held.values().sum::<u64>() + SPARE);
    }
}
