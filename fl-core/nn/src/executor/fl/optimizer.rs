use super::super::Descent;
use crate::params::Params;
use crate::pass::Store;

/// One pass over each tensor that the backward pass has not stepped already.
pub(crate) fn descend(store: &mut Store, descent: Descent) {
    let Descent {
        mut rule,
        indices,
        moments,
        ..
    } = descent;
    if let Some(limit) = descent.clip_norm {
        let gradients = store.slots.iter().filter_map(|it| it.gradient.as_ref());
        let squares: f64 = gradients.map(|g| g.dot(g)).sum();
        rule.clip = (f64::from(limit) / (squares.sqrt() + 1e-6)).min(1.0) as f32;
    }
    let zeros = |index: &usize| store.params.buffers()[*index].full_like(0.0);
    let zeros =
        || Params::from_buffers(descent.trained.clone(), indices.iter().map(zeros).collect());
    moments.resize_with(descent.moment_count, zeros);
    for (place, &index) in indices.iter().enumerate() {
        if std::mem::take(&mut store.slots[index].stepped) {
            continue;
        }
        let mut g = store.take_gradient(index);
        let (y, slot) = (&mut store.params.buffers_mut()[index], &store.slots[index]);
        // Scaling the gradient is quicker and rounds less, where it comes to the same.
        let mut start = None;
        match &slot.factors {
            Some(factors) if descent.is_linear => g.multiply(factors),
            Some(factors) => start = Some((y.clone(), factors)),
            None => {}
        }
        let moments = moments
            .iter_mut()
            .map(|it| it.buffers_mut()[place].host_mut());
        rule.apply(y.host_mut(), &g.values(), &mut moments.collect::<Vec<_>>());
        if let Some((start, factors)) = start {
            y.add_scaled(-1.0, &start);
            y.multiply(factors);
            y.add_scaled(1.0, &start);
        }
        if let Some(shift) = &slot.shift {
            y.add_scaled(1.0, shift);
        }
    }
}
