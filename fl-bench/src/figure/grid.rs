//! Heat maps.

use super::canvas::{Anchor, Canvas, Color, rectangle};
use super::frame::{FOOT, TOP, tick};
use super::{Chart, FAINT, FONT, INK, LINE, PAPER, WIDTH, blend};
use crate::text::{shorten, spreadsheet, widest};

/// The size of the values in the cells, which are written if all of them fit.
const SMALL: f64 = 6.0;

/// A matrix of values from 0 to `most`, the darker the greater.
pub struct Grid {
    pub x: String,
    pub y: String,
    /// What the values are.
    pub z: String,
    pub columns: Vec<String>,
    pub rows: Vec<String>,
    /// By row, then column. A row may be short, and the cells after it are left blank.
    pub values: Vec<Vec<f64>>,
    pub most: f64,
    pub decimals: usize,
}

fn shade(share: f64) -> Color {
    blend([236, 244, 251], [8, 64, 129], share)
}

impl Grid {
    /// Each cell's row, column and value.
    fn cells(&self) -> impl Iterator<Item = (usize, usize, f64)> {
        self.values.iter().enumerate().flat_map(|(row, values)| {
            (values.iter().enumerate()).map(move |(column, &value)| (row, column, value))
        })
    }

    /// The scale of shades.
    fn key(&self, canvas: &mut Canvas, x: f64, height: f64) {
        const STEPS: i32 = 25;
        for step in 0..STEPS {
            let y = TOP + height * f64::from(step) / f64::from(STEPS);
            let color = shade(1.0 - f64::from(step) / f64::from(STEPS - 1));
            canvas.fill(rectangle((x, y), (x + 6.0, TOP + height)), color, 1.0);
        }
        for (label, y) in [(self.top_label(), 3.0), (tick(0.0), height - 3.0)] {
            canvas.text(&label, (x + 8.0, TOP + y), Anchor::Start);
        }
        canvas.text(&self.z, (x + 14.0, TOP + height / 2.0), Anchor::Upright);
    }

    fn top_label(&self) -> String {
        tick((self.most * 100.0).round() / 100.0)
    }
}

impl Chart for Grid {
    fn draw(&self) -> Canvas {
        let [columns, rows] = [&self.columns, &self.rows]
            .map(|labels| Vec::from_iter(labels.iter().map(|it| shorten(it, 14))));
        let left = (17.0 + FONT * widest(&rows)).min(WIDTH / 2.0);
        let right = WIDTH - 16.0 - FONT * widest([&self.top_label()]).max(1.4);
        let height = (12.0 * rows.len() as f64).clamp(80.0, 170.0);
        let wide = (right - left) / columns.len().max(1) as f64;
        let high = height / rows.len().max(1) as f64;
        let at = |column: f64, row: f64| (left + column * wide, TOP + row * high);
        let show = |value: f64| format!("{value:.*}", self.decimals);
        let is_roomy = high > SMALL + 1.0 && wide > SMALL * widest([&show(self.most)]) + 1.0;

        let every = |room: f64, size: f64| match (room / size).ceil() as usize {
            step @ ..=2 => step.max(1),
            step => step.next_multiple_of(5),
        };
        // Numbers that do not fit are thinned out. Names take two lines in turn, or else stand upright.
        let are_names = columns.iter().any(|it| it.parse::<f64>().is_err());
        let (step, lines, is_upright) = match every(FONT * (widest(&columns) + 0.6), wide) {
            2 if are_names => (1, 2, false),
            3.. if are_names => (every(LINE - 1.0, wide), 1, true),
            step => (step, 1, false),
        };
        let more = if is_upright {
            (FONT * widest(&columns) - LINE).max(0.0)
        } else {
            LINE * (lines - 1) as f64
        };

        let mut canvas = Canvas::new(TOP + height + FOOT + more);
        // In order of shade, because TeX has room for only so many changes of colour.
        let mut cells = Vec::from_iter(self.cells());
        cells.sort_by(|a, b| a.2.total_cmp(&b.2));
        for (row, column, value) in cells {
            let (x, y, share) = (column as f64, row as f64, value / self.most);
            if value > 0.0 {
                canvas.fill(rectangle(at(x, y), at(x + 1.0, y + 1.0)), shade(share), 1.0);
            }
            if is_roomy {
                let ink = if share > 0.55 { PAPER } else { INK };
                canvas.text_in(
                    &show(value),
                    at(x + 0.5, y + 0.5),
                    Anchor::Middle,
                    ink,
                    SMALL,
                );
            }
        }
        let bottom = TOP + height;
        canvas.outline(rectangle((left, TOP), (right, bottom)), FAINT, 0.5);
        for (column, name) in columns.iter().enumerate().step_by(step) {
            let x = at(column as f64 + 0.5, 0.0).0;
            match is_upright {
                true => canvas.text(
                    name,
                    (x, bottom + 3.0 + FONT * widest([name]) / 2.0),
                    Anchor::Upright,
                ),
                false => canvas.text(
                    name,
                    (x, bottom + 7.0 + LINE * (column % lines) as f64),
                    Anchor::Middle,
                ),
            }
        }
        for (row, name) in rows.iter().enumerate().step_by(every(LINE - 1.0, high)) {
            canvas.text(name, (left - 3.0, at(0.0, row as f64 + 0.5).1), Anchor::End);
        }
        canvas.text(
            &self.x,
            ((left + right) / 2.0, bottom + 19.0 + more),
            Anchor::Middle,
        );
        canvas.text(&self.y, (5.0, TOP + height / 2.0), Anchor::Upright);
        self.key(&mut canvas, right + 6.0, height);
        canvas
    }

    fn data(&self) -> Vec<Vec<String>> {
        let mut lines = vec![vec![self.y.clone(), self.x.clone(), self.z.clone()]];
        lines.extend(self.cells().map(|(row, column, value)| {
            let [row, column] = [&self.rows[row], &self.columns[column]].map(|it| spreadsheet(it));
            vec![row, column, value.to_string()]
        }));
        lines
    }
}
