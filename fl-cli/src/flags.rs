//! Flags that several commands share.

use std::path::Path;

use clap::Args;
use fl_core::config::{Config, Value};
use fl_core::{Device, Result};
use fl_engine::{Options, RunFolder};

/// Changes to an experiment's config.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Changes to the experiment")]
pub struct Overrides {
    /// The algorithm (`fl list` shows the names)
    #[arg(long, value_name = "NAME")]
    algorithm: Option<String>,
    /// The model
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// The data set, or the kind of file
    #[arg(long, value_name = "NAME")]
    data: Option<String>,
    /// The number of rounds
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    rounds: Option<i64>,
    /// The seed
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    seed: Option<i64>,
    /// Any key, as in `--set local.lr=0.05`; can be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

impl Overrides {
    /// Applies them. Names come first, since changing one drops the old name's keys.
    pub fn apply(&self, config: &mut Config) -> Result<()> {
        let name = |name: &Option<String>| name.clone().map(Value::String);
        for (flag, key, value) in [
            ("--algorithm", "algorithm.name", name(&self.algorithm)),
            ("--model", "model.name", name(&self.model)),
            ("--data", "data.name", name(&self.data)),
            ("--rounds", "rounds", self.rounds.map(Value::Integer)),
            ("--seed", "seed", self.seed.map(Value::Integer)),
        ] {
            if let Some(value) = value {
                config.set(key, value, flag, Path::new(""));
            }
        }
        let is_name = |it: &&String| {
            it.split_once('=')
                .is_some_and(|(key, _)| key.trim().ends_with(".name"))
        };
        let (names, others): (Vec<_>, Vec<_>) = self.set.iter().partition(is_name);
        (names.into_iter().chain(others)).try_for_each(|it| config.assign(it))
    }

    /// The config in `file`, or the empty one, with these applied.
    pub fn config(&self, file: Option<&Path>) -> Result<Config> {
        let mut config = file.map(Config::load).transpose()?.unwrap_or_default();
        self.apply(&mut config)?;
        Ok(config)
    }
}

/// Where the work is done, which is no part of an experiment.
#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Where it runs")]
pub struct Hardware {
    /// Worker threads [default: the cores that this process may use, or one for each GPU]
    #[arg(long, value_name = "N")]
    workers: Option<usize>,
    /// auto, libtorch, cuda, cuda:N, several as in cuda:0,1 or cuda:all, mps or flex [default: auto,
    /// the CPU; when resuming, the run's own]
    #[arg(long)]
    device: Option<String>,
    /// Whose arithmetic runs on the CPU: fl's, or libtorch's, which is the code that a GPU runs
    #[arg(long, value_name = "fl|libtorch")]
    kernels: Option<String>,
    /// Under libtorch's kernels, the most clients that train as one batch [default: as many as fit]
    #[arg(long, value_name = "N")]
    stack: Option<usize>,
}

impl Hardware {
    fn device(&self) -> &str {
        self.device.as_deref().unwrap_or("auto")
    }

    pub fn options(&self) -> Result<Options> {
        self.options_on(Device::parse(self.device())?, |cores| cores)
    }

    /// For the MPI rank that is at `place` among those of its machine, and takes one of its GPUs.
    /// `share` gives the default number of workers, from the cores that this process may use.
    #[cfg(feature = "mpi")]
    pub fn options_of_rank(
        &self,
        place: [usize; 2],
        share: impl FnOnce(usize) -> usize,
    ) -> Result<Options> {
        let name = if self.device() == "cuda" {
            "cuda:all"
        } else {
            self.device()
        };
        self.options_on(Device::parse(name)?.one_of(place), share)
    }

    fn options_on(
        &self,
        mut device: Device,
        share: impl FnOnce(usize) -> usize,
    ) -> Result<Options> {
        if let Some(kernels) = &self.kernels {
            device = device
                .with_kernels(kernels)
                .map_err(|cause| cause.at("--kernels"))?;
        }
        if let Some(clients) = self.stack {
            device = device
                .with_stack(clients)
                .map_err(|cause| cause.at("--stack"))?;
        }
        let mut options = Options::default();
        // A GPU runs one thread's calls after another's, so further threads would only take memory.
        let usual = if device.is_gpu() {
            device.gpus()
        } else {
            share(options.workers)
        };
        (options.workers, options.device) = (self.workers.unwrap_or(usual), device);
        Ok(options)
    }

    /// These flags, with the GPUs, the kernels and the stack that the run in `folder` had, unless
    /// others are given. Its bytes depend on the last two.
    pub fn as_before(&self, folder: &Path) -> Self {
        let manifest = RunFolder::open(folder).and_then(|it| it.manifest());
        let (before, mut flags) = (manifest.ok().flatten().map(|it| it.device), self.clone());
        let stored = |flag: &str| {
            before
                .as_ref()?
                .split(", ")
                .find_map(|it| it.strip_prefix(flag))
        };
        let kernels = stored("--kernels ").filter(|it| Device::default().with_kernels(it).is_ok());
        let gpus = stored("").filter(|it| it.starts_with("cuda") || *it == "mps");
        if let (Some(gpus), None, None) = (gpus, &self.device, &self.kernels) {
            // Under MPI the run knows only the first rank's, and the ranks take all there are in turn.
            flags.device = Some(
                if crate::launch::is_in_a_job() && gpus != "mps" {
                    "cuda"
                } else {
                    gpus
                }
                .into(),
            );
        } else if !matches!(self.device(), "auto" | "cpu" | "libtorch")
            || kernels.is_none_or(|it| flags.kernels.get_or_insert(it.into()) != it)
        {
            return flags;
        }
        flags.stack = self.stack.or_else(|| stored("--stack ")?.parse().ok());
        flags
    }
}
