//! Partitions in which each client holds few classes.

use fl_core::data::{Partitioner, Pool};
use fl_core::{Error, Result, Stream};

use super::{Count, classes, evenly, mixed};

fl_core::settings! {
    /// Sorts the rows by label, cuts equal shards and deals them out (McMahan et al., 2017).
    pub struct Shards with (count: Count) {
        /// The shards that each client gets.
        per_client: usize = 2, at_least(1);
    }
}

/// Refuses more pieces than there are rows to fill them.
fn pieces(pool: Pool, clients: usize, per_client: usize, what: &str) -> Result<usize> {
    let (pieces, rows) = (clients.saturating_mul(per_client), pool.rows.len());
    if pieces > rows {
        return Err(Error::input(format!(
            "partition: {clients} clients with {per_client} {what} each need {pieces} rows, but \
             there are {rows}"
        )));
    }
    Ok(pieces)
}

impl Partitioner for Shards {
    fn split(&self, pool: Pool, stream: &mut Stream) -> Result<Vec<Vec<u32>>> {
        let count = pieces(pool, self.count.of(pool)?, self.per_client, "shards")?;
        let sorted = classes(pool, "shards")?.concat();
        let mut shards: Vec<_> = evenly(&sorted, count).collect();
        stream.shuffle(&mut shards);
        let clients = shards.chunks(self.per_client).map(|hand| hand.concat());
        Ok(mixed(clients.collect(), stream))
    }
}

fl_core::settings! {
    /// Gives each client some classes, and splits each class evenly among those that hold it.
    pub struct Labels with (count: Count) {
        /// The classes that each client gets.
        per_client: usize = 2, at_least(1);
    }
}

impl Partitioner for Labels {
    fn split(&self, pool: Pool, stream: &mut Stream) -> Result<Vec<Vec<u32>>> {
        let (count, each) = (self.count.of(pool)?, self.per_client);
        let classes = classes(pool, "labels")?;
        let total = classes.len();
        if each > total || count * each < total {
            return Err(Error::input(format!(
                "partition.per_client: for {count} clients to hold all {total} classes it must be \
                 from {} to {total}, not {each}",
                total.div_ceil(count)
            )));
        }
        pieces(pool, count, each, "classes")?;

        // Dealing from whole decks gives all classes as many holders, to within one.
        let mut holders = vec![Vec::new(); total];
        let mut deck = Vec::new();
        for client in (0..count).flat_map(|client| std::iter::repeat_n(client, each)) {
            if deck.is_empty() {
                deck = stream.permutation(total);
                // What this client drew from the last deck goes to the bottom.
                deck.sort_by_key(|&class| holders[class].last() != Some(&client));
            }
            if let Some(class) = deck.pop() {
                holders[class].push(client);
            }
        }
        let mut clients = vec![Vec::new(); count];
        for (mut rows, holders) in classes.into_iter().zip(holders) {
            stream.shuffle(&mut rows);
            for (share, &client) in evenly(&rows, holders.len()).zip(&holders) {
                clients[client].extend(share);
            }
        }
        Ok(mixed(clients, stream))
    }
}
