//! Tables, and the formats that they are written in.

mod csv;
mod layout;

use comfy_table::{CellAlignment, ContentLineStyle, LineStyle, TableStyle};

pub use self::csv::csv;
pub use layout::{notes, tables};

use crate::text;

pub struct Table {
    pub title: String,
    pub header: Vec<String>,
    /// This many columns hold names, which are set to the left. The others hold numbers.
    pub names: usize,
    pub rows: Vec<Vec<Text>>,
}

/// What stands in one cell.
pub struct Text {
    pub text: String,
    /// The best in its column.
    pub bold: bool,
}

impl From<String> for Text {
    fn from(text: String) -> Self {
        Self { text, bold: false }
    }
}

impl Table {
    /// The header and then each row, escaped, with `marks` around what is bold.
    fn escaped(&self, escape: fn(&str) -> String, marks: [&str; 2]) -> Vec<Vec<String>> {
        let cell = |cell: &Text| match cell.bold {
            true => format!("{}{}{}", marks[0], escape(&cell.text), marks[1]),
            false => escape(&cell.text),
        };
        let header = self.header.iter().map(|title| escape(title)).collect();
        let rows = self.rows.iter().map(|row| row.iter().map(cell).collect());
        std::iter::once(header).chain(rows).collect()
    }

    pub fn terminal(&self) -> String {
        const STYLE: TableStyle = TableStyle::new()
            .header_lines(ContentLineStyle::none())
            .header_separator(LineStyle::none().fill('─'));
        let mut lines = self.escaped(text::plain, ["", ""]);
        let mut table = comfy_table::Table::new();
        table.load_style(STYLE).set_header(lines.remove(0));
        for column in table.add_rows(lines).column_iter_mut().skip(self.names) {
            column.set_cell_alignment(CellAlignment::Right);
        }
        format!("{}\n{}\n", text::plain(&self.title), table.trim_fmt())
    }

    pub fn markdown(&self) -> String {
        let mut lines = self.escaped(text::markdown, ["**", "**"]);
        let mut rule = vec!["---:".to_owned(); self.header.len()];
        rule[..self.names].fill(":---".into());
        lines.insert(1, rule);
        let line = |cells: &Vec<String>| format!("| {} |\n", cells.join(" | "));
        let lines: String = lines.iter().map(line).collect();
        format!("## {}\n\n{lines}", text::markdown(&self.title))
    }

    pub fn latex(&self) -> String {
        let lines = self.escaped(text::latex, [r"\textbf{", "}"]);
        let line = |cells: &Vec<String>| format!("    {} \\\\\n", cells.join(" & "));
        format!(
            r"\begin{{table}}[htbp]
  \centering
  \caption{{{}}}
  \begin{{tabular}}{{{}{}}}
    \toprule
{}    \midrule
{}    \bottomrule
  \end{{tabular}}
\end{{table}}
",
            text::latex(&self.title),
            "l".repeat(self.names),
            "r".repeat(self.header.len() - self.names),
            line(&lines[0]),
            String::from_iter(lines[1..].iter().map(line)),
        )
    }

    pub fn html(&self) -> String {
        let lines = self.escaped(text::html, ["<b>", "</b>"]);
        let line = |cells: &[String], tag: &str| {
            let cell = |(place, text): (usize, &String)| match place < self.names {
                true => format!("<{tag} class=\"name\">{text}</{tag}>"),
                false => format!("<{tag}>{text}</{tag}>"),
            };
            format!(
                "<tr>{}</tr>\n",
                String::from_iter(cells.iter().enumerate().map(cell))
            )
        };
        format!(
            "<div class=\"table\"><table>\n<caption>{}</caption>\n<thead>{}</thead>\n\
             <tbody>\n{}</tbody>\n</table></div>\n",
            text::html(&self.title),
            line(&lines[0], "th"),
            String::from_iter(lines[1..].iter().map(|cells| line(cells, "td"))),
        )
    }
}
