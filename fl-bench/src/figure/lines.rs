//! Lines with bands.

use fl_core::Result;
use plotters::coord::Shift;
use plotters::element::DashedPathElement;
use plotters::prelude::*;

use super::{COLORS, Drawn, FAINT, PLOT, extent, font, tick, with_legend};
use crate::statistic::Statistic;

/// More points than this in a line cannot be told apart on a page.
const MAX_POINTS: usize = 1000;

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
    /// Picks the colour and the dashes, so that a method looks the same in every figure.
    pub style: usize,
    pub points: Vec<(f64, Statistic)>,
}

/// Shares of 1, shown in percent, each with a band of one deviation.
pub struct Lines {
    pub x: String,
    pub y: String,
    pub axis: Axis,
    pub lines: Vec<Line>,
}

impl Line {
    fn color(&self) -> RGBColor {
        COLORS[self.style % COLORS.len()]
    }

    /// Each time that the colours run out, the dashes change.
    fn stroke(&self, area: &DrawingArea<SVGBackend, Shift>, path: Vec<(i32, i32)>) -> Drawn {
        let style = self.color().stroke_width(3);
        match self.style / COLORS.len() % 4 {
            0 => area.draw(&PathElement::new(path, style))?,
            kind => {
                let (dash, gap) = [(14, 7), (4, 5), (34, 10)][kind - 1];
                area.draw(&DashedPathElement::new(path, dash, gap, style))?;
            }
        }
        Ok(())
    }

    /// The line, `side` deviations away from the mean.
    fn edge(&self, axis: Axis, side: f64) -> impl DoubleEndedIterator<Item = (f64, f64)> {
        let step = self.points.len().div_ceil(MAX_POINTS).max(1);
        // Counted from the end, so that the last point stays.
        let points = self.points.iter().rev().step_by(step).rev();
        points.map(move |&(x, y)| {
            let y = y.mean + side * y.deviation.unwrap_or(0.0);
            let x = if axis == Axis::Ratio { x.log2() } else { x };
            (x, y.clamp(0.0, 1.0) * 100.0)
        })
    }
}

impl Lines {
    pub fn svg(&self) -> Result<String> {
        let names: Vec<_> = self.lines.iter().map(|line| &line.name).collect();
        with_legend(
            PLOT,
            &names,
            |area, entry, ends| self.lines[entry].stroke(area, ends.into()),
            |area| self.draw(area),
        )
    }

    fn draw(&self, area: &DrawingArea<SVGBackend, Shift>) -> Drawn {
        let axis = self.axis;
        let edges = |side| self.lines.iter().flat_map(move |it| it.edge(axis, side));
        let (low, high) = extent(edges(-1.0).chain(edges(1.0)).map(|(_, y)| y));
        let margin = (high - low) / 30.0;
        let xs = || edges(0.0).map(|(x, _)| x);
        let (span, ticks) = self.horizontal(xs().collect());
        let mut chart = ChartBuilder::on(area)
            .margin(20)
            .margin_right(36)
            .x_label_area_size(80)
            .y_label_area_size(100)
            .build_cartesian_2d(span, low - margin..high + margin)?;
        chart
            .configure_mesh()
            .disable_x_mesh()
            .x_labels(0)
            .y_labels(8)
            .y_label_formatter(&|&y| tick(y))
            .max_light_lines(0)
            .bold_line_style(FAINT)
            .label_style(font())
            .x_desc(crate::text::plain(&self.x))
            .y_desc(&self.y)
            .draw()?;
        // Positions are the backend's, which are this area's too, since it starts at the corner.
        for x in ticks {
            let (across, down) = chart.backend_coord(&(x, low - margin));
            let label = tick(if axis == Axis::Ratio { x.exp2() } else { x });
            let style = super::anchored(super::HPos::Center);
            area.draw(&PathElement::new(
                [(across, down), (across, down + 7)],
                BLACK,
            ))?;
            area.draw_text(&label, &style, (across, down + 26))?;
        }
        for line in self.lines.iter().filter(|line| line.points.len() > 1) {
            let band = line.edge(axis, -1.0).chain(line.edge(axis, 1.0).rev());
            let opacity = if self.lines.len() > 7 { 0.07 } else { 0.16 };
            let band = Polygon::new(Vec::from_iter(band), line.color().mix(opacity));
            chart.draw_series([band])?;
        }
        for line in &self.lines {
            let path = line.edge(axis, 0.0).map(|at| chart.backend_coord(&at));
            line.stroke(area, path.collect())?;
            if line.points.len() <= 10 {
                let dot = |at| Circle::new(at, 6, line.color().filled());
                chart.draw_series(line.edge(axis, 0.0).map(dot))?;
            }
        }
        Ok(())
    }

    /// The span of the horizontal axis, and its ticks.
    fn horizontal(&self, mut xs: Vec<f64>) -> (std::ops::Range<f64>, Vec<f64>) {
        if self.axis == Axis::Ratio {
            xs.sort_by(f64::total_cmp);
            xs.dedup();
            let (low, high) = extent(xs.iter().copied());
            return (low - 0.2..high + 0.2, xs);
        }
        let (_, high) = extent(xs.into_iter().chain([0.0]));
        let span = 0.0..high * 1.01;
        let mut ticks = plotters::coord::types::RangedCoordf64::from(span.clone()).key_points(8);
        ticks.retain(|x| self.axis != Axis::Whole || (x - x.round()).abs() < 1e-9);
        (span, ticks)
    }
}
