//! The coordinate-wise median and trimmed mean (Yin et al., 2018), which a minority of clients
//! cannot move beyond the range of the others.

use fl_core::burn::tensor::Tensor;
use fl_core::prelude::*;
use fl_fedavg::FedAvgClient;
use serde::{Deserialize, Serialize};

/// Registers `median` and `trimmed-mean`.
pub fn register(registry: &mut Registry) {
    let about = "Each value's median over the clients (Yin et al., 2018).";
    // The median is what is left when all that can be is trimmed.
    (registry.algorithms).add_with("median", about, |_: Median| TrimmedMean { trim: 0.5 });
    registry.algorithms.add::<TrimmedMean>("trimmed-mean");
}

settings! {
    /// The median has no keys.
    struct Median {}
}

settings! {
    /// Each value's mean over the clients, without the smallest and the largest (Yin et al., 2018).
    struct TrimmedMean {
        /// The share of the replies that is dropped at each end, rounded down.
        trim: f64 = 0.2, at_least(0).below(0.5);
    }
}

impl Algorithm for TrimmedMean {
    type Server = RobustServer;

    fn server(&self, setup: &Setup) -> Result<RobustServer> {
        let (x, trim) = (setup.initial().clone(), self.trim);
        Ok(RobustServer { x, trim })
    }

    fn client(&self, _: &Setup) -> Result<FedAvgClient> {
        Ok(FedAvgClient)
    }

    // No groups: the mean of the groups' models would not be robust.
    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
            .with_contributions()
            .with_compression()
            .keeping_replies()
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct RobustServer {
    x: Params,
    trim: f64,
}

impl Server for RobustServer {
    type Client = FedAvgClient;

    fn round(&mut self, cohort: &mut Cohort<FedAvgClient>) -> Result<()> {
        let mut deltas = Vec::new();
        cohort.train(
            |_| self.x.clone(),
            |_, update| (self.x.fits(update.delta())).map(|()| deltas.push(update.delta().clone())),
        )?;
        if let Some(delta) = trimmed_mean(&deltas, self.trim) {
            self.x += delta;
        }
        Ok(())
    }

    fn model(&self) -> &Params {
        &self.x
    }
}

/// Each value's mean over `terms`, which have the same tensors, without the ⌊`trim` · n⌋ smallest
/// and largest. At least one is always left.
pub fn trimmed_mean(terms: &[Params], trim: f64) -> Option<Params> {
    let (first, n) = (terms.first()?, terms.len());
    // 0.29 × 100 is just under 29 in floating point.
    let cut = ((trim * n as f64 + 1e-9) as usize).min((n - 1) / 2);
    if first.is_on_device() {
        return Some(first.map_tensors(|entry, _| {
            let tensor = |term: &Params| Some(term.tensor(term.layout().position(entry.name())?));
            let sorted = Tensor::stack::<2>(terms.iter().flat_map(tensor).collect(), 0).sort(0);
            sorted.narrow(0, cut, n - 2 * cut).mean_dim(0).flatten(0, 1)
        }));
    }
    let mut column = Vec::with_capacity(n);
    Some(first.map_values(|entry, means| {
        let tensors: Vec<_> = terms
            .iter()
            .flat_map(|term| term.get(entry.name()))
            .collect();
        for (place, mean) in means.iter_mut().enumerate() {
            column.clear();
            column.extend(tensors.iter().map(|values| values[place]));
            column.sort_unstable_by(f32::total_cmp);
            let kept = &column[cut..n - cut];
            *mean = (kept.iter().map(|&it| f64::from(it)).sum::<f64>() / kept.len() as f64) as f32;
        }
    }))
}
