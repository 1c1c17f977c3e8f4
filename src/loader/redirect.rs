//! Puts the shim in front of whichever driver the program would have got.
//!
//! The linker searches as usual, through `RPATH`, `LD_LIBRARY_PATH` and its cache. At the first path
//! that holds a driver we note that path, and have the shim opened in its place. The shim depends on
//! a name that no file has, which we answer with the noted path. Any later search that arrives at
//! the same file, by any name, gets the shim again.

use crate::elf::{self, Object};
use crate::path::{Text, file_name, find_last};
use crate::start::Start;
use crate::sys::{File, Identity};
use core::ffi::{CStr, c_char};

const SHIM_NAME: &[u8] = b"libcuda.so.1";
const SHIM_FOLDER: &[u8] = env!("GPUWFQ_FOLDER_PREFIX").as_bytes();
const SHIMS_DEPENDENCY: &[u8] = env!("GPUWFQ_DRIVER").as_bytes();
/// The newest version of glibc's symbols that the shim uses.
const SHIMS_GLIBC: &[u8] = concat!(env!("GPUWFQ_SHIM_GLIBC"), "\0").as_bytes();
/// The linker hands out a loaded object without asking us, if it is asked for by the path that it
/// was loaded by. So the driver is loaded by a path that no program would write.
const DISGUISE: &[u8] = b"/././";

pub struct Redirect {
    /// It is empty if there is nothing to redirect to.
    shim: Text,
    /// The program is to have the driver itself.
    pub stands_aside: bool,
    /// The disguised path of the last driver that we stood in for.
    driver: Text,
    driver_identity: Option<Identity>,
    glibc_suits_shim: bool,
    /// The linker is opening the shim at our word.
    is_opening: bool,
    /// The address of the shim's object, and the name that the linker gave it.
    loaded: Option<(usize, *const c_char)>,
}

/// `libcuda.so`, `libcuda.so.1` or `libcuda.so.575.57.08`.
fn is_drivers_name(name: &[u8]) -> bool {
    let is_version = |rest: &[u8]| rest.iter().all(|it| it.is_ascii_digit() || *it == b'.');
    name.strip_prefix(b"libcuda.so").is_some_and(is_version)
}

fn is_shims_path(path: &[u8]) -> bool {
    is_drivers_name(file_name(path)) && find_last(path, SHIM_FOLDER).is_some()
}

impl Redirect {
    pub const fn new() -> Self {
        Self {
            shim: Text::new(),
            stands_aside: false,
            driver: Text::new(),
            driver_identity: None,
            glibc_suits_shim: false,
            is_opening: false,
            loaded: None,
        }
    }

    /// The shim is beside the loader.
    pub fn find_shim(&mut self, start: &Start) {
        if let Some(folder) = start.loaders_folder() {
            self.shim.set(&[folder, SHIM_NAME]);
        }
    }

    /// Returns the path to open in place of `asked`, if there is one. `is_guess` says that the linker
    /// has put a folder of its search before the name.
    pub fn search(&mut self, asked: &CStr, is_guess: bool) -> Option<&CStr> {
        self.is_opening = false;
        let path = asked.to_bytes();
        if path == SHIMS_DEPENDENCY && !self.driver.is_empty() {
            return Some(self.driver.as_c_str());
        }
        let name = file_name(path);
        // `run` puts our folder on the library path for programs that lose us. The search must go
        // on to the real driver, as it does after a path that does not exist.
        let shims_folder = self.shim.as_c_str().to_bytes().strip_suffix(SHIM_NAME);
        if is_guess
            && is_drivers_name(name)
            && path.strip_suffix(name) == shims_folder
            && self.loaded.is_none()
        {
            return Some(c"");
        }
        // A bare name comes back with a folder. The other two are ours, or a second loader's.
        if !is_drivers_name(name)
            || name.len() == path.len()
            || is_shims_path(path)
            || path.starts_with(DISGUISE)
            || !self.glibc_suits_shim
            || self.stands_aside
        {
            return None;
        }
        let identity = loadable(asked)?;
        if self.loaded.is_some() && self.driver_identity.is_some() {
            // Some drivers are a thin library that opens another, which must not lead back to us.
            let is_same_driver = self.driver_identity == Some(identity);
            return is_same_driver.then(|| self.shim.as_c_str());
        }
        loadable(self.shim.as_c_str())?;
        match path.strip_prefix(b"/") {
            Some(from_root) => self.driver.set(&[DISGUISE, from_root])?,
            None => self.driver.set(&[b"././", path])?,
        }
        self.driver_identity = Some(identity);
        self.is_opening = self.loaded.is_none();
        Some(self.shim.as_c_str())
    }

    pub fn opened(&mut self, object: &mut Object) {
        let address = core::ptr::from_ref(object) as usize;
        let path = object.path().to_bytes();
        if core::mem::take(&mut self.is_opening) {
            self.loaded = Some((address, object.name));
            // The linker names it by the driver's path, where a debugger would read its symbols.
            object.name = self.shim.as_c_str().as_ptr();
        } else if self.loaded.is_none() && is_shims_path(path) {
            // It was preloaded, as by the first release's variables, and one shim is enough.
            self.shim.set(&[path]);
            self.loaded = Some((address, object.name));
        } else if !self.glibc_suits_shim {
            let name = file_name(path);
            // A program may need libcuda before libc, and then only the linker can tell.
            let is_glibc = name.starts_with(b"ld-") || name == b"libc.so.6";
            let version = CStr::from_bytes_until_nul(SHIMS_GLIBC);
            self.glibc_suits_shim = is_glibc && version.is_ok_and(|version| object.names(version));
        }
    }

    /// The linker frees an object's name, so it must have its own back.
    pub fn closed(&mut self, object: &mut Object) {
        if let Some((address, name)) = self.loaded
            && address == core::ptr::from_ref(object) as usize
        {
            object.name = name;
            self.loaded = None;
        }
    }
}

fn loadable(path: &CStr) -> Option<Identity> {
    File::open(path)
        .filter(elf::is_for_this_machine)?
        .identity()
}
