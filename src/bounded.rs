//! Reads that stop at a limit, so that a device, an endless pipe or a wrong file is refused quickly.
//!
//! Input over its limit gives an error of the kind `FileTooLarge`, whose text names the limit.
//! `docs/limits.md` lists every limit.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;

/// Reads to the end, and takes at most one byte more than `limit` from `input`.
pub fn read(input: impl Read, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input
        .take(limit.saturating_add(1))
        .read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        return Err(too_large(limit));
    }
    Ok(bytes)
}

pub fn read_file(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    read(open_file(path, limit)?, limit)
}

/// Opens a file, or standard input for `-`. The caller still has to count what it reads.
pub fn open(path: &Path, limit: u64) -> io::Result<Box<dyn Read>> {
    if is_stdin(path) {
        return Ok(Box::new(io::stdin()));
    }
    Ok(Box::new(open_file(path, limit)?))
}

/// A regular file tells its size, so one that is too large is refused unread.
fn open_file(path: &Path, limit: u64) -> io::Result<File> {
    let file = File::open(path)?;
    let metadata = file.metadata()?;
    if metadata.is_file() && metadata.len() > limit {
        return Err(too_large(limit));
    }
    Ok(file)
}

pub fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

pub fn too_large(limit: u64) -> io::Error {
    let message = format!("larger than the limit of {}", size(limit));
    io::Error::new(io::ErrorKind::FileTooLarge, message)
}

pub fn is_too_large(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::FileTooLarge
}

/// Spells a limit in the largest unit that divides it.
pub fn size(bytes: u64) -> String {
    for (unit, name) in [(GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")] {
        if bytes >= unit && bytes.is_multiple_of(unit) {
            return format!("{} {name}", bytes / unit);
        }
    }
    format!("{bytes} bytes")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_itself_is_allowed_and_a_refusal_names_it() {
        assert_eq!(read(&b"abc"[..], 3).unwrap(), b"abc");
        let error = read(&b"abcd"[..], 3).unwrap_err();
        assert_eq!(error.to_string(), "larger than the limit of 3 bytes");
        let error = read_file(Path::new("/dev/zero"), 64 * KIB).unwrap_err();
        assert!(is_too_large(&error));
        assert_eq!(error.to_string(), "larger than the limit of 64 KiB");
    }
}
