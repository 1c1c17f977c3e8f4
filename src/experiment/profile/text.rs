//! Turns a saved trace into JSON text that is safe to parse as a stream.
//!
//! Kineto prints its JSON by hand. Some versions leave control characters in names, and write
//! `inf`, `nan` or `N/A` where a number is due. Those are mended here.
//!
//! The parser buffers a whole string, and a byte for each open bracket. So both are limited here,
//! before it sees them. So is gzip's expansion, so that a small file cannot keep us busy for long.

use crate::bounded::{self, MIB};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use std::io::{self, BufRead, BufReader, Cursor, Read, Take};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const BUFFER_BYTES: usize = 64 << 10;
/// Of one string, number or run of blanks.
const LONGEST_TOKEN: usize = 16 << 20;
/// Real traces expand 10 to 20 times. Up to `ALWAYS_EXPANDED`, any ratio is allowed.
const MOST_EXPANSION: u64 = 200;
const ALWAYS_EXPANDED: u64 = 2 * MIB;
/// What has been read ahead counts as compressed bytes, so it is kept small.
const READ_AHEAD: usize = 8 << 10;
const DEEPEST: usize = 100;
const NOT_NUMBERS: [&str; 7] = ["inf", "-inf", "nan", "-nan", "infinity", "-infinity", "n/a"];

pub fn open<'a>(mut input: impl Read + 'a, most_bytes: u64) -> io::Result<impl Read + 'a> {
    let mut magic = Vec::new();
    input
        .by_ref()
        .take(GZIP_MAGIC.len() as u64)
        .read_to_end(&mut magic)?;
    let gzipped = magic == GZIP_MAGIC;
    let whole = Cursor::new(magic).chain(input);
    let plain: Box<dyn Read> = if gzipped {
        Box::new(Expanded {
            decoder: MultiGzDecoder::new(BufReader::with_capacity(
                READ_AHEAD,
                whole.take(most_bytes),
            )),
            most_bytes,
            bytes: 0,
        })
    } else {
        Box::new(whole)
    };
    let utf8 = DecodeReaderBytesBuilder::new()
        .encoding(Some(encoding_rs::UTF_8))
        .bom_override(true)
        .build(plain);
    Ok(Mended {
        input: BufReader::with_capacity(BUFFER_BYTES, utf8),
        scanner: Scanner::default(),
        output: Cursor::default(),
        bytes: 0,
        most_bytes,
    })
}

struct Expanded<R> {
    decoder: MultiGzDecoder<BufReader<Take<R>>>,
    /// The limit that the `Take` began with.
    most_bytes: u64,
    bytes: u64,
}

impl<R: Read> Read for Expanded<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.decoder.read(buffer)?;
        self.bytes += length as u64;
        let compressed = self.most_bytes - self.decoder.get_ref().get_ref().limit();
        if self.bytes > ALWAYS_EXPANDED.max(compressed * MOST_EXPANSION) {
            return Err(io::Error::other(format!(
                "it expands more than the limit of {MOST_EXPANSION} times, so unpack it first"
            )));
        }
        Ok(length)
    }
}

struct Mended<R> {
    input: R,
    scanner: Scanner,
    output: Cursor<Vec<u8>>,
    bytes: u64,
    most_bytes: u64,
}

impl<R: BufRead> Mended<R> {
    /// Leaves `output` empty only at the end of the input.
    fn refill(&mut self) -> io::Result<()> {
        self.output.set_position(0);
        let output = self.output.get_mut();
        output.clear();
        while output.is_empty() {
            let chunk = self.input.fill_buf()?;
            let length = chunk.len();
            if length == 0 {
                self.scanner.end_word(output);
                break;
            }
            self.bytes += length as u64;
            if self.bytes > self.most_bytes {
                return Err(bounded::too_large(self.most_bytes));
            }
            self.scanner.scan(chunk, output)?;
            self.input.consume(length);
        }
        Ok(())
    }
}

impl<R: BufRead> Read for Mended<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.output.fill_buf()?.is_empty() {
            self.refill()?;
        }
        self.output.read(buffer)
    }
}

#[derive(Clone, Copy, Default)]
enum Within {
    #[default]
    Structure,
    String,
    Escape,
}

#[derive(Default)]
struct Scanner {
    within: Within,
    /// An unquoted value, held back until it is complete.
    word: Vec<u8>,
    depth: usize,
    /// Since the last comma or colon.
    token_bytes: usize,
}

impl Scanner {
    fn scan(&mut self, chunk: &[u8], output: &mut Vec<u8>) -> io::Result<()> {
        for &byte in chunk {
            self.token_bytes += 1;
            match self.within {
                Within::Structure => self.structure(byte, output)?,
                Within::String => {
                    match byte {
                        b'"' => self.within = Within::Structure,
                        b'\\' => self.within = Within::Escape,
                        _ => {}
                    }
                    output.push(byte.max(b' '));
                }
                Within::Escape => {
                    self.within = Within::String;
                    output.push(byte);
                }
            }
        }
        if self.token_bytes > LONGEST_TOKEN {
            return Err(io::Error::other(format!(
                "one value is longer than the limit of {} MiB",
                LONGEST_TOKEN >> 20
            )));
        }
        Ok(())
    }

    fn structure(&mut self, byte: u8, output: &mut Vec<u8>) -> io::Result<()> {
        match byte {
            b'"' => self.within = Within::String,
            b'[' | b'{' if self.depth == DEEPEST => {
                return Err(io::Error::other(format!(
                    "it is nested deeper than the limit of {DEEPEST}"
                )));
            }
            b'[' | b'{' => self.depth += 1,
            b']' | b'}' => self.depth = self.depth.saturating_sub(1),
            b',' | b':' => self.token_bytes = 0,
            _ if byte.is_ascii_graphic() => {
                self.word.push(byte);
                return Ok(());
            }
            _ => {}
        }
        self.end_word(output);
        output.push(byte);
        Ok(())
    }

    fn end_word(&mut self, output: &mut Vec<u8>) {
        let Some(last) = self.word.last() else { return };
        let is_word = |word: &&str| self.word.eq_ignore_ascii_case(word.as_bytes());
        if !last.is_ascii_digit() && NOT_NUMBERS.iter().any(is_word) {
            output.extend_from_slice(b"null");
        } else {
            output.extend_from_slice(&self.word);
        }
        self.word.clear();
    }
}
