//! The engine's claims, on FedAvg, SCAFFOLD and a probe.

mod accounting;
mod asynchrony;
mod checkpoints;
mod contribution;
mod groups;
mod measuring;
mod network;
mod probe;
mod protection;
mod selection;
mod server;
mod tasks;

use fl_testing::Trial;

fn fedavg() -> Trial {
    Trial::new(fl_fedavg::register).register(fl_scaffold::register)
}

/// The clients of one round, by its number.
fn cohort(run: &fl_testing::Finished, round: usize) -> Vec<usize> {
    let lines = run.clients.iter().filter(|line| line.round == round);
    lines.map(|line| line.client).collect()
}
