//! What each client did in one round. A cohort can have millions, so a client's numbers are a
//! short list, and become a [`ClientRecord`] only while its line is written.

use std::collections::BTreeMap;

use fl_core::{ClientId, Member};
use serde::{Deserialize, Serialize};

use crate::ClientRecord;

/// An index into [`Accounts::names`].
type Name = u32;

/// One of the numbers in a client's record, with `N` for the name that some go by.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Field<N> {
    BytesDown(N),
    BytesUp(N),
    Seconds(N),
    Figure(N),
    PersonalAccuracy,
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
            Self::Contribution => Field::Contribution,
            Self::ContributionError => Field::ContributionError,
            Self::SimulatedSeconds => Field::SimulatedSeconds,
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Account {
    samples: usize,
    pub steps: u64,
    /// The sum of its training losses, and their number.
    pub loss: (f64, u64),
    pub in_cohort: bool,
    pub dropped: Option<Box<str>>,
    /// It was dropped from training for a loss or a reply that is not finite.
    pub diverged: bool,
    /// It was dropped from the evaluation.
    pub unscored: bool,
    /// Counts of bytes are exact here up to 2⁵³.
    numbers: Vec<(Field<Name>, f64)>,
}

/// The clients' part of a round's ledger.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Accounts {
    names: Vec<String>,
    clients: BTreeMap<ClientId, Account>,
}

pub(super) fn mean((sum, count): (f64, u64)) -> Option<f64> {
    (count > 0).then(|| sum / count as f64)
}

impl Accounts {
    pub(super) fn of(&mut self, member: &Member) -> &mut Account {
        let account = self.clients.entry(member.id()).or_default();
        account.samples = member.samples();
        account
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
        let numbers = &mut self.of(member).numbers;
        let place = numbers.iter().position(|(it, _)| *it == field);
        let place = place.unwrap_or_else(|| {
            numbers.push((field, 0.0));
            numbers.len() - 1
        });
        &mut numbers[place].1
    }

    /// Each client's account, in the order of their ids.
    pub(super) fn iter(&self) -> impl Iterator<Item = (ClientId, &Account)> {
        self.clients.iter().map(|(id, account)| (*id, account))
    }

    pub(super) fn numbers<'a>(
        &'a self,
        account: &'a Account,
    ) -> impl Iterator<Item = (Field<&'a str>, f64)> {
        // An edge's accounts have crossed a network, so their names may be missing.
        let name = move |name: Name| self.names.get(name as usize).map_or("", String::as_str);
        (account.numbers.iter()).map(move |&(field, value)| (field.map(name), value))
    }

    /// Takes over what `other` has on `members`.
    pub(super) fn absorb(&mut self, mut other: Self, members: &[Member]) {
        for member in members {
            let Some(mut account) = other.clients.remove(&member.id()) else {
                continue;
            };
            *self.of(member) = Account {
                dropped: account.dropped.take(),
                numbers: Vec::new(),
                ..account
            };
            for (field, value) in other.numbers(&account) {
                *self.number(member, field) = value;
            }
        }
    }

    /// The lines of `clients.jsonl` for the round of this number.
    pub fn records(&self, round: usize) -> impl Iterator<Item = ClientRecord> {
        self.iter().map(move |(id, account)| {
            let mut record = ClientRecord {
                round,
                client: id.index(),
                samples: account.samples,
                steps: account.steps,
                evaluation_only: !account.in_cohort,
                dropped: account.dropped.as_deref().map(Into::into),
                train_loss: mean(account.loss),
                ..Default::default()
            };
            for (field, value) in self.numbers(account) {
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
                    Field::Contribution => record.contribution = Some(value),
                    Field::ContributionError => record.contribution_error = Some(value),
                    Field::SimulatedSeconds => record.simulated_seconds = Some(value),
                }
            }
            record
        })
    }
}
