//! The summary with which a run closes.

use std::path::Path;

use fl_engine::{Continual, Summary};
use indicatif::DecimalBytes;

fn percent(share: f64) -> String {
    format!("{:.2}%", 100.0 * share)
}

/// A line for each result, and last where the files are.
pub fn describe(summary: &Summary, folder: &Path) -> String {
    let mut lines: Vec<(String, String)> = Vec::new();
    let mut add =
        |label: &str, value: Option<String>| lines.extend(value.map(|it| (label.into(), it)));
    let of_task = if summary.continual.is_some() {
        ", last task"
    } else {
        ""
    };
    let is_untrained = summary.global_untrained == Some(true);
    let global = |score: Option<String>| score.map(|it| if is_untrained { "–".into() } else { it });
    add(
        &format!("test accuracy{of_task}"),
        global(summary.test_accuracy.map(percent)),
    );
    add(
        &format!("test loss{of_task}"),
        global(summary.test_loss.map(|it| format!("{it:.4}"))),
    );
    add(
        "test perplexity",
        global(summary.test_perplexity.map(|it| format!("{it:.2}"))),
    );
    add(
        "validation accuracy",
        global(summary.validation_accuracy.map(percent)),
    );
    add(
        "global model",
        is_untrained.then(|| match summary.personal {
            _ if summary.train_loss.is_none() && summary.dropped > 0 => {
                "not trained; the replies were dropped".into()
            }
            Some(_) => "not trained; go by the accuracy by client".into(),
            None => "not trained; set partition.holdout to test the clients' own models".into(),
        }),
    );
    add(
        "train loss",
        summary.train_loss.map(|it| format!("{it:.4}")),
    );
    for (name, scores) in &summary.variants {
        add(
            &format!("accuracy, {name}"),
            Some(percent(scores.test_accuracy)),
        );
    }
    add(
        "accuracy by client",
        summary.personal.map(|it| {
            let [mean, weighted, worst] = [it.mean, it.weighted, it.worst_tenth].map(percent);
            format!("mean {mean}, weighted {weighted}, worst tenth {worst}")
        }),
    );
    add(
        "validation by client",
        summary.personal_validation_accuracy.map(percent),
    );
    add("partial scores", partial_scores(summary));
    if let Some(continual) = &summary.continual {
        let points = |share: f64| global(Some(format!("{:+.2} points", 100.0 * share)));
        add(
            "average accuracy",
            global(Some(percent(continual.average_accuracy))),
        );
        add("backward transfer", points(continual.backward_transfer));
        add("forgetting", points(continual.forgetting));
        for (task, row) in matrix(continual).enumerate().filter(|_| !is_untrained) {
            add(&format!("after task {task}"), Some(row));
        }
    }
    for (name, value) in &summary.figures {
        add(name, Some(format!("{value:.4}")));
    }
    let traffic = |(down, up)| format!("{} down, {} up", DecimalBytes(down), DecimalBytes(up));
    add(
        "traffic",
        Some(traffic((summary.bytes_down, summary.bytes_up))),
    );
    let wire = summary.wire_bytes_down.zip(summary.wire_bytes_up);
    add("on the wire", wire.map(traffic));
    add(
        "edge to cloud",
        summary
            .cloud_bytes_down
            .zip(summary.cloud_bytes_up)
            .map(traffic),
    );
    add(
        "dropped replies",
        (summary.dropped > 0).then(|| summary.dropped.to_string()),
    );
    add(
        "simulated time",
        summary.simulated_seconds.map(|it| format!("{it:.1} s")),
    );
    let Summary {
        rounds,
        seconds,
        device,
        workers,
        ..
    } = summary;
    add(
        "time",
        Some(format!(
            "{seconds:.1} s for {rounds} rounds on {device}, --workers {workers}"
        )),
    );
    add("results", Some(folder.display().to_string()));

    let width = lines
        .iter()
        .map(|(label, _)| label.chars().count())
        .max()
        .unwrap_or(0);
    let lines = lines
        .iter()
        .map(|(label, value)| format!("{label:width$}  {value}"));
    lines.collect::<Vec<_>>().join("\n")
}

/// Whose rows the scores leave out, if any.
fn partial_scores(summary: &Summary) -> Option<String> {
    let ids = summary.unscored_clients.iter();
    let clients: fl_net::Clients = ids.map(|&id| fl_core::ClientId::new(id)).collect();
    let words = match summary.test_samples {
        Some(samples) => format!("on {samples} test samples, without those of clients {clients}"),
        None => format!("only those that nodes take, which lack clients {clients}"),
    };
    (!clients.is_empty()).then_some(words)
}

/// A row for each task: the accuracy, after it, on each task so far.
fn matrix(continual: &Continual) -> impl Iterator<Item = String> {
    continual.accuracy_matrix.iter().map(|row| {
        let cells = row
            .iter()
            .map(|accuracy| format!("{:5.1}", 100.0 * accuracy));
        cells.collect::<Vec<_>>().join(" ")
    })
}
