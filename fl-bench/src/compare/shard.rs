//! One part of a comparison's work.

use std::str::FromStr;

use fl_core::{Error, Result};

/// Part I of N, written `I/N`. Part N is part 0, so that a job array may count from 0 or from 1.
#[derive(Clone, Copy, Debug)]
pub struct Shard {
    index: usize,
    count: usize,
}

impl Shard {
    pub(super) fn takes(self, unit: usize) -> bool {
        unit % self.count == self.index % self.count
    }
}

impl FromStr for Shard {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let numbers = text.split_once('/').map(|(i, n)| (i.parse(), n.parse()));
        match numbers {
            Some((Ok(index), Ok(count @ 1..))) if index <= count => Ok(Self { index, count }),
            _ => Err(Error::input("expected I/N with I from 0 to N, as in 2/8")),
        }
    }
}
