//! A job file, with everything that it names read from disk.
//!
//! The `Written` types mirror the TOML. A `JobFile` has been checked, and needs no more files.

use super::data::ElementType;
use crate::bounded::{self, GIB, MIB};
use crate::launcher::spec::{self, Batching, Kernel, Language, Spec};
use crate::policy::{FileKind, Source, units};
use anyhow::{Context, Result, anyhow, bail, ensure};
use indexmap::IndexMap;
use serde::Deserialize;
use std::path::{Path, PathBuf};

const MAX_RUNS: u64 = 10_000_000;
/// Of all that the client holds for one job: inputs, outputs and expected outputs.
const MAX_HELD_BYTES: u64 = 256 * GIB;
const FILE: FileKind = FileKind {
    name: "a job file",
    max_bytes: 4 * MIB,
    how_to_shrink: "split it into several jobs",
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    version: u32,
    name: Option<String>,
    class: Option<String>,
    #[serde(default)]
    instance: usize,
    code: PathBuf,
    runs: Option<u64>,
    #[serde(default)]
    after: Vec<String>,
    batch: Option<WrittenBatch>,
    micro_step: Option<String>,
    #[serde(default)]
    buffer: IndexMap<String, WrittenBuffer>,
    kernel: Vec<Kernel>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenBatch {
    max: u32,
    delay: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenBuffer {
    #[serde(default, rename = "type")]
    element_type: ElementType,
    count: u64,
    #[serde(default)]
    per_request: bool,
    input: Option<PathBuf>,
    random: Option<u64>,
    from: Option<String>,
    output: Option<PathBuf>,
    expect: Option<PathBuf>,
    tolerance: Option<f64>,
}

pub struct JobFile {
    /// It does not yet hold the numbers of other jobs, which the server gives out.
    pub spec: Spec,
    pub class: Option<String>,
    pub instance: usize,
    pub runs: u64,
    /// The names of the jobs in its `after`.
    pub after: Vec<String>,
    pub code: Vec<u8>,
    /// One for each of `spec.buffers`, in that order.
    pub contents: Vec<Contents>,
}

/// The client's side of a buffer. A per-request buffer has a row here for each run.
pub struct Contents {
    pub element_type: ElementType,
    pub input: Vec<u8>,
    /// The name of the job that owns the buffer, if another does.
    pub from_job: Option<String>,
    pub output: Option<PathBuf>,
    pub expected: Option<Vec<u8>>,
    pub tolerance: f64,
}

/// The name of a job whose file gives it none.
pub fn default_name(path: &Path) -> String {
    let stem = path.file_stem().unwrap_or_default();
    stem.to_string_lossy().into_owned()
}

impl JobFile {
    /// Paths in the file are relative to its folder.
    pub fn read(path: &Path) -> Result<Self> {
        let source = Source::read_toml(path, &FILE).map_err(|invalid| {
            let fault = &invalid.0[0].fault;
            anyhow!("{}: {}; {}", path.display(), fault.cause, fault.remedy)
        })?;
        let text = &source.text;
        let written: Written = toml::from_str(text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            let line = text[..offset].split('\n').count();
            anyhow!("{}:{line}: {}", source.name, error.message().trim())
        })?;
        Self::from_written(written, path).context(source.name)
    }

    /// The names of the jobs that it waits for: the owners of its buffers, and its `after`.
    pub fn dependencies(&self) -> impl Iterator<Item = &String> {
        let owners = self.contents.iter().flat_map(|buffer| &buffer.from_job);
        owners.chain(&self.after)
    }

    fn from_written(written: Written, path: &Path) -> Result<Self> {
        ensure!(
            written.version == 1,
            "this gpuwfq reads job files of version 1, not {}",
            written.version
        );
        let folder = path.parent().unwrap_or(path);
        let runs = written.runs.unwrap_or(1);
        ensure!((1..=MAX_RUNS).contains(&runs), "`runs` is 1 to {MAX_RUNS}");
        let language = language_of(&written.code)?;
        let code_path = folder.join(&written.code);
        let code = bounded::read_file(&code_path, spec::MAX_CODE)
            .with_context(|| format!("read {}", code_path.display()))?;

        let buffers = written.buffer.iter();
        let spec = Spec {
            name: written.name.unwrap_or_else(|| default_name(path)),
            language,
            code_bytes: code.len() as u64,
            buffers: buffers.map(|(name, buffer)| buffer.to_spec(name)).collect(),
            kernels: written.kernel,
            after: Vec::new(),
            batch: written.batch.map(WrittenBatch::into_spec).transpose()?,
            micro_step_us: written
                .micro_step
                .as_deref()
                .map(microseconds)
                .transpose()?,
        };
        spec.check()?;

        let held = written
            .buffer
            .values()
            .map(|buffer| buffer.held_bytes(runs));
        ensure!(
            held.fold(0, u64::saturating_add) <= MAX_HELD_BYTES,
            "its inputs and outputs are {}; lower `runs` or a `count`",
            bounded::too_large(MAX_HELD_BYTES)
        );
        let mut contents = Vec::new();
        for (written, buffer) in written.buffer.into_values().zip(&spec.buffers) {
            let bytes = written.bytes_over(runs);
            let read = written.read_contents(folder, bytes);
            contents.push(read.with_context(|| format!("buffer {:?}", buffer.name))?);
        }
        Ok(Self {
            spec,
            class: written.class,
            instance: written.instance,
            runs,
            after: written.after,
            code,
            contents,
        })
    }
}

impl WrittenBatch {
    fn into_spec(self) -> Result<Batching> {
        let delay_us = match &self.delay {
            Some(delay) => microseconds(delay)?,
            None => 0,
        };
        Ok(Batching {
            max: self.max,
            delay_us,
        })
    }
}

impl WrittenBuffer {
    /// Splits `from = "job.buffer"`. With no dot it names a job, and the buffer has its own name.
    fn owner(&self) -> Option<(&str, Option<&str>)> {
        let from = self.from.as_deref()?;
        match from.rsplit_once('.') {
            Some((job, buffer)) => Some((job, Some(buffer))),
            None => Some((from, None)),
        }
    }

    /// The size of one of its files.
    fn bytes_over(&self, runs: u64) -> u64 {
        let rows = if self.per_request { runs } else { 1 };
        let row = self.count.saturating_mul(self.element_type.size());
        row.saturating_mul(rows)
    }

    fn held_bytes(&self, runs: u64) -> u64 {
        let has_input = self.input.is_some() || self.random.is_some();
        let has_output = self.output.is_some() || self.expect.is_some();
        let copies = [has_input, has_output, self.expect.is_some()];
        let copies = copies.into_iter().filter(|is_held| *is_held).count();
        self.bytes_over(runs).saturating_mul(copies as u64)
    }

    fn to_spec(&self, name: &str) -> spec::Buffer {
        let name_in_owner = self.owner().map(|(_, buffer)| buffer.unwrap_or(name));
        spec::Buffer {
            name: name.into(),
            bytes: self.count.saturating_mul(self.element_type.size()),
            input: self.input.is_some() || self.random.is_some(),
            per_request: self.per_request,
            // The owner's number is filled in once that job is loaded.
            from: name_in_owner.map(|buffer| (0, buffer.into())),
        }
    }

    fn read_contents(self, folder: &Path, bytes: u64) -> Result<Contents> {
        let element_type = self.element_type;
        let input = match (&self.input, self.random) {
            (Some(_), Some(_)) => bail!("it has both `input` and `random`"),
            (Some(path), None) => element_type.read(&folder.join(path), bytes)?,
            (None, Some(seed)) => element_type.random(seed, bytes)?,
            (None, None) => Vec::new(),
        };
        let expected = match &self.expect {
            Some(path) => Some(element_type.read(&folder.join(path), bytes)?),
            None => None,
        };
        Ok(Contents {
            element_type,
            input,
            from_job: self.owner().map(|(job, _)| job.into()),
            output: self.output.map(|path| folder.join(path)),
            expected,
            tolerance: self.tolerance.unwrap_or(element_type.default_tolerance()),
        })
    }
}

fn language_of(code: &Path) -> Result<Language> {
    let extension = code.extension().unwrap_or_default().to_ascii_lowercase();
    match extension.to_str() {
        Some("ptx") => Ok(Language::Ptx),
        Some("cubin" | "fatbin") => Ok(Language::Cubin),
        Some("cu") => Ok(Language::Cuda),
        _ => bail!("`code` must end in .ptx, .cubin, .fatbin or .cu"),
    }
}

fn microseconds(text: &str) -> Result<u64> {
    let duration = units::duration_or_zero(text)
        .map_err(|fault| anyhow!("{}; {}", fault.cause, fault.remedy))?;
    Ok(duration.as_micros().try_into().unwrap_or(u64::MAX))
}
