//! Lines with bands.

use super::Chart;
use super::canvas::{At, Canvas};
use super::frame::{FOOT, Frame, RIGHT, Ticks, extent, padded, tick, ticks};
use super::legend::{Legend, SAMPLE};
use super::pen::Pen;
use crate::statistic::{Statistic, Unit};
use crate::text::{number, spreadsheet};

const HEIGHT: f64 = 140.0;
/// More points than this in a line cannot be told apart on a page.
const MAX_POINTS: usize = 500;
/// More bands than this would hide their lines.
const MAX_BANDS: usize = 8;
/// About the number of markers on a line across the whole frame.
const MARKERS: f64 = 6.0;

/// How the horizontal axis is spaced.
#[derive(Clone, Copy, PartialEq)]
pub enum Axis {
    /// Evenly from 0, with ticks at whole numbers.
    Whole,
    /// Evenly from 0.
    Linear,
    /// By ratio, with a tick at each point.
    Ratio,
}

pub struct Line {
    pub name: String,
    /// Picks the pen, so that a method looks the same in every figure.
    pub style: usize,
    /// From left to right.
    pub points: Vec<(f64, Statistic)>,
}

/// Means, each with a band of one deviation.
pub struct Lines {
    pub x: String,
    pub y: String,
    pub axis: Axis,
    /// That of the means.
    pub unit: Unit,
    /// The ends of the axes, where the data does not decide them.
    pub x_range: Option<[f64; 2]>,
    pub y_range: Option<[f64; 2]>,
    pub lines: Vec<Line>,
}

impl Lines {
    pub fn has_bands(&self) -> bool {
        let mut points = self.lines.iter().flat_map(|line| &line.points);
        self.lines.len() <= MAX_BANDS && points.any(|it| it.1.deviation.is_some())
    }

    /// A line `side` deviations from its mean: what is in the range of x, and a point either side.
    fn edge(&self, line: &Line, side: f64) -> Vec<At> {
        let [low, high] = self.x_range.unwrap_or([f64::MIN, f64::MAX]);
        let first = line.points.partition_point(|it| it.0 <= low);
        let last = line.points.partition_point(|it| it.0 < high);
        let points = &line.points[first.saturating_sub(1)..line.points.len().min(last + 1)];
        let step = points.len().div_ceil(MAX_POINTS).max(1);
        let is_kept = |&(place, _): &(usize, _)| place % step == 0 || place + 1 == points.len();
        let at = |(_, &(x, y)): (usize, &(f64, Statistic))| {
            let y = self.unit.limit(y.mean + side * y.deviation.unwrap_or(0.0));
            let x = if self.axis == Axis::Ratio {
                x.log2()
            } else {
                x
            };
            (x, self.unit.plotted(y))
        };
        points.iter().enumerate().filter(is_kept).map(at).collect()
    }

    fn frame(&self) -> (Frame, Ticks) {
        let edges = |side| self.lines.iter().flat_map(move |it| self.edge(it, side));
        let mut xs = Vec::from_iter(edges(0.0).map(|(x, _)| x));
        let (x, ticks) = if self.axis == Axis::Ratio {
            xs.sort_by(f64::total_cmp);
            xs.dedup();
            let ticks = xs.iter().map(|&x| (x, tick(x.exp2()))).collect();
            (padded(extent(xs)), ticks)
        } else {
            let high = extent(xs.into_iter().chain([0.0]))[1];
            let x = self.x_range.unwrap_or([0.0, high * 1.02]);
            (x, ticks(x, f64::from(self.axis == Axis::Whole)))
        };
        let side = f64::from(self.has_bands());
        let y = match self.y_range {
            Some(range) => range.map(|end| self.unit.plotted(end)),
            None => padded(extent(edges(-side).chain(edges(side)).map(|(_, y)| y))),
        };
        (Frame::new(x, y, HEIGHT), ticks)
    }

    /// The stretches of a line's mean that are inside the frame.
    fn stretches(&self, line: &Line, frame: &Frame) -> Vec<Vec<At>> {
        let path = frame.path(self.edge(line, 0.0));
        let inside = path.split(|&at| !frame.contains(at));
        inside.filter(|it| !it.is_empty()).map(Vec::from).collect()
    }

    /// Each line has its markers at other points, so that one that lies under another still shows.
    fn markers(&self, place: usize, frame: &Frame) -> Vec<At> {
        let points = self.edge(&self.lines[place], 0.0).into_iter();
        let mut points = Vec::from_iter(points.map(|it| frame.at(it)));
        points.retain(|&at| frame.contains(at));
        if let [first, .., last] = points[..]
            && points.len() > MARKERS as usize
        {
            let gap = ((RIGHT - frame.left) / MARKERS).min((last.0 - first.0) / 2.0);
            let mut next = first.0 + gap * (place as f64 + 0.5) / self.lines.len() as f64;
            points.retain(|at| {
                let is_due = at.0 >= next;
                next += if is_due { gap } else { 0.0 };
                is_due
            });
        }
        points
    }
}

impl Chart for Lines {
    fn draw(&self) -> Canvas {
        let (mut frame, ticks) = self.frame();
        let names = Vec::from_iter(self.lines.iter().map(|line| &line.name));
        let paths = Vec::from_iter(self.lines.iter().flat_map(|it| self.stretches(it, &frame)));
        let legend = Legend::clear_of(&names, &frame, &paths);
        let legend = legend.or_else(|| Legend::above(&names, &mut frame));
        let mut canvas = Canvas::new(frame.bottom + FOOT);
        frame.y_axis(&mut canvas, &self.y);
        let has_bands = self.has_bands();
        for line in self.lines.iter().filter(|_| has_bands) {
            let above = self.edge(line, 1.0).into_iter().rev();
            let band = frame.path(self.edge(line, -1.0).into_iter().chain(above));
            let band = band.into_iter().map(|at| frame.clamp(at)).collect();
            let opacity = if self.lines.len() > 4 { 0.07 } else { 0.15 };
            canvas.fill(band, Pen(line.style).color(), opacity);
        }
        frame.x_axis(&mut canvas, &self.x, ticks);
        for line in &self.lines {
            for path in self.stretches(line, &frame) {
                Pen(line.style).stroke(&mut canvas, path);
            }
        }
        for (place, line) in self.lines.iter().enumerate() {
            for at in self.markers(place, &frame) {
                Pen(line.style).mark(&mut canvas, at);
            }
        }
        if let Some(legend) = legend {
            legend.draw(&mut canvas, |canvas, entry, (x, y)| {
                let pen = Pen(self.lines[entry].style);
                pen.stroke(canvas, vec![(x, y), (x + SAMPLE, y)]);
                pen.mark(canvas, (x + SAMPLE / 2.0, y));
            });
        }
        canvas
    }

    fn data(&self) -> Vec<Vec<String>> {
        let header = ["Method", &self.x, &self.y, "Deviation", "Seeds"];
        let mut lines = vec![header.map(spreadsheet).into()];
        for line in &self.lines {
            lines.extend(line.points.iter().map(|(x, y)| {
                let [mean, deviation] = [Some(y.mean), y.deviation]
                    .map(|it| number(it.map(|it| self.unit.plotted(it))));
                let (name, count) = (spreadsheet(&line.name), y.count.to_string());
                vec![name, x.to_string(), mean, deviation, count]
            }));
        }
        lines
    }
}
