//! `simulate` and `bench`, which run one experiment in a model and on a GPU.

mod bench;
mod options;
mod results;
mod simulate;

pub use bench::{BenchArgs, bench};
pub use results::table;
pub use simulate::{SimulateArgs, simulate};
