//! Frees a held class's GPU memory, and gives it back.
//!
//! The driver *locks* a process, which drains its work and blocks its CUDA calls, and then
//! *checkpoints* it, which moves its GPU memory to the host. *Restore* and *unlock* undo those.
//!
//! - The class is held first, and all its processes are locked before any is checkpointed.
//! - A process is in the record before it is touched, so a release finds it whenever we die.
//! - An eviction takes all of the class or none of it.
//! - A class that is in the record and not held is due to be restored. The timer sees to that.
//! - One lock, apart from the store's, covers the record and every call that changes a process.

mod cuda;
mod driver;
mod errors;
mod evictor;
mod host_memory;
mod process;
mod protocol;
mod resume;
mod survey;
pub mod timer;
pub mod worker;

pub use driver::Driver;
pub use errors::still_evicted;
pub use evictor::Evictor;
