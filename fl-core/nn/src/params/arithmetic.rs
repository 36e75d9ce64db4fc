use std::borrow::Cow;
use std::ops::{Add, AddAssign, Div, DivAssign, Mul, MulAssign, Neg, Sub, SubAssign};

use super::{Buffer, Params};

impl Params {
    /// `self += factor * other`, in one pass and with no temporary.
    #[track_caller]
    pub fn add_scaled(&mut self, factor: f64, other: &Self) {
        self.combine(other, |own, other| own.add_scaled(factor as f32, other));
    }

    /// The square root of every value.
    pub fn sqrt(&self) -> Self {
        let mut root = self.clone();
        root.change(|buffer| buffer.map(f32::sqrt, |a| a.sqrt()));
        root
    }

    /// The inner product over the tensors that both have.
    #[track_caller]
    pub fn dot(&self, other: &Self) -> f64 {
        let pairs = self.pairs(other);
        if self.is_on_device() && !pairs.is_empty() {
            let (own, theirs): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
            return self.whole_of(&own).dot(&other.whole_of(&theirs));
        }
        let other = other.to_host();
        let dot = |(own, theirs): (usize, usize)| self.buffers[own].dot(&other.buffers[theirs]);
        pairs.into_iter().map(dot).sum()
    }

    /// The Euclidean norm over all tensors together.
    pub fn norm(&self) -> f64 {
        self.dot(self).sqrt()
    }

    /// The same direction with this Euclidean norm; zeros stay zeros. It never waits for a device.
    #[must_use]
    pub fn with_norm(&self, norm: f64) -> Self {
        const EPSILON: f64 = 1e-12;
        match self.is_on_device() {
            true => self.map_flat(|all| all.clone() * norm / (all.square().sum().sqrt() + EPSILON)),
            false => self * (norm / (self.norm() + EPSILON)),
        }
    }

    /// The sum of all values.
    pub fn sum(&self) -> f64 {
        let sum = |buffer: &Buffer| buffer.total(buffer, |a, _| a, |a, _| a);
        match self.is_on_device() {
            true => sum(&self.whole()),
            false => self.buffers.iter().map(sum).sum(),
        }
    }

    /// Whether no value is infinite or NaN.
    pub fn is_finite(&self) -> bool {
        match self.is_on_device() {
            true => self.whole().is_finite(),
            false => self.buffers.iter().all(Buffer::is_finite),
        }
    }

    /// Applies a formula to each pair of values.
    #[track_caller]
    fn combine(&mut self, other: &Self, formula: impl Fn(&mut Buffer, &Buffer)) {
        let pairs = self.pairs(other).into_iter();
        let other = match self.is_on_device() {
            true => Cow::Borrowed(other),
            false => other.to_host(),
        };
        self.change_with(
            pairs.map(|(own, theirs)| (own, &other.buffers[theirs])),
            formula,
        );
    }
}

/// An element-wise operator, for every mix of owned, borrowed and scalar operands.
macro_rules! operator {
    ($op:tt, $Trait:ident, $method:ident, $Assign:ident, $assign:ident) => {
        impl $Assign<&Params> for Params {
            #[track_caller]
            fn $assign(&mut self, other: &Params) {
                self.combine(other, |own, other| own.zip(other, |a, b| a $op b, |a, b| a $op b));
            }
        }

        impl $Assign<Params> for Params {
            #[track_caller]
            fn $assign(&mut self, other: Params) {
                self.$assign(&other);
            }
        }

        impl $Assign<f64> for Params {
            fn $assign(&mut self, scalar: f64) {
                let b = scalar as f32;
                self.change(|own| own.map(move |a| a $op b, |a| a $op b));
            }
        }

        operator!(@binary $Trait, $method, $assign, Params, &Params, f64);
    };
    (@binary $Trait:ident, $method:ident, $assign:ident, $($Right:ty),*) => {$(
        impl $Trait<$Right> for Params {
            type Output = Params;

            #[track_caller]
            fn $method(mut self, other: $Right) -> Params {
                self.$assign(other);
                self
            }
        }

        impl $Trait<$Right> for &Params {
            type Output = Params;

            #[track_caller]
            fn $method(self, other: $Right) -> Params {
                self.clone().$method(other)
            }
        }
    )*};
}

operator!(+, Add, add, AddAssign, add_assign);
operator!(-, Sub, sub, SubAssign, sub_assign);
operator!(*, Mul, mul, MulAssign, mul_assign);
operator!(/, Div, div, DivAssign, div_assign);

/// What lets `-x`, `lr * g` and `1.0 - m` read as they do on paper.
macro_rules! scalar_first {
    ($($Params:ty),*) => {$(
        impl Neg for $Params {
            type Output = Params;

            fn neg(self) -> Params {
                self * -1.0
            }
        }

        impl Mul<$Params> for f64 {
            type Output = Params;

            fn mul(self, params: $Params) -> Params {
                params * self
            }
        }

        impl Sub<$Params> for f64 {
            type Output = Params;

            fn sub(self, params: $Params) -> Params {
                -params + self
            }
        }
    )*};
}

scalar_first!(Params, &Params);
