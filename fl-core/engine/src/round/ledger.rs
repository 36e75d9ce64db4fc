//! The accounts of one round, which become its lines in the logs.

use std::collections::BTreeMap;

use fl_core::{ClientId, Member, Round};
use serde::{Deserialize, Serialize};

use super::contribution::Estimate;
use crate::folder::records::{add, add_all};
use crate::transport::Report;
use crate::{Bytes, ClientRecord, RoundRecord, Seconds};

#[derive(Default, Serialize, Deserialize)]
struct Account {
    record: ClientRecord,
    loss: (f64, u64),
    in_cohort: bool,
}

pub(super) struct Ledger {
    pub round: Round,
    pub record: RoundRecord,
    accounts: BTreeMap<ClientId, Account>,
}

/// What an edge's ledger holds after its group's rounds.
#[derive(Serialize, Deserialize)]
pub(super) struct Extract {
    accounts: BTreeMap<ClientId, Account>,
    figures: BTreeMap<String, f64>,
    server_seconds: Seconds,
}

fn count(total: &mut u64, by_kind: &mut Bytes, sizes: &[(&str, u64)]) {
    for &(kind, bytes) in sizes {
        *total += bytes;
        add(by_kind, kind, bytes);
    }
}

fn mean((sum, count): (f64, u64)) -> Option<f64> {
    (count > 0).then(|| sum / count as f64)
}

impl Ledger {
    pub fn new(round: Round, has_tasks: bool) -> Self {
        let record = RoundRecord {
            round: round.number(),
            task: has_tasks.then(|| round.task()),
            ..Default::default()
        };
        let accounts = BTreeMap::new();
        Self {
            round,
            record,
            accounts,
        }
    }

    fn account(&mut self, member: &Member) -> &mut Account {
        let account = self.accounts.entry(member.id()).or_default();
        account.record.samples = member.samples();
        account
    }

    pub fn client(&mut self, member: &Member) -> &mut ClientRecord {
        &mut self.account(member).record
    }

    pub fn sent(&mut self, member: &Member, sizes: &[(&str, u64)], in_cohort: bool) {
        let account = self.account(member);
        account.in_cohort |= in_cohort;
        let record = &mut account.record;
        count(
            &mut record.bytes_down,
            &mut record.bytes_down_by_kind,
            sizes,
        );
    }

    pub fn received(&mut self, member: &Member, sizes: &[(&str, u64)]) {
        let record = self.client(member);
        count(&mut record.bytes_up, &mut record.bytes_up_by_kind, sizes);
    }

    pub fn report(&mut self, member: &Member, report: Report) {
        let Account { record, loss, .. } = self.account(member);
        *loss = (loss.0 + report.loss.0, loss.1 + report.loss.1);
        record.steps += report.steps;
        add_all(&mut record.seconds, &report.seconds);
        // JSON has no way to write the others.
        let figures = report.figures.into_iter();
        (record.figures).extend(figures.filter(|(_, value)| value.is_finite()));
    }

    pub fn wait(&mut self, member: &Member, name: &str, seconds: f64) {
        add(&mut self.client(member).seconds, name, seconds);
    }

    /// A client that trained and then missed the evaluation still counts as having trained.
    pub fn dropped(&mut self, member: &Member, reason: String, in_cohort: bool) {
        let account = self.account(member);
        if in_cohort || !account.in_cohort {
            account.in_cohort |= in_cohort;
            account.record.dropped = Some(reason);
        }
    }

    /// Adds to a client's score; a group's inner rounds each bring one.
    pub fn contribution(&mut self, member: &Member, estimate: Estimate) {
        let record = self.client(member);
        *record.contribution.get_or_insert(0.0) += estimate.value;
        let earlier = record.contribution_error.unwrap_or(0.0);
        record.contribution_error = estimate.error.map(|error| error.hypot(earlier));
    }

    pub fn contributions(&self) -> Vec<(ClientId, f64)> {
        let accounts = self.accounts.iter();
        accounts
            .filter_map(|(id, account)| Some((*id, account.record.contribution?)))
            .collect()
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
    pub fn absorb(&mut self, mut extract: Extract, members: &[Member]) {
        for member in members {
            let account = extract.accounts.remove(&member.id());
            self.accounts.extend(account.map(|it| (member.id(), it)));
        }
        self.record.figures.extend(extract.figures);
        add_all(&mut self.record.server_seconds, &extract.server_seconds);
    }

    pub fn close(self) -> (RoundRecord, Vec<ClientRecord>) {
        let mut round = self.record;
        let mut loss = (0.0, 0);
        let mut figures: BTreeMap<String, (f64, u64)> = BTreeMap::new();
        let mut clients = Vec::with_capacity(self.accounts.len());
        for (id, account) in self.accounts {
            let client = ClientRecord {
                round: round.round,
                client: id.index(),
                evaluation_only: !account.in_cohort,
                train_loss: mean(account.loss),
                ..account.record
            };
            loss = (loss.0 + account.loss.0, loss.1 + account.loss.1);
            round.clients += usize::from(account.in_cohort && client.dropped.is_none());
            round.dropped += usize::from(account.in_cohort && client.dropped.is_some());
            round.bytes_down += client.bytes_down;
            round.bytes_up += client.bytes_up;
            add_all(&mut round.bytes_down_by_kind, &client.bytes_down_by_kind);
            add_all(&mut round.bytes_up_by_kind, &client.bytes_up_by_kind);
            add_all(&mut round.client_seconds, &client.seconds);
            for (name, value) in &client.figures {
                let (sum, count) = figures.entry(name.clone()).or_default();
                (*sum, *count) = (*sum + value, *count + 1);
            }
            clients.push(client);
        }
        round.train_loss = mean(loss);
        for (name, (sum, count)) in figures {
            round.figures.entry(name).or_insert(sum / count as f64);
        }
        (round, clients)
    }
}
