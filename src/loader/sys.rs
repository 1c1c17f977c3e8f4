//! The loader's few system calls, for x86-64 and AArch64.

use core::arch::asm;
use core::ffi::{CStr, c_char};

#[cfg(target_arch = "x86_64")]
mod number {
    pub const CLOSE: usize = 3;
    pub const FSTAT: usize = 5;
    pub const MMAP: usize = 9;
    pub const PREAD: usize = 17;
    pub const EXECVE: usize = 59;
    #[cfg(freestanding)]
    pub const EXIT_GROUP: usize = 231;
    pub const OPENAT: usize = 257;
}

#[cfg(target_arch = "aarch64")]
mod number {
    pub const OPENAT: usize = 56;
    pub const CLOSE: usize = 57;
    pub const PREAD: usize = 67;
    pub const FSTAT: usize = 80;
    #[cfg(freestanding)]
    pub const EXIT_GROUP: usize = 94;
    pub const EXECVE: usize = 221;
    pub const MMAP: usize = 222;
}

/// Returns `None` for an error.
///
/// # Safety
/// The arguments must be as that system call needs them.
unsafe fn call(number: usize, arguments: [usize; 6]) -> Option<usize> {
    const FIRST_ERROR: usize = -4095isize as usize;
    let [a, b, c, d, e, f] = arguments;
    let result: usize;
    #[cfg(target_arch = "x86_64")]
    // SAFETY: this is the kernel's calling convention.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") number => result,
            in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") e, in("r9") f,
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: this is the kernel's calling convention.
    unsafe {
        asm!(
            "svc 0",
            in("x8") number,
            inlateout("x0") a => result,
            in("x1") b, in("x2") c, in("x3") d, in("x4") e, in("x5") f,
            options(nostack),
        );
    }
    (result < FIRST_ERROR).then_some(result)
}

/// A file's device and inode.
pub type Identity = [u64; 2];

pub struct File(usize);

impl File {
    pub fn open(path: &CStr) -> Option<Self> {
        const CURRENT_FOLDER: usize = -100isize as usize;
        const NONBLOCK_CLOEXEC: usize = 0o2004000;
        let path = path.as_ptr() as usize;
        let arguments = [CURRENT_FOLDER, path, NONBLOCK_CLOEXEC, 0, 0, 0];
        // SAFETY: the path ends in a NUL.
        unsafe { call(number::OPENAT, arguments) }.map(Self)
    }

    /// Returns how many bytes it read.
    pub fn read_at(&self, buffer: &mut [u8], offset: usize) -> Option<usize> {
        let to = buffer.as_mut_ptr() as usize;
        // SAFETY: the kernel writes no more than the buffer's length.
        unsafe { call(number::PREAD, [self.0, to, buffer.len(), offset, 0, 0]) }
    }

    pub fn bytes_at<const N: usize>(&self, offset: usize) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        (self.read_at(&mut bytes, offset)? == N).then_some(bytes)
    }

    pub fn identity(&self) -> Option<Identity> {
        let mut status = [0u64; 18];
        let to = status.as_mut_ptr() as usize;
        // SAFETY: the array is as large as a `struct stat`.
        unsafe { call(number::FSTAT, [self.0, to, 0, 0, 0, 0]) }?;
        let [device, inode, ..] = status;
        Some([device, inode])
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours.
        unsafe { call(number::CLOSE, [self.0, 0, 0, 0, 0, 0]) };
    }
}

/// Zeroed memory that is never given back.
///
/// # Safety
/// Zeroes must be a valid `T`.
pub unsafe fn allocate<T>(count: usize) -> Option<&'static mut [T]> {
    const READ_WRITE: usize = 3;
    const PRIVATE_ANONYMOUS: usize = 0x22;
    let size = count.checked_mul(size_of::<T>())?;
    let arguments = [0, size, READ_WRITE, PRIVATE_ANONYMOUS, usize::MAX, 0];
    // SAFETY: the kernel chooses a place, and the slice covers just that.
    unsafe {
        let address = call(number::MMAP, arguments)?;
        Some(core::slice::from_raw_parts_mut(address as *mut T, count))
    }
}

/// Returns only on failure.
///
/// # Safety
/// Each list ends in a null pointer, and each of its texts in a NUL.
pub unsafe fn execute(path: &CStr, arguments: *const *const c_char, environment: &[*const c_char]) {
    let path = path.as_ptr() as usize;
    let environment = environment.as_ptr() as usize;
    let arguments = [path, arguments as usize, environment, 0, 0, 0];
    // SAFETY: the caller has promised it.
    unsafe { call(number::EXECVE, arguments) };
}

#[cfg(freestanding)]
pub fn exit(status: usize) -> ! {
    loop {
        // SAFETY: it takes a number.
        unsafe { call(number::EXIT_GROUP, [status, 0, 0, 0, 0, 0]) };
    }
}
