//! Keeps the manual true: its sample output is what gpuwfq prints, and its links lead somewhere.
//!
//! A *sample* is a `console` block in a page. CONTRIBUTING.md says how to write one.

mod compare;
mod links;
mod page;
mod samples;
mod stage;
