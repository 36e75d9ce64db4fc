//! What `[compression]` selects: smaller uploads, for any algorithm that sends an
//! [`Update`](fl_core::Update).

mod quantize;
mod top_k;

use quantize::Quantize;
use top_k::TopK;

use fl_core::{Error, Registry, Result};

/// Registers `top-k` and `quantize`.
pub fn register(registry: &mut Registry) {
    registry.compressors.add::<TopK>("top-k");
    registry.compressors.add::<Quantize>("quantize");
}

fn check_size(bytes: &[u8], due: usize) -> Result<()> {
    match bytes.len() {
        found if found == due => Ok(()),
        found => Err(Error::input(format!(
            "a compressed update has {found} bytes, not {due}"
        ))),
    }
}
