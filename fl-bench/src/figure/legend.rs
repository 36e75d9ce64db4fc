//! A legend, and a place for it inside the frame where it hides no curve.

use super::canvas::{Anchor, At, Canvas, rectangle};
use super::frame::{Frame, RIGHT, TOP};
use super::{FAINT, INK, PAPER};
use crate::text::{widest, wrap};

const FONT: f64 = 7.0;
const LINE: f64 = 8.5;
/// The width of an entry's sample.
pub const SAMPLE: f64 = 20.0;
const GAP: f64 = 3.0;

pub struct Legend {
    /// The lines of each name, and their place from the legend's corner.
    entries: Vec<(Vec<String>, At)>,
    corner: At,
    size: At,
}

/// Whether a path that runs from left to right enters a rectangle.
fn crosses(path: &[At], [left, right]: [f64; 2], [top, bottom]: [f64; 2]) -> bool {
    let ends = path.iter().skip(1).chain(path.last());
    path.iter().zip(ends).any(|(a, b)| {
        let height = |x: f64| a.1 + (b.1 - a.1) * (x.clamp(left, right) - a.0) / (b.0 - a.0);
        let (from, to) = if a.0 < b.0 {
            (height(a.0), height(b.0))
        } else {
            (a.1, b.1)
        };
        b.0 >= left && a.0 <= right && from.max(to) >= top && from.min(to) <= bottom
    })
}

impl Legend {
    /// `names` in one column, in two, and so on, as long as they fit in `room`.
    fn layouts(names: &[&String], room: f64) -> impl Iterator<Item = Self> {
        let ems = (room - SAMPLE - 6.0 * GAP) / FONT;
        let names = Vec::from_iter(names.iter().map(|name| wrap(name, ems)));
        let layout = move |columns: usize| {
            let (mut entries, mut size) = (Vec::new(), (0.0, 0.0f64));
            for column in names.chunks(names.len().div_ceil(columns).max(1)) {
                let mut y = GAP / 2.0;
                for lines in column {
                    entries.push((lines.clone(), (size.0 + GAP, y + LINE / 2.0)));
                    y += LINE * lines.len() as f64;
                }
                let width = SAMPLE + 3.0 * GAP + FONT * widest(column.iter().flatten());
                size = (size.0 + width, size.1.max(y + GAP / 2.0));
            }
            let corner = (0.0, 0.0);
            let fits = columns == 1 || size.0 <= room - 2.0 * GAP;
            fits.then_some(Self {
                entries,
                corner,
                size,
            })
        };
        (1..=4).filter_map(layout)
    }

    /// At the top of `frame`, whose data moves down to make room.
    pub fn above(names: &[&String], frame: &mut Frame) -> Option<Self> {
        let mut legend = Self::layouts(names, RIGHT - frame.left).last()?;
        legend.corner = ((frame.left + RIGHT - legend.size.0) / 2.0, TOP + GAP);
        let room = legend.size.1 + 2.0 * GAP;
        (frame.top, frame.bottom) = (frame.top + room, frame.bottom + room);
        Some(legend)
    }

    /// At the first corner or side of `frame` that none of `paths` crosses.
    pub fn clear_of(names: &[&String], frame: &Frame, paths: &[Vec<At>]) -> Option<Self> {
        let (width, height) = (RIGHT - frame.left, frame.bottom - frame.top);
        Self::layouts(names, width).find_map(|legend| {
            let (wide, high) = legend.size;
            let spare = (width - wide - 2.0 * GAP, height - high - 2.0 * GAP);
            let corner = |(x, y): At| {
                (
                    frame.left + GAP + x * spare.0,
                    frame.top + GAP + y * spare.1,
                )
            };
            // A marker stands out from its line.
            let is_clear = |&(x, y): &At| {
                let (across, down) = ([x - GAP, x + wide + GAP], [y - GAP, y + high + GAP]);
                !paths.iter().any(|path| crosses(path, across, down))
            };
            let sides = [1.0, 0.0, 0.5];
            let places = sides.iter().flat_map(|&y| sides.map(|x| corner((x, y))));
            let corner = places.filter(|_| spare.1 >= 0.0).find(is_clear)?;
            Some(Self { corner, ..legend })
        })
    }

    /// `sample` draws an entry's mark, which starts at the given place.
    pub fn draw(&self, canvas: &mut Canvas, sample: impl Fn(&mut Canvas, usize, At)) {
        let (left, top) = self.corner;
        let border = rectangle(self.corner, (left + self.size.0, top + self.size.1));
        canvas.fill(border.clone(), PAPER, 0.9);
        canvas.outline(border, FAINT, 0.5);
        for (entry, (lines, (x, y))) in self.entries.iter().enumerate() {
            sample(canvas, entry, (left + x, top + y));
            for (line, text) in lines.iter().enumerate() {
                let at = (left + x + SAMPLE + GAP, top + y + LINE * line as f64);
                canvas.text_in(text, at, Anchor::Start, INK, FONT);
            }
        }
    }
}
