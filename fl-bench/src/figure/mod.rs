//! Figures as SVG, drawn with plotters. Nothing here knows what a run is.

mod bars;
mod grid;
mod lines;

use std::error::Error as StdError;

use fl_core::{Error, Result};
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

pub use bars::{Bars, Stacks};
pub use grid::Grid;
pub use lines::{Axis, Line, Lines};

use crate::text::shorten;

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Drawn = std::result::Result<(), Box<dyn StdError>>;

// Plotters rounds to whole units, so figures are drawn at twice the size that they declare.
const ZOOM: u32 = 2;
/// The size of a plot, without its legend.
const PLOT: (u32, u32) = (960, 660);
/// The height of a line of text, with its spacing.
const LINE: u32 = 34;
/// About the width of a letter.
const LETTER: u32 = 13;
/// The most letters in a label.
pub const LABEL: usize = 40;
const FAINT: RGBColor = RGBColor(226, 226, 226);

/// Okabe and Ito's colours, which people with colour blindness can tell apart, without the yellow.
const COLORS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(40, 40, 40),
];

fn font() -> TextStyle<'static> {
    ("Helvetica, Arial, sans-serif", 30).into_font().into()
}

fn anchored(horizontal: HPos) -> TextStyle<'static> {
    font().pos(Pos::new(horizontal, VPos::Center))
}

/// The room that the longest of `labels` needs.
fn width<'a>(labels: impl IntoIterator<Item = &'a String>) -> u32 {
    let letters = labels.into_iter().map(|it| it.chars().count().min(LABEL));
    letters.max().unwrap_or(0) as u32 * LETTER
}

/// A tick's value, with no noise from floating point.
fn tick(value: f64) -> String {
    // Adding 0 turns −0 into 0.
    ((value * 1e10).round() / 1e10 + 0.0).to_string()
}

/// The least and greatest of `values`, a little apart even if they are all equal.
fn extent(values: impl IntoIterator<Item = f64>) -> (f64, f64) {
    let widen = |(low, high): (f64, f64), value: f64| (low.min(value), high.max(value));
    let finite = values.into_iter().filter(|value| value.is_finite());
    match finite.fold((f64::INFINITY, f64::NEG_INFINITY), widen) {
        (low, high) if low > high => (0.0, 1.0),
        (0.0, 0.0) => (0.0, 1.0),
        (low, high) if high - low <= high.abs() * 1e-6 => {
            (low - low.abs() / 20.0, high + high.abs() / 20.0)
        }
        apart => apart,
    }
}

fn svg(size: (u32, u32), draw: impl FnOnce(&Area) -> Drawn) -> Result<String> {
    let mut text = String::new();
    let drawn = (|| {
        let area = SVGBackend::with_string(&mut text, size).into_drawing_area();
        area.fill(&WHITE)?;
        draw(&area)?;
        Ok::<_, Box<dyn StdError>>(area.present()?)
    })();
    drawn.map_err(|cause| Error::failed(format!("cannot draw a figure: {cause}")))?;
    let declare = |zoom| format!(r#"width="{}" height="{}""#, size.0 / zoom, size.1 / zoom);
    Ok(text.replacen(&declare(1), &declare(ZOOM), 1))
}

/// A plot with a legend at its right, where it hides nothing. `sample` draws an entry's mark
/// between two points.
fn with_legend(
    plot: (u32, u32),
    names: &[&String],
    sample: impl Fn(&Area, usize, [(i32, i32); 2]) -> Drawn,
    draw: impl FnOnce(&Area) -> Drawn,
) -> Result<String> {
    const MARK: i32 = 56;
    let rows = ((plot.1 - LINE) / LINE).max(names.len().div_ceil(3) as u32) as usize;
    let column = width(names.iter().copied()) + MARK as u32 + 36;
    let columns = names.len().div_ceil(rows) as u32;
    let height = plot.1.max((rows as u32 + 1) * LINE);
    svg((plot.0 + columns * column, height), |area| {
        let (left, legend) = area.split_horizontally(plot.0);
        for (entry, name) in names.iter().enumerate() {
            let x = (entry / rows) as i32 * column as i32;
            let y = (entry % rows + 1) as i32 * LINE as i32;
            sample(&legend, entry, [(x, y), (x + MARK, y)])?;
            let name = shorten(name, LABEL);
            legend.draw_text(&name, &anchored(HPos::Left), (x + MARK + 12, y))?;
        }
        draw(&left)
    })
}
