//! Code that is loaded on the device, and the kernels in it.

use super::context::Context;
use super::driver::DriverResult;
use anyhow::{Result, bail};
use cudarc::driver::sys::CUfunction_attribute::{
    CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES as MAX_DYNAMIC_SHARED,
    CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES as STATIC_SHARED,
};
use cudarc::driver::sys::{self, CUjit_option, CUresult};
use cudarc::driver::{DriverError, result};
use std::ffi::{CStr, CString, c_void};
use std::ptr;

const LOG_BYTES: usize = 4096;

pub struct Module(sys::CUmodule);

// SAFETY: any thread that has entered the context may use the module.
unsafe impl Send for Module {}
// SAFETY: the driver locks the module itself.
unsafe impl Sync for Module {}

/// A kernel. It is valid only while its module is.
pub struct Function {
    handle: sys::CUfunction,
    parameter_sizes: Vec<usize>,
}

// SAFETY: any thread that has entered the context may use the function.
unsafe impl Send for Function {}
// SAFETY: the driver locks the function itself.
unsafe impl Sync for Function {}

impl Module {
    /// Loads PTX, a cubin or a fat binary. The driver takes no length, so it trusts a binary's own
    /// headers.
    pub fn load(image: &[u8]) -> Result<Self> {
        let image = [image, &[0]].concat();
        let mut log = [0u8; LOG_BYTES];
        let mut module = ptr::null_mut();
        let mut options = [
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER,
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ];
        let mut values = [
            log.as_mut_ptr().cast::<c_void>(),
            ptr::without_provenance_mut(log.len() - 1),
        ];
        // SAFETY: the image ends in a NUL, and the two options have the values that they take.
        let status = unsafe {
            sys::cuModuleLoadDataEx(
                &mut module,
                image.as_ptr().cast(),
                options.len() as u32,
                options.as_mut_ptr(),
                values.as_mut_ptr(),
            )
        };
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default();
        match status.result().during("load its code") {
            Ok(()) => Ok(Self(module)),
            Err(error) if log.is_empty() => Err(error),
            Err(error) => bail!("{error}\n{}", log.to_string_lossy().trim_end()),
        }
    }

    pub fn function(&self, name: &str) -> Result<Function> {
        let Ok(c_name) = CString::new(name) else {
            bail!("a function's name cannot hold a NUL");
        };
        // SAFETY: the module is live.
        let handle = match unsafe { result::module::get_function(self.0, c_name) } {
            Err(DriverError(CUresult::CUDA_ERROR_NOT_FOUND)) => {
                bail!("the code has no kernel {name:?}; is it extern \"C\"?")
            }
            other => other.during("find the kernel")?,
        };
        Ok(Function {
            handle,
            parameter_sizes: read_parameter_sizes(handle)?,
        })
    }
}

/// The driver gives no count of parameters, so we ask for each until it refuses.
fn read_parameter_sizes(function: sys::CUfunction) -> Result<Vec<usize>> {
    let mut sizes = Vec::new();
    loop {
        let mut offset = 0;
        let mut size = 0;
        // SAFETY: the function is live, and the pointers are to locals.
        let status =
            unsafe { sys::cuFuncGetParamInfo(function, sizes.len(), &mut offset, &mut size) };
        if status == CUresult::CUDA_ERROR_INVALID_VALUE {
            return Ok(sizes);
        }
        status.result().during("read the kernel's parameters")?;
        sizes.push(size);
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: each job that uses it holds it until its kernels have ended.
        _ = unsafe { result::module::unload(self.0) };
    }
}

impl Function {
    pub(super) fn handle(&self) -> sys::CUfunction {
        self.handle
    }

    /// The size of each parameter, in bytes.
    pub fn parameter_sizes(&self) -> &[usize] {
        &self.parameter_sizes
    }

    /// Allows it all the dynamic shared memory there is, since other jobs share the function and
    /// may need more than this one.
    pub fn allow_all_shared_memory(&self, context: &Context) -> Result<()> {
        // SAFETY: the function is live.
        let fixed = unsafe { result::function::get_function_attribute(self.handle, STATIC_SHARED) };
        let rest = context.max_shared_memory - fixed.during("read its shared memory")?;
        // SAFETY: the function is live.
        unsafe { result::function::set_function_attribute(self.handle, MAX_DYNAMIC_SHARED, rest) }
            .during("allow it shared memory")
    }

    /// How many of its blocks one multiprocessor runs at once.
    pub fn occupancy(&self, threads: u32, shared_bytes: u32) -> Result<u32> {
        // SAFETY: the function is live.
        let blocks = unsafe {
            result::occupancy::max_active_block_per_multiprocessor(
                self.handle,
                threads as i32,
                shared_bytes as usize,
            )
        };
        Ok(blocks.during("fit its block")? as u32)
    }
}
