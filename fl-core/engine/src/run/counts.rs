//! How many rows a run has for each purpose.

use fl_core::data::{NodeRole, Rows};

use crate::Federation;

fn total(rows: &[Rows]) -> usize {
    rows.iter().map(Rows::len).sum()
}

/// A line on the rows by part and the clients that have none, for each task.
pub(super) fn describe(federation: &Federation) -> Vec<String> {
    let graph = federation.data().train.graph();
    let line = |(index, task): (usize, &crate::federation::TaskRows)| {
        let (clients, idle) = (task.samples.len(), task.samples.len() - task.members.len());
        let apart = [
            (&task.validation, &task.scorers[1]),
            (&task.test, &task.scorers[0]),
        ];
        let [validation, test] = apart.map(|(rows, scorers)| match rows {
            None if !scorers.is_empty() => format!("those of {} clients", scorers.len()),
            rows => rows.as_ref().map_or(0, Rows::len).to_string(),
        });
        let mut counts = match graph {
            None => {
                let train: usize = task.samples.iter().sum();
                format!("{train} for training, {validation} for validation, {test} for testing")
            }
            Some(graph) => {
                let nodes = || 0..federation.data().train.len() as u32;
                let [train, validation, test] =
                    [NodeRole::Train, NodeRole::Validation, NodeRole::Test]
                        .map(|role| nodes().filter(|&node| graph.role(node) == role).count());
                format!("{train} for training, {validation} for validation, {test} for testing")
            }
        };
        for (purpose, rows) in [
            ("validation", &task.own_validation),
            ("testing", &task.holdouts),
        ] {
            if purpose == "testing" && federation.tests_by_client() {
                continue;
            } else if total(rows) > 0 {
                counts += &format!(", {} for clients' own {purpose}", total(rows));
            }
        }
        if let Some(rows) = &task.server {
            counts += &format!(", {} for the server", rows.len());
        }
        let whose = match federation.tasks() {
            1 => String::new(),
            _ => format!(" of task {index}"),
        };
        format!("Rows{whose}: {counts}. Clients: {clients}, of which {idle} have no rows.")
    };
    federation.tasks.iter().enumerate().map(line).collect()
}
