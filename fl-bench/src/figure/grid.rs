//! Heat maps.

use fl_core::Result;
use plotters::prelude::*;

use super::{Area, Drawn, FAINT, HPos, LABEL, LETTER, LINE, anchored, svg, tick, width};
use crate::text::shorten;

/// The most room for the cells.
const CELLS: (u32, u32) = (1400, 800);
/// A cell this large has its value written in it.
const ROOMY: (u32, u32) = (70, 46);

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

fn shade(share: f64) -> RGBColor {
    let mix = |light: f64, dark: f64| (light + (dark - light) * share.clamp(0.0, 1.0)) as u8;
    RGBColor(mix(236.0, 8.0), mix(244.0, 64.0), mix(251.0, 129.0))
}

impl Grid {
    pub fn svg(&self) -> Result<String> {
        let count = [&self.columns, &self.rows].map(|labels| labels.len().max(1) as u32);
        let cell = (
            (CELLS.0 / count[0]).clamp(1, ROOMY.0 + 10),
            (CELLS.1 / count[1]).clamp(1, ROOMY.1 + 4),
        );
        let corner = (width(&self.rows) + 70, 24);
        // Room for the titles even beside a single cell.
        let body = ((cell.0 * count[0]).max(120), (cell.1 * count[1]).max(200));
        let size = (corner.0 + body.0 + 200, corner.1 + body.1 + 90);
        svg(size, |area| {
            let signed = |(x, y): (u32, u32)| (x as i32, y as i32);
            self.cells(area, signed(corner), signed(cell))?;
            let x = (corner.0 + body.0 + 30) as i32;
            self.key(area, (x, corner.1 as i32), body.1 as i32)
        })
    }

    fn cells(&self, area: &Area, (left, top): (i32, i32), (wide, high): (i32, i32)) -> Drawn {
        let at = |column: usize, row: usize| (left + column as i32 * wide, top + row as i32 * high);
        let roomy = wide as u32 >= ROOMY.0 && high as u32 >= ROOMY.1;
        let middle = anchored(HPos::Center);
        for (row, values) in self.values.iter().enumerate() {
            for (column, &value) in values.iter().enumerate() {
                let ((x, y), share) = (at(column, row), value / self.most);
                if value > 0.0 {
                    let corners = [(x, y), (x + wide, y + high)];
                    area.draw(&Rectangle::new(corners, shade(share).filled()))?;
                }
                if roomy {
                    let ink = if share > 0.55 { &WHITE } else { &BLACK };
                    let text = format!("{value:.*}", self.decimals);
                    area.draw_text(&text, &middle.color(ink), (x + wide / 2, y + high / 2))?;
                }
            }
        }
        let (right, bottom) = at(self.columns.len(), self.rows.len());
        area.draw(&Rectangle::new([(left, top), (right, bottom)], FAINT))?;
        let every = |room: u32, size: i32| match room.div_ceil(size as u32) as usize {
            step @ ..=2 => step,
            step => step.next_multiple_of(5),
        };
        let columns = self.columns.iter().enumerate();
        for (column, name) in columns.step_by(every(width(&self.columns) + LETTER, wide)) {
            let x = at(column, 0).0 + wide / 2;
            area.draw_text(&shorten(name, LABEL), &middle, (x, bottom + 24))?;
        }
        for (row, name) in self.rows.iter().enumerate().step_by(every(LINE - 8, high)) {
            let place = (left - 12, at(0, row).1 + high / 2);
            area.draw_text(&shorten(name, LABEL), &anchored(HPos::Right), place)?;
        }
        area.draw_text(&self.x, &middle, ((left + right) / 2, bottom + 62))?;
        let upright = middle.transform(FontTransform::Rotate270);
        Ok(area.draw_text(&self.y, &upright, (24, ((top + bottom) / 2).max(110)))?)
    }

    /// The scale of shades.
    fn key(&self, area: &Area, (x, top): (i32, i32), height: i32) -> Drawn {
        const STEPS: i32 = 25;
        for step in 0..STEPS {
            let y = |step| top + height * step / STEPS;
            let fill = shade(1.0 - f64::from(step) / f64::from(STEPS - 1)).filled();
            area.draw(&Rectangle::new([(x, y(step)), (x + 22, y(step + 1))], fill))?;
        }
        let most = (self.most * 100.0).round() / 100.0;
        for (value, y) in [(most, top + 8), (0.0, top + height - 8)] {
            area.draw_text(&tick(value), &anchored(HPos::Left), (x + 32, y))?;
        }
        let upright = anchored(HPos::Center).transform(FontTransform::Rotate270);
        Ok(area.draw_text(&self.z, &upright, (x + 110, top + height / 2))?)
    }
}
