//! The little that the loader reads of ELF files, and of the objects that the linker has mapped.

use crate::path::find_last;
use crate::sys::File;
use core::ffi::{CStr, c_char};

#[cfg(target_arch = "x86_64")]
mod target {
    pub const MACHINE: u8 = 62;
    pub const TLS_OFFSET: u32 = 18;
    pub const TLS_DESCRIPTOR: u32 = 36;
    pub const STATIC_TLS_ALIGNMENT: usize = 64;
}

#[cfg(target_arch = "aarch64")]
mod target {
    pub const MACHINE: u8 = 183;
    pub const TLS_OFFSET: u32 = 1030;
    pub const TLS_DESCRIPTOR: u32 = 1031;
    pub const STATIC_TLS_ALIGNMENT: usize = 32;
}

/// What glibc aligns static TLS to, if it has not seen the libraries.
pub use target::STATIC_TLS_ALIGNMENT;

const DT_PLTRELSZ: usize = 2;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_STRSZ: usize = 10;
const DT_JMPREL: usize = 23;
const DT_RELACOUNT: usize = 0x6fff_fff9;
const PT_TLS: usize = 7;
const PROGRAM_HEADER_SIZE: usize = 56;

/// The public start of a `struct link_map`.
#[repr(C)]
pub struct Object {
    base: usize,
    pub name: *const c_char,
    dynamic: *const [usize; 2],
    next: *const Object,
    previous: *const Object,
}

/// The start of an `Elf64_Sym`, with its size.
#[repr(C)]
struct Symbol {
    name: u32,
    kind: [u8; 2],
    /// It is 0 if another object defines the symbol.
    section: u16,
    rest: [u64; 2],
}

/// Whose thread-local variables an object reaches in static TLS.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    Nobodys,
    Own,
    Others,
}

pub struct TlsSegment {
    pub size: usize,
    pub alignment: usize,
}

impl Object {
    /// It is empty for the program itself.
    pub fn path(&self) -> &CStr {
        // SAFETY: the linker's names end in a NUL.
        unsafe { CStr::from_ptr(self.name) }
    }

    /// This object and those that were loaded before it.
    pub fn with_earlier(&self) -> impl Iterator<Item = &Object> {
        // SAFETY: the linker keeps the list whole while it calls us.
        core::iter::successors(Some(self), |object| unsafe { object.previous.as_ref() })
    }

    fn address(&self, tag: usize) -> Option<usize> {
        let address = self.value(tag).filter(|address| *address != 0)?;
        // The linker has added the base already, unless the section is read-only.
        Some(if address < self.base {
            address + self.base
        } else {
            address
        })
    }

    fn value(&self, wanted: usize) -> Option<usize> {
        let mut entry = self.dynamic;
        loop {
            // SAFETY: the dynamic section is mapped, and ends with a tag of 0.
            match unsafe { *entry.as_ref()? } {
                [0, _] => return None,
                [tag, value] if tag == wanted => return Some(value),
                _ => entry = entry.wrapping_add(1),
            }
        }
    }

    /// # Safety
    /// The tags give the address and the size in bytes of a table of `T`.
    unsafe fn table<T>(&self, address_tag: usize, size_tag: usize) -> Option<&[T]> {
        let count = self.value(size_tag)? / size_of::<T>();
        let address = self.address(address_tag)?;
        // SAFETY: the linker itself is about to read the table there.
        Some(unsafe { core::slice::from_raw_parts(address as *const T, count) })
    }

    /// Whether it has a symbol or a version with this name.
    pub fn names(&self, name: &CStr) -> bool {
        // SAFETY: the tags go together.
        let names = unsafe { self.table(DT_STRTAB, DT_STRSZ) };
        names.is_some_and(|names| find_last(names, name.to_bytes_with_nul()).is_some())
    }

    pub fn reach(&self) -> Reach {
        // SAFETY: the tags go together, and an `Elf64_Rela` is three words.
        let (plain, of_calls) = unsafe {
            (
                self.table::<[u64; 3]>(DT_RELA, DT_RELASZ),
                self.table::<[u64; 3]>(DT_JMPREL, DT_PLTRELSZ),
            )
        };
        // Most are relative, and those come first.
        let relative = self.value(DT_RELACOUNT).unwrap_or(0);
        let plain = plain.unwrap_or_default().iter().skip(relative);
        let reach_of = |[_, info, _]: &[u64; 3]| match *info as u32 {
            target::TLS_OFFSET if self.imports((info >> 32) as usize) == Some(true) => {
                Reach::Others
            }
            // A descriptor takes static TLS if any is left.
            target::TLS_OFFSET | target::TLS_DESCRIPTOR => Reach::Own,
            _ => Reach::Nobodys,
        };
        let relocations = plain.chain(of_calls.unwrap_or_default());
        relocations.map(reach_of).max().unwrap_or(Reach::Nobodys)
    }

    /// Whether another object than libc defines the symbol. libc's variables are always counted.
    fn imports(&self, index: usize) -> Option<bool> {
        const OF_LIBC: [&CStr; 4] = [c"", c"errno", c"__h_errno", c"__resp"];
        // SAFETY: a relocation's index is within the table of symbols, and the tags go together.
        let (symbol, names) = unsafe {
            (
                &*(self.address(DT_SYMTAB)? as *const Symbol).add(index),
                self.table::<u8>(DT_STRTAB, DT_STRSZ)?,
            )
        };
        let name = CStr::from_bytes_until_nul(names.get(symbol.name as usize..)?).ok()?;
        Some(symbol.section == 0 && !OF_LIBC.contains(&name))
    }
}

/// Whether this process could load the file. A search path may also hold another machine's
/// library, or a linker script.
pub fn is_for_this_machine(file: &File) -> bool {
    const BITS_64: u8 = 2;
    matches!(
        file.bytes_at::<20>(0),
        Some([0x7f, b'E', b'L', b'F', BITS_64, .., target::MACHINE, 0])
    )
}

/// A library's thread-local variables, if it has any.
pub fn tls_segment(path: &CStr) -> Option<TlsSegment> {
    let file = File::open(path)?;
    let header = file.bytes_at::<64>(0)?;
    let first = number(&header, 32, 8);
    for index in 0..number(&header, 56, 2) {
        let segment = file.bytes_at::<PROGRAM_HEADER_SIZE>(first + index * PROGRAM_HEADER_SIZE)?;
        if number(&segment, 0, 4) == PT_TLS {
            return Some(TlsSegment {
                size: number(&segment, 40, 8),
                alignment: number(&segment, 48, 8),
            });
        }
    }
    None
}

fn number(bytes: &[u8], offset: usize, size: usize) -> usize {
    let little_endian = bytes.iter().skip(offset).take(size);
    little_endian.rfold(0, |number, byte| number << 8 | usize::from(*byte))
}
