//! Bar charts.

use super::canvas::{Anchor, Canvas, Color, rectangle};
use super::frame::{FOOT, Frame, TOP, extent, padded, ticks};
use super::legend::{Legend, SAMPLE};
use super::{COLORS, Chart, FONT, LINE, PAPER, blend};
use crate::text::{shorten, spreadsheet, widest, wrap};

/// The most ems in a line of a row's name.
const NAME: f64 = 11.0;

/// A horizontal bar for each row, made of the same parts.
pub struct Stacks {
    pub x: String,
    pub parts: Vec<String>,
    /// Each row's name, and its value for each part.
    pub rows: Vec<(String, Vec<f64>)>,
}

/// Each time that the colours run out, they get paler.
fn color(part: usize) -> Color {
    let strength = 0.5f64.powi((part / COLORS.len() % 3) as i32);
    blend(PAPER, COLORS[part % COLORS.len()], strength)
}

impl Chart for Stacks {
    fn draw(&self) -> Canvas {
        let names = Vec::from_iter(self.rows.iter().map(|(name, _)| wrap(name, NAME)));
        let room = |lines: &Vec<String>| LINE * lines.len() as f64 + 3.0;
        let totals = self.rows.iter().map(|(_, values)| values.iter().sum());
        let mut frame = Frame {
            left: 5.0 + FONT * widest(names.iter().flatten()),
            top: TOP,
            bottom: TOP + names.iter().map(room).sum::<f64>() + 3.0,
            x: [0.0, extent(totals.chain([0.0]))[1] * 1.03],
            y: [0.0, 1.0],
        };
        let legend = Legend::above(&Vec::from_iter(&self.parts), &mut frame);
        let (mut canvas, mut top) = (Canvas::new(frame.bottom + FOOT), frame.top + 1.5);
        for (lines, (_, values)) in names.iter().zip(&self.rows) {
            for (line, text) in lines.iter().enumerate() {
                let y = top + 1.5 + LINE * (line as f64 + 0.5);
                canvas.text(text, (frame.left - 3.0, y), Anchor::End);
            }
            let (middle, mut sum) = (top + room(lines) / 2.0, 0.0);
            for (part, value) in values.iter().enumerate() {
                let [from, to] = [sum, sum + value].map(|x| frame.at((x, 0.0)).0);
                let bar = rectangle((from, middle - 4.5), (to, middle + 4.5));
                canvas.fill(bar, color(part), 1.0);
                sum += value;
            }
            top += room(lines);
        }
        frame.x_axis(&mut canvas, &self.x, ticks(frame.x, 0.0));
        if let Some(legend) = legend {
            legend.draw(&mut canvas, |canvas, part, (x, y)| {
                let swatch = rectangle((x, y - 2.5), (x + SAMPLE, y + 2.5));
                canvas.fill(swatch, color(part), 1.0);
            });
        }
        canvas
    }

    fn data(&self) -> Vec<Vec<String>> {
        let mut lines = vec![["Method", "Part", &self.x].map(spreadsheet).into()];
        for (name, values) in &self.rows {
            let line = |(part, value): (&String, &f64)| {
                vec![spreadsheet(name), spreadsheet(part), value.to_string()]
            };
            lines.extend(self.parts.iter().zip(values).map(line));
        }
        lines
    }
}

/// An upright bar at each of some whole numbers.
pub struct Bars {
    pub x: String,
    pub y: String,
    pub values: Vec<(usize, f64)>,
    /// What stands in place of each number; empty for the numbers themselves.
    pub names: Vec<String>,
}

impl Chart for Bars {
    fn draw(&self) -> Canvas {
        let y = padded(extent(self.values.iter().map(|&(_, y)| y).chain([0.0])));
        let last = self.values.iter().map(|&(x, _)| x).max().unwrap_or(0) as f64;
        // Wide enough to be seen, however many there are.
        let half = (last / 800.0).max(0.4);
        let frame = Frame::new([-1.5 * half, last + 1.5 * half], y, 130.0);
        let mut canvas = Canvas::new(frame.bottom + FOOT);
        frame.y_axis(&mut canvas, &self.y);
        for &(x, y) in self.values.iter().filter(|it| it.1.is_finite()) {
            let [from, to] = [(x as f64 - half, 0.0), (x as f64 + half, y)].map(|it| frame.at(it));
            canvas.fill(rectangle(from, to), color(usize::from(y < 0.0)), 1.0);
        }
        let named = |&(x, _): &(usize, f64)| Some((x as f64, shorten(self.names.get(x)?, 14)));
        let names: Option<Vec<_>> = self.values.iter().map(named).collect();
        frame.x_axis(
            &mut canvas,
            &self.x,
            names.unwrap_or_else(|| ticks(frame.x, 1.0)),
        );
        canvas
    }

    fn data(&self) -> Vec<Vec<String>> {
        let mut lines = vec![vec![self.x.clone(), self.y.clone()]];
        let name = |x: usize| {
            self.names
                .get(x)
                .map_or_else(|| x.to_string(), |it| spreadsheet(it))
        };
        lines.extend((self.values.iter()).map(|&(x, y)| vec![name(x), y.to_string()]));
        lines
    }
}
