//! What the hooks do when a context begins or ends. Each takes the driver's own call as `real`.

use crate::allocation::amend_all;
use crate::device::{Device, Exclusive};
use crate::process::{device, devices};
use crate::real::{self, Code, Handle};
use std::ffi::c_int;
use std::panic::catch_unwind;

/// The other programs on the device make room for this one before it launches anything.
pub fn create(ordinal: c_int, real: impl FnOnce() -> Code) -> Code {
    let code = real();
    if code == 0 {
        _ = catch_unwind(|| device(ordinal).map(Device::context_made));
    }
    code
}

/// Our events go first, and our threads keep out of the driver until the call returns.
pub fn without_events(
    devices: impl Iterator<Item = &'static Device>,
    real: impl FnOnce() -> Code,
) -> Code {
    let _exclusive: Vec<Exclusive> = devices.filter_map(Device::give_up_events).collect();
    real()
}

pub fn destroy(context: Handle, real: impl FnOnce() -> Code) -> Code {
    let code = without_events(devices(), real);
    if code == 0 {
        amend_all(|accounts| accounts.free_all(Some(context)));
    }
    code
}

/// A primary context ends only with its last user.
pub fn release_primary(ordinal: c_int, real: impl FnOnce() -> Code) -> Code {
    let own = devices().find(|device| device.ordinal == ordinal);
    let code = without_events(own.into_iter(), real);
    if code == 0
        && let Some(device) = own
        && let Some([_flags, 0]) = real::primary_state(ordinal)
    {
        device.amend(|accounts| accounts.free_all(None));
    }
    code
}
