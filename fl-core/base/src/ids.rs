//! Names for clients and rounds.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

/// A client's number, from 0.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct ClientId(usize);

impl ClientId {
    /// The client with this number.
    pub fn new(index: usize) -> Self {
        Self(index)
    }

    /// Its number.
    pub fn index(self) -> usize {
        self.0
    }
}

impl Display for ClientId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "client {}", self.0)
    }
}

/// A round, and its place among the tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Round {
    index: usize,
    per_task: Option<usize>,
}

impl Round {
    /// The round with this index from 0, in a run whose tasks, if any, last `per_task` rounds.
    pub fn new(index: usize, per_task: Option<usize>) -> Self {
        Self { index, per_task }
    }

    /// Its index, counted from 0 across tasks.
    pub fn index(self) -> usize {
        self.index
    }

    /// Its number in the logs, counted from 1 across tasks.
    pub fn number(self) -> usize {
        self.index + 1
    }

    /// Its task, which is also the head that is trained; 0 without tasks.
    pub fn task(self) -> usize {
        let task = self.per_task.and_then(|n| self.index.checked_div(n));
        task.unwrap_or(0)
    }

    /// Its index within its task.
    pub fn index_in_task(self) -> usize {
        self.index - self.task() * self.per_task.unwrap_or(0)
    }

    /// Whether it is a task's last. Never so without tasks, since such a run can be extended.
    pub fn ends_task(self) -> bool {
        self.per_task == Some(self.index_in_task() + 1)
    }
}

impl Display for Round {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "round {}", self.number())
    }
}
