//! The sizes past which input is refused. `docs/data.md` lists them.

use fl_core::{Error, Result};

/// Numbers in one data set.
pub const VALUES: usize = u32::MAX as usize;
/// Numbers in one row.
pub const ROW: usize = 1 << 24;
/// The greatest index in a LIBSVM file, whose rows are held with all their zeros.
pub const INDEX: usize = 100_000;
/// Classes in one data set.
pub const CLASSES: usize = 100_000;
/// Values of one categorical column.
pub const CATEGORIES: usize = 10_000;
/// Clients in one partition.
pub const CLIENTS: u32 = 1_000_000;
/// Bytes of text in one corpus.
pub const TEXT: usize = 1 << 30;
/// Bytes in the file of a workbook.
pub const WORKBOOK: usize = 1 << 30;
/// Bytes in one line of a text file.
pub const LINE: usize = 64 << 20;

/// The numbers in `rows` rows of `shape`, if that is within the limits.
pub fn values(rows: usize, shape: &[usize]) -> Result<usize> {
    let row = shape.iter().fold(1usize, |n, &side| n.saturating_mul(side));
    if row == 0 || row > ROW {
        let cause = format!("a row of shape {shape:?} must hold from 1 to {ROW} numbers");
        return Err(Error::input(cause));
    }
    let total = rows.saturating_mul(row);
    if total > VALUES {
        let cause = format!("{rows} rows of shape {shape:?} pass the limit of {VALUES} numbers");
        return Err(Error::input(cause));
    }
    Ok(total)
}
