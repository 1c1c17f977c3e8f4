//! Whose turn it is on a device: start-time fair queuing, as pure functions on integers.
//!
//! Each class has a virtual time, which advances by cost / weight as its work is launched. It is
//! kept as a *lead* over the device's virtual clock, and the clock follows the busy class that is
//! furthest behind. A class that wakes is brought up to the clock, so idleness earns nothing,
//! except that a class may stay a bounded way behind. That is its *credit*.
//!
//! An *urgent* class has a latency SLO, and the others are *background* classes.
//!
//! - An urgent class with credit is within its share. It never waits, and background classes stay
//!   off the GPU while it is busy.
//! - Once its credit is spent, a background class launches a small piece whenever it is owed one,
//!   and the driver's time slicing fits that between the urgent class's kernels. The urgent class
//!   waits only if those pieces fall short.
//! - Background classes take turns.
//!
//! Invariant: if any client wants the GPU and none has work in flight, one of them may go.

#[cfg(test)]
mod tests;

use super::{MICROSECOND, MILLISECOND, Nanos, SECOND};

pub const MAX_CLASSES: usize = 64;
/// The GPU time that an urgent class can save up while others run. It covers a few answers of an
/// LLM in a row.
pub const URGENT_CREDIT: Nanos = 2600 * MILLISECOND;
/// What an urgent class can save up on an idle GPU, and a background class among its own kind.
pub const SHORT_CREDIT: Nanos = 50 * MILLISECOND;
/// What a background class keeps through a pause of up to that length.
const PAUSE_CREDIT: Nanos = SECOND;
const LONGEST_PAUSE: Nanos = 50 * MILLISECOND;
/// The next client starts when this much is left in flight, which covers a wake-up and a launch.
pub const LOOKAHEAD: Nanos = 250 * MICROSECOND;
/// A background client that has the GPU may run this far ahead, which saves context switches.
pub const TURN: Nanos = 10 * MILLISECOND;
/// Beside a server, even an urgent class waits once a rival is owed this much, which is a few of
/// the driver's slices.
const MOST_OWED: Nanos = 8 * MILLISECOND;
/// No cost or debt counts for more.
pub const LONGEST: Nanos = 60 * SECOND;
/// Keeps a nanosecond visible in virtual time at the largest weight.
const SCALE_BITS: u32 = 14;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Terms {
    /// First, so that the greater `Terms` is the more pressing.
    pub urgent: bool,
    pub weight: u64,
}

/// One client that has work waiting or in flight.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    pub class: usize,
    pub terms: Terms,
    /// Its class's lead, which includes the work in flight.
    pub lead: i64,
    /// Its class's lead without the work in flight.
    pub progress: i64,
    /// Its class's lead when it woke, if that was a credit, or else 0.
    pub lead_on_waking: i64,
    /// GPU time that it has had beyond the other clients of its class.
    pub served: i64,
    /// It has work to launch, or expects some very soon.
    pub wants: bool,
    /// What is predicted to be left of its work in flight.
    pub busy: Nanos,
    /// It launched last.
    pub incumbent: bool,
}

impl Claim {
    pub fn has_credit(&self) -> bool {
        self.terms.urgent && self.progress < 0
    }

    /// Whether it waits, and is owed too much by a class at `position`. Its savings make nobody
    /// wait. Only what it has missed since it woke does.
    fn is_far_behind(&self, position: i64) -> bool {
        let savings = if self.has_credit() {
            self.lead_on_waking
        } else {
            0
        };
        self.wants && gpu_time(position - (self.lead - savings), self.terms.weight) > MOST_OWED
    }

    /// Whether it is an urgent client that background work would delay.
    pub fn is_serving(&self) -> bool {
        self.terms.urgent && (self.wants || self.busy > LOOKAHEAD)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    Go,
    /// Ask again after this long, or sooner if a client's activity changes.
    Wait(Nanos),
}

/// GPU time as virtual time.
pub fn span(time: i64, weight: u64) -> i64 {
    let longest = LONGEST as i64;
    (time.clamp(-longest, longest) << SCALE_BITS) / weight.max(1) as i64
}

/// Virtual time as GPU time, and 0 for a negative one.
fn gpu_time(span: i64, weight: u64) -> Nanos {
    (span.max(0) as u64).saturating_mul(weight) >> SCALE_BITS
}

/// What a class knows of the time for which it was idle.
#[derive(Clone, Copy, Debug)]
pub struct Rest {
    pub length: Nanos,
    /// How long the whole device has been idle.
    pub device_idle: Nanos,
    pub urgent_present: bool,
}

/// The lead of a class that wakes. A debt stays.
///
/// A background class keeps credit only where no urgent class could be made to wait for it. After a
/// mere pause it keeps more, or a rival that slips into each would never have to pay.
pub fn lead_on_waking(lead: i64, terms: Terms, rest: Rest) -> i64 {
    let short_credit = span(SHORT_CREDIT as i64, terms.weight);
    if !terms.urgent {
        return if rest.urgent_present {
            lead.max(0)
        } else if rest.length < LONGEST_PAUSE {
            lead.max(-span(PAUSE_CREDIT as i64, terms.weight))
        } else {
            lead.max(-short_credit)
        };
    }
    let rested = lead - span(rest.device_idle.min(LONGEST) as i64, terms.weight);
    let lead = lead.min(rested.max(-short_credit));
    lead.max(-span(URGENT_CREDIT as i64, terms.weight))
}

/// How far the clock moves on: up to the class furthest behind, among those with no credit to
/// spend, and never so far that a busy class would have more credit than it woke with.
pub fn clock_advance(claims: &[Claim]) -> i64 {
    if claims.iter().all(Claim::has_credit) {
        return 0;
    }
    let most = |claim: &Claim| {
        if claim.has_credit() {
            claim.progress - claim.lead_on_waking
        } else {
            claim.progress
        }
    };
    claims.iter().map(most).min().unwrap_or(0).max(0)
}

/// What an urgent class repays of `borrowed` on top of a charge, once its credit is spent.
///
/// Credit is for bursts. If the class is still busy when it runs out, then this is overload, and
/// the weights should hold from its first moment. So the rivals get back what they lent, slowly.
pub fn repayment(borrowed: Nanos, cost: i64) -> i64 {
    if borrowed == 0 {
        0
    } else {
        (cost / 6).min(borrowed as i64)
    }
}

/// Whether claim `me` may launch. Beside a busy server, it waits until it is owed `piece`.
pub fn turn(claims: &[Claim], me: usize, piece: Nanos) -> Turn {
    if claims[me].terms.urgent {
        urgent_turn(claims, me)
    } else if claims.iter().any(Claim::is_serving) {
        piece_turn(claims, me, piece)
    } else {
        background_turn(claims, me)
    }
}

fn urgent_turn(claims: &[Claim], me: usize) -> Turn {
    let own = &claims[me];
    if own.has_credit() {
        return Turn::Go;
    }
    // Some of our own work in flight is overlooked. Waiting for it would delay the thread that
    // collects results, and the rival gets its pieces meanwhile.
    let position = own
        .progress
        .max(own.lead - span(SHORT_CREDIT as i64, own.terms.weight));
    let mut rivals = claims.iter().filter(|rival| rival.class != own.class);
    if rivals.any(|rival| rival.is_far_behind(position)) {
        Turn::Wait(LOOKAHEAD)
    } else {
        Turn::Go
    }
}

/// A background client's turn beside a busy urgent one.
fn piece_turn(claims: &[Claim], me: usize, piece: Nanos) -> Turn {
    let own = &claims[me];
    let serving = claims.iter().filter(|claim| claim.is_serving());
    let Some(furthest) = serving.max_by_key(|claim| claim.progress) else {
        return Turn::Go;
    };
    let least_owed = span(piece as i64, own.terms.weight);
    let shortfall = (own.lead + least_owed).max(0) - furthest.progress;
    if shortfall >= 0 {
        let until_owed = gpu_time(shortfall, furthest.terms.weight);
        if furthest.wants {
            return Turn::Wait(until_owed);
        }
        return Turn::Wait(until_owed.min(furthest.busy - LOOKAHEAD));
    }
    // Several classes can be owed much at once, and then their weights must decide too.
    let must_yield = claims.iter().any(|rival| rival.is_far_behind(own.lead));
    if is_first_of_class(claims, me) && !must_yield {
        Turn::Go
    } else {
        Turn::Wait(LOOKAHEAD)
    }
}

fn background_turn(claims: &[Claim], me: usize) -> Turn {
    // A turn is measured in the heaviest class's time, so a light one cannot make it wait for long.
    let heaviest = claims
        .iter()
        .map(|claim| claim.terms.weight)
        .max()
        .unwrap_or(1);
    let rank = |index: &usize| {
        let claim = &claims[*index];
        let head_start = if claim.incumbent {
            span(TURN as i64, heaviest)
        } else {
            0
        };
        (claim.lead - head_start, claim.class)
    };
    let candidates = (0..claims.len()).filter(|index| is_first_of_class(claims, *index));
    if candidates.min_by_key(rank) != Some(me) {
        return Turn::Wait(2 * MILLISECOND);
    }
    // Overlap would cost context switches, and hide whose work took how long.
    let others = claims.iter().enumerate().filter(|(index, _)| *index != me);
    match others.map(|(_, claim)| claim.busy).max() {
        Some(busy) if busy > LOOKAHEAD => Turn::Wait(busy - LOOKAHEAD),
        _ => Turn::Go,
    }
}

/// Clients of one class get equal time, in turns.
fn is_first_of_class(claims: &[Claim], me: usize) -> bool {
    let rank = |index: &usize| {
        let claim = &claims[*index];
        (
            claim.served - if claim.incumbent { TURN as i64 } else { 0 },
            *index,
        )
    };
    let competes = |index: &usize| claims[*index].wants && claims[*index].class == claims[me].class;
    (0..claims.len()).filter(competes).min_by_key(rank) == Some(me)
}
