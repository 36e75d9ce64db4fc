use super::Params;
use fl_base::{Error, Result};

/// A weighted mean that takes its terms one at a time, and holds only their sum.
#[derive(Clone, Debug, Default)]
pub struct WeightedMean {
    sum: Option<Params>,
    weight: f64,
}

impl WeightedMean {
    /// A mean of nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a term, which must have the tensors of the first one. An error changes nothing.
    pub fn add(&mut self, params: &Params, weight: f64) -> Result<()> {
        if !(weight.is_finite() && weight >= 0.0) {
            return Err(Error::input(format!(
                "a weight in a mean must be finite and not negative, but is {weight}"
            )));
        }
        match &mut self.sum {
            Some(sum) => {
                sum.fits(params)?;
                sum.add_scaled(weight, params);
            }
            None => self.sum = Some(params * weight),
        }
        self.weight += weight;
        Ok(())
    }

    /// The sum of the weights so far.
    pub fn weight(&self) -> f64 {
        self.weight
    }

    /// The mean, or `None` if no term had any weight.
    pub fn finish(self) -> Option<Params> {
        self.sum
            .filter(|_| self.weight > 0.0)
            .map(|sum| sum / self.weight)
    }
}
