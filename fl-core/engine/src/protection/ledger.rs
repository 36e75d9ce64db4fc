//! The privacy that has been spent.

use std::collections::BTreeMap;

use fl_core::local::Releases;
use fl_core::privacy::Unit;
use fl_core::{ClientId, Member, Round};
use serde::{Deserialize, Serialize};

use super::Protection;
use crate::Host;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Ledger {
    epsilon: f64,
    /// Under DP-SGD.
    by_client: BTreeMap<ClientId, Releases>,
}

impl Ledger {
    /// The ε so far, if there is noise.
    pub fn epsilon(&self) -> Option<f64> {
        Some(self.epsilon).filter(|it| it.is_finite())
    }

    /// Enters `round`, in which some of `cohort` have `reported` their steps. Each of the others may have
    /// taken its steps all the same.
    pub fn charge(
        &mut self,
        (host, protection): (&Host, &Protection),
        round: Round,
        cohort: &[Member],
        reported: &BTreeMap<ClientId, Releases>,
    ) {
        let Some((privacy, _)) = &host.experiment.privacy else {
            return;
        };
        let central = host
            .experiment
            .client_rate()
            .map(|rate| Releases::new(rate, round.number() as u64));
        let mut changed = Vec::from_iter(central);
        for member in cohort.iter().filter(|_| privacy.unit() == Unit::Row) {
            let own = reported.get(&member.id()).copied();
            let total = self.by_client.entry(member.id()).or_default();
            *total = total.and(own.unwrap_or_else(|| protection.planned(round, member)));
            changed.push(*total);
        }
        self.epsilon = match protection.noise_multiplier {
            0.0 => f64::INFINITY,
            z => self.epsilon.max(privacy.epsilon(z, &changed)),
        };
    }
}
