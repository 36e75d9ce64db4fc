//! Bar charts.

use fl_core::Result;
use plotters::prelude::*;

use super::{
    Area, COLORS, Drawn, FAINT, HPos, LABEL, LINE, PLOT, anchored, extent, font, svg, tick, width,
    with_legend,
};
use crate::text::shorten;

/// A horizontal bar for each row, made of the same parts.
pub struct Stacks {
    pub x: String,
    pub parts: Vec<String>,
    /// Each row's name, and its value for each part.
    pub rows: Vec<(String, Vec<f64>)>,
}

/// Each time that the colours run out, they get paler.
fn fill(part: usize) -> ShapeStyle {
    let strength = 0.5f64.powi((part / COLORS.len() % 3) as i32);
    COLORS[part % COLORS.len()].mix(strength).filled()
}

impl Stacks {
    pub fn svg(&self) -> Result<String> {
        let labels = width(self.rows.iter().map(|(name, _)| name)) + 20;
        let rows = self.rows.len() as u32 * (LINE + 8);
        let size = (labels + 760, rows.max(self.parts.len() as u32 * LINE) + 120);
        let swatch = |area: &Area, part, [(left, y), (right, _)]: [(i32, i32); 2]| {
            let corners = [(left + 24, y - 10), (right, y + 10)];
            Ok(area.draw(&Rectangle::new(corners, fill(part)))?)
        };
        let parts = Vec::from_iter(&self.parts);
        with_legend(size, &parts, swatch, |area| self.draw(area, labels))
    }

    fn draw(&self, area: &Area, labels: u32) -> Drawn {
        let totals = self.rows.iter().map(|(_, values)| values.iter().sum());
        let (_, high) = extent(totals.chain([0.0]));
        let mut chart = ChartBuilder::on(area)
            .margin(20)
            .margin_left(labels + 10)
            .x_label_area_size(80)
            .build_cartesian_2d(0.0..high * 1.03, 0.0..self.rows.len() as f64)?;
        chart
            .configure_mesh()
            .disable_y_mesh()
            .x_labels(7)
            .x_label_formatter(&|&x| tick(x))
            .max_light_lines(0)
            .bold_line_style(FAINT)
            .label_style(font())
            .x_desc(&self.x)
            .draw()?;
        for (row, (name, values)) in self.rows.iter().rev().enumerate() {
            let (y, mut x) = (row as f64 + 0.5, 0.0);
            let (across, down) = chart.backend_coord(&(x, y));
            let name = shorten(name, LABEL);
            area.draw_text(&name, &anchored(HPos::Right), (across - 12, down))?;
            for (part, value) in values.iter().enumerate() {
                let corners = [(x, y - 0.36), (x + value, y + 0.36)];
                chart.draw_series([Rectangle::new(corners, fill(part))])?;
                x += value;
            }
        }
        Ok(())
    }
}

/// An upright bar at each of some whole numbers.
pub struct Bars {
    pub x: String,
    pub y: String,
    pub values: Vec<(usize, f64)>,
}

impl Bars {
    pub fn svg(&self) -> Result<String> {
        let (low, high) = extent(self.values.iter().map(|&(_, y)| y).chain([0.0]));
        let margin = (high - low) / 30.0;
        let last = self.values.iter().map(|&(x, _)| x).max().unwrap_or(0);
        let whole = |&x: &f64| match (x - x.round()).abs() < 1e-9 {
            true => tick(x.round()),
            false => String::new(),
        };
        svg((PLOT.0, 520), |area| {
            let mut chart = ChartBuilder::on(area)
                .margin(20)
                .x_label_area_size(80)
                .y_label_area_size(130)
                .build_cartesian_2d(-0.6..last as f64 + 0.6, low - margin..high + margin)?;
            chart
                .configure_mesh()
                .disable_x_mesh()
                .x_labels((last + 2).min(12))
                .x_label_formatter(&whole)
                .y_labels(8)
                .y_label_formatter(&|&y| tick(y))
                .max_light_lines(0)
                .bold_line_style(FAINT)
                .label_style(font())
                .x_desc(&self.x)
                .y_desc(&self.y)
                .draw()?;
            // Wide enough to be seen, however many there are.
            let half = (last as f64 / 1200.0).max(0.4);
            chart.draw_series(self.values.iter().map(|&(x, y)| {
                let corners = [(x as f64 - half, 0.0), (x as f64 + half, y)];
                Rectangle::new(corners, fill(usize::from(y < 0.0)))
            }))?;
            Ok(())
        })
    }
}
