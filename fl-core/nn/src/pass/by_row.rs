//! Gradients whose rows stay apart until each has been clipped.

use fl_kernels::Floats;
use fl_kernels::dense::Shape;

/// Adds the gradient of the row with this number.
type Add = dyn Fn(usize, &mut [f32]) + Send;

/// What one use of a tensor gives its gradient, on fl's kernels.
pub(crate) enum ByRow {
    /// A dense layer's: its output's gradient and its input, with the same number of lines for each row.
    Product(Shape, [Floats; 2]),
    /// Each row's values, one after another.
    Values(Vec<f32>),
    Other(Box<Add>),
}
