//! What each client did in one round. A cohort can have millions, so a client's numbers are a
//! short chain in one shared list, and become a [`ClientRecord`] only while its line is written.
//!
//! Even one small block for each client would cost a kilobyte: it would pin the gap around it,
//! among the aligned blocks that training takes and frees.

use std::collections::HashMap;

use fl_core::{ClientId, Member};
use serde::{Deserialize, Serialize};

use crate::ClientRecord;

/// An index into [`ClientStats::names`].
type Name = u32;

/// One of the numbers in a client's record, with `N` for the name that some go by.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Field<N> {
    BytesDown(N),
    BytesUp(N),
    Seconds(N),
    Figure(N),
    PersonalAccuracy,
    PersonalLoss,
    Contribution,
    ContributionError,
    SimulatedSeconds,
}

impl<N> Field<N> {
    fn map<M>(self, rename: impl FnOnce(N) -> M) -> Field<M> {
        match self {
            Self::BytesDown(name) => Field::BytesDown(rename(name)),
            Self::BytesUp(name) => Field::BytesUp(rename(name)),
            Self::Seconds(name) => Field::Seconds(rename(name)),
            Self::Figure(name) => Field::Figure(rename(name)),
            Self::PersonalAccuracy => Field::PersonalAccuracy,
            Self::PersonalLoss => Field::PersonalLoss,
            Self::Contribution => Field::Contribution,
            Self::ContributionError => Field::ContributionError,
            Self::SimulatedSeconds => Field::SimulatedSeconds,
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct ClientEntry {
    samples: usize,
    pub steps: u64,
    /// The sum of its training losses, and their number.
    pub loss: (f64, u64),
    pub in_cohort: bool,
    pub dropped: Option<Box<str>>,
    /// It was dropped from training for a loss or a reply that is not finite.
    pub diverged: bool,
    /// In an asynchronous round, one of its replies was taken.
    pub has_replied: bool,
    /// It was dropped from the evaluation.
    pub unscored: bool,
    /// The place of the last of its numbers.
    last: Option<u32>,
}

#[derive(Serialize, Deserialize)]
struct Number {
    field: Field<Name>,
    /// Counts of bytes are exact here up to 2⁵³.
    value: f64,
    /// The place of the same client's number before this one.
    previous: Option<u32>,
}

/// The numbers that end at `last`, with their places. An edge's have crossed a network, so a link
/// that does not lead back ends them.
fn chain(numbers: &[Number], last: Option<u32>) -> impl Iterator<Item = (u32, &Number)> {
    let at = move |place: Option<u32>| Some((place?, numbers.get(place? as usize)?));
    std::iter::successors(at(last), move |&(place, number)| {
        at(number.previous.filter(|&it| it < place))
    })
}

/// The clients' part of a round's recorder.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct ClientStats {
    names: Vec<String>,
    clients: HashMap<ClientId, ClientEntry>,
    numbers: Vec<Number>,
}

pub(super) fn mean((sum, count): (f64, u64)) -> Option<f64> {
    (count > 0).then(|| sum / count as f64)
}

impl ClientStats {
    pub(super) fn of(&mut self, member: &Member) -> &mut ClientEntry {
        let entry = self.clients.entry(member.id()).or_default();
        entry.samples = member.samples();
        entry
    }

    pub(super) fn entries_mut(&mut self) -> impl Iterator<Item = &mut ClientEntry> {
        self.clients.values_mut()
    }

    /// One of a client's numbers, which starts at zero.
    pub(super) fn number(&mut self, member: &Member, field: Field<&str>) -> &mut f64 {
        let field = field.map(|name| {
            let known = self.names.iter().position(|it| it == name);
            known.unwrap_or_else(|| {
                self.names.push(name.into());
                self.names.len() - 1
            }) as Name
        });
        let previous = self.of(member).last;
        let known = chain(&self.numbers, previous).find(|(_, it)| it.field == field);
        let place = known.map_or(self.numbers.len(), |(place, _)| place as usize);
        if place == self.numbers.len() {
            self.numbers.push(Number {
                field,
                value: 0.0,
                previous,
            });
            self.of(member).last = u32::try_from(place).ok();
        }
        &mut self.numbers[place].value
    }

    /// Each client's entry, in the order of their ids.
    pub(super) fn iter(&self) -> impl Iterator<Item = (ClientId, &ClientEntry)> {
        let mut all = Vec::from_iter(self.clients.iter().map(|(id, entry)| (*id, entry)));
        all.sort_unstable_by_key(|(id, _)| *id);
        all.into_iter()
    }

    pub(super) fn numbers<'a>(
        &'a self,
        entry: &'a ClientEntry,
    ) -> impl Iterator<Item = (Field<&'a str>, f64)> {
        // An edge's statistics have crossed a network, so their names may be missing.
        let name = move |name: Name| self.names.get(name as usize).map_or("", String::as_str);
        chain(&self.numbers, entry.last).map(move |(_, it)| (it.field.map(name), it.value))
    }

    /// Takes over what `other` has on `members`.
    pub(super) fn absorb(&mut self, mut other: Self, members: &[Member]) {
        for member in members {
            let Some(mut entry) = other.clients.remove(&member.id()) else {
                continue;
            };
            *self.of(member) = ClientEntry {
                dropped: entry.dropped.take(),
                last: None,
                ..entry
            };
            for (field, value) in other.numbers(&entry) {
                *self.number(member, field) = value;
            }
        }
    }

    /// The lines of `clients.jsonl` for the round of this number.
    pub fn records(&self, round: usize, names: &[String]) -> impl Iterator<Item = ClientRecord> {
        self.iter().map(move |(id, entry)| {
            let mut record = ClientRecord {
                round,
                client: id.index(),
                name: names.get(id.index()).cloned(),
                samples: entry.samples,
                steps: entry.steps,
                evaluation_only: !entry.in_cohort,
                dropped: entry.dropped.as_deref().map(Into::into),
                train_loss: mean(entry.loss),
                ..Default::default()
            };
            for (field, value) in self.numbers(entry) {
                match field {
                    Field::BytesDown(kind) => {
                        record.bytes_down += value as u64;
                        record.bytes_down_by_kind.insert(kind.into(), value as u64);
                    }
                    Field::BytesUp(kind) => {
                        record.bytes_up += value as u64;
                        record.bytes_up_by_kind.insert(kind.into(), value as u64);
                    }
                    Field::Seconds(phase) => drop(record.seconds.insert(phase.into(), value)),
                    Field::Figure(name) => drop(record.figures.insert(name.into(), value)),
                    Field::PersonalAccuracy => record.personal_accuracy = Some(value),
                    Field::PersonalLoss => record.personal_loss = Some(value),
                    Field::Contribution => record.contribution = Some(value),
                    Field::ContributionError => record.contribution_error = Some(value),
                    Field::SimulatedSeconds => record.simulated_seconds = Some(value),
                }
            }
            record
        })
    }
}
