//! A row of numbers for each node.

use fl_core::burn::tensor::{Tensor, TensorData};
use fl_core::{Device, Error, Result};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Clone, Serialize, Deserialize)]
pub struct Matrix {
    pub width: usize,
    /// Stored as bytes, which is many times faster than number by number.
    #[serde(serialize_with = "to_bytes", deserialize_with = "from_bytes")]
    pub values: Vec<f32>,
}

fn to_bytes<S: Serializer>(values: &[f32], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytemuck::cast_slice(values))
}

fn from_bytes<'a, D: Deserializer<'a>>(deserializer: D) -> Result<Vec<f32>, D::Error> {
    struct Floats;

    impl serde::de::Visitor<'_> for Floats {
        type Value = Vec<f32>;

        fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
            f.write_str("four bytes for each value of a matrix")
        }

        fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Vec<f32>, E> {
            let (numbers, _) = bytes.as_chunks();
            Ok(numbers.iter().copied().map(f32::from_ne_bytes).collect())
        }
    }
    deserializer.deserialize_bytes(Floats)
}

/// `to += factor · from`.
pub fn add_scaled(to: &mut [f32], factor: f32, from: &[f32]) {
    to.iter_mut()
        .zip(from)
        .for_each(|(to, from)| *to += factor * from);
}

impl Matrix {
    pub fn zeros(rows: usize, width: usize) -> Self {
        let values = vec![0.0; rows * width];
        Self { width, values }
    }

    pub fn rows(&self) -> usize {
        self.values.len() / self.width
    }

    pub fn row(&self, row: u32) -> &[f32] {
        &self.values[row as usize * self.width..][..self.width]
    }

    pub fn row_mut(&mut self, row: u32) -> &mut [f32] {
        &mut self.values[row as usize * self.width..][..self.width]
    }

    /// These rows, one after another.
    pub fn take(&self, rows: &[u32]) -> Vec<f32> {
        let mut values = Vec::with_capacity(rows.len() * self.width);
        rows.iter()
            .for_each(|&row| values.extend_from_slice(self.row(row)));
        values
    }

    /// Adds `values` to these rows. They have crossed a network, so their number is checked.
    pub fn add(&mut self, rows: &[u32], values: &[f32]) -> Result<()> {
        let (found, due) = (values.len(), rows.len() * self.width);
        if found != due {
            return Err(Error::failed(format!(
                "{found} embedding values came, not {due}"
            )));
        }
        for (&row, values) in rows.iter().zip(values.chunks(self.width)) {
            add_scaled(self.row_mut(row), 1.0, values);
        }
        Ok(())
    }

    pub fn into_tensor(self) -> Tensor<2> {
        let shape = [self.rows(), self.width];
        Tensor::from_data(
            TensorData::new(self.values, shape),
            &Device::current().burn(),
        )
    }
}

impl From<Tensor<2>> for Matrix {
    fn from(tensor: Tensor<2>) -> Self {
        let [_, width] = tensor.dims();
        let values = tensor.without_autodiff().into_data().try_into_vec_as();
        let values = values.expect("a tensor of floats converts to f32");
        Self { width, values }
    }
}
