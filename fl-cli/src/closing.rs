//! The summary with which a run closes.

use std::path::Path;

use fl_engine::{Confusion, Continual, Metrics, Summary};
use indicatif::DecimalBytes;

fn percent(share: f64) -> String {
    format!("{:.2}%", 100.0 * share)
}

/// A loss or a metric, whatever the units of its targets.
pub fn number(value: f64) -> String {
    match value == 0.0 || (1e-3..1e9).contains(&value.abs()) {
        true => format!("{value:.4}"),
        false => format!("{value:.3e}"),
    }
}

/// Rounded up, so that it still holds.
pub fn epsilon(value: f64) -> String {
    format!("{:.4}", (value * 1e4).ceil() / 1e4)
}

/// A measure by its key, such as `test_auc`, as a person reads it.
pub fn shown(key: &str, value: Option<f64>) -> String {
    match value {
        None => "undefined".into(),
        Some(value) if key.ends_with("accuracy") => percent(value),
        Some(value) => number(value),
    }
}

/// The most classes whose confusion matrix is shown.
const CLASSES: usize = 5;

/// The most sites that get a line.
const SITES: usize = 30;

/// A name from the data, with nothing that a terminal would obey.
pub fn printable(name: &str) -> String {
    name.replace(char::is_control, "\u{fffd}")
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
        global(summary.test_loss.map(number)),
    );
    add(
        "test perplexity",
        global(summary.test_perplexity.map(|it| format!("{it:.2}"))),
    );
    add(
        "attack success rate",
        summary.attack_success_rate.map(percent),
    );
    add(
        "mean staleness",
        summary.staleness.map(|it| format!("{it:.2} rounds")),
    );
    add(
        "validation accuracy",
        global(summary.validation_accuracy.map(percent)),
    );
    add(
        "validation loss",
        global(
            summary
                .validation_loss
                .filter(|_| summary.validation_accuracy.is_none())
                .map(number),
        ),
    );
    let is_personal = |key: &str| key.starts_with("personal_");
    for (key, value) in summary
        .metrics
        .iter()
        .filter(|it| !is_personal(it.0) && !it.0.ends_with("_error"))
    {
        let error = summary.metrics.get(&format!("{key}_error"));
        let error = error.map_or(String::new(), |it| {
            format!(", from histograms, within {it:.1e}")
        });
        add(
            &key.replace('_', " "),
            global(Some(shown(key, value) + &error)),
        );
    }
    add(
        "global model",
        is_untrained.then(|| match summary.personal {
            _ if summary.train_loss.is_none() && summary.dropped > 0 => {
                "not trained; the replies were dropped".into()
            }
            Some(_) => "not trained; go by the accuracy by client".into(),
            None if summary.metrics.get("personal_loss").is_some() => {
                "not trained; go by the scores by client".into()
            }
            None => "not trained; set partition.holdout to test the clients' own models".into(),
        }),
    );
    add(
        "train loss",
        summary.train_loss.map(|it| format!("{it:.4}")),
    );
    for (name, scores) in &summary.variants {
        match scores.test_accuracy.is_nan() {
            true => add(&format!("loss, {name}"), Some(number(scores.test_loss))),
            false => add(
                &format!("accuracy, {name}"),
                Some(percent(scores.test_accuracy)),
            ),
        }
    }
    add(
        "accuracy by client",
        summary.personal.map(|it| {
            let [mean, weighted, worst] = [it.mean, it.weighted, it.worst_tenth].map(percent);
            format!("mean {mean}, weighted {weighted}, worst tenth {worst}")
        }),
    );
    for (key, value) in summary.metrics.iter().filter(|it| is_personal(it.0)) {
        let name = key["personal_".len()..].replace('_', " ");
        add(
            &format!("{name} by client"),
            Some(format!("mean {}", shown(key, value))),
        );
    }
    for (name, scores) in (summary.sites.iter()).filter(|_| summary.sites.len() <= SITES) {
        add(&format!("  {}", printable(name)), Some(site(scores)));
    }
    add(
        "validation by client",
        summary.personal_validation_accuracy.map(percent),
    );
    for (label, row) in summary.confusion_matrix.iter().flat_map(confusion) {
        add(&label, Some(row));
    }
    add("best round", best(summary));
    add(
        "stopped early",
        summary
            .stopped_early
            .then(|| format!("after round {}, by eval.patience", summary.rounds)),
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
    if let Some(said) = &summary.privacy {
        let guarantee = summary.epsilon.zip(said.delta).zip(said.noise_multiplier);
        add(
            "privacy",
            guarantee.map(|((value, delta), z)| {
                format!(
                    "ε {} at δ {delta:.2e}, with noise multiplier {z}",
                    epsilon(value)
                )
            }),
        );
        for (label, sentences) in [
            ("protected", &said.protected),
            ("not protected", &said.not_protected),
        ] {
            for (index, sentence) in sentences.iter().enumerate() {
                add(if index == 0 { label } else { "" }, Some(sentence.clone()));
            }
        }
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
        "abandoned rounds",
        summary.abandoned_rounds.map(|it| it.to_string()),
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

/// A site's accuracy, or in regression its loss; and its metrics.
fn site(scores: &Metrics) -> String {
    let accuracy = scores.get("test_accuracy");
    let others = scores
        .iter()
        .filter(|(key, _)| accuracy.is_none() || !["test_accuracy", "test_loss"].contains(key));
    let others = others.map(|(key, value)| {
        format!(
            "{} {}",
            key.trim_start_matches("test_").replace('_', " "),
            shown(key, value)
        )
    });
    Vec::from_iter(accuracy.map(percent).into_iter().chain(others)).join(", ")
}

/// A line for each true class, if there are few.
fn confusion(matrix: &Confusion) -> Vec<(String, String)> {
    let names = Vec::from_iter(matrix.classes.iter().map(|it| printable(it)));
    let line = |(name, counts): (&String, &Vec<u64>)| {
        let cells = Vec::from_iter(
            counts
                .iter()
                .zip(&names)
                .map(|(count, name)| format!("{count} as {name}")),
        );
        (format!("class {name}"), cells.join(", "))
    };
    names
        .iter()
        .zip(&matrix.counts)
        .filter(|_| names.len() <= CLASSES)
        .map(line)
        .collect()
}

fn best(summary: &Summary) -> Option<String> {
    let (best, by) = (
        summary.best.as_ref()?,
        summary.by.clone().unwrap_or_default(),
    );
    let test = format!(
        "{}_{}",
        if best.by.starts_with("personal") {
            "personal"
        } else {
            "test"
        },
        by.name
    );
    let part = |key: &String| {
        Some(format!(
            ", {} {}",
            key.replace('_', " "),
            shown(key, Some(best.measures.get(key)?))
        ))
    };
    Some(
        best.round.to_string() + &String::from_iter([&best.by, &test].into_iter().filter_map(part)),
    )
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
