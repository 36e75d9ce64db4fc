//! The clients' side of a run: their rows, the model, and the answering of one job.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use fl_core::data::{Input, Rows};
use fl_core::local::RowPrivacy;
use fl_core::model::Recording;
use fl_core::params::Resident;
use fl_core::runtime::lockstep::{self, Stopwatch};
use fl_core::runtime::{AnyClient, ClientEnv, ErasedMessage, Scratch, TRAIN, decode, encode};
use fl_core::{ClientId, Device, Error, Local, Model, Params, Result, Round, Score, Setup};
use fl_core::{Compressor, Member, Predictions, Stream, Trains, Update};

use crate::attack::Attackers;
use crate::pool::guarded;
use crate::protection::{Key, update_layout};
use crate::round::keep::{self, KEEP, KeepRequest};
use crate::round::{
    EVALUATION, GroupReply, GroupRequest, SCORE, ScoreReply, ScoreRequest, score_alone, validated,
};
use crate::store::stored::{OnDevice, Stored, Tensors};
use crate::trains::Models;
use crate::transport::{Answer, Call, GROUP, Job, Received, Report, State};
use crate::{Experiment, Federation, Options, Seconds};

/// Answers for any client of an experiment, on any thread. It keeps no client's state: that comes
/// with each job.
pub struct Host {
    pub(crate) experiment: Experiment,
    pub(crate) federation: Federation,
    pub(crate) model: Model,
    pub(crate) stages: usize,
    models: Models,
    initial: Params,
    /// Whether any weights come from a file.
    is_loaded: bool,
    pub(crate) clients: Arc<dyn AnyClient>,
    scratch: Mutex<(Option<Round>, HashMap<ClientId, Scratch>)>,
    stop: Arc<AtomicBool>,
    /// On a node, where its clients' models go when the run ends.
    kept_in: Option<PathBuf>,
    pub(crate) key: Option<Key>,
    pub(crate) attackers: Option<Attackers>,
}

impl Host {
    /// Makes the starting weights and the clients. Work under way ends early once `stop` is set.
    pub(crate) fn new(
        experiment: Experiment,
        federation: Federation,
        model: Model,
        device: &Device,
        stop: Arc<AtomicBool>,
    ) -> Result<Self> {
        experiment.check_lists(federation.population())?;
        device.enter();
        let (initial, is_loaded) = experiment.initial(&model)?;
        // Clients get no rows of the server's, or a simulation would differ from a deployment.
        let setup = experiment.setup(&model, &initial, federation.population(), None);
        experiment.check_set_up(&setup)?;
        let clients = experiment.algorithm.clients(&setup);
        Ok(Self {
            attackers: Attackers::new(&experiment, &federation)?,
            models: Models::of(&experiment, &setup),
            stages: experiment.algorithm.stage_count(&setup),
            clients: clients
                .map_err(|cause| cause.at(experiment.place("algorithm")))?
                .into(),
            experiment,
            federation,
            model,
            initial,
            is_loaded,
            scratch: Mutex::default(),
            stop,
            kept_in: None,
            key: None,
        })
    }

    /// The clients of a process that answers for a coordinator elsewhere.
    pub fn serving(
        experiment: Experiment,
        federation: Federation,
        options: &Options,
    ) -> Result<Self> {
        let (device, stop) = (&options.device, options.stop.clone());
        device.enter();
        let model = federation.model(&experiment, device)?;
        Self::new(experiment, federation, model, device, stop)
    }

    /// Has it write its clients' models under `folder` when the run ends.
    #[must_use]
    pub fn keeping_models_in(self, folder: PathBuf) -> Self {
        Self {
            kept_in: Some(folder),
            ..self
        }
    }

    /// Has it draw what is secret from `key`.
    #[must_use]
    pub fn with_key(self, key: Option<Key>) -> Self {
        Self { key, ..self }
    }

    /// The experiment.
    pub fn experiment(&self) -> &Experiment {
        &self.experiment
    }

    /// Who holds which rows.
    pub fn federation(&self) -> &Federation {
        &self.federation
    }

    /// The request of `exchange`, the algorithm's or the engine's, that `bytes` encode.
    pub fn decode_request(&self, exchange: &str, bytes: &[u8]) -> Result<ErasedMessage> {
        match exchange {
            SCORE => decode::<ScoreRequest>(bytes).map(ErasedMessage::new),
            KEEP => decode::<KeepRequest>(bytes).map(ErasedMessage::new),
            GROUP => decode::<GroupRequest>(bytes).map(ErasedMessage::new),
            _ => (self.decode_opaque(exchange, false, bytes))
                .unwrap_or_else(|| self.clients.decode_request(answered_as(exchange), bytes)),
        }
    }

    /// The reply of `exchange` that `bytes` encode.
    pub fn decode_reply(&self, exchange: &str, bytes: &[u8]) -> Result<ErasedMessage> {
        match exchange {
            SCORE => decode::<ScoreReply>(bytes).map(ErasedMessage::new),
            KEEP => decode::<()>(bytes).map(ErasedMessage::new),
            GROUP => decode::<GroupReply>(bytes).map(ErasedMessage::new),
            _ => (self.decode_opaque(exchange, true, bytes))
                .unwrap_or_else(|| self.clients.decode_reply(answered_as(exchange), bytes)),
        }
    }

    /// The starting weights.
    pub fn initial(&self) -> &Params {
        &self.initial
    }

    /// The set-up for a server that starts from `weights`.
    pub(crate) fn setup<'a>(&'a self, weights: &'a Params) -> Setup<'a> {
        let (clients, rows) = (self.federation.population(), self.federation.server_rows(0));
        self.experiment.setup(&self.model, weights, clients, rows)
    }

    /// `global`, or the starting weights for a method that has no global model.
    pub(crate) fn or_initial<'a>(&'a self, global: &'a Params) -> &'a Params {
        if global.is_empty() {
            &self.initial
        } else {
            global
        }
    }

    /// Training of `model` on `rows` in `round`, by `client` or else the server.
    fn local(
        &self,
        (client, model): (Option<ClientId>, &Model),
        rows: &Rows,
        round: Round,
        stream: &Stream,
        stop: &Arc<AtomicBool>,
    ) -> Local {
        let (config, rounds) = (
            &*self.experiment.local_config(client),
            self.experiment.top.rounds,
        );
        let (lr, draws) = (
            config.lr_at(round.index() % rounds, rounds),
            stream.purpose("local"),
        );
        Local::new(model, config, rows, round.task(), lr, draws).stop_when(stop.clone())
    }

    /// Training on the server's rows in `round`.
    pub(crate) fn server_local(&self, round: Round, stream: &Stream) -> Result<Local> {
        let cause = "the algorithm needs rows for its server; give a file, or a fraction";
        let rows = self.federation.server_rows(round.task());
        let rows = rows.ok_or_else(|| self.experiment.error("data.server", cause))?;
        Ok(self.local((None, &self.model), rows, round, stream, &self.stop))
    }

    /// Whether `global` is no trained model for `task`, since some of it stays with the clients, or
    /// all of it is still as it was drawn.
    pub(crate) fn leaves_untrained(&self, global: &Params, task: usize) -> bool {
        self.is_as_drawn(global) || self.models.leave_untrained(global, &self.initial, task)
    }

    /// Whether `global` has the random starting weights.
    pub(crate) fn is_as_drawn(&self, global: &Params) -> bool {
        !self.is_loaded && *global == self.initial
    }

    /// Whether the method's clients have models of their own.
    pub(crate) fn has_personal_models(&self) -> bool {
        !matches!(self.models, Models::Declared(Trains::Global))
    }

    /// Whether the clients override [`Client::personal_model`](fl_core::Client::personal_model).
    pub(crate) fn clients_keep_models(&self) -> bool {
        let (experiment, clients) = (&self.experiment, self.federation.population());
        (experiment.algorithm).has_personal_models(&experiment.setup(
            &self.model,
            &self.initial,
            clients,
            None,
        ))
    }

    /// Whether the method says that some or all of the model is trained with the clients alone.
    pub(crate) fn keeps_parts_with_clients(&self) -> bool {
        matches!(self.models, Models::Declared(Trains::Personal))
    }

    /// See [`Federation::head_names`].
    pub(crate) fn head_names(&self, task: usize) -> Vec<String> {
        match self.experiment.measures.needs_predictions(&self.model) {
            true => self.federation.head_names(&self.experiment, task),
            false => Vec::new(),
        }
    }

    /// The rounds of one task, over all the algorithm's stages.
    pub(crate) fn rounds_per_task(&self) -> usize {
        self.experiment.top.rounds * self.stages
    }

    /// The run's round of this index.
    pub(crate) fn round(&self, index: usize) -> Round {
        let per_task = self
            .experiment
            .tasks
            .as_ref()
            .map(|_| self.rounds_per_task());
        Round::new(index, per_task)
    }

    /// The rounds of the whole run.
    pub fn rounds(&self) -> usize {
        self.rounds_per_task() * self.federation.tasks()
    }

    /// Does one client's part of an exchange.
    pub fn answer(&self, job: Job) -> Result<Answer> {
        self.answer_unless(job, &self.stop)
    }

    /// Like [`answer`](Self::answer), but it ends early, and keeps nothing, once `stop` is set.
    pub fn answer_unless(&self, job: Job, stop: &Arc<AtomicBool>) -> Result<Answer> {
        self.answer_with(job, None, stop, None)
    }

    /// [`answer`](Self::answer) and [`receive`](Self::receive) in one process, where no tensor has
    /// to leave the device.
    pub fn carry(&self, job: Job) -> Result<Received> {
        let mut tensors = self.initial.is_on_device().then(Tensors::default);
        let mut answer = self.answer_with(job, None, &self.stop, tensors.as_mut())?;
        let state = tensors.filter(|it| it.bytes() > 0).and_then(|tensors| {
            let (bytes, clients) = (Arc::new(answer.state.take()?), self.clients.clone());
            Some(State::on_device(OnDevice {
                bytes,
                tensors,
                clients,
            }))
        });
        let received = self.receive(answer)?;
        Ok(Received {
            state: state.or(received.state),
            ..received
        })
    }

    /// How many of `members`, in order, train as one stack. There are `workers` in this process, and
    /// `all_workers` in all. On the CPU those have no say, since the results would depend on them.
    pub fn stack_size(&self, members: &[Member], workers: usize, all_workers: usize) -> usize {
        let largest = members.iter().map(Member::samples).max().unwrap_or(1);
        let batch = self.experiment.training.config.batch_rows(largest);
        let stacks = members
            .len()
            .div_ceil(self.model.stack_size(batch, workers));
        let spread = if self.model.device().is_gpu() {
            all_workers
        } else {
            1
        };
        members
            .len()
            .div_ceil(stacks.max(1).next_multiple_of(spread))
            .max(1)
    }

    /// Does `work` for each of the `jobs` of one stack, side by side on this thread.
    pub fn stack<J: 'static, T: 'static>(
        self: &Arc<Self>,
        jobs: Vec<J>,
        work: fn(&Self, J) -> Result<T>,
    ) -> Vec<Result<T>> {
        let count = jobs.len();
        let each = jobs.into_iter().map(|job| {
            let host = self.clone();
            move || guarded(|| work(&host, job))
        });
        lockstep::run(each.collect())
            .unwrap_or_else(|cause| (0..count).map(|_| Err(cause.clone())).collect())
    }

    /// What a client replies to a `job` of scoring, with `rows` in place of its held-out ones; and
    /// the predictions behind that, if they are known.
    pub(crate) fn score(&self, job: Job, rows: &Rows) -> Result<(Score, Option<Predictions>)> {
        let recording = Recording::default();
        let answer = self.answer_with(job, Some((rows, &recording)), &self.stop, None)?;
        let score = answer.reply.open()?;
        Ok((score, recording.take(&score)))
    }

    /// If there is `resident`, the new state's tensors go there, and not into its bytes.
    fn answer_with(
        &self,
        job: Job,
        scored: Option<(&Rows, &Recording)>,
        stop: &Arc<AtomicBool>,
        mut resident: Option<&mut Tensors>,
    ) -> Result<Answer> {
        let plain = |reply| {
            Ok(Answer {
                reply,
                state: None,
                report: Report::default(),
            })
        };
        if job.call.name == SCORE {
            return plain(ErasedMessage::new(score_alone(
                self,
                job.client,
                job.request.open()?,
            )?));
        } else if job.call.name == KEEP {
            if let Some(folder) = &self.kept_in {
                keep::answer(self, job, folder);
            }
            return plain(ErasedMessage::new(()));
        } else if let Some(phase) = self.phase(&job.call.name) {
            return self.answer_phase(phase, job, stop);
        }
        let (measures, recording) = (&self.experiment.measures, Recording::default());
        let is_text = matches!(self.model.schema().input, Input::Tokens(_));
        let is_measured = job.call.number >= EVALUATION && measures.needs_predictions(&self.model);
        let model = match scored {
            Some((_, theirs)) if !is_text => self.model.recording(theirs),
            None if is_measured => self.model.recording(&recording),
            _ => self.model.clone(),
        };
        let started = Stopwatch::start();
        let (round, client) = (job.call.round, job.client);
        let stored = match (&job.state, &mut resident) {
            (Some(state), Some(tensors)) => {
                let bytes;
                (bytes, **tensors) = state.parts()?;
                Some(bytes)
            }
            (state, _) => state.as_ref().map(State::read).transpose()?,
        };
        let seeded = self.experiment.stream("client").index(round.index());
        let stream = self.secret_stream(&job, stored.as_ref().map(|it| &it[..]))?;
        let stream = stream.unwrap_or_else(|| seeded.index(job.call.number).index(client.index()));
        let rows = (scored.map(|it| it.0), self.row_privacy(&job.call));
        let mut env = self.env(&job.call, (client, &model), rows, &stream, stop)?;
        let layout = (self.experiment.is_protected()).then(|| update_layout(&job.request, &model));
        env.resident = resident.as_ref().map(|it| it.client.clone());
        let before = Stored::split(stored.as_ref().map(|bytes| &bytes[..]))?;

        // Asynchronous work belongs to no one round.
        let is_train = job.call.name == TRAIN && job.call.is_training();
        let keeps = !(is_train && self.experiment.is_asynchronous());
        if keeps {
            env.scratch = self.with_scratch(round, |all| all.remove(&client).unwrap_or_default());
        }
        let name = answered_as(&job.call.name);
        let answered = (self.clients).answer(name, before.client, job.request, &mut env);
        let spent = env.local.spent();
        if let Some(Err(cause)) = spent {
            return Err(self.experiment.refusal(cause));
        }
        let (mut reply, changed) = answered?;
        if keeps && !env.scratch.is_empty() && !stop.load(Relaxed) {
            self.with_scratch(round, |all| all.insert(client, env.scratch));
        }

        if let Some(attackers) = self.attackers.as_ref().filter(|_| is_train) {
            attackers.tamper(&job.call, client, &mut reply)?;
        }
        let mut residuals = None;
        if let (Some(compressor), TRAIN) = (&self.experiment.compressor, &*job.call.name) {
            let (stream, resident) = (
                stream.purpose("compression"),
                resident.as_mut().map(|it| &mut it.residuals),
            );
            residuals = compress(&**compressor, &mut reply, &before, resident, stream)?;
        }
        if let (Some(tensors), Some(client)) = (resident, env.resident) {
            tensors.client = client;
        }

        let meter = env.local.meter();
        let rest = started.seconds() - meter.load_seconds;
        let phases = [("load".into(), meter.load_seconds), (name.into(), rest)];
        if validated(&job.call.name).is_some() {
            // They would replace those of the held-out rows.
            env.figures.clear();
        }
        let score = is_measured
            .then(|| reply.clone().open::<Score>().ok())
            .flatten();
        let (releases, loss) = spent.transpose()?.unzip();
        let report = Report {
            releases,
            metrics: score
                .and_then(|it| recording.take(&it))
                .map(|it| measures.own(&it)),
            steps: meter.steps as u64,
            loss: loss.unwrap_or((meter.loss_sum, meter.loss_count)),
            work: meter.work,
            seconds: Seconds::from(phases),
            figures: env.figures.into_iter().collect(),
        };
        let state = before.join(changed, residuals);
        let mut answer = Answer {
            reply,
            state,
            report,
        };
        if let Some(layout) = layout {
            self.protect((&job.call, client, &layout), &mut answer, stop)?;
        }
        Ok(answer)
    }

    pub(crate) fn env(
        &self,
        call: &Call,
        (client, model): (ClientId, &Model),
        (scored, privacy): (Option<&Rows>, Option<RowPrivacy>),
        stream: &Stream,
        stop: &Arc<AtomicBool>,
    ) -> Result<ClientEnv> {
        let round = call.round;
        let task = self.federation.tasks.get(round.task());
        let Some(task) = task.filter(|task| client.index() < task.clients.len()) else {
            return Err(Error::failed(format!("there is no {client} in {round}")));
        };
        let poisoned = self
            .attackers
            .as_ref()
            .and_then(|it| it.rows(round.task(), client));
        let rows = poisoned.unwrap_or(&task.clients[client.index()]);
        let apart = scored.or_else(|| match validated(&call.name) {
            Some(_) => task.own_validation.get(client.index()),
            None => task.holdouts.get(client.index()),
        });
        let mut local = self.local((Some(client), model), rows, round, stream, stop);
        if let Some(privacy) = privacy {
            local = local.with_privacy(privacy, task.samples[client.index()]);
        }
        Ok(ClientEnv::new(
            client,
            round,
            local,
            apart.map_or_else(|| rows.slice(0..0), Clone::clone),
            self.initial.clone(),
            stream.purpose("algorithm"),
        ))
    }

    /// Forgets what clients have kept, since their round is to be played again.
    pub fn forget(&self) {
        *self.scratch.lock().unwrap_or_else(PoisonError::into_inner) = Default::default();
    }

    /// Gives `work` what clients have kept in `round`. What they kept in another is forgotten.
    pub(crate) fn with_scratch<T>(
        &self,
        round: Round,
        work: impl FnOnce(&mut HashMap<ClientId, Scratch>) -> T,
    ) -> T {
        let mut scratch = self.scratch.lock().unwrap_or_else(PoisonError::into_inner);
        if scratch.0.replace(round) != Some(round) {
            scratch.1.clear();
        }
        work(&mut scratch.1)
    }

    /// The server's first look at an answer: counts its bytes, unpacks it, and checks that it is
    /// finite.
    pub fn receive(&self, mut answer: Answer) -> Result<Received> {
        let sizes = answer.reply.sizes();
        if let Some(compressor) = &self.experiment.compressor {
            answer
                .reply
                .updates(|update| update.unpack(&**compressor))?;
        }
        answer.reply.check_finite()?;
        let state = answer.state.take().map(State::new);
        Ok(Received {
            answer,
            state,
            sizes,
        })
    }

    /// The model that a client with this stored state is evaluated with.
    pub(crate) fn personal_model(&self, state: Option<&[u8]>, global: &Params) -> Result<Params> {
        let client = Stored::split(state)?.client;
        self.clients.personal_model(client, global)
    }
}

/// The algorithm's exchange that answers the one of this name.
fn answered_as(exchange: &str) -> &str {
    validated(exchange).unwrap_or(exchange)
}

/// Packs the updates of `reply`, and gives the encoding of the client's new residuals if it has any.
fn compress(
    compressor: &dyn Compressor,
    reply: &mut ErasedMessage,
    before: &Stored,
    mut resident: Option<&mut Resident>,
    mut stream: Stream,
) -> Result<Option<Vec<u8>>> {
    // Packing could hide a number that is not finite.
    reply.check_finite()?;
    let (old, pack): (_, fn(&mut _, _, &mut _, &mut _) -> _) = match &mut resident {
        Some(tensors) => (
            tensors.during(|| before.residuals())?,
            Update::pack_in_place,
        ),
        None => (before.residuals()?, Update::pack),
    };
    let (mut old, mut new) = (old.into_iter(), Vec::new());
    reply.updates(|update| {
        let mut residual = old.next().flatten();
        pack(update, compressor, &mut residual, &mut stream)?;
        new.push(residual);
        Ok(())
    })?;
    match resident {
        _ if new.iter().all(Option::is_none) => Ok(None),
        Some(tensors) => {
            *tensors = Resident::default();
            tensors.during(|| encode(&new)).map(Some)
        }
        None => encode(&new).map(Some),
    }
}
