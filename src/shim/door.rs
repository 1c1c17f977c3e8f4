//! The word in host memory at which streams wait under the device gate.
//!
//! The memory is this process's own, and is never freed. So no neighbour can shut it, and writing
//! it is safe whatever has become of its context. A registration ends with the context that made
//! it, so each context has its own copy of the word.

use crate::real::Handle;
use crate::sched::shared::{Mapped, Plain};
use std::sync::atomic::{AtomicU32, Ordering::Release};

/// The driver pins whole pages, and this is the largest size in use.
pub const PAGE: usize = 1 << 16;

#[repr(C)]
struct Page([AtomicU32; PAGE / 4]);

// SAFETY: it is made of atomic integers.
unsafe impl Plain for Page {}

#[derive(Clone, Copy)]
pub struct Door {
    context: Handle,
    pub word: &'static AtomicU32,
    /// Where the GPU finds it, once it is registered.
    pub address: Option<u64>,
}

#[derive(Default)]
pub struct Doors(Vec<Door>);

impl Doors {
    pub fn set(&self, value: u32) {
        for door in &self.0 {
            door.word.store(value, Release);
        }
    }

    /// `None` if there is no memory for it.
    pub fn of(&mut self, context: Handle) -> Option<&mut Door> {
        if self.0.iter().all(|door| door.context != context) {
            let word = &Mapped::<Page>::pinnable().ok()?.leak().0[0];
            self.0.push(Door {
                context,
                word,
                address: None,
            });
        }
        self.0.iter_mut().find(|door| door.context == context)
    }

    pub fn forget_registrations(&mut self) {
        for door in &mut self.0 {
            door.address = None;
        }
    }
}
