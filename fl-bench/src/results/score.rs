//! What runs are judged by. Tuning, the best round, the target, the tables and the curves all take
//! its values, its direction, its unit and its name from here.

use fl_engine::{RoundRecord, Summary};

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
        Self {
            key: "accuracy".into(),
            title: "accuracy".into(),
            unit: Unit::Percent,
            better: Direction::Higher,
        }
    }
}

impl Score {
    /// The global model's scores after a round.
    pub fn global(&self, round: &RoundRecord) -> Scores {
        [round.test_accuracy, round.validation_accuracy]
    }

    /// The scores of the clients' own models after a round, as means over clients.
    pub fn personal(&self, round: &RoundRecord) -> Scores {
        let test = round.personal.map(|it| it.mean);
        [test, round.personal_validation_accuracy]
    }

    /// The global model's test score at the end.
    pub fn last(&self, summary: &Summary) -> Option<f64> {
        summary.test_accuracy
    }

    /// The personal models' test score at the end.
    pub fn last_personal(&self, summary: &Summary) -> Option<f64> {
        summary.personal.map(|it| it.mean)
    }

    /// The name of one of its measures, as in `best_accuracy`.
    pub fn key_of(&self, kind: &str) -> String {
        format!("{kind}_{}", self.key)
    }

    /// As in `Test accuracy, %`.
    pub fn label(&self, kind: &str) -> String {
        self.unit.label(&format!("{kind} {}", self.title))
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
