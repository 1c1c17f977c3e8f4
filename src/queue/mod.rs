//! The GPU queue's files, from the outside: publishing weights, holding a class, and reading use.
//!
//! The *control file* carries each class's weight, memory limit and hold, and only root writes it.
//! The *queue file* carries the clients' claims and accounts, and every user writes it. Both are
//! shared memory, whose layout and scheduling are in `sched`.

pub mod clients;
mod files;
pub mod holds;
pub mod long_work;
mod room;
pub mod shares;

pub use files::{
    check_published, check_queue, ensure_files, is_stale, path_of, private, publish, trouble,
};
