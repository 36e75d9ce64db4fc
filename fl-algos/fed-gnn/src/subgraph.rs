//! One client's nodes and their edges, and sparse aggregation over them.

use std::collections::HashMap;

use fl_core::data::{Graph, Rows};
use fl_core::model::{OwnRow, Propagation};
use fl_core::{Error, Result};

use crate::matrix::{Matrix, add_scaled};

/// Nodes are numbered locally: the client's own first, and then the `imports`.
pub struct Subgraph {
    neighbours: Vec<Vec<u32>>,
    /// Each own node's factor as a sender, and as a receiver.
    factors: Vec<(f32, f32)>,
    pub rule: Propagation,
    /// The local numbers of the own nodes that have a neighbour elsewhere.
    pub exports: Vec<u32>,
    /// The ids of those neighbours.
    pub imports: Vec<u32>,
}

/// The graph that `rows` are nodes of. A client asks it only about its own.
pub fn graph_of(rows: &Rows) -> Result<&Graph> {
    let graph = rows.dataset().graph();
    graph.ok_or_else(|| Error::input("its rows are nodes, but their data set has no graph"))
}

impl Subgraph {
    /// The edges of `rows`; those that lead elsewhere only if `cut_edges`.
    pub fn new(rows: &Rows, rule: Propagation, cut_edges: bool) -> Result<Self> {
        let (graph, count) = (graph_of(rows)?, rows.len() as u32);
        let mut local: HashMap<u32, u32> = rows.indices().iter().copied().zip(0..).collect();
        let (mut neighbours, mut exports, mut imports) = (Vec::new(), Vec::new(), Vec::new());
        for (&node, number) in rows.indices().iter().zip(0..) {
            let mut own = Vec::with_capacity(graph.neighbours(node).len());
            for &other in graph.neighbours(node) {
                if cut_edges && !local.contains_key(&other) {
                    local.insert(other, count + imports.len() as u32);
                    imports.push(other);
                }
                own.extend(local.get(&other));
            }
            exports.extend(own.iter().any(|&other| other >= count).then_some(number));
            neighbours.push(own);
        }
        let factors = |own: &Vec<u32>| ((rule.sender)(own.len()), (rule.receiver)(own.len()));
        Ok(Self {
            factors: neighbours.iter().map(factors).collect(),
            rule,
            neighbours,
            exports,
            imports,
        })
    }

    /// The multiply-adds of one aggregation over rows of `width`.
    pub fn work(&self, width: usize) -> u64 {
        self.neighbours
            .iter()
            .map(|own| ((own.len() + 1) * width) as u64)
            .sum()
    }

    fn nodes(&self) -> impl Iterator<Item = (u32, &[u32], f32, f32)> {
        let nodes = (0..).zip(&self.neighbours).zip(&self.factors);
        nodes.map(|((node, others), &(sender, receiver))| (node, &others[..], sender, receiver))
    }

    /// The boundary rows of `h`, as other clients get them.
    pub fn export(&self, h: &Matrix) -> Vec<f32> {
        let mut values = h.take(&self.exports);
        for (row, &node) in values.chunks_mut(h.width).zip(&self.exports) {
            row.iter_mut()
                .for_each(|value| *value *= self.factors[node as usize].0);
        }
        values
    }

    /// A layer's input, from own rows `h` and the `imported` ones. With none, those count as zeros.
    pub fn aggregate(&self, h: &Matrix, imported: &[f32]) -> Result<Matrix> {
        let (width, count) = (h.width, h.rows());
        check(imported, self.imports.len() * width)?;
        let beside = self.rule.own == OwnRow::Beside;
        let mut input = Matrix::zeros(count, width * (1 + usize::from(beside)));
        for (node, others, sender, receiver) in self.nodes() {
            let row = input.row_mut(node);
            add_scaled(
                row,
                if beside { 1.0 } else { receiver * sender },
                h.row(node),
            );
            let sum = &mut row[usize::from(beside) * width..];
            for &other in others {
                match (other as usize).checked_sub(count) {
                    None => {
                        add_scaled(sum, receiver * self.factors[other as usize].0, h.row(other))
                    }
                    Some(_) if imported.is_empty() => {}
                    Some(place) => add_scaled(sum, receiver, &imported[place * width..][..width]),
                }
            }
        }
        Ok(input)
    }

    /// The transpose of [`aggregate`](Self::aggregate): from the gradient of a layer's input, those
    /// of the own rows and of the imported ones.
    pub fn spread(&self, gradient: &Matrix) -> (Matrix, Vec<f32>) {
        let (beside, count) = (self.rule.own == OwnRow::Beside, gradient.rows() as u32);
        let width = gradient.width / (1 + usize::from(beside));
        let mut own = Matrix::zeros(count as usize, width);
        let mut imported = Matrix::zeros(self.imports.len(), width);
        for (node, others, sender, receiver) in self.nodes() {
            let row = gradient.row(node);
            add_scaled(
                own.row_mut(node),
                if beside { 1.0 } else { receiver * sender },
                row,
            );
            let sum = &row[usize::from(beside) * width..];
            for &other in others {
                match other.checked_sub(count) {
                    None => add_scaled(
                        own.row_mut(other),
                        receiver * self.factors[other as usize].0,
                        sum,
                    ),
                    Some(place) => add_scaled(imported.row_mut(place), receiver, sum),
                }
            }
        }
        (own, imported.values)
    }

    /// The transpose of [`export`](Self::export): adds the gradient that other clients returned.
    pub fn add_returned(&self, gradient: &mut Matrix, returned: &[f32]) -> Result<()> {
        check(returned, self.exports.len() * gradient.width)?;
        for (row, &node) in returned.chunks(gradient.width).zip(&self.exports) {
            add_scaled(gradient.row_mut(node), self.factors[node as usize].0, row);
        }
        Ok(())
    }
}

fn check(values: &[f32], due: usize) -> Result<()> {
    match values.len() {
        found if found == 0 || found == due => Ok(()),
        found => Err(Error::failed(format!(
            "{found} embedding values came, not {due}"
        ))),
    }
}
