//! Partitions by shares drawn from Dir(α).

use std::collections::BinaryHeap;

use fl_core::data::{Partitioner, Pool};
use fl_core::{Error, Result, Stream};
use rand_distr::{Distribution, Gamma};

use super::{Count, classes, mixed};

/// The most shares, classes times clients, in one draw.
const MOST_SHARES: usize = 10_000_000;
/// The shares that may be spent on drawing again for `min_size`.
const REDRAWN_SHARES: usize = 1_000_000;

fl_core::settings! {
    /// Shares drawn from Dir(α).
    pub struct Shares with (count: Count) {
        /// α. The smaller it is, the more the clients differ.
        alpha: f64 = 0.5, at_least(1e-9).at_most(1e9);
        /// The fewest rows that a client may have. Shares are drawn again a bounded number of
        /// times; after that, the largest clients give up rows.
        min_size: usize = 0;
    }
}

fl_core::settings! {
    /// Splits each class among the clients by shares drawn from Dir(α).
    pub struct Dirichlet with (shares: Shares) {
        /// Whether a client that holds its even share gets no more, as in NIID-Bench.
        balance: bool = false;
    }
}

fl_core::settings! {
    /// Rows drawn at random, in amounts drawn from Dir(α).
    pub struct Quantity with (shares: Shares) {}
}

impl Partitioner for Dirichlet {
    fn split(&self, pool: Pool, stream: &mut Stream) -> Result<Vec<Vec<u32>>> {
        let classes = classes(pool, "dirichlet")?;
        self.shares.divide(pool, classes, self.balance, stream)
    }
}

impl Partitioner for Quantity {
    fn split(&self, pool: Pool, stream: &mut Stream) -> Result<Vec<Vec<u32>>> {
        (self.shares).divide(pool, vec![pool.rows.into()], false, stream)
    }
}

impl Shares {
    /// Splits each of `groups` among the clients by shares of its own.
    fn divide(
        &self,
        pool: Pool,
        mut groups: Vec<Vec<u32>>,
        balance: bool,
        stream: &mut Stream,
    ) -> Result<Vec<Vec<u32>>> {
        let (count, rows, least) = (self.count.of(pool)?, pool.rows.len(), self.min_size);
        if least.saturating_mul(count) > rows {
            return Err(Error::input(format!(
                "partition.min_size: {rows} rows cannot give {count} clients {least} each; the \
                 most is {}",
                rows / count
            )));
        }
        let shares = count * groups.len().max(1);
        if shares > MOST_SHARES {
            return Err(Error::input(format!(
                "partition.clients: {count} clients times {} classes pass the limit of \
                 {MOST_SHARES}",
                groups.len()
            )));
        }
        let full = if balance { rows.div_ceil(count) } else { rows };
        let mut draws = (REDRAWN_SHARES / shares).clamp(1, 1000);
        let amounts = loop {
            let (amounts, sizes) = self.draw(&groups, count, full, stream)?;
            draws -= 1;
            if draws == 0 || sizes.iter().all(|&size| size >= least) {
                break amounts;
            }
        };
        let mut clients = vec![Vec::new(); count];
        groups.iter_mut().for_each(|rows| stream.shuffle(rows));
        let mut dealt = groups.into_iter().flatten();
        for (client, amount) in amounts {
            clients[client].extend(dealt.by_ref().take(amount));
        }
        let mut clients = mixed(clients, stream);
        top_up(&mut clients, least);
        Ok(clients)
    }

    /// The amounts that clients get, group after group, and each client's total. A client that has
    /// `full` rows gets no more.
    fn draw(
        &self,
        groups: &[Vec<u32>],
        count: usize,
        full: usize,
        stream: &mut Stream,
    ) -> Result<(Vec<Amount>, Vec<usize>)> {
        let gamma = Gamma::new(self.alpha + 1.0, 1.0).map_err(Error::input)?;
        let (mut amounts, mut sizes) = (Vec::new(), vec![0; count]);
        for group in groups.iter().filter(|group| !group.is_empty()) {
            // Gamma(α) is Gamma(α + 1) U^(1/α). At a small α, only its logarithm fits a float.
            let mut log = || gamma.sample(stream).ln() + (1.0 - stream.uniform()).ln() / self.alpha;
            let open = (0..count).filter(|&client| sizes[client] < full);
            let mut weights: Vec<_> = open.map(|client| (client, log())).collect();
            let top = weights.iter().fold(f64::MIN, |top, it| top.max(it.1));
            weights.iter_mut().for_each(|it| it.1 = (it.1 - top).exp());
            let total: f64 = weights.iter().map(|it| it.1).sum();
            let (mut sum, mut start) = (0.0, 0);
            for (client, weight) in weights {
                sum += weight;
                let end = (sum / total * group.len() as f64).round() as usize;
                if end > start {
                    amounts.push((client, end - start));
                    sizes[client] += end - start;
                }
                start = end;
            }
        }
        Ok((amounts, sizes))
    }
}

/// A client, and how many rows of a group it gets.
type Amount = (usize, usize);

/// Moves rows from the largest clients until each has `least`.
fn top_up(clients: &mut [Vec<u32>], least: usize) {
    let mut largest: BinaryHeap<_> = clients.iter().map(Vec::len).zip(0..).collect();
    let mut moved = 0;
    for client in 0..clients.len() {
        while clients[client].len() < least
            && let Some((size, giver)) = largest.pop()
        {
            let giver: usize = giver;
            // As many as can be from one giver, so that the client's classes stay as skewed.
            let amount = (least - clients[client].len()).min(size - least);
            let rows = clients[giver].split_off(size - amount);
            clients[client].extend(rows);
            largest.push((size - amount, giver));
            moved += amount;
        }
    }
    if moved > 0 {
        tracing::warn!(
            "no draw gave each client {least} rows, so {moved} were moved from the largest clients"
        );
    }
}
