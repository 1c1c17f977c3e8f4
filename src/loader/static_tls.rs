//! Keeps programs with large thread-local variables starting.
//!
//! glibc sizes each thread's *static TLS* to hold the variables of all the libraries that a program
//! starts with. With an auditor it must do so before it has seen them, and they then have only a
//! small surplus. jemalloc, rustc and ThreadSanitizer need more, and would die with "cannot allocate
//! memory in static TLS block".
//!
//! A larger surplus for all would come out of every thread's stack. So a program that needs one is
//! started again, before any of its code has run, with a tunable that *grants* it. The grant is then
//! taken out of the environment, so that children do not inherit it.

use crate::elf::{self, Object, Reach, STATIC_TLS_ALIGNMENT};
use crate::path::{Text, find_last, hexadecimal, leading_number};
use crate::start::Start;

const VARIABLE: &[u8] = b"GLIBC_TUNABLES=";
const SURPLUS: &[u8] = b"glibc.rtld.optional_static_tls=";
const DEFAULT_SURPLUS: usize = 512;
/// Starts what we added to the variable. glibc passes over a name that it does not know.
const GRANT: &[u8] = b"gpuwfq.static_tls=";
/// This much needs no grant. It holds libc's and libgomp's, and glibc adds most of it for an auditor.
const FREE: usize = 512;
/// A grant leaves this much for the libraries that are not yet seen.
const MARGIN: usize = 1024;

pub struct Budget {
    granted: usize,
    needed: usize,
    pub has_seen_program: bool,
    /// Some object reaches another's variables, and we cannot tell whose.
    counts_all: bool,
    pair: Text,
}

impl Budget {
    pub const fn new() -> Self {
        Self {
            granted: 0,
            needed: 0,
            has_seen_program: false,
            counts_all: false,
            pair: Text::new(),
        }
    }

    /// Takes the grant that this process was started again with, if it was.
    pub fn resume(&mut self, start: &Start) {
        let tunables = start.values(VARIABLE).next().unwrap_or_default();
        if let Some(index) = find_last(tunables, GRANT) {
            self.granted = number_after(tunables, GRANT).unwrap_or(0);
            // The colon before it goes too.
            start.shorten(VARIABLE, index.saturating_sub(1));
        }
    }

    /// Counts an object that the program starts with. The program is the first.
    pub fn opened(&mut self, object: &Object, start: &Start) {
        self.has_seen_program = true;
        let reach = object.reach();
        if reach == Reach::Others && !self.counts_all {
            self.counts_all = true;
            self.needed = 0;
            for earlier in object.with_earlier() {
                self.count(earlier, start);
            }
        } else if reach != Reach::Nobodys || self.counts_all {
            self.count(object, start);
        }
        if self.needed > self.granted.saturating_add(FREE) {
            self.restart(start);
        }
    }

    /// The program has no path here, and glibc has made room for its own variables.
    fn count(&mut self, object: &Object, start: &Start) {
        let Some(segment) = elf::tls_segment(object.path()) else {
            return;
        };
        // No tunable helps with this.
        if segment.alignment > STATIC_TLS_ALIGNMENT {
            start.restart_without_loader();
        }
        let room = segment.size.saturating_add(segment.alignment);
        self.needed = self.needed.saturating_add(room);
    }

    /// Each restart grants more than the last, so they come to an end.
    fn restart(&mut self, start: &Start) -> Option<()> {
        let own = start.values(VARIABLE).next().unwrap_or_default();
        let grant = self.needed.checked_add(MARGIN)?;
        let own_surplus = number_after(own, SURPLUS).unwrap_or(DEFAULT_SURPLUS);
        let surplus = hexadecimal(own_surplus.checked_add(grant)?);
        let colon: &[u8] = if own.is_empty() { b"" } else { b":" };
        let grant = hexadecimal(grant);
        let parts = [VARIABLE, own, colon, GRANT, &grant, b":", SURPLUS, &surplus];
        self.pair.set(&parts)?;
        start.restart(VARIABLE, Some(self.pair.as_c_str()))
    }
}

fn number_after(tunables: &[u8], name: &[u8]) -> Option<usize> {
    let value = tunables.get(find_last(tunables, name)? + name.len()..)?;
    Some(leading_number(value))
}
