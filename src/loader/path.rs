//! Paths and other short texts, without an allocator.

use core::ffi::CStr;

/// The kernel's `PATH_MAX`, which counts the NUL.
const CAPACITY: usize = 4096;

/// Invariant: there is a NUL at `length`, and none before it.
pub struct Text {
    bytes: [u8; CAPACITY],
    length: usize,
}

impl Text {
    pub const fn new() -> Self {
        Self {
            bytes: [0; CAPACITY],
            length: 0,
        }
    }

    /// Joins parts that hold no NUL. If they do not fit, the text is left empty.
    pub fn set(&mut self, parts: &[&[u8]]) -> Option<()> {
        let length: usize = parts.iter().map(|part| part.len()).sum();
        self.length = if length < CAPACITY { length } else { 0 };
        let bytes = parts.iter().copied().flatten().take(self.length);
        for (place, byte) in self.bytes.iter_mut().zip(bytes.chain(&[0])) {
            *place = *byte;
        }
        (length < CAPACITY).then_some(())
    }

    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    pub fn as_c_str(&self) -> &CStr {
        // SAFETY: the invariant says so.
        unsafe { CStr::from_bytes_with_nul_unchecked(self.bytes.get_unchecked(..=self.length)) }
    }
}

pub fn file_name(path: &[u8]) -> &[u8] {
    path.rsplit(|byte| *byte == b'/').next().unwrap_or(path)
}

/// Where `wanted` last starts in `text`.
pub fn find_last(text: &[u8], wanted: &[u8]) -> Option<usize> {
    let is_at = |index: &usize| text.get(*index..).is_some_and(|it| it.starts_with(wanted));
    (0..text.len()).rev().find(is_at)
}

/// The number that `text` starts with, in decimal or with `0x`.
pub fn leading_number(text: &[u8]) -> usize {
    let (digits, radix) = text.strip_prefix(b"0x").map_or((text, 10), |it| (it, 16));
    let digits = digits
        .iter()
        .map_while(|it| char::from(*it).to_digit(radix));
    digits.fold(0, |number: usize, digit| {
        number
            .saturating_mul(radix as usize)
            .saturating_add(digit as usize)
    })
}

/// With `0x`, and sixteen digits.
pub fn hexadecimal(number: usize) -> [u8; 18] {
    let mut text = *b"0x0000000000000000";
    for (index, place) in text.iter_mut().rev().take(16).enumerate() {
        *place = match (number >> (4 * index) & 0xf) as u8 {
            digit @ 0..10 => b'0' + digit,
            digit => b'a' + digit - 10,
        };
    }
    text
}
