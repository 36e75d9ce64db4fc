//! Who holds which classes, as a table and as a picture.

use fl_core::Result;
use fl_engine::Holdings;

use crate::figure::{Chart, Grid};
use crate::table::{Table, Text};
use crate::text::shorten;

/// With more classes than this, a table names each client's largest in place of a column for each.
const MAX_COLUMNS: usize = 16;
/// The most clients and classes in a picture. Past them, a cell is the mean of its neighbours.
const MAX_CELLS: (usize, usize) = (200, 100);

/// A line for each of the first `limit` clients, and the sizes of all.
pub fn split_table(holdings: &Holdings, limit: usize) -> String {
    let Holdings {
        classes, counts, ..
    } = holdings;
    let line = |name: String, counts: &[usize]| {
        let mut cells = vec![name, counts.iter().sum::<usize>().to_string()];
        let mut held = Vec::from_iter(counts.iter().zip(classes).filter(|(count, _)| **count > 0));
        cells.push(held.len().to_string());
        if classes.len() <= MAX_COLUMNS {
            let show = |&count: &usize| {
                if count == 0 {
                    "·".into()
                } else {
                    count.to_string()
                }
            };
            cells.extend(counts.iter().map(show));
        } else {
            held.sort_by_key(|(count, _)| std::cmp::Reverse(**count));
            let show = |(count, class): &(_, &String)| format!("{} ({count})", shorten(class, 16));
            cells.push(Vec::from_iter(held.iter().take(4).map(show)).join(", "));
        }
        cells.into_iter().map(Text::from).collect()
    };
    let mut header = Vec::from(["Client", "Rows", "Classes"].map(String::from));
    match classes.len() <= MAX_COLUMNS {
        true => header.extend(classes.iter().map(|class| shorten(class, 12))),
        false => header.push("Largest classes".into()),
    }
    let label = |client: usize| match holdings.names.get(client) {
        Some(name) => format!("{client} {}", shorten(name, 32)),
        None => client.to_string(),
    };
    let listed = counts.iter().take(limit).enumerate();
    let mut rows = Vec::from_iter(listed.map(|(client, counts)| line(label(client), counts)));
    if counts.len() > limit {
        rows.push(vec![format!("{} more", counts.len() - limit).into()]);
    }
    let total = |class: usize| counts.iter().filter_map(|client| client.get(class)).sum();
    rows.push(line(
        "All".into(),
        &Vec::from_iter((0..classes.len()).map(total)),
    ));

    let mut sizes: Vec<usize> = counts.iter().map(|client| client.iter().sum()).collect();
    sizes.sort_unstable();
    let size = |rank: usize| sizes.get(rank).copied().unwrap_or(0);
    let (clients, empty) = (sizes.len(), sizes.partition_point(|&size| size == 0));
    let [least, median, most] = [0, clients / 2, clients.saturating_sub(1)].map(size);
    let mut title = format!("Clients: {clients}. Rows: {least} to {most} each, median {median}.");
    if empty > 0 {
        title += &format!(" With no rows: {empty}.");
    }
    Table {
        title,
        header,
        names: 1,
        rows,
        ..Table::default()
    }
    .terminal()
}

/// A heat map of rows by client and class.
pub fn split_svg(holdings: &Holdings) -> Result<String> {
    Ok(split_grid(holdings).draw().svg())
}

pub(crate) fn split_grid(holdings: &Holdings) -> Grid {
    let Holdings {
        classes, counts, ..
    } = holdings;
    let across = counts.len().div_ceil(MAX_CELLS.0).max(1);
    let down = classes.len().div_ceil(MAX_CELLS.1).max(1);
    let row = |first: usize| {
        let mean = |clients: &[Vec<usize>]| {
            let cells = clients
                .iter()
                .flat_map(|client| client.iter().skip(first).take(down));
            cells.clone().map(|&count| count as f64).sum::<f64>() / cells.count().max(1) as f64
        };
        counts.chunks(across).map(mean).collect()
    };
    let values: Vec<Vec<f64>> = (0..classes.len()).step_by(down).map(row).collect();
    let title = |name: &str, size: usize| match size {
        1 => name.into(),
        _ => format!("{name}, {size} to a cell"),
    };
    let is_exact = across * down == 1;
    Grid {
        x: title("Client", across),
        y: title("Class", down),
        z: if is_exact { "Rows" } else { "Mean rows" }.into(),
        columns: (0..counts.len())
            .step_by(across)
            .map(|it| holdings.name(it))
            .collect(),
        rows: classes.iter().step_by(down).cloned().collect(),
        most: values
            .iter()
            .flatten()
            .copied()
            .fold(f64::MIN_POSITIVE, f64::max),
        decimals: usize::from(!is_exact),
        values,
    }
}
