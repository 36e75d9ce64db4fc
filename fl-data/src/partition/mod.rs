//! Ways to divide the training rows among clients.

mod by_class;
mod dirichlet;
mod file;
mod graph;

pub use by_class::{Labels, Shards};
pub use dirichlet::{Dirichlet, Quantity};
pub use file::{FromFile, partition_json};
use fl_core::data::{Partitioner, Pool};
use fl_core::{Error, Result, Stream};
pub use graph::{ByLabel, Neighbours};

use crate::limits;

fl_core::settings! {
    /// The number of clients.
    pub struct Count {
        /// The number of clients.
        clients: usize = 10, at_least(1).at_most(limits::CLIENTS);
    }
}

impl Count {
    /// The pool's own number of clients, or else the configured one.
    fn of(&self, pool: Pool) -> Result<usize> {
        let clients = pool.clients.unwrap_or(self.clients);
        if clients == 0 || clients > limits::CLIENTS as usize {
            let most = limits::CLIENTS;
            let cause = format!("there must be from 1 to {most} clients, not {clients}");
            return Err(Error::input(cause));
        }
        Ok(clients)
    }
}

fl_core::settings! {
    /// Equal shares of the rows, drawn at random.
    pub struct Iid with (count: Count) {}
}

impl Partitioner for Iid {
    fn split(&self, pool: Pool, stream: &mut Stream) -> Result<Vec<Vec<u32>>> {
        let mut rows = pool.rows.to_vec();
        stream.shuffle(&mut rows);
        let shares = evenly(&rows, self.count.of(pool)?);
        Ok(shares.map(Vec::from).collect())
    }
}

fl_core::settings! {
    /// The clients that the data names, in order of first appearance, with their rows in order.
    pub struct Natural {}
}

impl Partitioner for Natural {
    fn follows_owners(&self) -> bool {
        true
    }

    fn split(&self, pool: Pool, _: &mut Stream) -> Result<Vec<Vec<u32>>> {
        refuse_task_clients(pool, "natural")?;
        let owners = pool.data.owners.as_ref().ok_or_else(|| {
            Error::input(
                "partition \"natural\" needs data that names its clients: set data.client, give a \
                 file for each client, or choose another partition",
            )
        })?;
        let mut clients = vec![Vec::new(); owners.names.len()];
        for &row in pool.rows {
            clients[owners.of_row[row as usize] as usize].push(row);
        }
        Ok(clients)
    }
}

fn refuse_task_clients(pool: Pool, name: &str) -> Result<()> {
    match pool.clients {
        None => Ok(()),
        Some(_) => Err(Error::input(format!(
            "tasks.clients cannot be used with partition {name:?}, whose clients are given"
        ))),
    }
}

/// Cuts `rows` into `count` runs whose lengths differ by at most one.
fn evenly(rows: &[u32], count: usize) -> impl Iterator<Item = &[u32]> {
    let start = move |run: usize| run * (rows.len() / count) + run.min(rows.len() % count);
    (0..count).map(move |run| &rows[start(run)..start(run + 1)])
}

/// The rows of each class that has any, for the partition `name`.
fn classes(pool: Pool, name: &str) -> Result<Vec<Vec<u32>>> {
    let train = &pool.data.train;
    if !train.schema().has_classes() {
        let rows = match train.schema().labels {
            labels if labels.are_classes() => "text has none".into(),
            labels => format!("the labels are {labels}"),
        };
        return Err(Error::input(format!(
            "partition {name:?} goes by class, and {rows}; use natural, iid or quantity"
        )));
    }
    let mut classes = vec![Vec::new(); train.schema().classes];
    for &row in pool.rows {
        classes[train.class(row as usize) as usize].push(row);
    }
    classes.retain(|rows| !rows.is_empty());
    Ok(classes)
}

/// Mixes each client's rows, so that their order says nothing of their classes.
fn mixed(mut clients: Vec<Vec<u32>>, stream: &mut Stream) -> Vec<Vec<u32>> {
    clients.iter_mut().for_each(|rows| stream.shuffle(rows));
    clients
}
