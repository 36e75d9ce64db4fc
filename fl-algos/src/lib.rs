//! Registers the algorithms that come with fl.

use fl_core::Registry;

/// Adds every algorithm crate, a line each. The first is the default.
pub fn register(registry: &mut Registry) {
    fl_fedavg::register(registry);
    fl_scaffold::register(registry);
}
