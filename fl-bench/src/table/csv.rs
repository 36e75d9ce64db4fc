//! Every measure, unrounded, for other programs.

use fl_core::{Error, Result};

use crate::results::{Results, measures_of};
use crate::text::{describe, spreadsheet};

/// A line for each method in each column, and the mean, deviation and count of each measure.
pub fn csv(results: &Results) -> Result<String> {
    let measures = measures_of(results.columns.iter().flat_map(|column| &column.rows));
    let labels = "setting method tuned seeds finished diverged another_build target";
    let mut header: Vec<String> = labels.split(' ').map(Into::into).collect();
    for measure in &measures {
        header.extend(["", "_sd", "_n"].map(|end| spreadsheet(&format!("{}{end}", measure.key))));
    }
    header.extend(["tried", "partial_rounds", "ends_partial"].map(Into::into));
    let number = |value: Option<f64>| value.map_or(String::new(), |value| value.to_string());
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(header).map_err(Error::failed)?;
    for column in &results.columns {
        for row in &column.rows {
            let mut line = vec![
                spreadsheet(&column.name),
                spreadsheet(&row.cell.method),
                spreadsheet(&describe(&row.cell.chosen)),
                row.cell.runs.len().to_string(),
                row.runs.len().to_string(),
                row.diverged().to_string(),
                row.is_by_another_build().to_string(),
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
            writer.write_record(line).map_err(Error::failed)?;
        }
    }
    let bytes = writer.into_inner().map_err(Error::failed)?;
    String::from_utf8(bytes).map_err(Error::failed)
}
