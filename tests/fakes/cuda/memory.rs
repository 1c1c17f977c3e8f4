//! One context's device memory.

use std::collections::BTreeMap;

pub const TOTAL: u64 = 1 << 30;

#[derive(Default)]
pub struct Memory {
    blocks: BTreeMap<u64, Vec<u8>>,
    /// Addresses are never reused, so a use after a free faults.
    handed_out: u64,
    pooled: Vec<u64>,
    /// The pool shrinks only when it is trimmed.
    reserved: u64,
}

impl Memory {
    pub fn used(&self) -> u64 {
        self.blocks.values().map(|block| block.len() as u64).sum()
    }

    pub fn allocate(&mut self, bytes: u64) -> Option<u64> {
        if bytes > TOTAL - self.used() {
            return None;
        }
        let address = 0x7000_0000_0000 + self.handed_out;
        self.handed_out += bytes.next_multiple_of(512) + 512;
        // Small blocks start dirty, as real ones may.
        self.blocks.insert(
            address,
            vec![if bytes < 1 << 20 { 0xab } else { 0 }; bytes as usize],
        );
        Some(address)
    }

    pub fn allocate_pooled(&mut self, bytes: u64) -> Option<u64> {
        let address = self.allocate(bytes)?;
        self.pooled
            .retain(|address| self.blocks.contains_key(address));
        self.pooled.push(address);
        self.reserved = self.reserved.max(self.pool().1);
        Some(address)
    }

    pub fn trim_pool(&mut self, keep: u64) {
        self.reserved = self.reserved.min(keep).max(self.pool().1);
    }

    /// Reserved and used.
    pub fn pool(&self) -> (u64, u64) {
        (
            self.reserved,
            self.pooled
                .iter()
                .filter_map(|address| self.blocks.get(address))
                .map(|it| it.len() as u64)
                .sum(),
        )
    }

    pub fn free(&mut self, address: u64) -> Option<()> {
        self.blocks.remove(&address).map(drop)
    }

    pub fn at(&mut self, address: u64, bytes: u64) -> Option<&mut [u8]> {
        let (start, block) = self.blocks.range_mut(..=address).next_back()?;
        block
            .get_mut((address - start) as usize..)?
            .get_mut(..bytes as usize)
    }
}
