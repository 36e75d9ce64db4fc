use std::sync::Arc;

use fl_core::data::NodeRole;
use fl_core::model::Propagation;
use fl_core::prelude::*;
use serde::{Deserialize, Serialize};

use crate::config::Exchange;
use crate::matrix::Matrix;
use crate::messages::*;
use crate::subgraph::Subgraph;
use crate::tape::{Tape, cross_entropy, dense, depth, out_of_step};

#[derive(Clone, Serialize, Deserialize)]
pub struct GnnClient {
    pub exchange: Exchange,
    /// In lazy training, what the frozen layers have come to.
    pub settled: Option<Settled>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Settled {
    /// The layer being trained.
    layer: usize,
    /// The output of the layer before it; `None` stands for the features.
    rows: Option<Arc<Matrix>>,
    /// Those rows, aggregated.
    input: Arc<Matrix>,
}

/// The first layer's input, which lasts for a round.
struct Input(Arc<Matrix>);

/// Answers in the client's place after [`Action::StartAfresh`].
struct StandIn(GnnClient);

fn rule(context: &mut Context) -> Result<Propagation> {
    context
        .local()
        .model()
        .propagation()
        .ok_or_else(out_of_step)
}

fn features(context: &mut Context) -> Arc<Matrix> {
    let rows = context.local().rows();
    let mut features = Matrix::zeros(rows.len(), rows.schema().input_len());
    rows.gather(
        0..rows.len(),
        &mut features.values,
        &mut vec![0; rows.len()],
        None,
    );
    features.into()
}

impl GnnClient {
    /// Lets `work` use this client, or its stand-in if it has one.
    fn acting<T>(
        &mut self,
        context: &mut Context,
        work: impl FnOnce(&mut Self, &mut Context) -> T,
    ) -> T {
        let Some(StandIn(mut client)) = context.take() else {
            return work(self, context);
        };
        let result = work(&mut client, context);
        context.keep(StandIn(client));
        result
    }

    fn graph(&self, context: &mut Context) -> Result<Arc<Subgraph>> {
        let (rule, cut_edges) = (rule(context)?, self.exchange != Exchange::None);
        let graph = match context.take::<Arc<Subgraph>>() {
            Some(graph) => graph,
            None => Subgraph::new(context.local().rows(), rule, cut_edges)?.into(),
        };
        context.keep(graph.clone());
        Ok(graph)
    }

    /// The rows that the layer being trained aggregates.
    fn rows(&self, context: &mut Context) -> Arc<Matrix> {
        let settled = self
            .settled
            .as_ref()
            .and_then(|settled| settled.rows.clone());
        settled.unwrap_or_else(|| features(context))
    }

    /// Aggregates `rows` into the input of `layer`.
    fn settle(
        &mut self,
        layer: usize,
        rows: Arc<Matrix>,
        imported: &[f32],
        context: &mut Context,
    ) -> Result<Arc<Matrix>> {
        let graph = self.graph(context)?;
        let input = Arc::new(graph.aggregate(&rows, imported)?);
        context.local().meter_mut().work += graph.work(rows.width);
        if self.exchange == Exchange::Lazy {
            let (rows, input) = ((layer > 0).then_some(rows), input.clone());
            self.settled = Some(Settled { layer, rows, input });
        }
        Ok(input)
    }

    fn layer(&self) -> usize {
        self.settled.as_ref().map_or(0, |settled| settled.layer)
    }

    /// The input of the layer being trained; from own rows alone, if no others have come.
    fn input(&mut self, context: &mut Context) -> Result<Arc<Matrix>> {
        let input = match (&self.settled, context.take()) {
            (Some(settled), _) => return Ok(settled.input.clone()),
            (None, Some(Input(input))) => input,
            (None, None) => self.settle(0, features(context), &[], context)?,
        };
        context.keep(Input(input.clone()));
        Ok(input)
    }

    /// Applies the `frozen` layers that this client has not applied yet.
    fn catch_up(&mut self, frozen: &Params, context: &mut Context) -> Result<()> {
        for layer in self.layer()..depth(frozen) {
            let input = self.input(context)?;
            let mut rows = dense(frozen, layer, &input);
            // Unlike `max`, this keeps a NaN.
            let negative = rows.values.iter_mut().filter(|value| **value < 0.0);
            negative.for_each(|value| *value = 0.0);
            context.local().meter_mut().work += (rows.values.len() * input.width) as u64;
            self.settle(layer + 1, rows.into(), &[], context)?;
        }
        Ok(())
    }

    fn embed(&mut self, Embed { action, step }: Embed, context: &mut Context) -> Result<Vec<f32>> {
        match action {
            Action::StartAfresh => {
                context.take::<Input>();
                let (exchange, settled) = (self.exchange.in_one_pass(), None);
                context.keep(StandIn(Self { exchange, settled }));
                Ok(Vec::new())
            }
            Action::Offer => {
                self.catch_up(&step.model.unwrap_or_default(), context)?;
                Ok(self.graph(context)?.export(&self.rows(context)))
            }
            Action::Accept => {
                if !step.embeddings.is_empty() {
                    let input =
                        self.settle(self.layer(), self.rows(context), &step.embeddings, context)?;
                    context.keep(Input(input));
                }
                Ok(Vec::new())
            }
            Action::Advance { training } => {
                self.pass(step, training, context, |tape, _| Ok(tape.advance()))
            }
        }
    }

    /// Starts or resumes the round's pass, lets `work` take it further, and keeps it.
    fn pass<T>(
        &mut self,
        step: Step,
        training: bool,
        context: &mut Context,
        work: impl FnOnce(&mut Tape, &mut Context) -> Result<T>,
    ) -> Result<T> {
        let mut tape = match step.model {
            Some(x) => {
                let graph = (self.exchange != Exchange::Lazy).then(|| self.graph(context));
                let share = if training {
                    rule(context)?.dropout
                } else {
                    0.0
                };
                let dropout = (share, context.stream("dropout"));
                Tape::new(x, self.input(context)?, graph.transpose()?, dropout)
            }
            None => {
                let mut tape: Tape = context.take().ok_or_else(out_of_step)?;
                tape.resume(&step.embeddings)?;
                tape
            }
        };
        let result = work(&mut tape, context);
        context.local().meter_mut().work += std::mem::take(&mut tape.work);
        context.keep(tape);
        result
    }
}

impl Client for GnnClient {
    type Request = Step;
    type Reply = Backward;

    fn train(&mut self, step: Step, context: &mut Context) -> Result<Backward> {
        let pauses = self.exchange == Exchange::EveryRound;
        self.pass(step, true, context, |tape, context| {
            while let Some(embeddings) = tape.retreat(context.local().rows())? {
                if pauses {
                    return Ok(Backward {
                        embeddings,
                        gradient: None,
                        nodes: 0,
                    });
                }
            }
            let meter = context.local().meter_mut();
            (meter.loss_sum, meter.loss_count) = (tape.trained.loss_sum, tape.trained.count);
            let (gradient, nodes) = (Some(tape.gradient()?), tape.trained.count);
            Ok(Backward {
                embeddings: Vec::new(),
                gradient,
                nodes,
            })
        })
    }

    fn exchanges(exchanges: &mut Exchanges<Self>) {
        exchanges.add::<Survey>("survey");
        exchanges.add::<Embed>("compute_embeddings");
        exchanges.add::<Validate>("validate");
    }
}

impl Answer<Survey> for GnnClient {
    type Reply = Boundary;

    fn answer(&mut self, survey: Survey, context: &mut Context) -> Result<Boundary> {
        let (graph, mut node_ids) = (self.graph(context)?, Vec::new());
        if survey.wanted {
            let ids = context.local().rows().indices();
            node_ids.extend(graph.exports.iter().map(|&node| ids[node as usize]));
            node_ids.extend(&graph.imports);
        }
        Ok(Boundary {
            node_ids,
            exported: graph.exports.len(),
        })
    }
}

impl Answer<Embed> for GnnClient {
    type Reply = Embedded;

    fn answer(&mut self, request: Embed, context: &mut Context) -> Result<Embedded> {
        let embeddings = self.acting(context, |client, context| client.embed(request, context))?;
        Ok(Embedded { embeddings })
    }
}

impl Answer<Validate> for GnnClient {
    type Reply = Scores;

    fn answer(&mut self, Validate { step }: Validate, context: &mut Context) -> Result<Scores> {
        let logits = self.acting(context, |client, context| {
            client.pass(step, false, context, |tape, _| tape.logits())
        })?;
        let mut score =
            |role| cross_entropy(&logits, context.local().rows(), role).map(|(score, _)| score);
        Ok(Scores {
            validation: score(NodeRole::Validation)?,
            test: score(NodeRole::Test)?,
        })
    }
}
