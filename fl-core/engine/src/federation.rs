//! Who holds which rows, task by task.

use std::sync::Arc;

use fl_core::data::{Data, Dataset, Input, Pool, Rows, Task};
use fl_core::{ClientId, Error, Member, Result, Stream};

use crate::corruption::Corrupter;
use crate::{Experiment, Holdings};

/// The one task of an experiment without `[tasks]`.
struct Whole;

impl Task for Whole {}

/// One client's rows: those that it trains on, and those that it holds out.
type Share = [Vec<u32>; 2];

/// One task's rows.
pub(crate) struct TaskRows {
    pub classes: usize,
    pub clients: Vec<Rows>,
    pub holdouts: Vec<Rows>,
    /// The clients that have samples, in the order of dispatch.
    pub members: Vec<Member>,
    pub validation: Option<Rows>,
    pub test: Option<Rows>,
}

/// An experiment's data, divided among clients and tasks.
pub struct Federation {
    data: Data,
    pub(crate) tasks: Vec<TaskRows>,
    /// The split of all the rows, or else that of the first task.
    shares: Arc<Vec<Share>>,
    corrupted: Vec<ClientId>,
    fingerprint: String,
}

impl Federation {
    pub(crate) fn new(experiment: &Experiment) -> Result<Self> {
        let data = experiment.source.load(&experiment.stream("data"))?;
        if data.train.is_empty() {
            return Err(experiment.error("data", "there are no rows to train on"));
        }
        let tasks: Vec<Box<dyn Task>> = match &experiment.tasks {
            None => vec![Box::new(Whole)],
            Some((stream, _)) => stream
                .tasks(data.train.schema(), &experiment.stream("tasks"))
                .map_err(|cause| cause.at(experiment.place("tasks")))?,
        };
        let splits = splits(experiment, &data, &tasks)?;
        let Some(shares) = splits.first().cloned() else {
            return Err(experiment.error("tasks", "there are no tasks"));
        };
        let population = splits.iter().map(|shares| shares.len()).max().unwrap_or(0);
        let corrupter = Corrupter::new(experiment, &data, population)?;
        let tasks = tasks.iter().zip(&splits);
        let tasks: Vec<_> = tasks
            .map(|(task, shares)| TaskRows::new(&**task, &data, shares, &corrupter))
            .collect();
        Ok(Self {
            fingerprint: fingerprint(experiment, &data, &tasks)?,
            corrupted: corrupter.clients(),
            data,
            tasks,
            shares,
        })
    }

    /// All that the source read.
    pub fn data(&self) -> &Data {
        &self.data
    }

    /// The number of tasks: 1 without `[tasks]`.
    pub fn tasks(&self) -> usize {
        self.tasks.len()
    }

    /// The rows that each client trains on in a task.
    pub fn clients(&self, task: usize) -> &[Rows] {
        &self.tasks[task].clients
    }

    /// The rows that each client holds out in a task.
    pub fn holdouts(&self, task: usize) -> &[Rows] {
        &self.tasks[task].holdouts
    }

    /// A task's test rows.
    pub fn test(&self, task: usize) -> Option<&Rows> {
        self.tasks[task].test.as_ref()
    }

    /// Each client's rows as the partition gave them, held-out ones included, in ascending order.
    /// With `tasks.clients`, those of the first task.
    pub fn split(&self) -> Vec<Vec<u32>> {
        let mut split: Vec<_> = self.shares.iter().map(|share| share.concat()).collect();
        split.iter_mut().for_each(|rows| rows.sort_unstable());
        split
    }

    /// The most clients that any task has.
    pub fn population(&self) -> usize {
        let counts = self.tasks.iter().map(|task| task.clients.len());
        counts.max().unwrap_or(0)
    }

    /// A hash of the rows, their split and any file of starting weights.
    pub fn fingerprint(&self) -> String {
        self.fingerprint.clone()
    }

    /// Who holds how much of each class in [`split`](Self::split).
    pub fn holdings(&self) -> Holdings {
        const MAX_CELLS: usize = 4_000_000;
        let (train, schema) = (&self.data.train, self.data.train.schema());
        let by_class = matches!(schema.input, Input::Features(_))
            && schema.classes * self.shares.len() <= MAX_CELLS;
        let classes = match by_class {
            true => self.data.class_names.clone(),
            false => vec!["all".into()],
        };
        let count = |share: &Share| {
            let mut counts = vec![0; classes.len()];
            for &row in share.iter().flatten() {
                let class = if by_class {
                    train.class(row as usize)
                } else {
                    0
                };
                counts[class as usize] += 1;
            }
            counts
        };
        Holdings {
            counts: self.shares.iter().map(count).collect(),
            corrupted: self.corrupted.iter().map(|id| id.index()).collect(),
            classes,
        }
    }
}

/// Each task's split: one for all, unless `tasks.clients` gives each task its own.
fn splits(
    experiment: &Experiment,
    data: &Data,
    tasks: &[Box<dyn Task>],
) -> Result<Vec<Arc<Vec<Share>>>> {
    let seed = experiment.split.seed.unwrap_or(experiment.seed());
    let stream = Stream::new(seed).purpose("partition");
    let divide = |task: &dyn Task, clients, stream: Stream| -> Result<_> {
        let rows = included(task, &*data.train, 0..data.train.len() as u32);
        let pool = Pool::new(data, &rows, clients);
        let split = experiment.partitioner.split(pool, &mut stream.clone());
        let split = split.map_err(|cause| cause.at(experiment.place("partition")))?;
        let outside = |row: &u32| *row as usize >= data.train.len();
        if split.is_empty() || split.iter().flatten().any(outside) {
            let cause = "the split has no clients, or rows that the data lacks";
            return Err(experiment.error("partition", cause));
        }
        let (share, stream) = (experiment.split.holdout, stream.purpose("holdout"));
        let shares = split.into_iter().enumerate();
        let shares = shares.map(|(client, rows)| hold_out(rows, share, || stream.index(client)));
        Ok(Arc::new(shares.collect()))
    };
    let counts = experiment.tasks.as_ref();
    match counts.and_then(|(_, shared)| shared.clients.as_ref()) {
        None => Ok(vec![divide(&Whole, None, stream)?; tasks.len()]),
        Some(counts) if counts.len() == tasks.len() => (tasks.iter().zip(counts).enumerate())
            .map(|(index, (task, &count))| divide(&**task, Some(count), stream.index(index)))
            .collect(),
        Some(counts) => {
            let cause = format!("gives {} numbers for {} tasks", counts.len(), tasks.len());
            Err(experiment.error("tasks.clients", cause))
        }
    }
}

/// Sets a random `share` of `rows` apart, leaving at least one to train on. Order is kept.
fn hold_out(rows: Vec<u32>, share: f64, stream: impl FnOnce() -> Stream) -> Share {
    let count = (share * rows.len() as f64).round() as usize;
    let count = count.min(rows.len().saturating_sub(1));
    if count == 0 {
        return [rows, Vec::new()];
    }
    let mut parts = Share::default();
    for (rank, &row) in stream().permutation(rows.len()).into_iter().zip(&rows) {
        parts[usize::from(rank < count)].push(row);
    }
    parts
}

fn included(task: &dyn Task, data: &dyn Dataset, rows: impl Iterator<Item = u32>) -> Vec<u32> {
    rows.filter(|&row| task.includes(data.class(row as usize)))
        .collect()
}

impl TaskRows {
    fn new(task: &dyn Task, data: &Data, shares: &[Share], corrupter: &Corrupter) -> Self {
        let view = task.view(data.train.clone());
        let own = |rows: &[u32]| included(task, &*data.train, rows.iter().copied());
        let apart = |set: &Option<Arc<dyn Dataset>>| {
            let set = set.as_ref()?;
            let rows = included(task, &**set, 0..set.len() as u32);
            (!rows.is_empty()).then(|| Rows::new(task.view(set.clone()), rows))
        };
        let ids = || (0..shares.len()).map(ClientId::new);
        let clients: Vec<Rows> = (ids().zip(shares))
            .map(|(id, [train, _])| Rows::new(corrupter.view(id, &view), own(train)))
            .collect();
        let mut members: Vec<Member> = (ids().zip(&clients))
            .filter(|(_, rows)| !rows.is_empty())
            .map(|(id, rows)| Member::new(id, rows.len()))
            .collect();
        Member::sort(&mut members);
        Self {
            classes: view.schema().classes,
            holdouts: (shares.iter())
                .map(|[_, held]| Rows::new(view.clone(), own(held)))
                .collect(),
            validation: apart(&data.validation),
            test: apart(&data.test),
            clients,
            members,
        }
    }
}

fn fingerprint(experiment: &Experiment, data: &Data, tasks: &[TaskRows]) -> Result<String> {
    let mut hasher = blake3::Hasher::new();
    for set in [
        Some(&data.train),
        data.validation.as_ref(),
        data.test.as_ref(),
    ] {
        hasher.update(&set.map(|set| set.fingerprint()).unwrap_or_default());
    }
    for rows in tasks.iter().flat_map(|task| &task.clients) {
        let words = rows.indices().iter().copied().chain([u32::MAX]);
        hasher.update(&words.flat_map(u32::to_le_bytes).collect::<Vec<_>>());
    }
    if let Some(path) = &experiment.start.init {
        let read = std::fs::File::open(path).and_then(|file| hasher.update_reader(file).map(drop));
        read.map_err(|cause| Error::reading(path, cause).at(experiment.place("model.init")))?;
    }
    Ok(hasher.finalize().to_hex()[..32].into())
}
