//! A set of clients, as in `0-3,7`.

use std::fmt::{self, Display};
use std::str::FromStr;

use fl_core::{ClientId, Error, Result};
use serde::{Deserialize, Serialize};

/// No experiment has more clients.
const LIMIT: usize = 10_000_000;

/// Some clients, written as in `0-3,7`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Clients(
    /// The first and last of each run, ascending and apart.
    Vec<(usize, usize)>,
);

impl Clients {
    fn of_runs(mut runs: Vec<(usize, usize)>) -> Self {
        runs.sort_unstable();
        runs.dedup_by(|next, kept| {
            let joins = next.0 <= kept.1 + 1;
            if joins {
                kept.1 = kept.1.max(next.1);
            }
            joins
        });
        Self(runs)
    }

    pub(crate) fn first(count: usize) -> Self {
        Self(
            count
                .checked_sub(1)
                .map(|last| (0, last))
                .into_iter()
                .collect(),
        )
    }

    /// Each of them, in order.
    pub fn iter(&self) -> impl Iterator<Item = ClientId> {
        let ids = self.0.iter().flat_map(|&(first, last)| first..=last);
        ids.map(ClientId::new)
    }

    /// How many there are.
    pub fn len(&self) -> usize {
        self.0.iter().map(|(first, last)| last - first + 1).sum()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn contains(&self, client: ClientId) -> bool {
        let run = self.0.partition_point(|run| run.1 < client.index());
        self.0.get(run).is_some_and(|run| run.0 <= client.index())
    }

    pub(crate) fn union<'a>(sets: impl IntoIterator<Item = &'a Self>) -> Self {
        Self::of_runs(sets.into_iter().flat_map(|set| set.0.clone()).collect())
    }

    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        Self::union([self, other]).len() < self.len() + other.len()
    }

    pub(crate) fn without(&self, other: &Self) -> Self {
        let mut left = Vec::new();
        for &(mut first, last) in &self.0 {
            let start = other.0.partition_point(|run| run.1 < first);
            for gap in other.0[start..].iter().take_while(|run| run.0 <= last) {
                left.extend((first < gap.0).then(|| (first, gap.0 - 1)));
                first = gap.1 + 1;
            }
            left.extend((first <= last).then_some((first, last)));
        }
        Self(left)
    }
}

impl FromIterator<ClientId> for Clients {
    fn from_iter<I: IntoIterator<Item = ClientId>>(ids: I) -> Self {
        Self::of_runs(ids.into_iter().map(|id| (id.index(), id.index())).collect())
    }
}

impl FromStr for Clients {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let run = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let (first, last) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
            (first <= last && last < LIMIT).then_some((first, last))
        };
        let runs: Option<Vec<_>> = text.split_terminator(',').map(run).collect();
        let cause = format!("expected numbers of clients below {LIMIT}, as in 0-3,7");
        runs.map(Self::of_runs).ok_or_else(|| Error::input(cause))
    }
}

impl Display for Clients {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let runs = self.0.iter().map(|(first, last)| match first == last {
            true => first.to_string(),
            false => format!("{first}-{last}"),
        });
        f.write_str(&runs.collect::<Vec<_>>().join(","))
    }
}

impl TryFrom<String> for Clients {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Clients> for String {
    fn from(clients: Clients) -> Self {
        clients.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_behave_as_the_sets_that_they_stand_for() -> Result<()> {
        let set = |bits: usize| -> Clients {
            let ids = (0..6).filter(|id| bits >> id & 1 == 1);
            ids.map(ClientId::new).collect()
        };
        for (a, b) in (0..64).flat_map(|a| (0..64).map(move |b| (a, b))) {
            assert_eq!(set(a).without(&set(b)), set(a & !b));
            assert_eq!(Clients::union([&set(a), &set(b)]), set(a | b));
            assert_eq!(set(a).overlaps(&set(b)), a & b != 0);
            assert_eq!(set(a).contains(ClientId::new(b % 6)), a >> (b % 6) & 1 == 1);
            assert_eq!(set(a).to_string().parse::<Clients>()?, set(a));
        }
        assert_eq!("7, 0-2,1-3".parse::<Clients>()?.to_string(), "0-3,7");
        for wrong in ["3-1", "a", "-1", "1,,2", "0-10000000"] {
            assert!(wrong.parse::<Clients>().is_err(), "{wrong}");
        }
        Ok(())
    }
}
