//! Turns a saved trace into JSON text that is safe to parse as a stream.
//!
//! Kineto prints its JSON by hand. Some versions leave control characters in names, and write
//! `inf`, `nan` or `N/A` where a number is due. Those are mended here.
//!
//! The parser buffers a whole string, and a byte for each open bracket. So both are limited here,
//! before it sees them.

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use std::io::{self, BufRead, BufReader, Cursor, Read};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const BUFFER_BYTES: usize = 64 << 10;
/// Of one string, number or run of blanks.
const LONGEST_TOKEN: usize = 16 << 20;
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
        Box::new(MultiGzDecoder::new(whole))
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
                let cause = format!("it holds more than {} MiB of text", self.most_bytes >> 20);
                return Err(io::Error::new(io::ErrorKind::FileTooLarge, cause));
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
                "one value is longer than {} MiB",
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
                    "it is nested more than {DEEPEST} deep"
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
