//! What a kernel is likely to cost, learnt from its runs.

use super::Nanos;

#[derive(Clone, Copy, Debug, Default)]
pub struct Cost(pub Option<Nanos>);

impl Cost {
    pub fn predicted(self) -> Option<Nanos> {
        self.0
    }

    /// Rises faster than it falls: too low a guess lets too much into flight, and too high a guess
    /// is soon repaid.
    pub fn learn(&mut self, measured: Nanos) {
        self.0 = Some(match self.0 {
            None => measured,
            Some(known) if measured > known => known + (measured - known) / 2,
            Some(known) => known - (known - measured) / 4,
        });
    }
}
