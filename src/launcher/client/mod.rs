//! The launcher's client: reads job files, sends them to a server, and checks what comes back.
//!
//! All files are read and written here, with the client's own rights. The server sees only bytes.

mod connection;
mod data;
mod jobfile;
mod runs;
pub mod submit;

pub use connection::{Connection, RequestWriter, ResponseReader, Server};
