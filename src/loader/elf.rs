//! The little that the loader reads of ELF files, and of the objects that the linker has mapped.

use crate::path::find_last;
use crate::sys::File;
use core::ffi::{CStr, c_char};

#[cfg(target_arch = "x86_64")]
mod target {
    pub const MACHINE: u8 = 62;
    /// `R_X86_64_TPOFF64`.
    pub const STATIC_TLS_RELOCATION: u32 = 18;
}

#[cfg(target_arch = "aarch64")]
mod target {
    pub const MACHINE: u8 = 183;
    /// `R_AARCH64_TLS_TPREL`.
    pub const STATIC_TLS_RELOCATION: u32 = 1030;
}

const DT_STRTAB: usize = 5;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_STRSZ: usize = 10;
const DT_RELACOUNT: usize = 0x6fff_fff9;
const PT_TLS: usize = 7;
const PROGRAM_HEADER_SIZE: usize = 56;

/// The public start of a `struct link_map`.
#[repr(C)]
pub struct Object {
    base: usize,
    pub name: *const c_char,
    dynamic: *const [usize; 2],
}

impl Object {
    /// It is empty for the program itself.
    pub fn path(&self) -> &CStr {
        // SAFETY: the linker's names end in a NUL.
        unsafe { CStr::from_ptr(self.name) }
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
        let mut address = self.value(address_tag).filter(|address| *address != 0)?;
        // The linker has added the base already, unless the section is read-only.
        if address < self.base {
            address += self.base;
        }
        // SAFETY: the linker itself is about to read the table there.
        Some(unsafe { core::slice::from_raw_parts(address as *const T, count) })
    }

    /// Whether it has a symbol or a version with this name.
    pub fn names(&self, name: &CStr) -> bool {
        // SAFETY: the tags go together.
        let names = unsafe { self.table(DT_STRTAB, DT_STRSZ) };
        names.is_some_and(|names| find_last(names, name.to_bytes_with_nul()).is_some())
    }

    /// Whether it finds some thread-local variable at a fixed offset from the thread pointer.
    pub fn uses_static_tls(&self) -> bool {
        // SAFETY: the tags go together, and an `Elf64_Rela` is three words.
        let relocations = unsafe { self.table::<[u64; 3]>(DT_RELA, DT_RELASZ) };
        // Most are relative, and those come first.
        let relative = self.value(DT_RELACOUNT).unwrap_or(0);
        let mut others = relocations.unwrap_or_default().iter().skip(relative);
        others.any(|[_, info, _]| *info as u32 == target::STATIC_TLS_RELOCATION)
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

/// The room that a library's thread-local variables take, with their alignment.
pub fn tls_size(file: &File) -> Option<usize> {
    let header = file.bytes_at::<64>(0)?;
    let first = number(&header, 32, 8);
    for index in 0..number(&header, 56, 2) {
        let segment = file.bytes_at::<PROGRAM_HEADER_SIZE>(first + index * PROGRAM_HEADER_SIZE)?;
        if number(&segment, 0, 4) == PT_TLS {
            return Some(number(&segment, 40, 8).saturating_add(number(&segment, 48, 8)));
        }
    }
    None
}

fn number(bytes: &[u8], offset: usize, size: usize) -> usize {
    let little_endian = bytes.iter().skip(offset).take(size);
    little_endian.rfold(0, |number, byte| number << 8 | usize::from(*byte))
}
