//! What a coordinator must know of rows that it never sees.

use std::collections::BTreeMap;

use fl_core::data::{Artifacts, Schema};
use fl_core::{ClientId, Error, Result};
use serde::{Deserialize, Serialize};

use super::Federation;
use super::sites::Site;
use crate::Experiment;
use crate::settings::MAX_CLIENTS;

/// The shape of the data, and how many rows some clients hold.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RowCounts {
    pub(super) common: Common,
    pub(super) holdings: BTreeMap<ClientId, Holding>,
    /// No part of the data's fingerprint, so a file may be renamed.
    #[serde(default, deserialize_with = "fl_core::state::added")]
    pub(super) sites: Option<BTreeMap<ClientId, Site>>,
    /// A hash of the files that frozen or published weights come from.
    #[serde(default, deserialize_with = "fl_core::state::added")]
    pub(super) weights: Option<String>,
}

/// What all nodes must agree on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Common {
    pub schema: Schema,
    /// The number of clients in each task.
    pub clients: Vec<usize>,
    /// See [`Holdings::classes`](crate::Holdings::classes).
    pub classes: Vec<String>,
    pub artifacts: Artifacts,
    pub fingerprint: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Holding {
    /// For each task: its training rows, and the test and validation rows that it can score.
    pub rows: Vec<(usize, [usize; 2])>,
    pub classes: Vec<usize>,
    /// Of its own file, if it has one.
    pub fingerprint: Option<[u8; 32]>,
}

impl RowCounts {
    /// The number of all clients, counted here or not.
    pub fn population(&self) -> usize {
        self.common.clients.iter().copied().max().unwrap_or(0)
    }

    /// The clients that are counted here, in order.
    pub fn clients(&self) -> impl ExactSizeIterator<Item = ClientId> {
        self.holdings.keys().copied()
    }

    /// The row counts of just `clients`, if all of them are counted here.
    pub fn of(&self, clients: impl Iterator<Item = ClientId>) -> Option<Self> {
        let holdings = clients.map(|client| Some((client, self.holdings.get(&client)?.clone())));
        let holdings: BTreeMap<_, _> = holdings.collect::<Option<_>>()?;
        let site = |client: &ClientId| Some((*client, self.sites.as_ref()?.get(client)?.clone()));
        Some(Self {
            sites: Some(holdings.keys().filter_map(site).collect()),
            holdings,
            common: self.common.clone(),
            weights: self.weights.clone(),
        })
    }

    /// Refuses counts that contradict each other, as those from the network may.
    pub fn check(&self) -> Result<()> {
        let (common, population) = (&self.common, self.population());
        let fits = |(client, holding): (&ClientId, &Holding)| {
            let mut rows = holding.rows.iter();
            client.index() < population
                && holding.rows.len() == common.clients.len()
                && holding.classes.len() == common.classes.len()
                && rows.all(|(samples, _)| u32::try_from(*samples).is_ok())
        };
        match (1..=MAX_CLIENTS as usize).contains(&population) && self.holdings.iter().all(fits) {
            true => Ok(()),
            false => Err(Error::input("its count of the data contradicts itself")),
        }
    }

    /// Refuses the counts of a node whose published or frozen weights are not those of `experiment`.
    pub fn check_weights(&self, experiment: &Experiment) -> Result<()> {
        match self.weights == experiment.weights_fingerprint()? {
            true => Ok(()),
            false => Err(Error::input(
                "its pretrained or frozen weights are not the run's",
            )),
        }
    }

    /// Adds the clients of `other`, if it has the same data wherever the two overlap.
    pub fn merge(&mut self, other: Self) -> Result<()> {
        if self.common != other.common {
            let cause = "its data, split or starting weights are not the run's";
            return Err(Error::input(cause));
        }
        for (client, holding) in &other.holdings {
            if self.holdings.get(client).is_some_and(|it| it != holding) {
                let cause = format!("the rows of {client} have changed since the run began");
                return Err(Error::input(cause));
            }
        }
        self.holdings.extend(other.holdings);
        let sites = self.sites.get_or_insert_default();
        for (client, site) in other.sites.into_iter().flatten() {
            if self.holdings.contains_key(&client) {
                sites.entry(client).or_insert(site);
            }
        }
        Ok(())
    }
}

impl Federation {
    /// What a coordinator must know of `clients`, whose rows are here.
    #[doc(hidden)]
    pub fn row_counts(&self, clients: impl IntoIterator<Item = ClientId>) -> Result<RowCounts> {
        let (holdings, population) = (self.holdings(), self.population());
        let holding = |client: ClientId| {
            if client.index() >= population {
                return Err(Error::input(format!(
                    "there is no {client}: the {population} clients are numbered from 0"
                )));
            }
            let rows = self.tasks.iter().map(|task| {
                let samples = task.samples.get(client.index()).copied().unwrap_or(0);
                let scored = super::EvalSet::BOTH.map(|set| task.share_of(set, client));
                (samples, scored.map(|it| it.map_or(0, |rows| rows.len())))
            });
            let classes = holdings.counts.get(client.index()).cloned();
            let holding = Holding {
                rows: rows.collect(),
                classes: classes.unwrap_or_else(|| vec![0; holdings.classes.len()]),
                fingerprint: self.files.get(&client).copied(),
            };
            Ok((client, holding))
        };
        let counted: BTreeMap<_, _> = clients.into_iter().map(holding).collect::<Result<_>>()?;
        let site = |&client: &ClientId| Some((client, self.site(client)?));
        Ok(RowCounts {
            sites: Some(counted.keys().filter_map(site).collect()),
            holdings: counted,
            weights: self.weights.clone(),
            common: Common {
                schema: self.data.train.schema().clone(),
                clients: self.tasks.iter().map(|task| task.clients.len()).collect(),
                classes: holdings.classes.clone(),
                artifacts: self.data.artifacts.clone(),
                fingerprint: self.fingerprint.clone(),
            },
        })
    }
}
