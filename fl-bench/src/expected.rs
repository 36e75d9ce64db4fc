//! A figure from elsewhere, such as a paper's, that a result is shown beside.

use serde::{Deserialize, Serialize};

/// The measures that a figure can be given for, apart from those that a run names itself. A
/// metric's name can stand in place of `accuracy`.
pub const MEASURES: [&str; 11] = [
    "final_accuracy",
    "best_accuracy",
    "peak_accuracy",
    "last_10_accuracy",
    "personal_accuracy",
    "best_personal_accuracy",
    "average_accuracy",
    "backward_transfer",
    "forgetting",
    "rounds_to_target",
    "attack_success_rate",
];

/// How the measures start that a run names itself.
pub const OWN_MEASURES: [&str; 3] = ["variant.", "figure.", "site."];

#[derive(Clone, Serialize, Deserialize)]
pub struct Expected {
    pub method: String,
    /// The measure's name in the CSV file.
    pub measure: String,
    /// The least and the most, which are equal for a single figure.
    pub range: [f64; 2],
    pub source: String,
}
