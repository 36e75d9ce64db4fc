//! What runs are judged by. Tuning, the best round, the target, the tables and the curves all take
//! its values, its direction, its unit and its name from here.

use fl_core::{Error, Result};
use fl_engine::{Criterion, Metrics, Summary};

use super::Row;
use crate::statistic::{Direction, Unit};

/// A target that is not given is this share of the best method's validation score.
pub const TARGET_SHARE: f64 = 0.95;

#[derive(Clone)]
pub struct Score {
    /// In the names of measures and files, as in `final_accuracy`.
    pub key: String,
    /// In the middle of a sentence.
    pub title: String,
    pub unit: Unit,
    pub better: Direction,
}

/// A score on the test data, and on the validation data.
pub type Scores = [Option<f64>; 2];

impl Default for Score {
    fn default() -> Self {
        Self::new(&Criterion::default())
    }
}

/// Refuses runs of one column that go by different measures.
pub fn check_alike(criteria: impl IntoIterator<Item = Criterion>) -> Result<()> {
    let mut criteria = criteria.into_iter();
    let first = criteria.next().unwrap_or_default();
    let cause = match criteria.find(|it| *it != first) {
        None => return Ok(()),
        Some(other) if other.name == first.name => {
            "these runs go by the losses of different objectives, which cannot be ranked; set eval.by \
             to a metric, such as \"rmse\"".into()
        }
        Some(Criterion { name, .. }) => format!(
            "some runs go by {:?} and others by {name:?}, so they cannot share a column; give them all \
             one eval.by",
            first.name
        ),
    };
    Err(Error::input(cause))
}

/// A measure's name in the middle of a sentence.
pub fn title(name: &str) -> String {
    match name {
        "auc" | "f1" | "mae" | "rmse" => name.to_uppercase(),
        "r2" => "R²".into(),
        _ => name.replace('_', " "),
    }
}

impl Score {
    pub fn new(by: &Criterion) -> Self {
        Self {
            key: by.name.clone(),
            title: title(&by.name),
            unit: if by.percent {
                Unit::Percent
            } else {
                Unit::Plain
            },
            better: if by.lower_is_better {
                Direction::Lower
            } else {
                Direction::Higher
            },
        }
    }

    /// Its value among `measures`, for the rows that `prefix` stands for.
    pub fn among(&self, measures: &Metrics, prefix: &str) -> Option<f64> {
        measures.get(&self.key_of(prefix))
    }

    /// The global model's scores after a round.
    pub fn global(&self, measures: &Metrics) -> Scores {
        ["test", "validation"].map(|it| self.among(measures, it))
    }

    /// The scores of the clients' own models after a round, as means over clients.
    pub fn personal(&self, measures: &Metrics) -> Scores {
        ["personal", "personal_validation"].map(|it| self.among(measures, it))
    }

    /// The global model's test score at the end, if it was trained.
    pub fn last(&self, summary: &Summary) -> Option<f64> {
        summary
            .test_loss
            .and(self.among(&summary.measures(), "test"))
    }

    /// The personal models' test score at the end.
    pub fn last_personal(&self, summary: &Summary) -> Option<f64> {
        self.among(&summary.measures(), "personal")
    }

    /// Whether it is the accuracy, which the measures of tasks and of the spread over clients go by.
    pub fn is_accuracy(&self) -> bool {
        self.key == Self::default().key
    }

    /// The name of one of its measures, as in `best_accuracy`.
    pub fn key_of(&self, kind: &str) -> String {
        format!("{kind}_{}", self.key)
    }

    /// As in `Test accuracy, %`.
    pub fn label(&self, kind: &str) -> String {
        self.unit.label(&format!("{kind} {}", self.title))
    }

    /// Refuses a `--target` that no run can have.
    pub fn check_target(&self, target: f64) -> Result<()> {
        match self.unit != Unit::Percent || target > 0.0 && target <= 1.0 {
            true => Ok(()),
            false => Err(Error::input(
                "--target: expected a number above 0 and at most 1, as in 0.9",
            )),
        }
    }

    /// The target where none is given and `best` is the best mean validation score.
    pub fn default_target(&self, best: f64) -> Option<f64> {
        let target = (best * TARGET_SHARE * 100.0).floor() / 100.0;
        (target > 0.0 && self.better == Direction::Higher).then_some(target)
    }

    /// The measure that the main table shows for `rows`, unless the study names one. A method with
    /// no global model can be compared with others only by the personal ones.
    pub fn headline(&self, rows: &[Row]) -> String {
        let has = |row: &Row, kind| row.has_measure(&self.key_of(kind));
        self.key_of(match () {
            _ if rows
                .iter()
                .any(|it| it.is_untrained() && has(it, "personal")) =>
            {
                "personal"
            }
            _ if rows.iter().any(|it| has(it, "average")) => "average",
            _ => "final",
        })
    }
}
