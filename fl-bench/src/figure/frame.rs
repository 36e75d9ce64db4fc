//! A plot's axes, and the place of each value between them.

use super::canvas::{Anchor, At, Canvas, rectangle};
use super::{FAINT, FONT, INK, WIDTH};
use crate::text::{shorten, widest};

/// The room under a frame, for its ticks and their title.
pub const FOOT: f64 = 26.0;
pub const RIGHT: f64 = WIDTH - 9.0;
pub const TOP: f64 = 4.0;

/// Values, each with its label.
pub type Ticks = Vec<(f64, String)>;

pub struct Frame {
    pub left: f64,
    /// The edges of the room for the data. Above it, up to [`TOP`], there may be a legend.
    pub top: f64,
    pub bottom: f64,
    /// The values at the edges.
    pub x: [f64; 2],
    pub y: [f64; 2],
}

/// A tick's value, with no noise from floating point.
pub fn tick(value: f64) -> String {
    // Adding 0 turns −0 into 0.
    (value as f32 + 0.0).to_string().replace('-', "−")
}

/// Up to seven round values, at least `least_step` apart.
pub fn ticks([low, high]: [f64; 2], least_step: f64) -> Ticks {
    let rough = ((high - low) / 6.5).max(least_step);
    let power = 10f64.powf(rough.log10().floor());
    let mut steps = [1.0, 2.0, 5.0].into_iter().map(|it| it * power);
    let step = steps.find(|&it| it >= rough).unwrap_or(10.0 * power);
    let values = (0..8).map(|count| ((low / step - 1e-9).ceil() + f64::from(count)) * step);
    let values = values.filter(|&it| it <= high + step * 1e-9);
    values.map(|it| (it, tick(it))).collect()
}

/// The least and greatest of `values`, a little apart even if they are all equal.
pub fn extent(values: impl IntoIterator<Item = f64>) -> [f64; 2] {
    let widen = |[low, high]: [f64; 2], value: f64| [low.min(value), high.max(value)];
    let finite = values.into_iter().filter(|value| value.is_finite());
    match finite.fold([f64::INFINITY, f64::NEG_INFINITY], widen) {
        [low, high] if low > high => [0.0, 1.0],
        [0.0, 0.0] => [0.0, 1.0],
        [low, high] if high - low <= high.abs() * 1e-6 => {
            [low - low.abs() / 20.0, high + high.abs() / 20.0]
        }
        apart => apart,
    }
}

/// With a margin at both ends.
pub fn padded([low, high]: [f64; 2]) -> [f64; 2] {
    [low - (high - low) / 30.0, high + (high - low) / 30.0]
}

impl Frame {
    /// A frame with room at its left for the labels of `y`.
    pub fn new(x: [f64; 2], y: [f64; 2], height: f64) -> Self {
        Self {
            left: 17.0 + FONT * widest(ticks(y, 0.0).iter().map(|it| &it.1)),
            top: TOP,
            bottom: TOP + height,
            x,
            y,
        }
    }

    pub fn at(&self, (x, y): At) -> At {
        let share = |value: f64, [low, high]: [f64; 2]| (value - low) / (high - low);
        (
            self.left + share(x, self.x) * (RIGHT - self.left),
            self.bottom - share(y, self.y) * (self.bottom - self.top),
        )
    }

    /// The nearest place in the room for the data.
    pub fn clamp(&self, (x, y): At) -> At {
        (x.clamp(self.left, RIGHT), y.clamp(self.top, self.bottom))
    }

    pub fn contains(&self, at: At) -> bool {
        let near = self.clamp(at);
        (near.0 - at.0).abs() + (near.1 - at.1).abs() < 1e-6
    }

    /// The places of `values`, with one more wherever their path crosses the line of an edge.
    pub fn path(&self, values: impl IntoIterator<Item = At>) -> Vec<At> {
        let mut path: Vec<At> = Vec::new();
        for (x, y) in values.into_iter().map(|value| self.at(value)) {
            if let Some(&(u, v)) = path.last() {
                let across = [self.left, RIGHT].map(|edge| (edge - u) / (x - u));
                let down = [self.top, self.bottom].map(|edge| (edge - v) / (y - v));
                let mut shares = [across, down].concat();
                shares.retain(|&share| share > 0.0 && share < 1.0);
                shares.sort_by(f64::total_cmp);
                path.extend(shares.iter().map(|t| (u + t * (x - u), v + t * (y - v))));
            }
            path.push((x, y));
        }
        path
    }

    /// Draws the vertical axis, with a faint rule at each tick.
    pub fn y_axis(&self, canvas: &mut Canvas, title: &str) {
        for (value, label) in ticks(self.y, 0.0) {
            let y = self.at((0.0, value)).1;
            canvas.rule((self.left, y), (RIGHT, y), FAINT);
            canvas.text(&label, (self.left - 3.0, y), Anchor::End);
        }
        let middle = (self.top + self.bottom) / 2.0;
        canvas.text(title, (5.0, middle), Anchor::Upright);
    }

    /// Draws the horizontal axis, and the box around all.
    pub fn x_axis(&self, canvas: &mut Canvas, title: &str, ticks: Ticks) {
        let mut taken = f64::NEG_INFINITY;
        for (value, label) in ticks {
            let (x, half) = (self.at((value, 0.0)).0, FONT * widest([&label]) / 2.0);
            canvas.rule((x, self.bottom), (x, self.bottom + 2.5), INK);
            let x = x.min(WIDTH - half);
            if x - half > taken {
                canvas.text(&label, (x, self.bottom + 8.0), Anchor::Middle);
                taken = x + half + 2.0;
            }
        }
        let place = ((self.left + RIGHT) / 2.0, self.bottom + 19.0);
        canvas.text(&shorten(title, 40), place, Anchor::Middle);
        canvas.outline(rectangle((self.left, TOP), (RIGHT, self.bottom)), INK, 0.5);
    }
}
