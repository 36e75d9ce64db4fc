//! Tables, and the formats that they are written in.

mod across;
mod cell;
mod csv;
mod latex;
mod layout;
mod notes;

use comfy_table::{CellAlignment, ContentLineStyle, LineStyle, TableStyle};

pub use self::csv::csv;
pub use layout::Tables;
pub use notes::Notes;

use crate::text;

#[derive(Default)]
pub struct Table {
    /// The stem of its file.
    pub name: String,
    /// LaTeX's `\label`.
    pub label: String,
    pub title: String,
    /// What a caption says after the title.
    pub note: String,
    /// For the first columns, a heading above their own, which equal neighbours share.
    pub groups: Vec<String>,
    pub header: Vec<String>,
    /// This many columns hold names, which are set to the left. The others hold numbers.
    pub names: usize,
    pub rows: Vec<Vec<Text>>,
}

/// What stands in one cell.
pub struct Text {
    pub text: String,
    pub style: Style,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Plain,
    /// The best in its column.
    Bold,
    /// A remark on the cell above.
    Minor,
}

impl From<String> for Text {
    fn from(text: String) -> Self {
        let style = Style::Plain;
        Self { text, style }
    }
}

impl Table {
    fn group(&self, column: usize) -> &str {
        self.groups.get(column).map_or("", |it| it)
    }

    /// The groups of `columns`, each with the number that it spans.
    fn spans(&self, columns: &[usize]) -> Vec<(&str, usize)> {
        let runs = columns.chunk_by(|&a, &b| self.group(a) == self.group(b));
        runs.map(|it| (self.group(it[0]), it.len())).collect()
    }

    /// The header on one line and then each row, escaped, with `mark` around what is bold.
    fn escaped(&self, escape: fn(&str) -> String, mark: &str) -> Vec<Vec<String>> {
        let cell = |cell: &Text| match cell.style {
            Style::Bold => format!("{mark}{}{mark}", escape(&cell.text)),
            _ => escape(&cell.text),
        };
        let title = |(column, title): (usize, &String)| {
            escape(&text::join(&[self.group(column).into(), title.clone()]))
        };
        let header = self.header.iter().enumerate().map(title).collect();
        let rows = self.rows.iter().map(|row| row.iter().map(cell).collect());
        std::iter::once(header).chain(rows).collect()
    }

    pub fn terminal(&self) -> String {
        const STYLE: TableStyle = TableStyle::new()
            .header_lines(ContentLineStyle::none())
            .header_separator(LineStyle::none().fill('─'));
        let mut lines = self.escaped(text::plain, "");
        let mut table = comfy_table::Table::new();
        table.load_style(STYLE).set_header(lines.remove(0));
        for column in table.add_rows(lines).column_iter_mut().skip(self.names) {
            column.set_cell_alignment(CellAlignment::Right);
        }
        format!("{}\n{}\n", text::plain(&self.title), table.trim_fmt())
    }

    pub fn markdown(&self) -> String {
        let mut lines = self.escaped(text::markdown, "**");
        let mut rule = vec!["---:".to_owned(); self.header.len()];
        rule[..self.names].fill(":---".into());
        lines.insert(1, rule);
        let line = |cells: &Vec<String>| format!("| {} |\n", cells.join(" | "));
        let lines: String = lines.iter().map(line).collect();
        format!("## {}\n\n{lines}", text::markdown(&self.title))
    }

    pub fn html(&self) -> String {
        let cell = |tag: &str, place: usize, text: &str| match place < self.names {
            true => format!("<{tag} class=\"name\">{text}</{tag}>"),
            false => format!("<{tag}>{text}</{tag}>"),
        };
        let row = |cells: &Vec<Text>| {
            let data = |(place, it): (usize, &Text)| {
                let text = text::html(&it.text);
                let text = match it.style {
                    Style::Plain => text,
                    Style::Bold => format!("<b>{text}</b>"),
                    Style::Minor => format!("<small>{text}</small>"),
                };
                cell("td", place, &text)
            };
            format!(
                "<tr>{}</tr>\n",
                String::from_iter(cells.iter().enumerate().map(data))
            )
        };
        let span = |(title, count): &(&str, usize)| {
            format!("<th colspan=\"{count}\">{}</th>", text::html(title))
        };
        let spans = match &self.spans(&Vec::from_iter(0..self.header.len()))[..] {
            [_] => String::new(),
            spans => format!("<tr>{}</tr>\n", String::from_iter(spans.iter().map(span))),
        };
        let titles = self.header.iter().enumerate();
        format!(
            "<div class=\"table\"><table>\n<caption>{}</caption>\n<thead>{spans}<tr>{}</tr></thead>\n\
             <tbody>\n{}</tbody>\n</table></div>\n",
            text::html(&self.title),
            String::from_iter(titles.map(|(place, it)| cell("th", place, &text::html(it)))),
            String::from_iter(self.rows.iter().map(row)),
        )
    }
}
