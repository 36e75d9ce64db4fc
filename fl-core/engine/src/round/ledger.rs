//! The accounts of one round, which become its lines in the logs.

use std::collections::BTreeMap;

use fl_core::{ClientId, Member, Round};
use serde::{Deserialize, Serialize};

use super::accounts::{Accounts, Field, mean};
use super::contribution::Estimate;
use crate::folder::records::{add, add_all};
use crate::transport::Report;
use crate::{RoundRecord, Seconds};

pub(super) struct Ledger {
    pub round: Round,
    pub record: RoundRecord,
    accounts: Accounts,
}

/// What an edge's ledger holds after its group's rounds.
#[derive(Serialize, Deserialize)]
pub(super) struct Extract {
    accounts: Accounts,
    figures: BTreeMap<String, f64>,
    server_seconds: Seconds,
}

impl Ledger {
    pub fn new(round: Round, has_tasks: bool) -> Self {
        let record = RoundRecord {
            round: round.number(),
            task: has_tasks.then(|| round.task()),
            ..Default::default()
        };
        Self {
            round,
            record,
            accounts: Accounts::default(),
        }
    }

    pub fn sent(&mut self, member: &Member, sizes: &[(&str, u64)], in_cohort: bool) {
        self.accounts.of(member).in_cohort |= in_cohort;
        for &(kind, bytes) in sizes {
            *self.accounts.number(member, Field::BytesDown(kind)) += bytes as f64;
        }
    }

    pub fn received(&mut self, member: &Member, sizes: &[(&str, u64)]) {
        for &(kind, bytes) in sizes {
            *self.accounts.number(member, Field::BytesUp(kind)) += bytes as f64;
        }
    }

    pub fn report(&mut self, member: &Member, report: Report) {
        let account = self.accounts.of(member);
        account.loss.0 += report.loss.0;
        account.loss.1 += report.loss.1;
        account.steps += report.steps;
        for (phase, seconds) in &report.seconds {
            *self.accounts.number(member, Field::Seconds(phase)) += seconds;
        }
        // JSON has no way to write the others.
        for (name, value) in report.figures.iter().filter(|it| it.1.is_finite()) {
            *self.accounts.number(member, Field::Figure(name)) = *value;
        }
    }

    pub fn wait(&mut self, member: &Member, name: &str, seconds: f64) {
        *self.accounts.number(member, Field::Seconds(name)) += seconds;
    }

    /// Adds to a client's time on the simulated clock.
    pub fn simulated(&mut self, member: &Member, seconds: f64) {
        *self.accounts.number(member, Field::SimulatedSeconds) += seconds;
    }

    pub fn personal_accuracy(&mut self, member: &Member, accuracy: f64) {
        *self.accounts.number(member, Field::PersonalAccuracy) = accuracy;
    }

    /// A client that trained and then missed the evaluation still counts as having trained.
    pub fn dropped(&mut self, member: &Member, reason: String, in_cohort: bool) {
        let account = self.accounts.of(member);
        account.unscored |= !in_cohort;
        if in_cohort || !account.in_cohort {
            account.in_cohort |= in_cohort;
            account.dropped = Some(reason.into());
        }
    }

    /// Notes that `member` was dropped from training because it diverged.
    pub fn diverge(&mut self, member: &Member) {
        self.accounts.of(member).diverged = true;
    }

    /// The clients that diverged; or `None` if any client's training was used.
    pub fn diverged_unless_any_used(&self) -> Option<Vec<ClientId>> {
        let is_used = (self.accounts.iter()).any(|(_, it)| it.in_cohort && it.dropped.is_none());
        let diverged = self.accounts.iter().filter(|(_, it)| it.diverged);
        (!is_used).then(|| diverged.map(|(id, _)| id).collect())
    }

    /// Adds to a client's score; a group's inner rounds each bring one.
    pub fn contribution(&mut self, member: &Member, estimate: Estimate) {
        *self.accounts.number(member, Field::Contribution) += estimate.value;
        if let Some(error) = estimate.error {
            let total = self.accounts.number(member, Field::ContributionError);
            *total = error.hypot(*total);
        }
    }

    pub fn contributions(&self) -> Vec<(ClientId, f64)> {
        let scores = self.accounts.iter().filter_map(|(id, account)| {
            let mut numbers = self.accounts.numbers(account);
            Some((id, numbers.find(|it| it.0 == Field::Contribution)?.1))
        });
        scores.collect()
    }

    pub fn figure(&mut self, name: &str, value: f64) {
        if value.is_finite() {
            self.record.figures.insert(name.into(), value);
        }
    }

    pub fn server_time(&mut self, phase: &str, seconds: f64) {
        add(&mut self.record.server_seconds, phase, seconds);
    }

    /// Moves the simulated clock on, if there is one.
    pub fn pass(&mut self, seconds: Option<f64>) {
        if let Some(seconds) = seconds {
            *self.record.simulated_seconds.get_or_insert(0.0) += seconds;
        }
    }

    pub fn extract(self) -> Extract {
        Extract {
            accounts: self.accounts,
            figures: self.record.figures,
            server_seconds: self.record.server_seconds,
        }
    }

    /// Takes in what an edge wrote about its `members`.
    pub fn absorb(&mut self, extract: Extract, members: &[Member]) {
        self.accounts.absorb(extract.accounts, members);
        self.record.figures.extend(extract.figures);
        add_all(&mut self.record.server_seconds, &extract.server_seconds);
    }

    /// Adds the clients' totals to the round's record.
    pub fn close(self) -> (RoundRecord, Accounts) {
        let (mut round, accounts) = (self.record, self.accounts);
        let mut loss = (0.0, 0);
        let mut figures: BTreeMap<&str, (f64, u64)> = BTreeMap::new();
        for (id, account) in accounts.iter() {
            loss = (loss.0 + account.loss.0, loss.1 + account.loss.1);
            round.clients += usize::from(account.in_cohort && account.dropped.is_none());
            round.dropped += usize::from(account.in_cohort && account.dropped.is_some());
            (round.unscored_clients).extend(account.unscored.then_some(id.index()));
            for (field, value) in accounts.numbers(account) {
                match field {
                    Field::BytesDown(kind) => {
                        add(&mut round.bytes_down_by_kind, kind, value as u64)
                    }
                    Field::BytesUp(kind) => add(&mut round.bytes_up_by_kind, kind, value as u64),
                    Field::Seconds(phase) => add(&mut round.client_seconds, phase, value),
                    Field::Figure(name) => {
                        let (sum, count) = figures.entry(name).or_default();
                        (*sum, *count) = (*sum + value, *count + 1);
                    }
                    _ => {}
                }
            }
        }
        round.bytes_down = round.bytes_down_by_kind.values().sum();
        round.bytes_up = round.bytes_up_by_kind.values().sum();
        round.train_loss = mean(loss);
        (round.test_samples).take_if(|_| round.unscored_clients.is_empty());
        for (name, (sum, count)) in figures {
            round
                .figures
                .entry(name.into())
                .or_insert(sum / count as f64);
        }
        (round, accounts)
    }
}
