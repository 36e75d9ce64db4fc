//! Figures, each laid out once at the size of a paper's column. Nothing here knows what a run is.

mod bars;
mod canvas;
mod frame;
mod grid;
mod legend;
mod lines;
mod pen;

pub use bars::{Bars, Stacks};
pub use canvas::Canvas;
pub use grid::Grid;
pub use lines::{Axis, Line, Lines};

use canvas::Color;

/// All lengths are in points.
const WIDTH: f64 = 240.0;
const FONT: f64 = 8.0;
/// The height of a line of text, with its spacing.
const LINE: f64 = 9.5;
/// The most letters in a label.
pub const LABEL: usize = 120;

const INK: Color = [0, 0, 0];
const FAINT: Color = [222, 222, 222];
const PAPER: Color = [255, 255, 255];

/// Okabe and Ito's colours, which people with colour blindness can tell apart, without the yellow.
const COLORS: [Color; 7] = [
    [0, 114, 178],
    [213, 94, 0],
    [0, 158, 115],
    [204, 121, 167],
    [230, 159, 0],
    [86, 180, 233],
    [40, 40, 40],
];

pub trait Chart {
    fn draw(&self) -> Canvas;

    /// A header, and then the numbers that are drawn, in the units of the axes.
    fn data(&self) -> Vec<Vec<String>>;
}

/// The colour that is `share` of the way from one to another.
fn blend(from: Color, to: Color, share: f64) -> Color {
    let mix = |from: f64, to: f64| (from + (to - from) * share.clamp(0.0, 1.0)) as u8;
    std::array::from_fn(|at| mix(from[at].into(), to[at].into()))
}
