//! Which models an experiment trains: as its algorithm declares, or else as it behaves.

use fl_core::data::{Rows, Schema};
use fl_core::{Device, Model, Params, Registry, Result, Setup, Spec, Trains};

use crate::{Experiment, Machine, RunFolder, Summary};

#[derive(Clone, Copy)]
pub(crate) enum Models {
    Declared(Trains),
    /// Personal ones, and whether a global one too must be seen from its weights.
    PersonalAtLeast,
}

impl Models {
    pub fn of(experiment: &Experiment, setup: &Setup) -> Self {
        match experiment.algorithm.declared_models(setup) {
            Some(declared) => Self::Declared(declared),
            None if experiment.algorithm.has_personal_models(setup) => Self::PersonalAtLeast,
            None => Self::Declared(Trains::Global),
        }
    }

    /// Whether `global` is no trained model for `task`.
    pub fn leave_untrained(self, global: &Params, initial: &Params, task: usize) -> bool {
        match self {
            Self::Declared(trains) => trains == Trains::Personal,
            Self::PersonalAtLeast => initial.entries().iter().enumerate().any(|(index, entry)| {
                let is_trainable = !entry.is_statistic() && entry.serves(task);
                is_trainable && global.get(entry.name()) == Some(initial.values(index))
            }),
        }
    }
}

impl Experiment {
    /// What its algorithm is set up with, for `clients` clients.
    pub(crate) fn setup<'a>(
        &'a self,
        model: &'a Model,
        weights: &'a Params,
        clients: usize,
        server_rows: Option<&'a Rows>,
    ) -> Setup<'a> {
        let (local, counts) = (&self.training.config, [clients, self.top.rounds]);
        Setup::new(
            model,
            weights,
            local,
            counts,
            &self.setup_stream,
            server_rows,
        )
    }

    /// The models that it trains among `clients` clients, as far as is known before it runs.
    /// `heads` holds the classes of each task.
    #[doc(hidden)]
    pub fn trains(&self, schema: &Schema, heads: &[usize], clients: usize) -> Result<Trains> {
        let model = self.model(&Spec::new(schema, heads, &Device::current()))?;
        // Such a run will be refused, with the reason.
        let available = Machine::this().memory_bytes.unwrap_or(u64::MAX);
        if model.layout().bytes() > available / 8 {
            return Ok(Trains::Global);
        }
        let weights = model.init(&self.stream("init"));
        let setup = self.setup(&model, &weights, clients, None);
        Ok(match Models::of(self, &setup) {
            Models::Declared(trains) => trains,
            Models::PersonalAtLeast => Trains::GlobalAndPersonal,
        })
    }
}

impl RunFolder {
    /// Whether the finished run with this `summary` left its global model untrained. The first
    /// release did not record that, so its algorithm is asked, if `registry` has it.
    #[doc(hidden)]
    pub fn is_global_untrained(&self, summary: &Summary, registry: &Registry) -> bool {
        let trains = || {
            let experiment = Experiment::new(&self.config().ok()?, registry).ok()?;
            let (manifest, holdings) = (self.manifest().ok()??, self.holdings().ok().flatten());
            let clients = holdings.map_or(2, |it| it.counts.len());
            experiment
                .trains(&manifest.schema, &manifest.heads, clients)
                .ok()
        };
        (summary.global_untrained).unwrap_or_else(|| trains() == Some(Trains::Personal))
    }
}
