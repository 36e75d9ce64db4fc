//! Partitions of a graph's nodes.

use std::collections::BTreeSet;

use fl_core::data::{Graph, NodeRole, Partitioner, Pool};
use fl_core::{Error, Result, Stream};

use super::{Count, evenly};

/// The times that the nodes are placed.
const PASSES: usize = 10;

/// A partition by class, which deals out evenly any nodes that have no class to go by.
pub struct ByLabel<P>(pub P);

impl<P: Partitioner> Partitioner for ByLabel<P> {
    fn split(&self, pool: Pool, stream: &mut Stream) -> Result<Vec<Vec<u32>>> {
        let Some(graph) = pool.data.train.graph() else {
            return self.0.split(pool, stream);
        };
        let (mut unlabelled, labelled): (Vec<u32>, Vec<u32>) =
            (pool.rows.iter()).partition(|&&node| graph.role(node) == NodeRole::Unlabelled);
        let mut clients = (self.0).split(Pool::new(pool.data, &labelled, pool.clients), stream)?;
        stream.shuffle(&mut unlabelled);
        for (share, client) in evenly(&unlabelled, clients.len()).zip(&mut clients) {
            client.extend(share);
        }
        Ok(clients)
    }
}

fl_core::settings! {
    /// Equal parts of a graph that keep neighbours together, by restreamed linear deterministic
    /// greedy placement.
    pub struct Neighbours with (count: Count) {}
}

impl Partitioner for Neighbours {
    fn split(&self, pool: Pool, stream: &mut Stream) -> Result<Vec<Vec<u32>>> {
        let cause = "partition \"neighbours\" needs a graph, and this data has no edges";
        let graph = pool.data.train.graph().ok_or(Error::input(cause))?;
        let mut order = breadth_first(graph, pool, stream);
        let sizes: Vec<_> = evenly(&order, self.count.of(pool)?)
            .map(<[u32]>::len)
            .collect();
        let mut parts = vec![None; pool.data.train.len()];
        let mut best = (usize::MAX, Vec::new());
        for _ in 0..PASSES {
            let clients = place(graph, &order, &sizes, &mut parts);
            let apart = |&node: &u32| {
                let others = graph.neighbours(node).iter();
                others
                    .filter(|&&it| parts[it as usize] != parts[node as usize])
                    .count()
            };
            let cut = order.iter().map(apart).sum();
            if cut < best.0 {
                best = (cut, clients);
            }
            // In one order, the nodes that come last would always find their best part full.
            stream.shuffle(&mut order);
        }
        best.1.iter_mut().for_each(|nodes| nodes.sort_unstable());
        Ok(best.1)
    }
}

/// The pool's nodes, one component after another, each from a random root.
fn breadth_first(graph: &Graph, pool: Pool, stream: &mut Stream) -> Vec<u32> {
    let mut waiting = vec![false; pool.data.train.len()];
    (pool.rows.iter()).for_each(|&node| waiting[node as usize] = true);
    let mut enter = |node: &u32| std::mem::take(&mut waiting[*node as usize]);
    let (mut order, mut visited) = (Vec::new(), 0);
    for root in stream.permutation(pool.rows.len()) {
        order.extend(Some(pool.rows[root]).filter(&mut enter));
        while let Some(&node) = order.get(visited) {
            order.extend(graph.neighbours(node).iter().copied().filter(&mut enter));
            visited += 1;
        }
    }
    order
}

/// Puts each node where its neighbours there, times the room left there, is greatest. A neighbour
/// that is still to be placed counts where `parts` had it after the last pass.
fn place(
    graph: &Graph,
    order: &[u32],
    sizes: &[usize],
    parts: &mut [Option<u32>],
) -> Vec<Vec<u32>> {
    let (mut clients, mut room) = (vec![Vec::new(); sizes.len()], sizes.to_vec());
    let mut by_room: BTreeSet<(usize, usize)> = sizes.iter().copied().zip(0..).collect();
    let (mut neighbours, mut near) = (vec![0; sizes.len()], Vec::new());
    for &node in order {
        near.clear();
        near.extend(
            graph
                .neighbours(node)
                .iter()
                .filter_map(|&it| Some(parts[it as usize]? as usize)),
        );
        near.iter().for_each(|&part| neighbours[part] += 1);
        let candidates = near.iter().copied().chain(by_room.last().map(|it| it.1));
        let best = candidates.max_by_key(|&part| (neighbours[part] * room[part], room[part]));
        near.iter().for_each(|&part| neighbours[part] = 0);
        let part = best.unwrap_or_default();
        by_room.remove(&(room[part], part));
        room[part] -= 1;
        by_room.insert((room[part], part));
        parts[node as usize] = Some(part as u32);
        clients[part].push(node);
    }
    clients
}
