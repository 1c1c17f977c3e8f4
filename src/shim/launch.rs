//! Takes one of the program's launches through its device's gate.

use crate::collectives::is_collective;
use crate::process::current_device;
use crate::real::{self, Code, Handle, LEGACY_STREAM, PER_THREAD_STREAM};
use crate::sched::gate::{Kind, Launch};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// The default streams' handles mean a different stream in each context, or in each thread.
fn stream_key(context: Handle, stream: Handle) -> u64 {
    thread_local!(static THREAD: u8 = const { 0 });
    let key = match stream {
        0 | LEGACY_STREAM => context,
        PER_THREAD_STREAM => context ^ THREAD.with(|local| std::ptr::from_ref(local).addr()),
        _ => stream,
    };
    key as u64
}

/// `shape` is the grid and the block, or empty for a graph. A bug of ours must not cost the program
/// its launch.
pub fn launch(handle: Handle, shape: &[u32], stream: Handle, real: impl FnOnce() -> Code) -> Code {
    let own = real::context().unwrap_or(0);
    if handle == 0 || own == 0 && stream <= PER_THREAD_STREAM {
        return real();
    }
    // A launch goes to its stream's context, whichever is current, and our events must be made
    // there.
    let context = if stream > PER_THREAD_STREAM {
        real::context_of(stream).unwrap_or(own)
    } else {
        own
    };
    let admit = || {
        let device = current_device()?;
        let launch = Launch {
            stream: stream_key(context, stream),
            kind: Kind::new(handle as u64, shape),
            collective: !shape.is_empty() && is_collective(handle),
        };
        Some((device, device.admit(&launch, context, stream)?))
    };
    if context != own {
        real::enter(context);
    }
    let admitted = catch_unwind(admit).ok().flatten();
    if context != own {
        real::enter(own);
    }
    let code = real();
    if let Some((device, marking)) = admitted {
        _ = catch_unwind(AssertUnwindSafe(|| device.launched(marking, code == 0)));
    }
    code
}
