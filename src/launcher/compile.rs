//! CUDA source to a module, through NVRTC where the toolkit is installed.

use super::cuda::Module;
use anyhow::{Context, Result, bail, ensure};
use cudarc::nvrtc::result::{self, NvrtcError};
use cudarc::nvrtc::sys::{self, nvrtcResult};
use std::ffi::{CString, c_char};

/// `capability` is 90 for an H100. A cubin loads under a driver older than the toolkit, and PTX on a GPU newer than it.
pub fn module(source: &[u8], capability: u32) -> Result<Module> {
    let source = CString::new(source.strip_prefix(b"\xef\xbb\xbf").unwrap_or(source))
        .ok()
        .context("its source is not text")?;
    // SAFETY: it only tries to load the library.
    let installed = unsafe { sys::is_culib_present() };
    ensure!(
        installed,
        "compiling CUDA source needs the toolkit's libnvrtc.so on the server; install it, or give PTX"
    );
    let include = format!(
        "-I{}/include",
        std::env::var("CUDA_HOME").unwrap_or("/usr/local/cuda".into())
    );
    for options in [
        &[include.clone(), format!("-arch=sm_{capability}")][..],
        &[include],
    ] {
        let program = Program(result::create_program(&source, Some(c"job.cu"))?);
        // SAFETY: the program is live, and the cubin's buffer has the size that NVRTC asks for.
        unsafe {
            match result::compile_program(program.0, options) {
                Err(NvrtcError(nvrtcResult::NVRTC_ERROR_INVALID_OPTION)) => continue,
                Err(_) => {
                    let log = String::from_utf8_lossy(&bytes(result::get_program_log(program.0)?))
                        .into_owned();
                    bail!(
                        "compile its source:\n{:.4000}",
                        log.trim_end_matches(['\0', '\n'])
                    );
                }
                Ok(()) => {}
            }
            let mut size = 0;
            sys::nvrtcGetCUBINSize(program.0, &mut size).result()?;
            let mut cubin = vec![0; size];
            if size > 0
                && sys::nvrtcGetCUBIN(program.0, cubin.as_mut_ptr())
                    .result()
                    .is_ok()
                && let Ok(module) = Module::load(&bytes(cubin))
            {
                return Ok(module);
            }
            return Module::load(&bytes(result::get_ptx(program.0)?));
        }
    }
    bail!("NVRTC refuses its options")
}

fn bytes(text: Vec<c_char>) -> Vec<u8> {
    text.into_iter().map(|byte| byte as u8).collect()
}

struct Program(sys::nvrtcProgram);

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: it is not used again.
        _ = unsafe { result::destroy_program(self.0) };
    }
}
