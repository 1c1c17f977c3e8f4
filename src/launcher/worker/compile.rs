//! Turns a job's code into a module. CUDA source goes through NVRTC, where that is installed.
//!
//! A cubin loads under a driver older than the toolkit, and PTX loads on a GPU newer than it. So we
//! try the cubin first, and fall back to the PTX.

use super::cuda::Module;
use crate::launcher::spec::Language;
use anyhow::{Result, bail, ensure};
use cudarc::nvrtc::result::{self, NvrtcError};
use cudarc::nvrtc::sys::{self, nvrtcResult};
use std::ffi::{CString, c_char, c_void};

/// cudarc panics at a missing symbol, so those that we call are looked for first.
const SYMBOLS: &str = "nvrtcCompileProgram nvrtcCreateProgram nvrtcDestroyProgram nvrtcGetCUBIN \
    nvrtcGetCUBINSize nvrtcGetPTX nvrtcGetPTXSize nvrtcGetProgramLog nvrtcGetProgramLogSize";

/// `capability` is the device's compute capability.
pub fn module(language: Language, code: &[u8], capability: u32) -> Result<Module> {
    match language {
        Language::Cuda => from_source(without_byte_order_mark(code), capability),
        Language::Ptx => Module::load(without_byte_order_mark(code)),
        Language::Cubin => Module::load(code),
    }
}

fn without_byte_order_mark(text: &[u8]) -> &[u8] {
    text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text)
}

fn load_nvrtc() -> Result<()> {
    // SAFETY: it only tries to load the library.
    let is_installed = unsafe { sys::is_culib_present() };
    ensure!(
        is_installed,
        "compiling CUDA source needs the toolkit's libnvrtc.so on the server; \
         install it, or give PTX"
    );
    for name in SYMBOLS.split_whitespace() {
        // SAFETY: the symbol is only looked for, and never called.
        let symbol = unsafe { sys::culib().get::<*const c_void>(name.as_bytes()) };
        ensure!(
            symbol.is_ok(),
            "the server's libnvrtc.so lacks {name}; install a newer toolkit, or give PTX"
        );
    }
    Ok(())
}

fn from_source(source: &[u8], capability: u32) -> Result<Module> {
    let Ok(source) = CString::new(source) else {
        bail!("its source is not text");
    };
    load_nvrtc()?;
    let toolkit = std::env::var("CUDA_HOME").unwrap_or("/usr/local/cuda".into());
    let include = format!("-I{toolkit}/include");
    // A toolkit that is older than the GPU refuses its architecture.
    let attempts = [
        vec![include.clone(), format!("-arch=sm_{capability}")],
        vec![include],
    ];
    for options in attempts {
        let program = Program(result::create_program(&source, Some(c"job.cu"))?);
        // SAFETY: the program is live.
        match unsafe { result::compile_program(program.0, &options) } {
            Ok(()) => return program.load(),
            Err(NvrtcError(nvrtcResult::NVRTC_ERROR_INVALID_OPTION)) => {
                tracing::debug!(?options, "NVRTC refused these options");
            }
            Err(_) => bail!("compile its source:\n{:.4000}", program.log()?),
        }
    }
    bail!("NVRTC refuses its options")
}

struct Program(sys::nvrtcProgram);

impl Program {
    fn load(&self) -> Result<Module> {
        if let Some(cubin) = self.cubin()?
            && let Ok(module) = Module::load(&cubin)
        {
            return Ok(module);
        }
        // SAFETY: the program is live.
        let ptx = unsafe { result::get_ptx(self.0) }?;
        Module::load(&to_bytes(ptx))
    }

    /// Returns `None` if it was compiled for no real architecture.
    fn cubin(&self) -> Result<Option<Vec<u8>>> {
        let mut size = 0;
        // SAFETY: the program is live, and the pointer is to a local.
        unsafe { sys::nvrtcGetCUBINSize(self.0, &mut size) }.result()?;
        if size == 0 {
            return Ok(None);
        }
        let mut cubin = vec![0; size];
        // SAFETY: the buffer has the size that NVRTC asked for.
        match unsafe { sys::nvrtcGetCUBIN(self.0, cubin.as_mut_ptr()) }.result() {
            Ok(()) => Ok(Some(to_bytes(cubin))),
            Err(_) => Ok(None),
        }
    }

    fn log(&self) -> Result<String> {
        // SAFETY: the program is live.
        let log = to_bytes(unsafe { result::get_program_log(self.0) }?);
        let log = String::from_utf8_lossy(&log);
        Ok(log.trim_end_matches(['\0', '\n']).into())
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: it is not used again.
        _ = unsafe { result::destroy_program(self.0) };
    }
}

fn to_bytes(text: Vec<c_char>) -> Vec<u8> {
    text.into_iter().map(|byte| byte as u8).collect()
}
