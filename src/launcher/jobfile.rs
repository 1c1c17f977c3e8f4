//! A job file, with everything that it names read from disk.

use super::data::Kind;
use super::spec::{self, Batching, Kernel, Language, Spec};
use crate::policy::{Source, units};
use anyhow::{Context, Result, anyhow, bail, ensure};
use indexmap::IndexMap;
use serde::Deserialize;
use std::io::Read;
use std::path::{Path, PathBuf};

const MAX_RUNS: u64 = 10_000_000;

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
    kind: Kind,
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
    /// Other jobs are still to be given their numbers.
    pub spec: Spec,
    pub class: Option<String>,
    pub instance: usize,
    pub runs: u64,
    pub after: Vec<String>,
    pub code: Vec<u8>,
    /// As in `spec`.
    pub buffers: Vec<Contents>,
}

/// A per-request buffer has a row for each run here.
pub struct Contents {
    pub kind: Kind,
    pub input: Vec<u8>,
    /// The job whose buffer it is.
    pub from: Option<String>,
    pub output: Option<PathBuf>,
    pub expected: Option<Vec<u8>>,
    pub tolerance: f64,
}

pub fn default_name(path: &Path) -> String {
    path.file_stem()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

impl JobFile {
    /// Paths in it are relative to its folder.
    pub fn read(path: &Path) -> Result<Self> {
        let source = Source::read(path)
            .map_err(|invalid| anyhow!("{}: {}", path.display(), invalid.0[0].fault.cause))?;
        let text = source.text.trim_start_matches('\u{feff}');
        let written: Written = toml::from_str(text).map_err(|error| {
            let line = text[..error.span().map_or(0, |span| span.start)]
                .split('\n')
                .count();
            anyhow!("{}:{line}: {}", source.name, error.message().trim())
        })?;
        Self::new(written, path).context(source.name)
    }

    /// The names of the jobs that it waits for.
    pub fn needs(&self) -> impl Iterator<Item = &String> {
        self.buffers
            .iter()
            .flat_map(|buffer| &buffer.from)
            .chain(&self.after)
    }

    fn new(written: Written, path: &Path) -> Result<Self> {
        ensure!(
            written.version == 1,
            "this gpuwfq reads job files of version 1, not {}",
            written.version
        );
        let folder = path.parent().unwrap_or(path);
        let runs = written.runs.unwrap_or(1);
        ensure!((1..=MAX_RUNS).contains(&runs), "`runs` is 1 to {MAX_RUNS}");
        let language = match written
            .code
            .extension()
            .unwrap_or_default()
            .to_ascii_lowercase()
            .to_str()
        {
            Some("ptx") => Language::Ptx,
            Some("cubin" | "fatbin") => Language::Cubin,
            Some("cu") => Language::Cuda,
            _ => bail!("`code` must end in .ptx, .cubin, .fatbin or .cu"),
        };
        let code_path = folder.join(&written.code);
        let mut code = Vec::new();
        let read = std::fs::File::open(&code_path)
            .and_then(|file| file.take(spec::MAX_CODE + 1).read_to_end(&mut code));
        read.with_context(|| format!("read {}", code_path.display()))?;

        let micros = |text: String| {
            units::duration_or_zero(&text).map(|it| it.as_micros().try_into().unwrap_or(u64::MAX))
        };
        let micros = |text: Option<String>| {
            text.map(micros)
                .transpose()
                .map_err(|it| anyhow!("{}; {}", it.cause, it.remedy))
        };
        let batch = written.batch.map(|it| {
            anyhow::Ok(Batching {
                max: it.max,
                delay_us: micros(it.delay)?.unwrap_or(0),
            })
        });
        let buffer = |(name, buffer): (&String, &WrittenBuffer)| spec::Buffer {
            name: name.clone(),
            bytes: buffer.count.saturating_mul(buffer.kind.size()),
            input: buffer.input.is_some() || buffer.random.is_some(),
            per_request: buffer.per_request,
            from: buffer.from.as_ref().map(|from| {
                (
                    0,
                    from.rsplit_once('.')
                        .map_or(name.as_str(), |(_, it)| it)
                        .into(),
                )
            }),
        };
        let spec = Spec {
            name: written.name.unwrap_or_else(|| default_name(path)),
            language,
            code_bytes: code.len() as u64,
            buffers: written.buffer.iter().map(buffer).collect(),
            kernels: written.kernel,
            after: Vec::new(),
            batch: batch.transpose()?,
            micro_step_us: micros(written.micro_step)?,
        };
        spec.check()?;
        let buffers = written
            .buffer
            .into_values()
            .zip(&spec.buffers)
            .map(|(written, buffer)| {
                let bytes = buffer
                    .bytes
                    .saturating_mul(if buffer.per_request { runs } else { 1 })
                    .min(1 << 56);
                contents(written, folder, bytes)
                    .with_context(|| format!("buffer {:?}", buffer.name))
            });
        let buffers = buffers.collect::<Result<_>>()?;
        Ok(Self {
            spec,
            class: written.class,
            instance: written.instance,
            runs,
            after: written.after,
            code,
            buffers,
        })
    }
}

fn contents(buffer: WrittenBuffer, folder: &Path, bytes: u64) -> Result<Contents> {
    let kind = buffer.kind;
    let input = match (buffer.input, buffer.random) {
        (Some(_), Some(_)) => bail!("it has both `input` and `random`"),
        (Some(path), None) => kind.read(&folder.join(path), bytes)?,
        (None, Some(seed)) => kind.random(seed, bytes)?,
        (None, None) => Vec::new(),
    };
    Ok(Contents {
        kind,
        input,
        from: buffer.from.map(|from| {
            from.rsplit_once('.')
                .map_or(from.as_str(), |(job, _)| job)
                .into()
        }),
        output: buffer.output.map(|path| folder.join(path)),
        expected: buffer
            .expect
            .map(|path| kind.read(&folder.join(path), bytes))
            .transpose()?,
        tolerance: buffer
            .tolerance
            .unwrap_or(if matches!(kind, Kind::F32 | Kind::F64) {
                1e-4
            } else {
                0.0
            }),
    })
}
