//! The colour, dashes and marker that tell one line from another, in grey too.

use std::f64::consts::TAU;

use super::canvas::{At, Canvas, Color};
use super::{COLORS, PAPER};

const DASHES: [&[f64]; 5] = [
    &[],
    &[4.0, 1.6],
    &[1.0, 1.2],
    &[5.0, 1.3, 1.0, 1.3],
    &[2.4, 2.4],
];

/// Regular polygons, by their corners, the turn of the first from the top, and their radius: a
/// circle, a square, a triangle, a diamond and a triangle on its tip.
const MARKERS: [(u32, f64, f64); 5] = [
    (12, 0.0, 1.9),
    (4, 0.125, 2.3),
    (3, 0.0, 2.5),
    (4, 0.0, 2.4),
    (3, 0.5, 2.5),
];

/// Neighbouring pens differ in all three ways, and no two of the first 50 share dashes and marker.
#[derive(Clone, Copy)]
pub struct Pen(pub usize);

impl Pen {
    pub fn color(self) -> Color {
        COLORS[self.0 % COLORS.len()]
    }

    pub fn stroke(self, canvas: &mut Canvas, path: Vec<At>) {
        let dashes = DASHES[(self.0 + self.0 / (2 * MARKERS.len())) % DASHES.len()];
        canvas.stroke(path, self.color(), 1.0, dashes);
    }

    /// The markers are filled, and then hollow.
    pub fn mark(self, canvas: &mut Canvas, (x, y): At) {
        let (corners, turn, radius) = MARKERS[self.0 % MARKERS.len()];
        let corner = |number: u32| {
            let (sin, cos) = (TAU * (turn + f64::from(number) / f64::from(corners))).sin_cos();
            (x + radius * sin, y - radius * cos)
        };
        let polygon = Vec::from_iter((0..corners).map(corner));
        let inside = [self.color(), PAPER][self.0 / MARKERS.len() % 2];
        canvas.fill(polygon.clone(), inside, 1.0);
        canvas.outline(polygon, self.color(), 0.6);
    }
}
