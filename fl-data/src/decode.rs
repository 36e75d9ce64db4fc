//! Text as people save it: gzipped or not, in several encodings, with any line ends.

use std::borrow::Cow;
use std::io::{self, BufRead, Read};
use std::path::Path;

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use fl_core::{Error, Result};

use crate::{files, limits};

/// The note for a file that [`text`] found not to be UTF-8.
pub const LEGACY: &str = "Text that is not UTF-8 was read as Windows-1252.";

/// A text file with no byte-order mark and `\n` for each line end. UTF-16 comes out as UTF-8; other
/// bytes come out as they are, for [`text`] to decode.
pub struct Lines {
    file: Box<dyn BufRead>,
    utf16: Option<Decoder>,
    ready: Vec<u8>,
    taken: usize,
    after_cr: bool,
    line_length: usize,
    ended: bool,
}

impl Lines {
    pub fn open(path: &Path) -> Result<Self> {
        let mut file = files::open(path)?;
        let start = file.fill_buf();
        let start = start.map_err(|cause| Error::reading(path, files::damaged(cause)))?;
        let (encoding, mark) = Encoding::for_bom(start).unwrap_or(match start {
            [1..=255, 0, 1..=255, 0, ..] => (UTF_16LE, 0),
            [0, 1..=255, 0, 1..=255, ..] => (UTF_16BE, 0),
            _ => (UTF_8, 0),
        });
        if start.starts_with(b"PK\x03\x04") || start.starts_with(b"\xd0\xcf\x11\xe0") {
            let cause = "it is a workbook or a zip archive, not text; export or unpack it";
            return Err(Error::reading(path, cause));
        }
        file.consume(mark);
        Ok(Self {
            file,
            utf16: (encoding != UTF_8).then(|| encoding.new_decoder_without_bom_handling()),
            ready: Vec::new(),
            taken: 0,
            after_cr: false,
            line_length: 0,
            ended: false,
        })
    }

    pub fn is_utf16(&self) -> bool {
        self.utf16.is_some()
    }

    fn refill(&mut self) -> io::Result<()> {
        let bytes = self.file.fill_buf();
        let bytes = bytes.map_err(|cause| io::Error::other(files::damaged(cause)))?;
        let count = bytes.len();
        (self.taken, self.ended) = (0, count == 0);
        self.ready.clear();
        match &mut self.utf16 {
            None => self.ready.extend(bytes),
            Some(decoder) => {
                self.ready.resize(2 * count + 16, 0);
                let (result, _, written) =
                    decoder.decode_to_utf8_without_replacement(bytes, &mut self.ready, self.ended);
                if result != DecoderResult::InputEmpty {
                    return Err(io::Error::other("its UTF-16 is damaged or cut off"));
                }
                self.ready.truncate(written);
            }
        }
        self.file.consume(count);
        if self.ready.contains(&0) {
            return Err(io::Error::other("it is not text: it holds a zero byte"));
        }
        if self.after_cr || self.ready.contains(&b'\r') {
            self.ready.retain_mut(|byte| {
                let keep = !(self.after_cr && *byte == b'\n');
                self.after_cr = *byte == b'\r';
                *byte = if self.after_cr { b'\n' } else { *byte };
                keep
            });
        }
        Ok(())
    }

    /// Refuses an endless line before a reader of lines has to hold it.
    fn check_length(&mut self) -> io::Result<()> {
        let tail = self.ready.iter().rev().position(|&byte| byte == b'\n');
        self.line_length = tail.unwrap_or(self.line_length + self.ready.len());
        if self.line_length > limits::LINE {
            let cause = format!("a line passes the limit of {} bytes", limits::LINE);
            return Err(io::Error::other(cause));
        }
        Ok(())
    }
}

impl Read for Lines {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.taken == self.ready.len() && !self.ended {
            self.refill()?;
            self.check_length()?;
        }
        let count = (&self.ready[self.taken..]).read(out)?;
        self.taken += count;
        Ok(count)
    }
}

/// Bytes as UTF-8 or, failing that, as Windows-1252. Only the second is owned.
pub fn text(bytes: &[u8]) -> Cow<'_, str> {
    match str::from_utf8(bytes) {
        Ok(text) => text.into(),
        Err(_) => WINDOWS_1252.decode_without_bom_handling(bytes).0,
    }
}
