//! The objectives that come with fl. Each loss is PyTorch's, with the mean as its reduction.

mod classification;
mod targets;

use fl_core::Registry;

/// Registers `classification`, which is the default, `regression` and `multi-label`.
pub fn register(registry: &mut Registry) {
    let objectives = &mut registry.objectives;
    objectives.add::<classification::Classification>("classification");
    objectives.add::<targets::Regression>("regression");
    objectives.add::<targets::MultiLabel>("multi-label");
}
