//! Text files with any line ends, and with lines of a bounded length.

use std::io::{self, BufReader, Read};
use std::path::Path;

use fl_core::{Error, Result};

use crate::decode::{self, Encoding};
use crate::{files, limits};

/// Files that people take for text, by their first bytes, and what to do about each.
const NOT_TEXT: [(&[u8], &str); 9] = [
    (
        b"PK\x03\x04",
        "a zip archive or a workbook; unpack or export it",
    ),
    (b"\xd0\xcf\x11\xe0", "an Office file; export it"),
    (b"BZh91AY&SY", "packed with bzip2; unpack it"),
    (b"\xfd7zXZ\0", "packed with xz; unpack it"),
    (b"\x28\xb5\x2f\xfd", "packed with zstd; unpack it"),
    (b"\x89HDF", "HDF5; save its arrays with numpy.savez"),
    (b"\x93NUMPY", "a NumPy array; save it with numpy.savez"),
    (b"ARROW1\0", "Arrow (Feather); save it as Parquet"),
    (b"SQLite format 3\0", "an SQLite database; export a table"),
];

/// A [decoded](decode::open) file, with `\n` for each line end.
pub struct Lines {
    text: Box<dyn Read>,
    after_cr: bool,
    line_length: usize,
}

impl Lines {
    pub fn open(path: &Path, encoding: Option<&Encoding>) -> Result<BufReader<Self>> {
        let start = files::start(path)?;
        if let Some((_, kind)) = NOT_TEXT.iter().find(|(it, _)| start.starts_with(it)) {
            return Err(Error::reading(path, format!("it is not text, but {kind}")));
        }
        let lines = Self {
            text: Box::new(decode::open(path, encoding)?),
            after_cr: false,
            line_length: 0,
        };
        Ok(BufReader::with_capacity(1 << 16, lines))
    }

    /// Rewrites the line ends in place, and gives the new length.
    fn unify(&mut self, bytes: &mut [u8]) -> usize {
        if !self.after_cr && !bytes.contains(&b'\r') {
            return bytes.len();
        }
        let mut kept = 0;
        for at in 0..bytes.len() {
            let (byte, follows_cr) = (bytes[at], self.after_cr);
            self.after_cr = byte == b'\r';
            bytes[kept] = if self.after_cr { b'\n' } else { byte };
            kept += usize::from(!(follows_cr && byte == b'\n'));
        }
        kept
    }
}

impl Read for Lines {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let bytes = loop {
            let count = self.text.read(out)?;
            let kept = self.unify(&mut out[..count]);
            if kept > 0 || count == 0 {
                break &out[..kept];
            }
        };
        if bytes.contains(&0) {
            return Err(io::Error::other("it is not text: it holds a zero byte"));
        }
        // An endless line is refused before a reader of lines has to hold it.
        let tail = bytes.iter().rev().position(|&byte| byte == b'\n');
        self.line_length = tail.unwrap_or(self.line_length + bytes.len());
        if self.line_length > limits::LINE {
            let cause = format!("a line passes the limit of {} bytes", limits::LINE);
            return Err(io::Error::other(cause));
        }
        Ok(bytes.len())
    }
}
