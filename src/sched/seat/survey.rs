//! Reads the other clients' slots. Anyone can write them, so nothing that is read is trusted.

use super::place::Place;
use crate::sched::board::{LEASE, PRESENCE, Slot, within};
use crate::sched::control::Control;
use crate::sched::fair::{self, Claim, LONGEST, Terms, URGENT_CREDIT};
use crate::sched::{MILLISECOND, Nanos};
use std::sync::atomic::Ordering::Relaxed;

const LATELY: Nanos = 100 * MILLISECOND;

/// The other clients of the device.
#[derive(Clone, Copy, Debug, Default)]
pub struct Company {
    /// There is one, even if it is idle.
    pub present: bool,
    /// One is urgent, even if it is idle.
    pub urgent: bool,
    /// An urgent one is busy.
    pub serving: bool,
    /// One wants the GPU.
    pub wants: bool,
    /// One wants it or did a moment ago, and so may only be between two steps.
    pub wanted_lately: bool,
    /// The longest launch that one that wants it would make next.
    pub longest_next: Nanos,
    /// How many have work in flight.
    pub running: u64,
    /// The most that a background one has in flight.
    pub backlog: Nanos,
    /// Changes whenever one is charged, and so shows work that came and went between surveys.
    pub charges: u64,
    /// One is from the first release, and does not ring the bell.
    pub unrung: bool,
}

/// What one client saw of its device.
#[derive(Default)]
pub struct Survey {
    /// The active clients, and the index of ours among them.
    pub claims: Vec<Claim>,
    pub me: Option<usize>,
    pub company: Company,
}

impl Survey {
    pub fn clear(&mut self) {
        self.claims.clear();
        self.me = None;
        self.company = Company::default();
    }

    /// Reads every client's claim, and moves the device's clock on.
    pub fn take(&mut self, place: Place, control: &Control, now: Nanos) {
        let clock = place.board.clock.load(Relaxed);
        for (index, slot) in place.board.live(now, PRESENCE) {
            let row = slot.row.load(Relaxed) as usize;
            let Some(class) = control.class(row) else {
                continue;
            };
            let active = within(&slot.beat, now, LEASE) && slot.active(now);
            let claim = active.then(|| read_claim(place, index, row, class.terms, now));
            if index != place.index {
                self.company.add(slot, class.terms, claim, now);
            } else if active {
                self.me = Some(self.claims.len());
            }
            self.claims.extend(claim);
        }
        for index in 0..self.claims.len() {
            let own = self.claims[index];
            let classmates = self.claims.iter().filter(|claim| claim.class == own.class);
            let in_flight: Nanos = classmates.map(|claim| claim.busy).sum();
            self.claims[index].progress = own.lead - fair::span(in_flight as i64, own.terms.weight);
        }
        self.advance_clock(place, clock);
    }

    /// Only from the value that we read, so that two clients cannot both add the same step.
    fn advance_clock(&mut self, place: Place, clock: u64) {
        let advance = fair::clock_advance(&self.claims);
        let advanced = clock.wrapping_add_signed(advance);
        if advance == 0
            || place
                .board
                .clock
                .compare_exchange(clock, advanced, Relaxed, Relaxed)
                .is_err()
        {
            return;
        }
        for claim in &mut self.claims {
            claim.lead -= advance;
            claim.progress -= advance;
        }
    }

    pub fn own_claim(&self) -> Option<&Claim> {
        self.claims.get(self.me?)
    }
}

impl Company {
    fn add(&mut self, slot: &Slot, terms: Terms, claim: Option<Claim>, now: Nanos) {
        self.present = true;
        self.urgent |= terms.urgent;
        self.wanted_lately |= slot.wants(now.saturating_sub(LATELY));
        self.unrung |= slot.ringer.load(Relaxed) != slot.owner.load(Relaxed);
        self.charges = self.charges.wrapping_add(slot.served.load(Relaxed));
        let Some(claim) = claim else { return };
        self.serving |= claim.is_serving();
        if claim.wants {
            self.wants = true;
            self.longest_next = self.longest_next.max(slot.next.load(Relaxed));
        }
        self.running += u64::from(slot.head_ends.load(Relaxed) != 0);
        if !terms.urgent {
            self.backlog = self.backlog.max(claim.busy);
        }
    }
}

/// Its progress is left for the caller, since it depends on the whole class.
fn read_claim(place: Place, index: usize, row: usize, terms: Terms, now: Nanos) -> Claim {
    let board = place.board;
    let slot = &board.slots[index];
    let account = &board.accounts[row];
    let mut lead = board.lead(row, terms.weight);
    // No history leaves a busy class this far behind.
    if lead < -fair::span(2 * URGENT_CREDIT as i64, terms.weight) {
        account.start.store(board.clock.load(Relaxed), Relaxed);
        lead = 0;
    }
    let served = slot
        .served
        .load(Relaxed)
        .wrapping_sub(account.served.load(Relaxed)) as i64;
    let most_credit = fair::span(URGENT_CREDIT as i64, terms.weight) as u64;
    let credit_on_waking = slot.credit_on_waking.load(Relaxed).min(most_credit);
    Claim {
        lead_on_waking: -(credit_on_waking as i64),
        class: row,
        terms,
        lead,
        progress: lead,
        served: if served.unsigned_abs() > LONGEST {
            0
        } else {
            served
        },
        wants: slot.wants(now),
        busy: slot.busy(now).min(LONGEST),
        incumbent: board.incumbent.load(Relaxed) == index as u64,
    }
}
