//! Tests of the pure decisions. They need no root, no files and no clock.

mod fixtures;
mod model;
mod transition_cases;
mod transition_properties;
mod undo;
mod weights;
