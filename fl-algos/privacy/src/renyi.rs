//! A quick upper bound on ε, through Rényi divergences of whole orders (Mironov et al., 2019) and their
//! conversion by Canonne et al. (2020).

use fl_core::local::Releases;

pub fn epsilon(z: f64, Releases { rate, steps, .. }: Releases, delta: f64) -> f64 {
    let orders = (2..32).chain((0..27).map(|it| (32.0 * 1.2f64.powi(it)) as u32));
    let mut least = f64::INFINITY;
    for order in orders.filter(|_| z > 0.0) {
        let alpha = f64::from(order);
        let spent = steps as f64 * log_moment(z, rate, order) / (alpha - 1.0);
        // The divergence only grows with its order.
        if spent > least + 1.0 {
            break;
        }
        least = least.min(spent + (-1.0 / alpha).ln_1p() - (delta * alpha).ln() / (alpha - 1.0));
    }
    least.max(0.0)
}

/// The log of the mean of e^((k² − k) / 2z²), for k binomial with `order` draws at `rate`.
fn log_moment(z: f64, rate: f64, order: u32) -> f64 {
    let (n, growth) = (f64::from(order), |k: f64| (k * k - k) / (2.0 * z * z));
    if rate == 1.0 {
        return growth(n);
    }
    // The chances sum to 1, so only what each term has beyond its chance is added up, with no loss of
    // digits where that is tiny.
    let odds = rate.ln() - (-rate).ln_1p();
    let (mut chance, mut total) = (n * (-rate).ln_1p() + n.ln() + odds, 0.0);
    for k in (2..=order).map(f64::from) {
        chance += ((n - k + 1.0) / k).ln() + odds;
        let term = chance + growth(k) + (-(-growth(k)).exp_m1()).ln();
        total = f64::max(total, term) + (-(total - term).abs()).exp().ln_1p();
    }
    total
}
