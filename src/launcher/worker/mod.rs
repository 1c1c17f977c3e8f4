//! The process that owns one device.
//!
//! Each connection has a *session*, whose two threads do whatever may block, such as compiling and
//! copying. One more thread, the *engine*, launches every kernel. It launches a *piece* at a time:
//! a whole kernel, or some blocks of a divisible one. A *wave* is as many blocks as the device runs
//! at once. A *fault* is an error after which this process cannot use CUDA again.
//!
//! A run passes through the files in this order:
//!
//! | File | Does |
//! |---|---|
//! | `process` | Starts CUDA, accepts connections, and ends at a fault or when idle |
//! | `session`, `load` | Read requests, and put code and buffers on the device |
//! | `engine` | Asks the fair queue which class may launch |
//! | `backlog`, `job_queue` | Know which jobs are ready, and under which class |
//! | `batch` | Launches the pieces |
//! | `timeline` | Measures each piece when it has ended |
//! | `outbox` | Writes the responses |

mod backlog;
mod batch;
mod compile;
mod cuda;
mod engine;
mod job;
mod job_queue;
mod load;
mod memory;
mod nodes;
mod outbox;
mod process;
mod session;
mod streams;
mod tag;
mod timeline;
mod transfer;

pub use cuda::preemptible;
pub use process::run;
