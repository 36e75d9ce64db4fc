//! The models that come with fl.
//!
//! Each is a set of keys that builds a [`fl_core::Model`] for the data at hand, with a head for each
//! task. Tensors are named `convs.I.*`, `norms.I.*`, `layers.I.*` and `heads.T.*`, in order of use.

mod convnet;
mod graph;
mod lstm;
mod pfl;
mod plain;
mod resnet;
mod transformer;

use convnet::Convnet;
use graph::{Gcn, Sage};
use lstm::Lstm;
use pfl::PflCnn;
use plain::{Alexnet, Cnn, Lenet, Linear, Mlp};
use resnet::Resnet18;
use transformer::Transformer;

use fl_core::{Error, Registry, Result};

/// The most layers that a key may ask for.
const MAX_LAYERS: usize = 1000;

/// Adds every model here to `registry`. The first, `mlp`, is the default.
pub fn register(registry: &mut Registry) {
    registry.models.add::<Mlp>("mlp");
    registry.models.add::<Linear>("linear");
    registry.models.add::<Lenet>("lenet");
    registry.models.add::<Cnn>("cnn");
    registry.models.add::<PflCnn>("pfl-cnn");
    registry.models.add::<Convnet>("convnet");
    registry.models.add::<Resnet18>("resnet18");
    registry.models.add::<Alexnet>("alexnet");
    registry.models.add::<Transformer>("transformer");
    registry.models.add::<Lstm>("lstm");
    registry.models.add::<Gcn>("gcn");
    registry.models.add::<Sage>("sage");
}

fn check_count(key: &str, list: &[usize], allowed: std::ops::RangeInclusive<usize>) -> Result<()> {
    if allowed.contains(&list.len()) {
        return Ok(());
    }
    let (least, most) = allowed.into_inner();
    let due = if least == most {
        least.to_string()
    } else {
        format!("from {least} to {most}")
    };
    Err(Error::input(format!(
        "model.{key} must list {due} sizes, but lists {}",
        list.len()
    )))
}

fn too_small(model: &str, [_, height, width]: [usize; 3], needs: impl std::fmt::Display) -> Error {
    Error::input(format!(
        "the images are {height}×{width}, too small for {model}, whose layers need {needs}"
    ))
}
