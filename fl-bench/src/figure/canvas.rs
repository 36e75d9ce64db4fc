//! Shapes on a page, written as SVG or as TikZ.

use super::{FONT, INK, WIDTH};
use crate::{latex, text};

/// Across and down from the top left corner.
pub type At = (f64, f64);
pub type Color = [u8; 3];

/// The part of a text that stands at its place.
#[derive(Clone, Copy)]
pub enum Anchor {
    Start,
    Middle,
    End,
    /// The middle of a text that reads upwards.
    Upright,
}

enum Shape {
    /// A path, its width, and the lengths of its dashes and gaps.
    Stroke(Vec<At>, f64, &'static [f64]),
    /// A polygon and its opacity.
    Fill(Vec<At>, f64),
    /// A text, the place of its baseline, and its size.
    Text(String, At, Anchor, f64),
}

pub struct Canvas {
    height: f64,
    shapes: Vec<(Color, Shape)>,
}

pub fn rectangle((left, top): At, (right, bottom): At) -> Vec<At> {
    vec![(left, top), (right, top), (right, bottom), (left, bottom)]
}

/// To a hundredth of a point.
fn short(length: f64) -> f64 {
    (length * 100.0).round() / 100.0
}

fn join<T>(items: &[T], between: &str, show: impl Fn(&T) -> String) -> String {
    Vec::from_iter(items.iter().map(show)).join(between)
}

impl Canvas {
    pub fn new(height: f64) -> Self {
        let shapes = Vec::new();
        Self { height, shapes }
    }

    pub fn stroke(&mut self, path: Vec<At>, color: Color, width: f64, dashes: &'static [f64]) {
        self.shapes
            .push((color, Shape::Stroke(path, width, dashes)));
    }

    pub fn rule(&mut self, from: At, to: At, color: Color) {
        self.stroke(vec![from, to], color, 0.5, &[]);
    }

    pub fn outline(&mut self, mut polygon: Vec<At>, color: Color, width: f64) {
        // Past the start, so that the first corner is joined too.
        polygon.extend_from_within(..2);
        self.stroke(polygon, color, width, &[]);
    }

    pub fn fill(&mut self, polygon: Vec<At>, color: Color, opacity: f64) {
        self.shapes.push((color, Shape::Fill(polygon, opacity)));
    }

    /// Writes a line whose letters are centred on the height of `at`.
    pub fn text(&mut self, text: &str, at: At, anchor: Anchor) {
        self.text_in(text, at, anchor, INK, FONT);
    }

    pub fn text_in(&mut self, text: &str, (x, y): At, anchor: Anchor, color: Color, size: f64) {
        let (x, y) = match anchor {
            Anchor::Upright => (x + size / 3.0, y),
            _ => (x, y + size / 3.0),
        };
        let shape = Shape::Text(text.into(), (short(x), short(y)), anchor, size);
        self.shapes.push((color, shape));
    }

    pub fn svg(&self) -> String {
        let points = |path: &[At]| join(path, " ", |at| format!("{},{}", short(at.0), short(at.1)));
        let element = |([r, g, b], shape): &(Color, Shape)| {
            let color = format!("#{r:02x}{g:02x}{b:02x}");
            match shape {
                Shape::Stroke(path, width, dashes) => {
                    let dashes = match join(dashes, " ", f64::to_string) {
                        none if none.is_empty() => none,
                        dashes => format!(r#" stroke-dasharray="{dashes}""#),
                    };
                    let style = format!(r#"stroke="{color}" stroke-width="{width}"{dashes}"#);
                    format!(r#"<polyline points="{}" {style}/>"#, points(path))
                }
                Shape::Fill(path, opacity) => {
                    let path = points(path);
                    format!(r#"<path d="M{path}z" fill="{color}" opacity="{opacity}"/>"#)
                }
                Shape::Text(words, (x, y), anchor, size) => {
                    let place = match anchor {
                        Anchor::Start => r#""start""#.into(),
                        Anchor::Middle => r#""middle""#.into(),
                        Anchor::End => r#""end""#.into(),
                        Anchor::Upright => format!(r#""middle" transform="rotate(-90 {x} {y})""#),
                    };
                    let style = format!(r#"font-size="{size}" fill="{color}" text-anchor={place}"#);
                    let words = text::xml(words);
                    format!(r#"<text x="{x}" y="{y}" {style}>{words}</text>"#)
                }
            }
        };
        let height = self.height.ceil();
        format!(
            r##"<svg xmlns="http://www.w3.org/2000/svg" width="{}" height="{}" viewBox="0 0 {WIDTH} {height}" font-family="Helvetica, Arial, sans-serif" fill="none" stroke-linejoin="round">
<rect width="{WIDTH}" height="{height}" fill="#fff"/>
{}
</svg>
"##,
            WIDTH * 2.0,
            height * 2.0,
            join(&self.shapes, "\n", element),
        )
    }

    /// A picture as wide as the line that it is put in, in the document's own font. It is boxed
    /// first, since as a macro's argument a large one would exhaust TeX's memory.
    pub fn tikz(&self) -> String {
        let point = |at: &At| format!("({},{})", short(at.0), short(at.1));
        // TeX reads lines of a limited length.
        let points = |path: &[At]| {
            let lines = path.chunks(8).map(|line| join(line, "--", point));
            Vec::from_iter(lines).join("\n  --")
        };
        let (mut body, mut current) = (String::new(), None);
        for (color @ [r, g, b], shape) in &self.shapes {
            if current.replace(color) != Some(color) {
                body += &format!("\\color[RGB]{{{r},{g},{b}}}\n");
            }
            body += &match shape {
                Shape::Stroke(path, width, dashes) => {
                    let pairs = dashes.chunks(2);
                    let pairs = pairs.map(|it| format!("on {}pt off {}pt", it[0], it[1]));
                    let dashes = Vec::from_iter(pairs).join(" ");
                    let style = format!("line width={width}pt, dash pattern={dashes}");
                    format!("\\draw[{style}] {};\n", points(path))
                }
                Shape::Fill(path, 1.0) => format!("\\fill {};\n", points(path)),
                Shape::Fill(path, opacity) => {
                    format!("\\fill[opacity={opacity}] {};\n", points(path))
                }
                Shape::Text(words, at, anchor, size) => {
                    let anchor = match anchor {
                        Anchor::Start => "base west",
                        Anchor::Middle => "base",
                        Anchor::End => "base east",
                        Anchor::Upright => "base, rotate=90",
                    };
                    let (at, words) = (point(at), latex::escape(words));
                    // Scaled, since TeX's smaller fonts are wider than was reckoned.
                    let scale = size / FONT;
                    format!("\\node[anchor={anchor}, scale={scale}] at {at} {{{words}}};\n")
                }
            };
        }
        format!(
            r"% Needs tikz.
{{\setbox8=\hbox{{\begin{{tikzpicture}}[x=1pt, y=-1pt, inner sep=0pt, line join=round,
  font=\normalfont\fontsize{{{FONT}}}{{{FONT}}}\selectfont]
\useasboundingbox (0,0) rectangle ({WIDTH},{});
{body}\end{{tikzpicture}}}}\resizebox{{\linewidth}}{{!}}{{\box8}}}}%
",
            self.height.ceil()
        )
    }
}
