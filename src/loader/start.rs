//! What the kernel gave the process: its arguments, its environment and the auxiliary vector.
//!
//! These are read only before any of the program's code has run, since a program may overwrite them.

use crate::path::{Text, file_name, find_last};
use crate::sys::{self, File};
use core::ffi::{CStr, c_char, c_int};

const AUDITORS: &[u8] = b"LD_AUDIT=";
const LOADER_NAME: &[u8] = env!("GPUWFQ_LOADER").as_bytes();
/// `AT_BASE`: where the dynamic linker is. It is 0 if the linker was run as a command.
const LINKER_BASE: usize = 7;
/// `AT_EXECFN`: the path that was given to `execve`.
const EXECUTED_PATH: usize = 31;
const OWN_PROGRAM: &CStr = c"/proc/self/exe";
/// The most that Linux lets the arguments take.
const MAX_ARGUMENT_BYTES: usize = 6 << 20;

pub struct Start {
    arguments: &'static [*const c_char],
    environment: &'static [*mut c_char],
}

fn text(pointer: *const c_char) -> &'static CStr {
    // SAFETY: it is one of the kernel's texts, which end in a NUL.
    unsafe { CStr::from_ptr(pointer) }
}

impl Start {
    /// # Safety
    /// The lists are those on the process's first stack.
    pub unsafe fn new(
        count: c_int,
        arguments: *const *const c_char,
        environment: *const *mut c_char,
    ) -> Self {
        // SAFETY: the environment ends in a null pointer.
        unsafe {
            let mut length = 0;
            while !(*environment.add(length)).is_null() {
                length += 1;
            }
            Self {
                arguments: core::slice::from_raw_parts(arguments, count as usize),
                environment: core::slice::from_raw_parts(environment, length),
            }
        }
    }

    /// The first argument, without its folder.
    pub fn name(&self) -> &'static [u8] {
        let first = self.arguments.first();
        file_name(first.map_or(b"", |name| text(*name).to_bytes()))
    }

    /// The values of the variables that start with `prefix`, such as `NAME=`.
    pub fn values(&self, prefix: &'static [u8]) -> impl Iterator<Item = &'static [u8]> {
        let pairs = self.environment.iter();
        pairs.filter_map(move |pair| text(*pair).to_bytes().strip_prefix(prefix))
    }

    /// The loader's folder as `LD_AUDIT` gives it, with its last slash.
    pub fn loaders_folder(&self) -> Option<&'static [u8]> {
        let lists = self.values(AUDITORS);
        let mut auditors = lists.flat_map(|list| list.split(|byte| *byte == b':'));
        auditors.find_map(|path| path.strip_suffix(LOADER_NAME))
    }

    /// Returns only on failure.
    pub fn restart_without_loader(&self) -> Option<()> {
        let list = self.values(AUDITORS).next()?;
        let (before, rest) = list.split_at_checked(find_last(list, LOADER_NAME)?)?;
        let before = before.get(..find_last(before, b":").unwrap_or(0))?;
        let after = rest.get(LOADER_NAME.len()..)?;
        let mut pair = Text::new();
        pair.set(&[AUDITORS, before, after])?;
        // To an old linker, even an empty list means an auditor.
        let has_others = !before.is_empty() || !after.is_empty();
        self.restart(AUDITORS, has_others.then(|| pair.as_c_str()))
    }

    /// Cuts the first variable that starts with `prefix` to a value of this length.
    pub fn shorten(&self, prefix: &[u8], length: usize) {
        let mut pairs = self.environment.iter();
        if let Some(pair) = pairs.find(|pair| text(**pair).to_bytes().starts_with(prefix))
            && prefix.len() + length < text(*pair).count_bytes()
        {
            // SAFETY: the place is within the text, which is on the stack or in the linker's heap.
            unsafe { *pair.add(prefix.len() + length) = 0 };
        }
    }

    fn auxiliary(&self, wanted: usize) -> Option<usize> {
        // SAFETY: the vector follows the environment's null pointer, and ends with a key of 0.
        unsafe {
            let mut entry = self.environment.as_ptr_range().end.add(1) as *const [usize; 2];
            loop {
                match *entry {
                    [0, _] => return None,
                    [key, value] if key == wanted => return Some(value),
                    _ => entry = entry.add(1),
                }
            }
        }
    }

    /// Starts this process again, with `pair` in place of the variables that start with `prefix`.
    /// Returns only on failure.
    pub fn restart(&self, prefix: &[u8], pair: Option<&CStr>) -> Option<()> {
        // SAFETY: a null pointer is zeroes.
        let environment = unsafe { sys::allocate::<*const c_char>(self.environment.len() + 2) }?;
        let pairs = self.environment.iter().map(|pair| pair.cast_const());
        let others = pairs.filter(|other| !text(*other).to_bytes().starts_with(prefix));
        for (place, pair) in environment
            .iter_mut()
            .zip(others.chain(pair.map(CStr::as_ptr)))
        {
            *place = pair;
        }
        let (path, arguments) = self.command()?;
        // SAFETY: each list is followed by a null pointer.
        unsafe { sys::execute(path, arguments.as_ptr(), environment) };
        None
    }

    /// The path and the arguments that started this process. The same path keeps its name the same.
    fn command(&self) -> Option<(&'static CStr, &'static [*const c_char])> {
        if self.auxiliary(LINKER_BASE)? == 0 {
            return Some((OWN_PROGRAM, arguments_of_linker()?));
        }
        let path = text(self.auxiliary(EXECUTED_PATH)? as *const c_char);
        // After `fexecve` the path names a descriptor, which may have been closed and used again.
        if find_last(path.to_bytes(), b"/fd/").is_some() {
            return Some((OWN_PROGRAM, self.arguments));
        }
        match File::open(path).and_then(|file| file.bytes_at(0)) {
            Some([0x7f, b'E']) => return Some((path, self.arguments)),
            // The kernel has put the interpreter, and perhaps one argument, before a script's path.
            Some([b'#', b'!']) => {
                let mut rests = (1..=2).filter_map(|index| self.arguments.get(index..));
                let is_script = |first: &*const c_char| text(*first) == path;
                if let Some(rest) = rests.find(|rest| rest.first().is_some_and(is_script)) {
                    return Some((path, rest));
                }
            }
            _ => {}
        }
        Some((OWN_PROGRAM, self.arguments))
    }
}

/// A linker that was run as a command has taken its own arguments out of the list.
fn arguments_of_linker() -> Option<&'static [*const c_char]> {
    // SAFETY: zeroes are bytes.
    let buffer = unsafe { sys::allocate::<u8>(MAX_ARGUMENT_BYTES) }?;
    let length = File::open(c"/proc/self/cmdline")?.read_at(buffer, 0)?;
    let words = buffer.get(..length)?.split_inclusive(|byte| *byte == 0);
    // SAFETY: a null pointer is zeroes.
    let arguments = unsafe { sys::allocate::<*const c_char>(words.clone().count() + 1) }?;
    for (place, word) in arguments.iter_mut().zip(words) {
        *place = word.as_ptr().cast();
    }
    Some(arguments)
}
