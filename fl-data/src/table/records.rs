//! A file's records, with their line numbers.

use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

use ::csv::ByteRecord;
use fl_core::{Error, Result};

use super::Table;
use crate::lines::Lines;

/// The lines that delimiter and header are inferred from.
pub const SAMPLE_LINES: usize = 100;

/// A record that no file holds, as text has no zero bytes. It follows the file's last, and is
/// swallowed if a quote was left open, which the `csv` crate does not report.
const END: &[u8] = b"\n\0\n";

/// A file whose first lines have been read.
pub struct Sampled {
    sample: Vec<u8>,
    rest: BufReader<Lines>,
    skipped: usize,
}

impl Sampled {
    /// Opens `path` in the encoding of `table`, and passes over the lines that it skips.
    pub fn open(path: &Path, table: &Table) -> Result<Self> {
        let (mut rest, skip) = (
            Lines::open(path, table.encoding.as_ref())?,
            table.skip.unwrap_or(0),
        );
        let mut sample = Vec::new();
        for line in 0..skip.saturating_add(SAMPLE_LINES) {
            let read = match line < skip {
                true => rest.skip_until(b'\n'),
                false => rest.read_until(b'\n', &mut sample),
            };
            if read.map_err(|cause| Error::reading(path, cause))? == 0 {
                break;
            }
        }
        Ok(Self {
            sample,
            rest,
            skipped: skip,
        })
    }

    /// The first lines.
    pub fn sample(&self) -> &[u8] {
        &self.sample
    }

    /// The lines before those.
    pub fn skipped(&self) -> usize {
        self.skipped
    }

    /// All the text, from the first line of the sample.
    pub fn text(self) -> impl BufRead {
        Cursor::new(self.sample).chain(self.rest)
    }

    /// The first records, if this is the delimiter.
    pub fn preview(&self, delimiter: u8) -> Vec<Vec<String>> {
        let mut records = Records::new(&self.sample[..], delimiter, 0);
        let mut rows = Vec::new();
        while let Ok(Next::Record) = records.next() {
            let cell = |cell| crate::decode::text(cell).trim().to_owned();
            rows.push(records.cells().map(cell).collect());
        }
        rows
    }

    /// All the records, from the first.
    pub fn records(self, delimiter: u8) -> Records<impl Read> {
        let skipped = self.skipped;
        Records::new(self.text(), delimiter, skipped)
    }
}

pub enum Next {
    Record,
    End,
    /// The record has a quote that is never closed.
    Unclosed,
}

/// The records that are not blank.
pub struct Records<R> {
    reader: csv::Reader<io::Chain<R, &'static [u8]>>,
    record: ByteRecord,
    spaced: bool,
    /// The records of several empty fields that came just before this one.
    pub empty_before: usize,
    skipped: usize,
}

impl<R: Read> Records<R> {
    fn new(text: R, delimiter: u8, skipped: usize) -> Self {
        let reader = csv::ReaderBuilder::new()
            .delimiter(delimiter)
            .has_headers(false)
            .flexible(true)
            .buffer_capacity(1 << 16)
            .from_reader(text.chain(END));
        Self {
            reader,
            record: ByteRecord::new(),
            empty_before: 0,
            spaced: delimiter == b' ',
            skipped,
        }
    }

    pub fn next(&mut self) -> csv::Result<Next> {
        self.empty_before = 0;
        while self.reader.read_byte_record(&mut self.record)? {
            match self.record.as_slice() {
                b"\0" => break,
                bytes if bytes.ends_with(END) => return Ok(Next::Unclosed),
                bytes if bytes.trim_ascii().is_empty() => {
                    self.empty_before += usize::from(self.record.len() > 1 && !self.spaced);
                    continue;
                }
                _ if self.spaced => {
                    // A run of spaces is one delimiter.
                    self.record = self.record.iter().filter(|it| !it.is_empty()).collect();
                }
                _ => {}
            }
            return Ok(Next::Record);
        }
        Ok(Next::End)
    }

    pub fn len(&self) -> usize {
        self.record.len()
    }

    /// The record's cells, without the spaces around them.
    pub fn cells(&self) -> impl Iterator<Item = &[u8]> {
        self.record.iter().map(<[u8]>::trim_ascii)
    }

    /// The line, from 1, on which the record starts.
    pub fn line(&self) -> usize {
        let bytes = self.record.as_slice();
        let within = bytes.iter().filter(|&&byte| byte == b'\n').count();
        let own_end = usize::from(!bytes.ends_with(END));
        self.skipped + self.reader.position().line() as usize - within - own_end
    }
}
