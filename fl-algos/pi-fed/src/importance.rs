use fl_core::prelude::*;

/// The parameters that all tasks share, which are those that have an importance.
pub fn shared(params: &Params) -> Params {
    params.select(|entry| !entry.is_statistic() && !matches!(entry.part(), Part::Head(_)))
}

/// |tanh z|, where z is each tensor of G standardised with the n − 1 deviation. It is zero for a
/// tensor whose deviation is zero or undefined.
pub fn importance(g: &Params) -> Params {
    g.map_values(|_, values| {
        let n = values.len() as f64;
        let mean = values.iter().map(|&g| f64::from(g)).sum::<f64>() / n;
        let squares: f64 = values.iter().map(|&g| (f64::from(g) - mean).powi(2)).sum();
        if squares == 0.0 {
            return values.fill(0.0);
        }
        let deviation = (squares / (n - 1.0)).sqrt();
        for g in values {
            *g = ((f64::from(*g) - mean) / deviation).tanh().abs() as f32;
        }
    })
}

/// The mean of all entries together; zero if there are none.
pub fn mean(m: &Params) -> f64 {
    m.sum() / m.len().max(1) as f64
}

/// What multiplies a change to the parameters of `x`: 1 − M, and 1 − mean M for the heads.
pub fn factors(x: &Params, m: &Params) -> Params {
    let mut factors = x.parameters().full_like(1.0 - mean(m));
    factors.assign(&(1.0 - m));
    factors
}
