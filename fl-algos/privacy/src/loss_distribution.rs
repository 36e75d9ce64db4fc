//! A nearly exact upper bound on ε, from the distribution of the privacy loss.
//!
//! One step's outputs are P = (1 − q)·N(0, z²) + q·N(1, z²) with a unit and Q = N(0, z²) without it. Their
//! loss, ln(P / Q), is put on a grid so that both keep their mass, which can only overstate
//! (Doroshenko et al., 2022). The steps' losses add up, by FFT (Koskela et al., 2020). Whatever is cut off
//! or rounded on the way is counted in δ.

use std::f64::consts::SQRT_2;

use fl_core::local::Releases;
use rustfft::FftPlanner;
use rustfft::num_complex::Complex;

/// The grid's points for each standard deviation of one step's loss.
const FINENESS: f64 = 12.0;
/// The most points for one step, and for all.
const POINTS: [f64; 2] = [(1 << 18) as f64, (1 << 22) as f64];
/// The share of δ that each cut may take.
const CUT: f64 = 1e-4;

/// Infinite where it has no answer.
pub fn epsilon(z: f64, Releases { rate, steps, .. }: Releases, delta: f64) -> f64 {
    // Without sampling, all the steps are one with less noise.
    let (z, steps) = if rate == 1.0 {
        (z / (steps as f64).sqrt(), 1)
    } else {
        (z, steps)
    };
    let both =
        Losses::of_step(z, rate, steps, delta).map(|both| both.map(|it| it.epsilon(steps, delta)));
    match both {
        Some([Some(removing), Some(adding)]) => removing.max(adding),
        _ => f64::INFINITY,
    }
}

/// The chances of the losses `spacing` · (`first` + i), and of an infinite one.
struct Losses {
    chances: Vec<f64>,
    first: f64,
    spacing: f64,
    infinite: f64,
}

/// The chance that a standard normal lies between two points, given the nearer tail of each.
fn between([low, high]: [(f64, f64); 2]) -> f64 {
    match (low.0 < 0.0, high.0 < 0.0) {
        (true, true) => high.1 - low.1,
        (true, false) => 1.0 - low.1 - high.1,
        _ => low.1 - high.1,
    }
}

fn with_tail(x: f64) -> (f64, f64) {
    (x, libm::erfc(x.abs() / SQRT_2) / 2.0)
}

impl Losses {
    /// Those of P against Q, and of Q against P.
    fn of_step(z: f64, q: f64, steps: u64, delta: f64) -> Option<[Self; 2]> {
        let reach = (2.0 * (steps as f64 / (CUT * delta)).ln()).sqrt();
        let loss = |x: f64| match (2.0 * x - 1.0) / (2.0 * z * z) {
            plain if q == 1.0 => plain,
            plain => (q * plain.exp_m1()).ln_1p(),
        };
        let (least, most) = (loss(-reach * z), loss(1.0 + reach * z));
        let deviation = (q * (1.0 / (z * z)).exp_m1().sqrt()).min(q.sqrt() / z);
        // Few steps have less to average over, and time to spare.
        let fineness = FINENESS * if steps < 10 { 4.0 } else { 1.0 };
        let spacing = (deviation.min(1.0) / fineness).max((most - least) / POINTS[0]);
        if !(most < 600.0 && spacing > 1e-10) {
            return None;
        }
        let first = (least / spacing).floor();
        let count = (most / spacing).ceil() - first + 1.0;
        // For each point: e^loss − (1 − q), and where the two normals give that loss.
        let points = Vec::from_iter((0..count as usize).map(|index| {
            let loss = spacing * (first + index as f64);
            let excess = if q == 1.0 {
                loss.exp()
            } else {
                loss.exp_m1() + q
            };
            let x = z * z * (excess.max(0.0) / q).ln() + 0.5;
            (excess, with_tail(x / z), with_tail((x - 1.0) / z))
        }));
        let mut chances = vec![0.0; points.len()];
        for (index, pair) in points.windows(2).enumerate() {
            let (without, with) = (
                between([pair[0].1, pair[1].1]),
                between([pair[0].2, pair[1].2]),
            );
            let mass = ((1.0 - q) * without + q * with).max(0.0);
            let upper = ((q * with - pair[0].0 * without) / -(-spacing).exp_m1()).clamp(0.0, mass);
            chances[index] += mass - upper;
            chances[index + 1] += upper;
        }
        let infinite = 2.0 * with_tail(reach).1;
        let under_q = (0..chances.len())
            .rev()
            .map(|it| chances[it] * (-spacing * (first + it as f64)).exp());
        let adding = Self {
            chances: under_q.collect(),
            first: 1.0 - first - count,
            spacing,
            infinite,
        };
        Some([
            Self {
                chances,
                first,
                spacing,
                infinite,
            },
            adding,
        ])
    }

    /// A place on the grid, counted from a loss of 0, beyond which the sum of `steps` losses lies with a
    /// chance of at most `chance`: above it for a `side` of 1, and below for −1. It is Chernoff's bound.
    fn edge(&self, steps: f64, side: f64, chance: f64) -> f64 {
        let last = self.first + (self.chances.len() - 1) as f64;
        let end = if side > 0.0 { last } else { -self.first };
        let bound = |power: i32| {
            let slope = 2f64.powi(power) / (FINENESS * steps.sqrt());
            let (decay, terms) = ((-slope).exp(), self.chances.iter());
            let add = |sum: f64, it: &f64| sum * decay + it;
            let moment = if side > 0.0 {
                terms.fold(0.0, add)
            } else {
                terms.rev().fold(0.0, add)
            };
            steps * end + (steps * moment.max(f64::MIN_POSITIVE).ln() - chance.ln()) / slope
        };
        side * (-9..=4).map(bound).fold(steps * end, f64::min).ceil()
    }

    /// The least ε whose δ is at most `delta`, after `steps` steps.
    fn epsilon(&self, steps: u64, delta: f64) -> Option<f64> {
        let count = steps as f64;
        let [low, high] = [-1.0, 1.0].map(|side| self.edge(count, side, CUT * delta));
        let size = Some(high - low + 1.0).filter(|it| (1.0..=POINTS[1]).contains(it))? as usize;
        let size = size.next_power_of_two();
        // The FFT's sums wrap round, which only adds to the chances between the edges.
        let place = |at: f64| at.rem_euclid(size as f64) as usize;
        let (mut sums, start) = (vec![Complex::from(0.0); size], place(self.first));
        (self.chances.iter().zip(start..)).for_each(|(chance, at)| sums[at % size].re += chance);
        let mut rounding = 0.0;
        if steps > 1 {
            let (mut planner, power) = (FftPlanner::new(), u32::try_from(steps).ok()?);
            planner.plan_fft_forward(size).process(&mut sums);
            let negligible = 1e-60f64.powf(1.0 / count);
            for it in &mut sums {
                *it = if it.norm_sqr() < negligible {
                    0.0.into()
                } else {
                    it.powu(power) / size as f64
                };
            }
            planner.plan_fft_inverse(size).process(&mut sums);
            rounding = 1e-15 * (count + (size as f64).sqrt());
        }
        let allowed = delta * (1.0 - 2.0 * CUT) - count * self.infinite - rounding;
        if allowed < delta / 2.0 {
            return None;
        }
        // δ(ε) is the sum of chance · (1 − e^(ε − loss)) over the losses above ε.
        let (mut mass, mut discounted, decay) = (0.0, 0.0, (-self.spacing).exp());
        for at in (1..=high as i64).rev() {
            let chance = if at >= low as i64 {
                sums[at as usize % size].re.max(0.0)
            } else {
                0.0
            };
            (mass, discounted) = (mass + chance, discounted * decay + chance);
            if mass - discounted * decay > allowed {
                return Some(self.spacing * at as f64 + ((mass - allowed) / discounted).ln());
            }
        }
        Some(0.0)
    }
}
