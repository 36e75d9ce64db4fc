//! A network with its layout: what trains and scores any [`Params`] of any width.

mod batches;
mod clipping;
mod continuation;
mod cost;
mod freezing;
mod graph;
mod network;
mod objective;
mod predictions;
mod propagation;
mod scaler;
mod score;
mod spec;
mod stacking;
mod start;
mod survey;
mod uses;

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::{Arc, Mutex, OnceLock};

use burn::module::ParamId;
use burn::tensor::Tensor;
use fl_kernels::Floats;

pub use batches::Batches;
pub use continuation::Continuation;
use cost::Cost;
pub use freezing::{Freezing, Lora};
pub use graph::GraphPass;
use network::{Built, Erased};
pub use network::{Network, Outputs};
pub use objective::{CrossEntropy, Loss, Objective};
pub use predictions::{Predictions, Recording};
pub use propagation::{OwnRow, Propagation};
pub use score::Score;
pub use spec::{Architecture, Spec};
pub use start::Pretrained;
use survey::{Origin, Survey};

use crate::Device;
use crate::executor::Executor;
use crate::params::{Layout, Params, Part};
use crate::pass::{Binding, Frozen, Mode, Pass, Tables};
pub use crate::pass::{Given, LayerCall};
use fl_base::data::Schema;
use fl_base::{Error, Result, Stream};

/// A network of any type, without its weights. It is cheap to clone, and all threads share one.
#[derive(Clone)]
pub struct Model(Arc<Inner>, Use);

/// What is settled after the network is built.
#[derive(Clone)]
struct Use {
    propagation: Option<Propagation>,
    loss: Arc<dyn Loss>,
    recording: Option<Recording>,
    start: Arc<start::Start>,
}

struct Inner {
    spec: Spec,
    network: Arc<dyn Erased>,
    layout: Arc<Layout>,
    origins: Vec<Origin>,
    slots: Arc<HashMap<ParamId, usize>>,
    /// By the units of each width axis.
    costs: Mutex<HashMap<Vec<usize>, Cost>>,
    /// See [`Survey`].
    of_layers: Vec<usize>,
    dense: Vec<(usize, bool)>,
    frozen: Arc<Frozen>,
    lora: Option<Lora>,
    opaque: Vec<String>,
    /// The names of the tensors whose outputs the scaler divides.
    scaled: OnceLock<HashSet<String>>,
    /// By task, see [`Model::stacked_keys`].
    stackable: Mutex<HashMap<usize, Option<usize>>>,
    tables: Arc<Tables>,
    /// By task, what [`Model::separates_rows`] found.
    separable: Mutex<HashMap<usize, Option<usize>>>,
}

impl Model {
    /// Wraps the network that `build` makes on the device that it is given.
    ///
    /// If the network has layers of burn's own, [`init`](Self::init) builds it anew to draw them.
    pub fn new<N: Network>(
        spec: &Spec,
        build: impl Fn(&burn::tensor::Device) -> N + Send + Sync + 'static,
    ) -> Result<Self> {
        let (network, survey) = Built::new(build, spec.device())?;
        let Survey {
            entries,
            origins,
            slots,
            of_layers,
            dense,
            opaque,
            ..
        } = survey;
        let layout = Arc::new(Layout::new(entries)?);
        let has_head = |&task: &usize| {
            layout
                .entries()
                .iter()
                .any(|entry| entry.part() == Part::Head(task))
        };
        if let Some(task) =
            (0..spec.classes().len()).find(|task| !has_head(task) && network.has_heads())
        {
            return Err(Error::input(format!(
                "the network has no tensor named `heads.{task}.*`; give it a field `heads`, with a classifier for each task, as `Spec::heads` makes them"
            )));
        }
        let (spec, network, costs) = (spec.clone(), Arc::new(network), Mutex::default());
        Ok(Self(
            Arc::new(Inner {
                tables: Arc::new(Tables::new(spec.device())),
                stackable: Mutex::default(),
                spec,
                network,
                layout,
                origins,
                slots: slots.into(),
                costs,
                of_layers,
                dense,
                separable: Mutex::default(),
                frozen: Arc::default(),
                lora: None,
                opaque,
                scaled: OnceLock::new(),
            }),
            Use {
                propagation: None,
                loss: Arc::new(CrossEntropy),
                recording: None,
                start: Arc::default(),
            },
        ))
    }

    /// Makes it a graph model. Its network is then what it computes for a node with no edges.
    #[must_use]
    pub fn with_propagation(mut self, propagation: Propagation) -> Self {
        self.1.propagation = Some(propagation);
        self
    }

    /// How it uses a graph's edges, if it is a graph model.
    pub fn propagation(&self) -> Option<Propagation> {
        self.1.propagation
    }

    /// The tensors at full width, but for any [frozen](Self::frozen) ones. No weights are allocated for it.
    pub fn layout(&self) -> &Arc<Layout> {
        &self.0.layout
    }

    /// The shape of the rows that it takes.
    pub fn schema(&self) -> &Schema {
        self.0.spec.schema()
    }

    /// The number of classes of each task.
    pub fn classes(&self) -> &[usize] {
        self.0.spec.classes()
    }

    /// Where it runs.
    pub fn device(&self) -> &Device {
        self.0.spec.device()
    }

    /// First weights, as PyTorch would draw them. Each tensor has a child of `stream` to itself.
    pub fn init(&self, stream: &Stream) -> Params {
        let mut draw = self.drawing(stream);
        Params::from_floats(
            self.layout().clone(),
            (0..self.0.origins.len()).map(&mut draw),
            self.device(),
        )
    }

    /// What draws the tensor at an index of the layout.
    fn drawing(&self, stream: &Stream) -> impl FnMut(usize) -> Floats {
        let stock = self.0.network.draw_stock(stream, self.device());
        move |index| match (&self.layout().entries()[index], self.0.origins[index]) {
            (entry, Origin::Ours(init)) => {
                init.draw(entry.len(), &mut stream.purpose(entry.name()))
            }
            (_, Origin::Stock(place)) => stock[place].clone(),
        }
    }

    /// What the weights `params`, of any width, give `inputs` in evaluation mode. The weights take
    /// no gradient, but inputs that are tracked do.
    pub fn outputs(&self, params: &Params, inputs: Tensor<2>, task: usize) -> Result<Outputs> {
        let ([_, found], due) = (inputs.dims(), self.schema().input_len());
        if found != due {
            return Err(Error::failed(format!(
                "the model takes rows of {due} values, not {found}"
            )));
        }
        Ok(self.forward(inputs, &mut self.evaluation(params, task)?))
    }

    /// Whether the network has norm statistics that training leaves alone.
    #[doc(hidden)]
    pub fn has_static_norm(&self, params: &Params) -> Result<bool> {
        let ones = params.statistics().full_like(1.0);
        if ones.is_empty() {
            return Ok(false);
        }
        // A network of zeros has batch means of zero, which would move any that are kept.
        let mut probe = params.zeros_like();
        probe.assign(&ones);
        let mut pass = self.pass(&probe, 0, Mode::Train, Stream::new(0))?;
        pass.train(|entry| entry.is_statistic());
        self.forward(self.zero_row(), &mut pass);
        Ok(pass.store().params.statistics() == ones)
    }

    fn zero_row(&self) -> Tensor<2> {
        self.device().matrix([1, self.schema().input_len()], |_| {})
    }

    pub(crate) fn pass(
        &self,
        params: &Params,
        task: usize,
        mode: Mode,
        stream: Stream,
    ) -> Result<Pass> {
        let binding = Binding {
            slots: self.0.slots.clone(),
            frozen: self.0.frozen.clone(),
            indices: self.bind(params.layout(), task, mode == Mode::Evaluate)?,
        };
        Ok(Pass::new(
            (params, binding),
            self.device(),
            task,
            mode,
            stream,
        ))
    }

    pub(crate) fn evaluation(&self, params: &Params, task: usize) -> Result<Pass> {
        self.pass(params, task, Mode::Evaluate, Stream::new(0))
    }

    pub(crate) fn forward(&self, input: Tensor<2>, pass: &mut Pass) -> Outputs {
        Executor::of(self.device()).prepare(pass);
        pass.moved.clear();
        let outputs = self.0.network.forward(input, pass);
        pass.blend();
        outputs
    }

    /// For each of the model's tensors, its index in `layout`, which may be of any width.
    ///
    /// Other tasks' heads may be absent, and so may statistics unless they are needed.
    fn bind(
        &self,
        layout: &Layout,
        task: usize,
        needs_statistics: bool,
    ) -> Result<Vec<Option<usize>>> {
        let tasks = self.classes().len();
        if task >= tasks {
            return Err(Error::input(format!(
                "the model has {tasks} heads, so none for task {task}"
            )));
        }
        let binding = layout.locate(self.layout());
        for (full, index) in self.layout().entries().iter().zip(&binding) {
            let optional = match full.part() {
                Part::Head(head) => head != task,
                _ => full.is_statistic() && !needs_statistics,
            };
            match index.map(|index| &layout.entries()[index]) {
                None if !optional => {
                    return Err(Error::input(format!(
                        "the weights lack tensor `{}`",
                        full.name()
                    )));
                }
                Some(entry) if !entry.is_within(full) => {
                    return Err(Error::input(format!(
                        "tensor {entry:?} is not the model's {full:?}, at full or at a smaller width"
                    )));
                }
                _ => {}
            }
        }
        Ok(binding)
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Model")
            .field(&self.layout().entries())
            .finish()
    }
}
