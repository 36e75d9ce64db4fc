//! The checks that need the data, made before round 1 and before any weights are allocated.

use fl_core::{Model, Result};

use crate::clock::Clock;
use crate::federation::EvalSet;
use crate::round::{EXACT_LIMIT, Grouping, Replay};
use crate::settings::Index;
use crate::store::states;
use crate::{Experiment, Federation, Machine, Pool};

/// What the checks work out for the rounds.
pub(crate) struct Plan {
    pub grouping: Option<Grouping>,
    pub clock: Clock,
    /// For an asynchronous server, how many clients are at work at once.
    pub concurrency: Option<usize>,
    pub replay: Option<Replay>,
}

impl Plan {
    pub fn new(
        experiment: &Experiment,
        federation: &Federation,
        model: &Model,
        pool: &Pool,
        is_served: bool,
    ) -> Result<Self> {
        let mut seats = 0;
        for task in &federation.tasks {
            let largest = experiment.selector.largest_cohort(task.clients.len());
            seats = seats.max(largest.map_err(|cause| cause.at(experiment.place("selection")))?);
        }
        let concurrency = concurrency(experiment, federation.population(), seats)?;
        let seats = concurrency.unwrap_or(seats);
        let grouping = Grouping::new(experiment, federation.population())?;
        let together = grouping
            .as_ref()
            .map_or(seats, |it| it.largest().min(seats));
        check_least_cohort(experiment, federation, together)?;
        check_contribution(experiment, federation, together)?;
        let stack = check_memory(experiment, federation, model, pool, together)?;
        if stack > 1 && model.propagation().is_none() && !model.is_stackable(0) {
            tracing::info!(
                "clients' passes run one by one: only a network of fl's layers, which treats each row \
                 by itself, can be stacked"
            );
        }
        let clock = Clock::new(experiment, federation, is_served)?;
        if clock.start().is_some() {
            warn_of_uncounted_work(model);
        }
        Ok(Self {
            grouping,
            clock,
            concurrency,
            replay: None,
        })
    }
}

/// How many of an asynchronous server's `clients` are at work at once, where the selector would choose `seats`.
fn concurrency(experiment: &Experiment, clients: usize, seats: usize) -> Result<Option<usize>> {
    let can = experiment.algorithm.declared();
    match can.concurrency.unwrap_or(seats) {
        _ if !can.asynchronous => Ok(None),
        given if !(1..=clients).contains(&given) => Err(experiment.error(
            "algorithm.concurrency",
            format!("must be from 1 to the {clients} clients, found {given}"),
        )),
        given => {
            if seats != given && seats != clients {
                tracing::warn!(
                    "{}: the algorithm keeps {given} clients at work, in place of these {seats}",
                    experiment.place("selection")
                );
            }
            Ok(Some(given))
        }
    }
}

fn check_least_cohort(
    experiment: &Experiment,
    federation: &Federation,
    seats: usize,
) -> Result<()> {
    let most = federation
        .tasks
        .iter()
        .map(|it| it.members.len().min(seats))
        .max()
        .unwrap_or(0);
    match experiment.algorithm.declared().least_cohort {
        least if least > most => Err(experiment.error("algorithm", format!("with these keys it needs {least} replies in a round, and a cohort has at most {most}"))),
        _ => Ok(()),
    }
}

fn warn_of_uncounted_work(model: &Model) {
    if let [first, others @ ..] = model.uncounted() {
        let more = match others.len() {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        tracing::warn!(
            "the simulated clock cannot see what `{first}`{more} is applied to, and may count \
             too little work: a layer of burn's own counts once for each row and use, not for each \
             position of an image or a sequence, and a `Weight` not at all. Use the layers of \
             fl_core::nn, or add the rest with `Pass::count`"
        );
    }
}

/// Refuses a new run with a task that could not be trained or tested, since no measure over all the
/// tasks would then exist. A run that has begun goes on, with a warning.
pub(crate) fn check_tasks(
    experiment: &Experiment,
    federation: &Federation,
    is_new: bool,
) -> Result<()> {
    let (tasks, data) = (&federation.tasks, federation.data());
    if experiment.tasks.is_none() {
        return Ok(());
    }
    let without = |set, is_here: bool| {
        let exists = is_here || tasks.iter().any(|task| task.has(set));
        tasks.iter().position(|task| exists && !task.has(set))
    };
    if let Some(task) = without(EvalSet::Validation, data.validation.is_some()) {
        tracing::warn!(
            "task {task} has no validation rows, so there is no validation accuracy over all the \
             tasks; raise data.validation"
        );
    }
    let untrained = tasks.iter().position(|task| task.members.is_empty());
    let cause = match (untrained, without(EvalSet::Test, data.test.is_some())) {
        (Some(task), _) => {
            format!("task {task} has no rows to train on; choose other classes for it")
        }
        (_, Some(task)) => format!(
            "task {task} has no test rows, so there can be no average accuracy or forgetting; \
             raise data.test, or use fewer tasks"
        ),
        (None, None) => return Ok(()),
    };
    if is_new {
        return Err(experiment.error("tasks", cause));
    }
    tracing::warn!("{cause}");
    Ok(())
}

fn check_contribution(
    experiment: &Experiment,
    federation: &Federation,
    cohort: usize,
) -> Result<()> {
    let Some(scoring) = &experiment.contribution else {
        return Ok(());
    };
    if federation
        .tasks
        .iter()
        .any(|task| task.validation.is_none())
    {
        let cause = "scores are taken on validation data, never on the test set; set \
                     data.validation, to 0.1 say";
        return Err(experiment.error("contribution", cause));
    }
    match (scoring.name, scoring.permutations) {
        (Index::Banzhaf, Some(_)) => {
            let cause = r#"this key belongs to "shapley", not to "banzhaf""#;
            Err(experiment.error("contribution.permutations", cause))
        }
        (_, None) if cohort > EXACT_LIMIT => {
            let cause = format!(
                "an exact score over {cohort} clients needs 2^{cohort} evaluations a round, and \
                 the limit is {EXACT_LIMIT} clients; choose fewer, divide them into [groups], or \
                 estimate Shapley values with `permutations = 20`"
            );
            Err(experiment.error("contribution", cause))
        }
        _ => Ok(()),
    }
}

/// Refuses a run that would not fit, by a rough count of the copies of the model that it holds.
/// Otherwise gives the most clients in a stack.
fn check_memory(
    experiment: &Experiment,
    federation: &Federation,
    model: &Model,
    pool: &Pool,
    cohort: usize,
) -> Result<usize> {
    /// The starting weights, the model before and after a round, the sum, and a checkpoint.
    const SERVER_COPIES: usize = 5;
    /// Weights, gradient, optimiser state and the reply.
    const WORKER_COPIES: usize = 4;
    /// What the round's statistics take for each client of the cohort.
    const ACCOUNT_BYTES: usize = 400;
    let device = model.device();
    let (available, what) = match device.gpu_memory() {
        Some(bytes) => (bytes, "a GPU's memory"),
        None => (Machine::this().memory_bytes.unwrap_or(u64::MAX), "memory"),
    };
    let bytes = model.layout().bytes() as f64;
    let largest = federation
        .tasks
        .iter()
        .filter_map(|task| task.members.first());
    let largest = largest.map(|member| member.samples()).max().unwrap_or(1);
    let batch = experiment.training.config.batch_rows(largest);
    let stack = model.stack_size(batch, pool.workers()).min(cohort.max(1));
    let busy = (pool.workers().div_ceil(device.gpus().max(1)) * stack).min(cohort.max(1));
    let keeps = experiment.algorithm.declared().keeps_replies
        || experiment.contribution.is_some()
        || experiment
            .attack
            .as_ref()
            .is_some_and(|it| it.0.sees_honest_updates());
    let replies = match keeps {
        // Each seat has a request too.
        _ if experiment.is_asynchronous() => 2 * cohort,
        true => cohort,
        false => cohort.min(pool.window(bytes as usize).max(busy)),
    };
    let copies = SERVER_COPIES + busy * WORKER_COPIES + replies;
    // Sizing the activations runs the model, so the weights must be known to fit first.
    let activations = match copies as f64 * bytes < available as f64 {
        true => (busy * batch) as f64 * model.activation_bytes() as f64,
        false => 0.0,
    };
    let needed = copies as f64 * bytes
        + model.frozen().bytes() as f64
        + activations
        + (states::BUDGET + cohort * ACCOUNT_BYTES) as f64;
    if needed <= available as f64 {
        return Ok(stack);
    }
    let gb = |bytes: f64| format!("{:.1} GB", bytes / 1e9);
    let (who, remedy) = match stack {
        1 => ("workers", "fewer --workers"),
        _ => ("stacked clients", "a lower --stack"),
    };
    let cause = format!(
        "this run needs about {} of {what}, and there is {}: {copies} copies of a {:.1} MB model \
         (for the server, {busy} {who} and {replies} replies) and {} for batches of {batch}; \
         use a smaller model, batch or cohort, or {remedy}",
        gb(needed),
        gb(available as f64),
        bytes / 1e6,
        gb(activations),
    );
    Err(experiment.error("model", cause))
}
