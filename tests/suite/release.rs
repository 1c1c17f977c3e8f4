//! What the release 52799fc stored and offered must go on working. Additions are allowed.
//!
//! The records are in `tests/formats/52799fc`, whose README says how they were made. They never
//! change: when one of these tests fails, mend the product.
//!
//! `GPUWFQ_TEST_BINARY` names another binary to test. With the release itself, every test here
//! must pass, which checks the tests.

mod binary;
mod interface;
mod launcher;
mod offline;
mod reports;
mod sample;
mod stored;
