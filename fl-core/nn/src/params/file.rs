//! `Params` as a safetensors file, which PyTorch's `load_state_dict` takes.

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use super::encoding::{from_little_endian, little_endian};
use super::{Buffer, Entry, Floats, Layout, Params};
use crate::Device;
use fl_base::{Error, Result};

impl Params {
    /// The tensors as float32, under PyTorch's names. The same weights give the same bytes.
    pub fn to_safetensors(&self) -> Vec<u8> {
        let here = self.to_host();
        let values: Vec<_> = here.buffers.iter().map(Buffer::values).collect();
        let bytes: Vec<_> = values.iter().map(|values| little_endian(values)).collect();
        let views = self.entries().iter().zip(&bytes).map(|(entry, bytes)| {
            let view = TensorView::new(Dtype::F32, entry.shape().to_vec(), bytes);
            (
                entry.name(),
                view.expect("a tensor has the length of its shape"),
            )
        });
        safetensors::serialize(views, None).expect("a layout's names and shapes fit a header")
    }

    /// Reads exactly the tensors of `layout`, as float32 or float64, onto this thread's device.
    ///
    /// PyTorch's `num_batches_tracked` counters are ignored.
    pub fn from_safetensors(bytes: &[u8], layout: &Layout) -> Result<Self> {
        let file = SafeTensors::deserialize(bytes).map_err(|cause| {
            Error::input(format!(
                "this is not a safetensors file, or it is cut off ({cause})"
            ))
        })?;
        let values = layout
            .entries()
            .iter()
            .map(|entry| read(&file, entry))
            .collect::<Result<Vec<_>>>()?;
        let is_extra =
            |name: &&str| !name.ends_with("num_batches_tracked") && layout.position(name).is_none();
        if let Some(name) = file.names().into_iter().filter(is_extra).min() {
            return Err(Error::input(format!(
                "the file has a tensor `{}`, which the model does not",
                name.escape_debug()
            )));
        }
        Ok(Self::from_floats(
            layout.clone().into(),
            values.into_iter(),
            &Device::current(),
        ))
    }
}

fn read(file: &SafeTensors<'_>, entry: &Entry) -> Result<Floats> {
    let refuse = |why: String| Err(Error::input(format!("tensor `{}` {why}", entry.name())));
    let Ok(view) = file.tensor(entry.name()) else {
        return refuse(format!(
            "is missing; the model needs it in shape {:?}",
            entry.shape()
        ));
    };
    if view.shape() != entry.shape() {
        let (found, needed) = (view.shape(), entry.shape());
        return refuse(format!(
            "has shape {found:?}, but the model needs {needed:?}"
        ));
    }
    let values = match view.dtype() {
        Dtype::F32 => from_little_endian(view.data()),
        Dtype::F64 => {
            let (words, _) = view.data().as_chunks::<8>();
            Floats::collect(
                words.len(),
                words.iter().map(|&word| f64::from_le_bytes(word) as f32),
            )
        }
        other => {
            return refuse(format!(
                "is of type {other:?}; save it as float32 or float64"
            ));
        }
    };
    match values.iter().position(|value| !value.is_finite()) {
        Some(at) => refuse(format!(
            "is not finite in float32: value {at} is {}",
            values[at]
        )),
        None => Ok(values),
    }
}
