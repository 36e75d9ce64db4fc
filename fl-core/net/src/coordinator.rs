//! A run whose clients are on other machines.

use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::sync::Arc;

use fl_core::config::{Config, Value};
use fl_core::runtime::encode;
use fl_core::{Error, ErrorKind, Registry, Result, state};
use fl_engine::runtime::RowCounts;
use fl_engine::{Experiment, Federation, Options, Run, RunFolder};
use serde::{Deserialize, Serialize};

use crate::grpc::Listener;
use crate::hub::{Hub, HubConfig, Nodes};
use crate::{Clients, Listen};

/// In the run's folder: its [`Service`].
const SERVICE: &str = "serve.json";
/// In the run's folder: the nodes' summaries and row counts, where the coordinator has no data.
const ROW_COUNTS: &str = "census.bin";

/// Where a served run's rows are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Whereabouts {
    /// Every process reads the experiment's data, and the coordinator scores the model.
    #[default]
    Everywhere,
    /// The nodes read it, and score the model. The coordinator reads none.
    Nodes,
    /// Each of this many clients reads a file of its own.
    Sites(usize),
}

/// How a run is served. Its folder keeps this, so that it can be resumed alike.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Service {
    /// Where the coordinator listens.
    pub listen: Listen,
    data: Whereabouts,
    run: u64,
}

impl Service {
    /// For a new run.
    pub fn new(listen: Listen, data: Whereabouts) -> Self {
        // Within what a JSON number holds exactly.
        let run = RandomState::new().hash_one(std::time::SystemTime::now()) >> 16;
        Self { listen, data, run }
    }

    /// That of the run in `folder`, if it was served.
    pub fn of(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(SERVICE);
        let parse = |bytes: Vec<u8>| serde_json::from_slice(&bytes);
        let service = read(&path)?.map(parse).transpose();
        service.map_err(|cause| Error::reading(&path, cause))
    }

    fn save(&self, folder: &RunFolder) -> Result<()> {
        let json = serde_json::to_string_pretty(self).map_err(Error::failed)?;
        folder.write(SERVICE, (json + "\n").as_bytes())
    }
}

fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    match std::fs::read(path) {
        Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => Ok(None),
        bytes => bytes.map(Some).map_err(|cause| Error::reading(path, cause)),
    }
}

/// The server that a served run's nodes are connected to.
pub struct Coordinator {
    service: Service,
    listener: Option<Listener>,
    hub: Option<Arc<Hub>>,
}

impl Coordinator {
    /// Checks how it is to listen, and takes the port.
    pub fn bind(mut service: Service) -> Result<Self> {
        let listener = Listener::bind(&service.listen)?;
        service.listen.address = listener.address.to_string();
        service.listen.needs_token = service.listen.has_token();
        Ok(Self {
            service,
            listener: Some(listener),
            hub: None,
        })
    }

    /// The experiment of `config`, with the defaults of a served run.
    pub fn experiment(mut config: Config, registry: &Registry) -> Result<Experiment> {
        let set =
            |config: &mut Config, key, value| config.set(key, value, "fl serve", Path::new(""));
        if config.get("local.on_non_finite").is_none() {
            set(&mut config, "local.on_non_finite", "drop".into());
        }
        if config.has_section("privacy") && config.get("privacy.randomness").is_none() {
            set(&mut config, "privacy.randomness", "secret".into());
        }
        set(&mut config, "checkpoint.every_s", Value::Integer(0));
        Experiment::new(&config, registry)
    }

    /// Starts `experiment` in `folder`. Where the coordinator has no data, that takes every client.
    pub fn create(
        &mut self,
        experiment: Experiment,
        folder: &Path,
        options: &Options,
    ) -> Result<Run> {
        let mut gather = |it: &Experiment, folder: &RunFolder| self.gather(it, folder, options);
        let run = Run::create_served(
            experiment,
            folder,
            options,
            &mut gather,
            &[SERVICE, ROW_COUNTS],
        );
        self.attach(run)
    }

    /// Resumes the served run in `folder`; with `rounds`, extends it to that many.
    pub fn resume(
        &mut self,
        folder: &Path,
        registry: &Registry,
        rounds: Option<usize>,
        options: &Options,
    ) -> Result<Run> {
        let mut gather = |it: &Experiment, folder: &RunFolder| self.gather(it, folder, options);
        let run = Run::resume_served(folder, registry, rounds, options, &mut gather);
        self.attach(run)
    }

    fn attach(&self, run: Result<Run>) -> Result<Run> {
        let run = run.inspect_err(|cause| self.end(Err(cause.clone())))?;
        let hub = self
            .hub
            .clone()
            .ok_or_else(|| Error::failed("no run is being served"))?;
        Ok(run.with_transport(|host, _| Box::new(Nodes::new(hub, host))))
    }

    /// Starts to answer nodes, and finds out who holds which rows.
    fn gather(
        &mut self,
        experiment: &Experiment,
        folder: &RunFolder,
        options: &Options,
    ) -> Result<Federation> {
        let listener = self.listener.take();
        let listener = listener.ok_or_else(|| Error::failed("a coordinator serves one run"))?;
        self.service.save(folder)?;
        let mut hub_config = HubConfig {
            run: self.service.run,
            ..HubConfig::default()
        };
        let start = |hub_config| Hub::start(listener, experiment, hub_config, options.stop.clone());
        match self.service.data {
            Whereabouts::Everywhere => {
                let federation = experiment.federation()?;
                let everyone = Clients::first(federation.population());
                hub_config.row_counts = Some(federation.row_counts(everyone.iter())?);
                self.hub = Some(start(hub_config)?);
                return Ok(federation);
            }
            Whereabouts::Nodes => {}
            Whereabouts::Sites(_) if experiment.name_of("partition") != "natural" => {
                let cause = r#"must be "natural" where each client brings a file of its own"#;
                return Err(experiment.error("partition.name", cause));
            }
            Whereabouts::Sites(count) => {
                experiment.check_sites()?;
                hub_config.sites = Some(count);
            }
        }
        experiment.check_without_rows()?;
        let (path, has_sites) = (folder.path().join(ROW_COUNTS), hub_config.sites.is_some());
        let agree =
            |summaries: &[Vec<u8>]| has_sites.then(|| experiment.agree(summaries)).transpose();
        if let Some(bytes) = read(&path)? {
            let damaged = |cause| Error::reading(&path, cause);
            let (summaries, row_counts): (Vec<Vec<u8>>, RowCounts) =
                state::decode(&bytes).map_err(damaged)?;
            row_counts.check().map_err(damaged)?;
            let agreed = agree(&summaries)?;
            let artifacts = agreed
                .as_ref()
                .map(|it| encode(&it.artifacts))
                .transpose()?;
            hub_config.agreement = artifacts.map(|artifacts| (summaries, artifacts));
            hub_config.row_counts = Some(row_counts.clone());
            self.hub = Some(start(hub_config)?);
            return Federation::counted(experiment, &row_counts, agreed);
        }
        let hub = self.hub.insert(start(hub_config)?);
        let summaries = hub.summaries()?;
        let agreed = agree(&summaries)?;
        if let Some(agreed) = &agreed {
            hub.agree(&summaries, encode(&agreed.artifacts)?);
        }
        let row_counts = hub.row_counts()?;
        folder.write(
            ROW_COUNTS,
            &state::encode(&(summaries, row_counts.clone()))?,
        )?;
        Federation::counted(experiment, &row_counts, agreed)
    }

    /// Tells the nodes how the run ended. After an interrupt they are told nothing, and so keep
    /// retrying until it is resumed.
    pub fn end(&self, ending: Result<()>) {
        let paused = (ending.as_ref()).is_err_and(|it| it.kind() == ErrorKind::Interrupted);
        if let Some(hub) = self.hub.as_ref().filter(|_| !paused) {
            hub.end(ending.map_err(|cause| Error::failed(cause).at("the run failed")));
        }
    }
}
