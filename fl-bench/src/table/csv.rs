//! Every measure, unrounded, for other programs.

use fl_core::Result;

use crate::results::{Results, Row, measures_of};
use crate::text::{self, describe, number, spreadsheet};

/// A line for each method in each column, and the mean, deviation and count of each measure.
pub fn csv(results: &Results) -> Result<String> {
    let measures = measures_of(results.rows());
    let labels = "setting method tuned seeds finished diverged another_build target";
    let mut header: Vec<String> = labels.split(' ').map(Into::into).collect();
    for measure in &measures {
        header.extend(["", "_sd", "_n"].map(|end| spreadsheet(&format!("{}{end}", measure.key))));
    }
    let last = "tried partial_rounds ends_partial main_measure difference difference_low \
                difference_high difference_n";
    header.extend(last.split(' ').map(Into::into));
    let mut lines = vec![header];
    for column in &results.columns {
        let is_baseline = |row: &&Row| results.table.baseline.as_ref() == Some(&row.cell.method);
        let baseline = column.rows.iter().find(is_baseline);
        for row in &column.rows {
            let mut line = vec![
                spreadsheet(&column.name),
                spreadsheet(&row.cell.method),
                spreadsheet(&describe(&row.cell.chosen)),
                row.cell.runs.len().to_string(),
                row.runs.len().to_string(),
                row.diverged().to_string(),
                row.is_stale.to_string(),
                number(column.target),
            ];
            for measure in &measures {
                let statistic = row.statistic(&measure.key);
                line.push(number(statistic.map(|it| it.mean)));
                line.push(number(statistic.and_then(|it| it.deviation)));
                line.push(statistic.map_or(0, |it| it.count).to_string());
            }
            line.push(spreadsheet(&crate::tuning::tried(&row.cell)));
            line.extend([
                row.partial_rounds().to_string(),
                row.ends_partial().to_string(),
            ]);
            let difference = baseline.and_then(|it| row.difference(it, &column.headline));
            let interval = difference.and_then(|it| it.interval());
            line.extend([
                spreadsheet(&column.headline),
                number(difference.map(|it| it.mean)),
                number(interval.map(|it| it[0])),
                number(interval.map(|it| it[1])),
                difference.map_or(0, |it| it.count).to_string(),
            ]);
            lines.push(line);
        }
    }
    text::csv(lines)
}
