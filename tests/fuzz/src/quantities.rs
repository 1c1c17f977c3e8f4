//! A policy's quantities. What is accepted is in range, and what a remedy offers is accepted.

use crate::policy::Fault;
use crate::policy::units::{self, Dscp, Memory, Percent, Rate};

/// Rates, shares and DSCPs.
pub fn rates(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    match checked(&text, Rate::parse) {
        Some(Rate::Fixed(rate)) => assert!((1_000..=10_000_000_000_000).contains(&rate.0)),
        Some(Rate::Share(share)) => assert_eq!(Percent::parse(&share.to_string()), Ok(share)),
        None => {}
    }
    if let Some(dscp) = checked(&text, Dscp::parse) {
        assert_eq!(Dscp::parse(&dscp.to_string()), Ok(dscp));
    }
}

/// Sizes and lengths of time.
pub fn sizes(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    if let Some(Memory::Bytes(size)) = checked(&text, Memory::parse) {
        assert!((1 << 20..=1 << 50).contains(&size));
    }
    checked(&text, units::duration);
}

fn checked<T>(text: &str, parse: fn(&str) -> Result<T, Fault>) -> Option<T> {
    let fault = match parse(text) {
        Ok(value) => return Some(value),
        Err(fault) => fault,
    };
    let message = format!("{text:?}: {}; {}", fault.cause, fault.remedy);
    assert!(!message.contains(char::is_control), "{message}");
    for offer in fault.remedy.split('"').skip(1).step_by(2) {
        assert!(parse(offer).is_ok(), "{message}");
    }
    None
}
