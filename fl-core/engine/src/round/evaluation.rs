//! Scoring the global model, its variants, earlier tasks and the clients' own models.

use fl_core::data::{Input, Rows};
use fl_core::runtime::{AnyServer, CohortBackend, EVALUATE, ErasedMessage};
use fl_core::{ClientId, Error, Member, Model, Params, Result, Score, message};

use super::RoundRunner;
use super::cohort::EngineCohort;
use super::recorder::Recorder;
use crate::federation::EvalSet;
use crate::{Host, Personal, Pool};

/// The name of the exchange in which clients score a model on rows that the coordinator lacks.
pub(crate) const SCORE: &str = "fl/score";

/// The name of the exchange that is as [`EVALUATE`], on each client's validation rows. For an
/// algorithm's own scoring, the name of its exchange follows after a slash.
const VALIDATE: &str = "fl/validate";

/// The exchange that answers this one, if this is one on each client's validation rows.
pub(crate) fn validated(exchange: &str) -> Option<&str> {
    match exchange.strip_prefix(VALIDATE)? {
        "" => Some(EVALUATE),
        own => own.strip_prefix('/'),
    }
}

/// The exchange and the request by which clients score their held-out rows.
pub(crate) fn client_scoring(
    host: &Host,
    server: &dyn AnyServer,
) -> Result<(&'static str, ErasedMessage)> {
    let usual = || {
        (
            EVALUATE,
            ErasedMessage::new(host.or_initial(server.global()).clone()),
        )
    };
    Ok(server.own_scoring()?.unwrap_or_else(usual))
}

message! {
    /// A model to score on a task's test or validation rows.
    pub(crate) struct ScoreRequest { model: Params, task: usize, validation: bool }
}

/// `client`'s answer in the exchange [`SCORE`].
pub(crate) fn score_alone(host: &Host, client: ClientId, request: ScoreRequest) -> Result<Score> {
    let set = match request.validation {
        true => EvalSet::Validation,
        false => EvalSet::Test,
    };
    let task = host.federation.tasks.get(request.task);
    match task.and_then(|task| task.share_of(set, client)) {
        Some(rows) => host.model.score(&request.model, &rows, request.task),
        None => Ok(Score::default()),
    }
}

/// Scores `params` on `rows` with the head of `task`, on every worker.
pub(crate) fn score(
    pool: &Pool,
    model: &Model,
    params: &Params,
    rows: &Rows,
    task: usize,
) -> Result<Score> {
    // Their size is fixed, so that sums do not depend on the number of workers.
    let size = model.scoring_rows();
    let chunks = (0..rows.len()).step_by(size).map(|start| {
        let rows = rows.slice(start..rows.len().min(start + size));
        let (model, params) = (model.clone(), params.clone());
        move || model.score(&params, &rows, task)
    });
    Ok(pool.map(chunks)?.into_iter().sum())
}

/// Scores `params` on a task's rows of `set`: here, or else wherever they are.
fn score_eval_set(
    runner: &mut RoundRunner,
    recorder: &mut Recorder,
    params: &Params,
    set: EvalSet,
    task: usize,
) -> Result<Option<Score>> {
    let host = runner.host.clone();
    let rows = &host.federation.tasks[task];
    let (scorers, mut scores) = (&rows.scorers[set as usize], Vec::new());
    if params.is_empty() {
        return Ok(None);
    } else if let Some(rows) = rows.apart(set) {
        scores.push(score(&runner.pool, &host.model, params, rows, task)?);
    } else if !scorers.is_empty() {
        let request = ScoreRequest {
            model: params.clone(),
            validation: matches!(set, EvalSet::Validation),
            task,
        };
        EngineCohort::measurement(runner, recorder, scorers).exchange(
            SCORE,
            &mut |_| ErasedMessage::new(request.clone()),
            &mut |_, reply| reply.open().map(|score| scores.push(score)),
        )?;
    }
    let score: Score = scores.into_iter().sum();
    if !score.loss_sum.is_finite() {
        return Err(Error::diverged("the loss in evaluation is not finite"));
    }
    Ok((score.count > 0).then_some(score))
}

/// Evaluates `server` after a round, into the round's record.
pub(super) fn evaluate(
    runner: &mut RoundRunner,
    server: &mut dyn AnyServer,
    recorder: &mut Recorder,
) -> Result<()> {
    let (host, round) = (runner.host.clone(), recorder.round);
    let (tasks, now) = (&host.federation.tasks, round.task());

    let mut everyone = EngineCohort::evaluation(runner, recorder, &tasks[now].members);
    let own = server.evaluation(&mut everyone)?;
    let elapsed = everyone.elapsed;
    recorder.pass(elapsed);

    let global = server.global();
    let mut on = |params: &Params, set, task| score_eval_set(runner, recorder, params, set, task);
    let mut unless =
        |own: Option<Score>, set| own.map_or_else(|| on(global, set, now), |_| Ok(own));
    let is_by_clients = own.test.is_some() || tasks[now].test.is_none();
    let test = unless(own.test, EvalSet::Test)?;
    let validation = unless(own.validation, EvalSet::Validation)?;
    let mut variants = Vec::new();
    for (name, variant) in own.variants {
        variants.extend(on(&variant, EvalSet::Test, now)?.map(|it| (name, it.into())));
    }
    let mut so_far = |set, current: Option<Score>| -> Result<Vec<f64>> {
        if !round.ends_task() {
            return Ok(Vec::new());
        }
        let earlier = (0..now).map(|task| on(global, set, task));
        let scores: Result<Option<Vec<Score>>> = earlier.chain([Ok(current)]).collect();
        // A list with a gap would give one task's score as another's.
        Ok(scores?.iter().flatten().map(Score::accuracy).collect())
    };
    let by_task = (
        so_far(EvalSet::Test, test)?,
        so_far(EvalSet::Validation, validation)?,
    );

    let record = &mut recorder.record;
    record.test_loss = test.map(|score| score.loss());
    record.test_accuracy = test.map(|score| score.accuracy());
    record.test_samples = test.filter(|_| is_by_clients).map(|score| score.count);
    record.validation_loss = validation.map(|score| score.loss());
    record.validation_accuracy = validation.map(|score| score.accuracy());
    if let Input::Tokens(_) = host.federation.data().train.schema().input {
        record.test_perplexity = record.test_loss.map(f64::exp);
    }
    record.variants.extend(variants);
    (record.task_accuracies, record.task_validation_accuracies) = by_task;
    record.global_untrained = host.leaves_untrained(global, now);
    if host.experiment.split.holdout > 0.0 {
        let (exchange, request) = client_scoring(&host, server)?;
        let scores = by_client(runner, exchange, &request, recorder)?;
        for (member, score) in &scores {
            recorder.personal_accuracy(member, score.accuracy());
        }
        recorder.record.personal = Personal::of(&Vec::from_iter(scores.iter().map(|it| it.1)));
    }
    if host.experiment.split.validates() {
        let scores = match client_scoring(&host, server)? {
            (EVALUATE, request) => by_client(runner, VALIDATE, &request, recorder)?,
            (own, request) => by_client(runner, &format!("{VALIDATE}/{own}"), &request, recorder)?,
        };
        let mean = |of: fn(&Score) -> f64| {
            let sum: f64 = scores.iter().map(|(_, score)| of(score)).sum();
            (!scores.is_empty()).then(|| sum / scores.len() as f64)
        };
        recorder.record.personal_validation_loss = mean(Score::loss);
        recorder.record.personal_validation_accuracy = mean(Score::accuracy);
    }
    Ok(())
}

/// Has every client, chosen or not, score its own rows in `exchange`. Those that have no rows for
/// it are left out.
fn by_client(
    runner: &mut RoundRunner,
    exchange: &str,
    request: &ErasedMessage,
    recorder: &mut Recorder,
) -> Result<Vec<(Member, Score)>> {
    let host = runner.host.clone();
    let members = &host.federation.tasks[recorder.round.task()].members;
    let mut scores = Vec::new();
    EngineCohort::measurement(runner, recorder, members).exchange(
        exchange,
        &mut |_| request.clone(),
        &mut |member, reply| {
            let score: Score = reply.open()?;
            scores.extend((score.count > 0).then_some((*member, score)));
            Ok(())
        },
    )?;
    Ok(scores)
}
