//! An optimiser's step, in a few calls for all tensors and for all the clients that take it at once.

use burn::tensor::Tensor;
use fl_kernels::optimizer::{BETAS, EPSILON};

use super::super::{Descent, Rule};
use crate::lockstep::{Request, Turn, together};
use crate::params::{Buffer, Params};
use crate::pass::{Slot, Store};

pub(crate) fn descend(store: &mut Store, descent: Descent) {
    let Descent {
        indices, moments, ..
    } = descent;
    if indices.is_empty() {
        return;
    }
    let g = indices.iter().map(|&it| store.take_gradient(it)).collect();
    let y: Vec<_> = indices
        .iter()
        .map(|&it| store.params.buffers()[it].clone())
        .collect();
    let of_slots = |field: fn(&Slot) -> &Option<Buffer>, neutral| {
        let given = indices.iter().map(|&index| field(&store.slots[index]));
        let or_neutral =
            |(it, y): (&Option<_>, &Buffer)| it.clone().unwrap_or_else(|| y.full_like(neutral));
        (given.clone().any(Option::is_some)).then(|| given.zip(&y).map(or_neutral).collect())
    };
    let stepped = together(Step {
        kind: (
            descent.rule,
            descent.clip_norm,
            descent.is_linear,
            descent.moment_count,
        ),
        shift: of_slots(|slot| &slot.shift, 0.0),
        factors: of_slots(|slot| &slot.factors, 1.0),
        moments: moments.iter().map(|it| it.buffers().to_vec()).collect(),
        y,
        g,
    });
    store.params.set_whole(indices, &stepped[0]);
    let moment = |whole| Params::from_whole(descent.trained.clone(), whole);
    *moments = stepped[1..].iter().map(moment).collect();
}

/// One client's step. Each list has a buffer for each trained tensor.
struct Step {
    /// The rule, the largest norm, whether a step is linear in g, and the number of moments.
    kind: (Rule, Option<f32>, bool, usize),
    y: Vec<Buffer>,
    g: Vec<Buffer>,
    /// None before the first step.
    moments: Vec<Vec<Buffer>>,
    shift: Option<Vec<Buffer>>,
    factors: Option<Vec<Buffer>>,
}

impl Request for Step {
    /// y and then the moments, each as one buffer.
    type Reply = Vec<Buffer>;
    const TURN: Turn = Turn::Step;

    fn joins(&self, other: &Self) -> bool {
        let has = |it: &Self| {
            (
                it.kind,
                it.moments.len(),
                it.shift.is_some(),
                it.factors.is_some(),
            )
        };
        has(self) == has(other)
            && (self.y.iter().map(Buffer::len)).eq(other.y.iter().map(Buffer::len))
    }

    fn serve(group: Vec<Self>) -> Vec<Vec<Buffer>> {
        let stacked = |part: &dyn Fn(&Self) -> Option<&Vec<Buffer>>| {
            let rows: Option<Vec<_>> = group.iter().map(|it| Some(&part(it)?[..])).collect();
            Some(Buffer::join(&Buffer::stack(&rows?)).matrix())
        };
        let (rule, clip_norm, is_linear, moment_count) = group[0].kind;
        let [old, mut g] = [stacked(&|it| Some(&it.y)), stacked(&|it| Some(&it.g))]
            .map(|it| it.expect("each has both"));
        if let Some(limit) = clip_norm {
            let norms = g.clone().square().sum_dim(1).sqrt();
            g = g * ((norms + 1e-6).recip() * limit).clamp_max(1.0);
        }
        let mut factors = stacked(&|it| it.factors.as_ref());
        if let Some(factors) = factors.take_if(|_| is_linear) {
            g = g * factors;
        }
        let moments = (0..moment_count).map(|place| stacked(&|it| it.moments.get(place)));
        let (mut y, moments) = step(rule, old.clone(), g, moments.collect());
        if let Some(factors) = factors {
            y = (y - old.clone()) * factors + old;
        }
        if let Some(shift) = stacked(&|it| it.shift.as_ref()) {
            y = y + shift;
        }
        let all: Vec<_> = [y].into_iter().chain(moments).map(Buffer::from).collect();
        let own = |client| all.iter().map(|it| it.row(client)).collect();
        (0..group.len()).map(own).collect()
    }
}

/// The new y and the new moments. One that is `None` is zero.
fn step(
    rule: Rule,
    y: Tensor<2>,
    mut g: Tensor<2>,
    moments: Vec<Option<Tensor<2>>>,
) -> (Tensor<2>, Vec<Tensor<2>>) {
    if rule.decay != 0.0 {
        g = g + y.clone() * rule.decay;
    }
    let blend = |old: &Option<Tensor<2>>, keep: f32, new: Tensor<2>| match old {
        Some(old) => old.clone() * keep + new,
        None => new,
    };
    match &moments[..] {
        [velocity] => {
            let velocity = blend(velocity, rule.momentum, g);
            (y - velocity.clone() * rule.lr, vec![velocity])
        }
        [m, v] => {
            let m = blend(m, BETAS[0] as f32, g.clone() * (1.0 - BETAS[0]));
            let v = blend(v, BETAS[1] as f32, g.square() * (1.0 - BETAS[1]));
            let [rate, root] = rule.corrected;
            let change = m.clone() * rate / (v.clone().sqrt() / root + EPSILON);
            let y = if rule.shrink == 1.0 {
                y
            } else {
                y * rule.shrink
            };
            (y - change, vec![m, v])
        }
        _ => (y - g * rule.lr, Vec::new()),
    }
}
