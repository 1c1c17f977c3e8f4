//! Keeps a change from being interrupted by anything short of SIGKILL.

use anyhow::Result;
use nix::sys::signal::{SigSet, SigmaskHow, Signal};

/// While this lives, Ctrl-C, Ctrl-Z and a dropped SSH connection wait for the change to end.
pub struct BlockedSignals {
    earlier_mask: SigSet,
}

impl BlockedSignals {
    pub fn new() -> Result<Self> {
        let signals = [
            Signal::SIGINT,
            Signal::SIGTERM,
            Signal::SIGHUP,
            Signal::SIGQUIT,
            Signal::SIGTSTP,
        ];
        let earlier_mask = SigSet::from_iter(signals).thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        Ok(Self { earlier_mask })
    }
}

impl Drop for BlockedSignals {
    fn drop(&mut self) {
        _ = self.earlier_mask.thread_set_mask();
    }
}
