//! Tables as floats that fit a two-column article: within a column where they can, else across the
//! page, else in parts.

use std::ops::Range;

use super::{Style, Table, Text};
use crate::latex::escape;
use crate::text::{widest, width, wrap};

/// The widths of a column and of a page, in ems of `\small`, with what shrinking can still be read.
const COLUMN: f64 = 31.0;
const PAGE: f64 = 64.0;
/// The space between two columns of a table.
const GAP: f64 = 0.9;
/// The longest line in a name, and in a heading over numbers that are no wider.
const NAME: f64 = 17.0;
const HEADING: f64 = 11.0;
/// The most lines in a float.
const LINES: usize = 40;
/// The size of `\scriptsize` beside `\small`.
const MINOR: f64 = 0.8;

/// A cell, broken into lines.
struct Block {
    lines: Vec<String>,
    style: Style,
    is_name: bool,
}

impl Block {
    fn new(text: &str, ems: f64, style: Style, is_name: bool) -> Self {
        let lines = wrap(text, ems);
        Self {
            lines,
            style,
            is_name,
        }
    }

    fn width(&self) -> f64 {
        widest(&self.lines)
            * if self.style == Style::Minor {
                MINOR
            } else {
                1.0
            }
    }

    /// `line` is the one that stands level with its neighbours: `t` for the top, `b` for the bottom.
    fn latex(&self, line: char, align: char) -> String {
        let styled = |text: &String| match self.style {
            Style::Plain => escape(text),
            Style::Bold => format!(r"\textbf{{{}}}", escape(text)),
            Style::Minor if self.is_name => format!(r"\quad{{\scriptsize {}}}", escape(text)),
            Style::Minor => format!(r"{{\scriptsize {}}}", escape(text)),
        };
        let lines = Vec::from_iter(self.lines.iter().map(styled)).join(r"\\");
        match self.lines.len() {
            1 => lines,
            _ => format!(r"\begin{{tabular}}[{line}]{{@{{}}{align}@{{}}}}{lines}\end{{tabular}}"),
        }
    }
}

fn height(row: &[Block]) -> usize {
    row.iter().map(|it| it.lines.len()).max().unwrap_or(1)
}

/// Runs of `items` that are as few as `most` allows, and about equal in `size`.
fn parts<T>(items: &[T], size: impl Fn(&T) -> f64, most: f64) -> Vec<Range<usize>> {
    let total: f64 = items.iter().map(&size).sum();
    let even = total / (total / most.max(1.0)).ceil().max(1.0);
    let (mut parts, mut start, mut sum) = (Vec::new(), 0, 0.0);
    for (place, size) in items.iter().map(size).enumerate() {
        if place > start && (sum + size / 2.0 > even || sum + size > most) {
            parts.push(start..place);
            (start, sum) = (place, 0.0);
        }
        sum += size;
    }
    parts.push(start..items.len());
    parts
}

struct Layout<'a> {
    table: &'a Table,
    header: Vec<Block>,
    rows: Vec<Vec<Block>>,
    /// Each column's, with the gap after it.
    widths: Vec<f64>,
}

impl<'a> Layout<'a> {
    fn new(table: &'a Table) -> Self {
        let name = NAME.min(PAGE / table.names as f64 - GAP);
        let block = |(place, cell): (usize, &Text)| match place < table.names {
            true => Block::new(&cell.text, name, cell.style, true),
            false => Block::new(&cell.text.replace('-', "−"), NAME, cell.style, false),
        };
        let rows = table
            .rows
            .iter()
            .map(|row| row.iter().enumerate().map(block).collect());
        let rows: Vec<Vec<Block>> = rows.collect();
        let (mut header, mut widths) = (Vec::new(), Vec::new());
        for (place, title) in table.header.iter().enumerate() {
            let body = rows
                .iter()
                .map(|row| row[place].width())
                .fold(0.0, f64::max);
            // Short phrases are kept whole, and a long heading to a few lines.
            let phrases = title.split_inclusive(", ").map(|it| width(it).min(HEADING));
            let ems = phrases
                .fold(body, f64::max)
                .max((width(title) / 3.0).min(NAME))
                + 0.01;
            let block = Block::new(title, ems, Style::Plain, place < table.names);
            widths.push(body.max(block.width()) + GAP);
            header.push(block);
        }
        Self {
            table,
            header,
            rows,
            widths,
        }
    }

    /// The line of headings that span columns, with their rules.
    fn spans(&self, columns: &[usize]) -> String {
        let spans = self.table.spans(columns);
        let (mut cells, mut rules, mut first) = (Vec::new(), String::new(), 1);
        for (title, count) in spans.iter().copied() {
            let room: f64 = columns[first - 1..][..count]
                .iter()
                .map(|&it| self.widths[it])
                .sum();
            let block = Block::new(title, (room - GAP).max(HEADING), Style::Plain, true);
            cells.push(format!(
                r"\multicolumn{{{count}}}{{c}}{{{}}}",
                block.latex('b', 'c')
            ));
            if !title.is_empty() {
                rules += &format!(r"\cmidrule(l){{{first}-{}}}", first + count - 1);
            }
            first += count;
        }
        match rules.is_empty() {
            true => rules,
            false => format!("    {} \\\\\n    {rules}\n", cells.join(" & ")),
        }
    }

    /// Some rows, in the first column and some others. Should the font be wider than was
    /// reckoned, it shrinks to fit.
    fn tabular(&self, rows: Range<usize>, others: Range<usize>) -> String {
        let columns = Vec::from_iter([0].into_iter().chain(others));
        let align = |block: &Block| if block.is_name { 'l' } else { 'r' };
        let line = |row: &Vec<Block>, level| {
            let cells = columns
                .iter()
                .map(|&it| row[it].latex(level, align(&row[it])));
            let space = if row[0].style == Style::Minor {
                "[2pt]"
            } else {
                ""
            };
            format!("    {} \\\\{space}\n", Vec::from_iter(cells).join(" & "))
        };
        format!(
            r"  \resizebox{{\ifdim\width>\linewidth\linewidth\else\width\fi}}{{!}}{{\begin{{tabular}}{{@{{}}{}@{{}}}}
    \toprule
{}{}    \midrule
{}    \bottomrule
  \end{{tabular}}}}
",
            String::from_iter(columns.iter().map(|&it| align(&self.header[it]))),
            self.spans(&columns),
            line(&self.header, 'b'),
            String::from_iter(self.rows[rows].iter().map(|row| line(row, 't'))),
        )
    }

    /// The columns after the first, in runs that fit a page. A group is split only if it must be.
    fn panels(&self) -> Vec<Range<usize>> {
        let (room, mut first) = (PAGE - self.widths[0], 1);
        let size = |columns: &Range<usize>| self.widths[columns.clone()].iter().sum::<f64>();
        let mut units = Vec::new();
        for (title, count) in self.table.spans(&Vec::from_iter(1..self.widths.len())) {
            let group = first..first + count;
            match !title.is_empty() && size(&group) <= room {
                true => units.push(group),
                false => units.extend(group.map(|it| it..it + 1)),
            }
            first += count;
        }
        let columns = |part: Range<usize>| match &units[part] {
            [] => 1..1,
            units => units[0].start..units[units.len() - 1].end,
        };
        parts(&units, size, room).into_iter().map(columns).collect()
    }

    /// Each tabular, with its height in lines.
    fn tabulars(&self) -> Vec<(String, usize)> {
        let head = height(&self.header) + 2;
        // A minor row stays with the one above it.
        let starts = (0..self.rows.len()).filter(|&it| self.rows[it][0].style != Style::Minor);
        let starts = Vec::from_iter(starts.chain([self.rows.len()]));
        let lines = |from: usize, to: usize| self.rows[from..to].iter().map(|it| height(it)).sum();
        let units = Vec::from_iter(starts.windows(2).map(|it| lines(it[0], it[1])));
        let down = parts(
            &units,
            |&it: &usize| it as f64,
            LINES.saturating_sub(head) as f64,
        );
        let mut tabulars = Vec::new();
        for columns in self.panels() {
            for (from, to) in down.iter().map(|it| (starts[it.start], starts[it.end])) {
                tabulars.push((
                    self.tabular(from..to, columns.clone()),
                    head + lines(from, to),
                ));
            }
        }
        tabulars
    }
}

/// Text for a paragraph, with places to break a word that is longer than a line.
fn prose(text: &str) -> String {
    let word = |word: &str| {
        let pieces = wrap(word, if width(word) > NAME { 2.0 } else { NAME });
        Vec::from_iter(pieces.iter().map(|it| escape(it))).join(r"\hspace{0pt plus 1pt}")
    };
    Vec::from_iter(text.split(' ').map(word)).join(" ")
}

impl Table {
    /// One float, or several if it is too long for a page.
    pub fn latex(&self) -> Vec<String> {
        let layout = Layout::new(self);
        let is_narrow = layout.widths.iter().sum::<f64>() - GAP <= COLUMN;
        let kind = if is_narrow { "table" } else { "table*" };
        let tabulars = layout.tabulars();
        let float = |(number, part): (usize, Range<usize>)| {
            let title = self.title.trim_end_matches('.');
            let (caption, label) = match number {
                0 => (format!("{title}. {}", self.note), self.label.clone()),
                _ => (
                    format!("{title} (continued)."),
                    format!("{}:{}", self.label, number + 1),
                ),
            };
            let body = Vec::from_iter(tabulars[part].iter().map(|it| &*it.0));
            format!(
                r"\begin{{{kind}}}[tp]
  \centering
  \caption{{{}}}
  \label{{{label}}}
  \small\setlength{{\tabcolsep}}{{4pt}}\smallskip
{}\end{{{kind}}}
",
                prose(caption.trim_end()),
                body.join("  \\par\\medskip\n"),
            )
        };
        let floats = parts(&tabulars, |it| it.1 as f64, LINES as f64);
        floats.into_iter().enumerate().map(float).collect()
    }
}
