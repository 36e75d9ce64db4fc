//! `fl run` and `fl resume`.

use std::path::{Path, PathBuf};

use clap::Args;
use fl_core::{ErrorKind, Registry, Result};
use fl_engine::{Experiment, Run, RunFolder};

use crate::flags::{Hardware, Overrides};
use crate::interrupt::Interrupt;
use crate::progress::Progress;
use crate::{closing, terminal};

#[derive(Args)]
pub struct Start {
    /// The experiment, as TOML
    config: Option<PathBuf>,
    /// The run's folder [default: runs/ALGORITHM-DATA-N]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    overrides: Overrides,
    #[command(flatten)]
    hardware: Hardware,
}

impl Start {
    pub fn execute(self, registry: &Registry) -> Result<()> {
        let options = self.hardware.options()?;
        let interrupt = Interrupt::watch(&options.stop)?;
        let config = self.overrides.config(self.config.as_deref())?;
        let experiment = Experiment::new(&config, registry)?;
        let out = self.out.unwrap_or_else(|| fresh_folder(&experiment));
        finish(Run::create(experiment, &out, &options)?, &out, &interrupt)
    }
}

fn fresh_folder(experiment: &Experiment) -> PathBuf {
    let [algorithm, data] = ["algorithm", "data"].map(|section| experiment.name_of(section));
    let mut folders = (1u64..).map(|n| Path::new("runs").join(format!("{algorithm}-{data}-{n}")));
    folders.find(|folder| !folder.exists()).unwrap_or_default()
}

#[derive(Args)]
pub struct Resume {
    /// The run's folder
    dir: PathBuf,
    /// Extend the run to this many rounds in all
    #[arg(long, value_name = "N")]
    rounds: Option<usize>,
    #[command(flatten)]
    hardware: Hardware,
}

impl Resume {
    pub fn execute(self, registry: &Registry) -> Result<()> {
        let options = self.hardware.options()?;
        let interrupt = Interrupt::watch(&options.stop)?;
        if let Some(summary) = RunFolder::open(&self.dir)?.summary()?
            && self.rounds.is_none_or(|rounds| rounds == summary.rounds)
        {
            terminal::note("this run has finished; --rounds N extends it");
            terminal::say(closing::describe(&summary, &self.dir));
            return Ok(());
        }
        let run = Run::resume(&self.dir, registry, self.rounds, &options)?;
        finish(run, &self.dir, &interrupt)
    }
}

fn finish(run: Run, folder: &Path, interrupt: &Interrupt) -> Result<()> {
    let names = ["algorithm", "model", "data"].map(|section| run.experiment().name_of(section));
    let ([algorithm, model, data], shown) = (names, folder.display());
    terminal::note(format!("{algorithm} with {model} on {data}, into {shown}"));
    interrupt.defer();
    let ended = run.finish(&mut Progress::default());
    if ended
        .as_ref()
        .is_err_and(|it| it.kind() == ErrorKind::Interrupted)
    {
        terminal::note(format!("go on with `fl resume {shown}`"));
    }
    terminal::say(closing::describe(&ended?, folder));
    Ok(())
}
