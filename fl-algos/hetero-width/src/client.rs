use fl_core::burn::tensor::TensorData;
use fl_core::prelude::*;
use fl_core::{NormStatistics, Score};
use serde::{Deserialize, Serialize};

message! {
    /// The client's slice of x, and the β that its scaler divides by.
    pub struct Request { model: Params, scaler: f64 }

    /// y − x; and, with masked labels, whether the client has each class.
    pub struct Reply { model: Update, classes: Option<Vec<bool>> }

    /// Asks for the statistics pass of this model.
    pub struct Pass { model: Params }

    /// The sums over the client's batches.
    pub struct Sums { statistics: NormStatistics }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct WidthClient {
    pub mask_labels: bool,
}

fn own_classes(context: &mut Context) -> Vec<bool> {
    let counts = context.local().rows().class_counts();
    counts.into_iter().map(|count| count > 0).collect()
}

impl Client for WidthClient {
    type Request = Request;
    type Reply = Reply;

    fn train(&mut self, request: Request, context: &mut Context) -> Result<Reply> {
        let x = request.model;
        let classes = self.mask_labels.then(|| own_classes(context));
        let device = context.local().model().device().clone();
        let mut training = context.local().train(&x).scaler(request.scaler);
        if let Some(classes) = &classes {
            let ones: Vec<f32> = classes.iter().map(|&own| own.into()).collect();
            let mask = device.tensor::<2>(TensorData::new(ones, [1, classes.len()]));
            training = training.logits(move |logits| logits * mask.clone());
        }
        let model = Update::new(training.run()?.model - &x);
        Ok(Reply { model, classes })
    }

    fn exchanges(exchanges: &mut Exchanges<Self>) {
        exchanges.add::<Pass>("statistics");
    }

    /// Also records HeteroFL's "local" accuracy, for which only the client's own classes compete.
    fn evaluate(&self, x: &Params, context: &mut Context) -> Result<Score> {
        let (model, task) = (context.local().model().clone(), context.round().task());
        let classes = own_classes(context);
        let own: Vec<usize> = (0..classes.len()).filter(|&class| classes[class]).collect();
        let score = model.score_among(x, context.holdout(), task, &own)?;
        if score.count > 0 && model.schema().labels.are_classes() {
            context.record("own_classes_accuracy", score.accuracy());
        }
        model.score(x, context.holdout(), task)
    }
}

impl Answer<Pass> for WidthClient {
    type Reply = Sums;

    fn answer(&mut self, pass: Pass, context: &mut Context) -> Result<Sums> {
        let statistics = context.local().norm_statistics(&pass.model)?;
        Ok(Sums { statistics })
    }
}
