//! Scoring the global model, its variants, earlier tasks and the clients' own models.

use fl_core::data::{Input, Rows};
use fl_core::runtime::{AnyServer, EVALUATE, Link, Parcel};
use fl_core::{Error, Model, Params, Result, Score};

use super::Stage;
use super::exchange::Meeting;
use super::ledger::Ledger;
use crate::{Personal, Pool};

/// Rows are scored in chunks of this size, so that sums do not depend on the number of workers.
const CHUNK: usize = 128;

/// Scores `params` on `rows` with the head of `task`, on every worker.
pub(crate) fn score(
    pool: &Pool,
    model: &Model,
    params: &Params,
    rows: &Rows,
    task: usize,
) -> Result<Score> {
    let chunks = (0..rows.len()).step_by(CHUNK).map(|start| {
        let rows = rows.slice(start..rows.len().min(start + CHUNK));
        let (model, params) = (model.clone(), params.clone());
        move || model.score(&params, &rows, task)
    });
    Ok(pool.map(chunks)?.into_iter().sum())
}

/// Evaluates `server` after a round, into the round's record.
pub(super) fn evaluate(
    stage: &mut Stage,
    server: &mut dyn AnyServer,
    ledger: &mut Ledger,
) -> Result<()> {
    let (host, pool, round) = (stage.host.clone(), stage.pool.clone(), ledger.round);
    let (tasks, now) = (&host.federation.tasks, round.task());

    let mut everyone = Meeting::evaluation(stage, ledger, &tasks[now].members);
    let own = server.evaluation(&mut everyone)?;
    let elapsed = everyone.elapsed;
    ledger.pass(elapsed);

    let global = server.global();
    let on = |params: &Params, rows: &Option<Rows>, task: usize| -> Result<Option<Score>> {
        let Some(rows) = rows else { return Ok(None) };
        let score = score(&pool, &host.model, params, rows, task)?;
        if !score.loss_sum.is_finite() {
            return Err(Error::diverged("the loss in evaluation is not finite"));
        }
        Ok((score.count > 0).then_some(score))
    };
    let unless = |own: Option<Score>, rows| own.map_or_else(|| on(global, rows, now), |_| Ok(own));
    let test = unless(own.test, &tasks[now].test)?;
    let validation = unless(own.validation, &tasks[now].validation)?;

    let record = &mut ledger.record;
    record.test_loss = test.map(|score| score.loss());
    record.test_accuracy = test.map(|score| score.accuracy());
    record.validation_loss = validation.map(|score| score.loss());
    record.validation_accuracy = validation.map(|score| score.accuracy());
    if let Input::Tokens(_) = host.federation.data().train.schema().input {
        record.test_perplexity = record.test_loss.map(f64::exp);
    }
    for (name, variant) in own.variants {
        let score = on(&variant, &tasks[now].test, now)?;
        record.variants.extend(score.map(|it| (name, it.into())));
    }
    if round.ends_task() {
        for (task, rows) in tasks[..now].iter().enumerate() {
            let score = on(global, &rows.test, task)?;
            record.task_accuracies.extend(score.map(|it| it.accuracy()));
            let score = on(global, &rows.validation, task)?;
            (record.task_validation_accuracies).extend(score.map(|it| it.accuracy()));
        }
        record.task_accuracies.extend(record.test_accuracy);
        (record.task_validation_accuracies).extend(record.validation_accuracy);
    }
    if host.experiment.split.holdout > 0.0 {
        by_client(stage, global, ledger)?;
    }
    Ok(())
}

/// Has every client, chosen or not, score its own model on its held-out rows.
fn by_client(stage: &mut Stage, global: &Params, ledger: &mut Ledger) -> Result<()> {
    let host = stage.host.clone();
    let members = &host.federation.tasks[ledger.round.task()].members;
    let mut scores = Vec::new();
    Meeting::evaluation(stage, ledger, members).exchange(
        EVALUATE,
        &mut |_| Parcel::new(global.clone()),
        &mut |member, reply| {
            scores.push((*member, reply.open::<Score>()?));
            Ok(())
        },
    )?;
    for (member, score) in scores.iter().filter(|(_, score)| score.count > 0) {
        ledger.client(member).personal_accuracy = Some(score.accuracy());
    }
    let scores: Vec<Score> = scores.into_iter().map(|(_, score)| score).collect();
    ledger.record.personal = Personal::of(&scores);
    Ok(())
}
