//! The numbers that are taken from a run.

use fl_engine::Continual;

use super::Trace;
use super::trace::Point;
use crate::statistic::{Statistic, Unit};

/// Measures that are shown together.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Group {
    Accuracy,
    /// These are not a number in a run that never reaches the target.
    ToTarget,
    Cost,
    Variants,
    Figures,
    /// Drawn, and in the CSV file.
    Phases,
    /// Drawn, and in the CSV file.
    Kinds,
    /// In the CSV file, and beside an expected figure.
    Other,
}

impl Group {
    /// The groups that have a table, with its title.
    pub const TABLES: [(Self, &str); 5] = [
        (Self::Accuracy, "Test accuracy, %"),
        (Self::ToTarget, "Cost of reaching the target"),
        (Self::Cost, "Cost of the whole run"),
        (Self::Variants, "Test accuracy of each variant, %"),
        (Self::Figures, "What the algorithms recorded, at the end"),
    ];
}

/// A measure that does not apply to a run is not a number there, and shows as a dash.
pub struct Measure {
    /// Its name in the CSV file.
    pub key: String,
    pub title: String,
    pub group: Group,
    pub unit: Unit,
    /// An accuracy that methods are ranked by.
    pub is_headline: bool,
}

/// Measures of one group and unit, on their way into a list.
struct Taker<'a>(&'a mut Vec<(Measure, f64)>, Group, Unit);

impl Taker<'_> {
    fn take(&mut self, key: &str, title: &str, value: Option<f64>) -> Option<&mut Measure> {
        let measure = Measure {
            key: key.into(),
            title: title.into(),
            group: self.1,
            unit: self.2,
            is_headline: false,
        };
        Some(&mut self.0.push_mut((measure, value?)).0)
    }

    fn headline(&mut self, key: &str, title: &str, value: Option<f64>) {
        if let Some(measure) = self.take(key, title, value) {
            measure.is_headline = true;
        }
    }
}

/// Every measure that `run` has.
pub(super) fn all(run: &Trace, target: Option<f64>) -> Vec<(Measure, f64)> {
    let mut values = Vec::new();
    accuracies(run, Taker(&mut values, Group::Accuracy, Unit::Percent));
    costs(run, target, &mut values);
    breakdowns(run, &mut values);
    let (summary, mut other) = (&run.summary, Taker(&mut values, Group::Other, Unit::Plain));
    other.take("test_loss", "", summary.test_loss);
    other.take("test_perplexity", "", summary.test_perplexity);
    other.take("validation_accuracy", "", summary.validation_accuracy);
    other.take("bytes_down", "", Some(summary.bytes_down as f64));
    other.take("bytes_up", "", Some(summary.bytes_up as f64));
    as_papers_report(run, Taker(&mut values, Group::Other, Unit::Percent));
    values
}

fn accuracies(run: &Trace, mut taker: Taker) {
    let summary = &run.summary;
    let of_global = |score: Option<f64>| score.or(run.is_untrained.then_some(f64::NAN));
    if run.has_tasks() {
        let of =
            |measure: fn(&Continual) -> f64| of_global(summary.continual.as_ref().map(measure));
        taker.headline("average_accuracy", "Average", of(|it| it.average_accuracy));
        taker.take(
            "last_task_accuracy",
            "Last task",
            of_global(summary.test_accuracy),
        );
        taker.take(
            "backward_transfer",
            "Backward transfer",
            of(|it| it.backward_transfer),
        );
        taker.take("forgetting", "Forgetting", of(|it| it.forgetting));
    } else {
        taker.headline("final_accuracy", "Final", of_global(summary.test_accuracy));
        let best = run.best_round().and_then(|point| point.test_accuracy);
        taker.headline("best_accuracy", "Best", of_global(best));
    }
    if let Some(it) = summary.personal {
        taker.headline("personal_accuracy", "Personal", Some(it.mean));
        let best = run.best_personal_round().filter(|_| !run.has_tasks());
        let best = best.and_then(|point| point.personal_accuracy);
        taker.headline("best_personal_accuracy", "Best personal", best);
        taker.take("personal_weighted", "Weighted", Some(it.weighted));
        taker.take("personal_worst_tenth", "Worst tenth", Some(it.worst_tenth));
    }
}

/// The peak is chosen on test data, so it is shown only beside a figure that was too.
fn as_papers_report(run: &Trace, mut taker: Taker) {
    let points = run.points.iter().filter(|_| !run.has_tasks());
    let accuracies = points.filter_map(|point| point.test_accuracy);
    let peak = accuracies.clone().reduce(f64::max);
    taker.take("peak_accuracy", "Peak", peak);
    let late = Statistic::of(accuracies.rev().take(10)).filter(|it| it.count == 10);
    taker.take(
        "last_10_accuracy",
        "Mean of the last 10",
        late.map(|it| it.mean),
    );
}

fn costs(run: &Trace, target: Option<f64>, values: &mut Vec<(Measure, f64)>) {
    type Cost = (&'static str, &'static str, Unit, fn(&Point) -> f64);
    let mut costs: Vec<Cost> = vec![
        ("rounds", "Rounds", Unit::Rounds, |it| it.round),
        ("bytes", "Bytes", Unit::Bytes, |it| it.bytes),
        ("seconds", "Time", Unit::Seconds, |it| it.seconds),
    ];
    if run.summary.simulated_seconds.is_some() {
        costs.push(("simulated_seconds", "Simulated", Unit::Seconds, |it| {
            it.simulated_seconds
        }));
    }
    // With tasks, each round is scored on another problem.
    if let Some(target) = target.filter(|_| !run.has_tasks()) {
        let reached = run
            .points
            .iter()
            .find(|it| it.test_accuracy >= Some(target));
        let percent = (target * 1e6).round() / 1e4;
        for (key, title, unit, cost) in &costs {
            let (key, title) = (format!("{key}_to_target"), format!("{title} to {percent}%"));
            let value = Some(reached.map_or(f64::NAN, cost));
            Taker(values, Group::ToTarget, *unit).take(&key, &title, value);
        }
    }
    for (key, title, unit, cost) in &costs[1..] {
        Taker(values, Group::Cost, *unit).take(key, title, run.points.last().map(cost));
    }
}

/// The measures whose names come from the run.
fn breakdowns(run: &Trace, values: &mut Vec<(Measure, f64)>) {
    let summary = &run.summary;
    let mut taker = Taker(values, Group::Variants, Unit::Percent);
    for (name, scores) in &summary.variants {
        taker.take(&format!("variant.{name}"), name, Some(scores.test_accuracy));
    }
    (taker.1, taker.2) = (Group::Figures, Unit::Plain);
    for (name, &value) in &summary.figures {
        taker.take(&format!("figure.{name}"), name, Some(value));
    }
    for (side, phases) in [
        ("client", &summary.client_seconds),
        ("server", &summary.server_seconds),
    ] {
        for (phase, &seconds) in phases {
            // Clients wait while others work, so in a stack of phases that time would count twice.
            taker.1 = if phase == "wait" {
                Group::Other
            } else {
                Group::Phases
            };
            let (key, title) = (
                format!("{side}_seconds.{phase}"),
                format!("{side}: {phase}"),
            );
            taker.take(&key, &title, Some(seconds));
        }
    }
    taker.1 = Group::Kinds;
    for (way, kinds, cloud) in [
        (
            "down",
            &summary.bytes_down_by_kind,
            summary.cloud_bytes_down,
        ),
        ("up", &summary.bytes_up_by_kind, summary.cloud_bytes_up),
    ] {
        let kinds = kinds.iter().map(|(kind, &bytes)| (&**kind, bytes));
        for (kind, bytes) in kinds.chain(cloud.map(|bytes| ("cloud", bytes))) {
            let (key, title) = (format!("bytes_{way}.{kind}"), format!("{way}: {kind}"));
            taker.take(&key, &title, Some(bytes as f64));
        }
    }
}
