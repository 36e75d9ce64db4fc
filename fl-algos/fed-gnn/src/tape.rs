//! A forward and a backward pass that can pause between layers, while boundary rows cross.

use std::sync::Arc;

use fl_core::burn::tensor::Tensor;
use fl_core::data::{NodeRole, Rows};
use fl_core::{Error, Params, Result, Score, Stream};

use crate::matrix::Matrix;
use crate::subgraph::{Subgraph, graph_of};

/// The number of layers. Each is a weight and then a bias.
pub fn depth(x: &Params) -> usize {
    x.entries().len() / 2
}

/// A layer's weight, `[out, in]`.
fn weight(x: &Params, layer: usize) -> Tensor<2> {
    let shape = x.entries()[2 * layer].shape();
    x.tensor(2 * layer).reshape([shape[0], shape[1]])
}

/// The dense map of one layer.
pub fn dense(x: &Params, layer: usize, input: &Matrix) -> Matrix {
    let product = input.tensor().matmul(weight(x, layer).transpose());
    (product + x.tensor(2 * layer + 1).unsqueeze()).into()
}

pub struct Tape {
    x: Params,
    /// `None` passes each node's row straight on, as lazy training's temporary classifier needs.
    graph: Option<Arc<Subgraph>>,
    /// The share of hidden units to drop, and the draws.
    dropout: (f64, Stream),
    /// The input of each layer reached so far.
    inputs: Vec<Arc<Matrix>>,
    /// The output of each hidden layer.
    hidden: Vec<Matrix>,
    /// In the backward pass, the gradient of the last of `hidden`.
    upstream: Option<Matrix>,
    /// The gradients of the tensors, last first.
    gradients: Vec<Vec<f32>>,
    /// The score of the training nodes, once the backward pass has begun.
    pub trained: Score,
    /// Multiply-adds not yet reported.
    pub work: u64,
}

impl Tape {
    pub fn new(
        x: Params,
        input: Arc<Matrix>,
        graph: Option<Arc<Subgraph>>,
        dropout: (f64, Stream),
    ) -> Self {
        Self {
            x,
            graph,
            dropout,
            inputs: vec![input],
            hidden: Vec::new(),
            upstream: None,
            gradients: Vec::new(),
            trained: Score::default(),
            work: 0,
        }
    }

    fn next_dense(&mut self) -> Matrix {
        let layer = self.inputs.len() - 1;
        let output = dense(&self.x, layer, &self.inputs[layer]);
        self.work += (output.values.len() * self.inputs[layer].width) as u64;
        output
    }

    /// What dropout multiplies the units that it keeps by.
    fn boost(&self) -> f32 {
        1.0 / (1.0 - self.dropout.0) as f32
    }

    /// Computes the next hidden layer, and gives its boundary rows.
    pub fn advance(&mut self) -> Vec<f32> {
        let (mut h, boost) = (self.next_dense(), self.boost());
        let (share, stream) = &mut self.dropout;
        for value in &mut h.values {
            let dropped = *share > 0.0 && stream.uniform() < *share;
            *value = if dropped || *value < 0.0 {
                0.0
            } else {
                *value * boost
            };
        }
        let exports = self.graph.as_ref().map(|graph| graph.export(&h));
        self.hidden.push(h);
        exports.unwrap_or_default()
    }

    /// Takes what the pass paused for: other clients' rows, or the gradient that they returned.
    pub fn resume(&mut self, embeddings: &[f32]) -> Result<()> {
        match (&self.graph, &mut self.upstream, self.hidden.last()) {
            (Some(graph), Some(upstream), _) => graph.add_returned(upstream, embeddings)?,
            (Some(graph), None, Some(h)) => {
                self.inputs.push(graph.aggregate(h, embeddings)?.into());
                self.work += graph.work(h.width);
            }
            (None, None, Some(h)) => self.inputs.push(h.clone().into()),
            _ => {}
        }
        Ok(())
    }

    /// Finishes the forward pass with no further pause.
    pub fn logits(&mut self) -> Result<Matrix> {
        while self.inputs.len() < depth(&self.x) {
            self.advance();
            self.resume(&[])?;
        }
        Ok(self.next_dense())
    }

    /// Takes the backward pass through one more layer. Gives the gradient of the rows that were
    /// imported for it, or `None` after the first layer.
    pub fn retreat(&mut self, rows: &Rows) -> Result<Option<Vec<f32>>> {
        let delta = match (self.upstream.take(), self.boost()) {
            (None, _) => {
                let (score, delta) = cross_entropy(&self.logits()?, rows, NodeRole::Train)?;
                self.trained = score;
                delta
            }
            (Some(mut delta), boost) => {
                let h = self.hidden.pop().ok_or_else(out_of_step)?;
                for (delta, &h) in delta.values.iter_mut().zip(&h.values) {
                    *delta *= if h > 0.0 { boost } else { 0.0 };
                }
                delta
            }
        };
        let input = self.inputs.pop().ok_or_else(out_of_step)?;
        let product = (delta.values.len() * input.width) as u64;
        let delta = delta.tensor();
        for gradient in [
            delta.clone().sum_dim(0),
            delta.clone().transpose().matmul(input.tensor()),
        ] {
            self.gradients.push(Matrix::from(gradient).values);
        }
        self.work += product;
        if self.inputs.is_empty() {
            return Ok(None);
        }
        let gradient = Matrix::from(delta.matmul(weight(&self.x, self.inputs.len())));
        let (own, imported) = match &self.graph {
            Some(graph) => graph.spread(&gradient),
            None => (gradient, Vec::new()),
        };
        self.work += product + self.graph.as_ref().map_or(0, |graph| graph.work(own.width));
        self.upstream = Some(own);
        Ok(Some(imported))
    }

    /// The gradient of the sum of the training nodes' losses, once the backward pass has ended.
    pub fn gradient(&mut self) -> Result<Params> {
        Params::from_values(
            self.x.layout().clone(),
            self.gradients.drain(..).rev().collect(),
        )
    }
}

pub fn out_of_step() -> Error {
    Error::failed("a request came out of step with the round's pass")
}

/// The score of the nodes that have `role`, and the gradient of the sum of their losses.
pub fn cross_entropy(logits: &Matrix, rows: &Rows, role: NodeRole) -> Result<(Score, Matrix)> {
    let graph = graph_of(rows)?;
    let (mut score, mut gradient) = (Score::default(), Matrix::zeros(rows.len(), logits.width));
    for (&node, number) in rows.indices().iter().zip(0..) {
        if graph.role(node) != role {
            continue;
        }
        let (row, label) = (
            logits.row(number),
            rows.dataset().class(node as usize) as usize,
        );
        let own = Score::of(row, label);
        // The loss is log Σ exp(logits) − the label's logit.
        let log_total = own.loss_sum + f64::from(row[label]);
        for (class, gradient) in gradient.row_mut(number).iter_mut().enumerate() {
            let softmax = (f64::from(row[class]) - log_total).exp();
            *gradient = (softmax - f64::from(class == label)) as f32;
        }
        score += own;
    }
    Ok((score, gradient))
}
