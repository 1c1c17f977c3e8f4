//! The driver calls that the launcher makes, through cudarc, each made safe.
//!
//! None of them synchronises the whole device. cudarc's own safe layer is not used, since it orders
//! every buffer's uses by events of its own, which would hide the order that we schedule.
//!
//! The driver's handles may be used from any thread that has entered their context, and the driver
//! locks them itself. So they are `Send` and `Sync`, except `Event`, which only the engine uses.

mod context;
mod driver;
mod module;
mod stream;

pub use context::{Context, Pool};
pub use driver::preemptible;
pub use module::{Function, Module};
pub use stream::{Address, Event, LaunchShape, Stream};
