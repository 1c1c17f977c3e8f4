//! Other tools' files to a policy.
//!
//! An importer returns a whole policy as text, which it has checked by parsing. It reads and writes
//! nothing else.

mod mig_configs;
pub mod mig_parted;
mod yaml;
