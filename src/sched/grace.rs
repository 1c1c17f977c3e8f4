//! How long a client keeps the GPU after its work has ended.
//!
//! A model's host thread pauses between kernels and between tokens. A rival that slips into such a
//! pause delays the request, but waiting after the request's last kernel wastes the GPU. The two
//! look the same when they begin, so the *grace period* is learnt from how long earlier pauses
//! lasted. Requests arrive at random, evenly over time, whereas a program's own pauses have
//! typical lengths. The grace period covers those lengths that stand out.
//!
//! A background client also earns two *allowances* of idle time by using the GPU. One lets it wait
//! longer beside a rival whose next launch is very long, such as a whole-step graph, which would
//! turn a pause of a few milliseconds into a loss of hundreds. The other makes its pauses free of
//! charge, so that busy programs share the GPU's working time and a slow one cannot hold it idle.

use super::{MICROSECOND, MILLISECOND, Nanos};

/// The histogram's step, and the shortest grace period.
const STEP: Nanos = 100 * MICROSECOND;
const BUCKETS: usize = 20;
const LONGEST: Nanos = STEP * BUCKETS as Nanos;
/// One long silence must not hide the rate of arrivals.
const LONGEST_COUNTED: Nanos = 100 * MILLISECOND;
/// The counts are halved at this total, so that old pauses fade.
const MEMORY: f32 = 256.0;
/// A length stands out if it is this many times as common as arrivals would make it.
const PROMINENCE: f32 = 2.0;
/// Each allowance grows by this part of the GPU time used, up to a limit. One pause may use the
/// same part of the rival's launch.
const ALLOWANCE_PART: u64 = 8;
const MOST_ALLOWANCE: Nanos = 50 * MILLISECOND;

#[derive(Debug)]
pub struct Grace {
    period: Nanos,
    extension: Nanos,
    free: Nanos,
    /// Pauses by length. Those of the first bucket are always covered, and not counted.
    counts: [f32; BUCKETS],
    /// Pauses beyond the last bucket, which are taken for waits for a request: their number, and
    /// the sum of their excess.
    arrivals: f32,
    arrival_time: f32,
}

impl Default for Grace {
    /// Starts as if one pause of half a millisecond had been seen.
    fn default() -> Self {
        let mut counts = [0.0; BUCKETS];
        counts[4] = 1.0;
        Self {
            period: 5 * STEP + STEP / 2,
            extension: 0,
            free: 0,
            counts,
            arrivals: 0.0,
            arrival_time: 0.0,
        }
    }
}

impl Grace {
    /// `rival` is the length of the launch that would follow it. A long one would cost a request so
    /// much that even an unusual pause is worth covering.
    pub fn server_period(&self, rival: Nanos) -> Nanos {
        if rival > LONGEST {
            self.period.max((rival / 2).min(LONGEST))
        } else {
            self.period
        }
    }

    pub fn trainer_period(&self, rival: Nanos) -> Nanos {
        self.period.max(self.extension.min(rival / ALLOWANCE_PART))
    }

    pub fn earn(&mut self, used: Nanos) {
        for allowance in [&mut self.extension, &mut self.free] {
            *allowance = (*allowance + used / ALLOWANCE_PART).min(MOST_ALLOWANCE);
        }
    }

    /// We kept a rival off an idle GPU for this long. Returns the part that must be paid for.
    pub fn spend(&mut self, idle: Nanos) -> Nanos {
        self.extension = self
            .extension
            .saturating_sub(idle.saturating_sub(self.period));
        let free = self.free.min(idle);
        self.free -= free;
        idle - free
    }

    /// Takes in one pause. `worth` is the idle time that keeping a rival out of one is worth.
    pub fn learn(&mut self, pause: Nanos, worth: Nanos) {
        if pause < STEP {
            return;
        }
        if pause < LONGEST {
            self.counts[(pause / STEP) as usize] += 1.0;
        } else {
            self.arrivals += 1.0;
            self.arrival_time += (pause.min(LONGEST_COUNTED) - LONGEST) as f32;
        }
        if self.total() > MEMORY {
            self.counts.iter_mut().for_each(|count| *count /= 2.0);
            self.arrivals /= 2.0;
            self.arrival_time /= 2.0;
        }
        self.period = self.best_period(worth);
    }

    fn total(&self) -> f32 {
        self.counts.iter().sum::<f32>() + self.arrivals
    }

    /// The period that would have gained the most over the pauses seen.
    fn best_period(&self, worth: Nanos) -> Nanos {
        let arrival_rate = self.arrivals / self.arrival_time.max(STEP as f32);
        let mut still_paused = self.total();
        let mut gain = 0.0;
        let mut best_gain = 0.0;
        let mut best = STEP;
        for (bucket, count) in self.counts.iter().enumerate().skip(1) {
            let idle = still_paused * STEP as f32;
            let own_pauses = count - PROMINENCE * arrival_rate * idle;
            gain += own_pauses * worth as f32 - idle;
            still_paused -= count;
            if gain > best_gain {
                best_gain = gain;
                // Half a step more, for a pause that runs a little over.
                best = (bucket as Nanos + 1) * STEP + STEP / 2;
            }
        }
        best
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WORTH: Nanos = 5 * MILLISECOND;

    fn arrival(random: &mut fastrand::Rng, rate: f64) -> Nanos {
        (-(1.0 - random.f64()).ln() / rate * 1e9) as Nanos
    }

    #[test]
    fn it_covers_the_pause_between_tokens() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut grace = Grace::default();
        for token in 0..1000 {
            grace.learn(random.u64(1000..1200) * MICROSECOND, WORTH);
            if token % 64 == 0 {
                grace.learn(arrival(&mut random, 0.5), WORTH);
            }
        }
        assert_eq!(grace.server_period(0), 1250 * MICROSECOND);
    }

    #[test]
    fn it_is_longer_beside_long_work() {
        let mut grace = Grace::default();
        let periods = |grace: &Grace, rival_ms| {
            let rival = rival_ms * MILLISECOND;
            [grace.server_period(rival), grace.trainer_period(rival)].map(|time| time / MICROSECOND)
        };
        assert_eq!(periods(&grace, 2), [550, 550]);
        assert_eq!(periods(&grace, 3), [1500, 550]);
        grace.earn(80 * MILLISECOND);
        assert_eq!(periods(&grace, 40), [2000, 5000]);
        assert_eq!(periods(&grace, 400), [2000, 10_000]);
        assert_eq!(grace.spend(7550 * MICROSECOND), 0);
        assert_eq!(periods(&grace, 400), [2000, 3000]);
        assert_eq!(grace.spend(3 * MILLISECOND), 550 * MICROSECOND);
    }

    #[test]
    fn it_does_not_wait_for_requests_however_often_they_come() {
        for rate in [5.0, 50.0, 250.0, 600.0] {
            let mut random = fastrand::Rng::with_seed(1);
            let mut grace = Grace::default();
            let mut sum = 0;
            for _ in 0..2000 {
                grace.learn(arrival(&mut random, rate), WORTH);
                sum += grace.server_period(0);
            }
            assert!(
                sum / 2000 < 150 * MICROSECOND,
                "{rate} a second: {}",
                sum / 2000
            );
        }
    }
}
