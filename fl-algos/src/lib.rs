//! Registers the algorithms that come with fl.

use fl_core::Registry;

/// Adds every algorithm crate, a line each. The first is the default.
pub fn register(registry: &mut Registry) {
    fl_fedavg::register(registry);
    fl_scaffold::register(registry);
    fl_fedprox::register(registry);
    fl_fednova::register(registry);
    fl_fedopt::register(registry);
    fl_hetero_width::register(registry);
    fl_pi_fed::register(registry);
    fl_moon::register(registry);
    fl_ditto::register(registry);
    fl_personal_layers::register(registry);
    fl_local::register(registry);
    fl_robust::register(registry);
    fl_fed_gnn::register(registry);
    fl_objectives::register(registry);
    fl_metrics::register(registry);
    fl_compression::register(registry);
    fl_privacy::register(registry);
    fl_masking::register(registry);
    fl_fedsam::register(registry);
    fl_feddyn::register(registry);
    fl_fedrep::register(registry);
    fl_fedproto::register(registry);
    fl_ifca::register(registry);
    fl_feddf::register(registry);
    fl_fedbuff::register(registry);
    fl_fedasync::register(registry);
    fl_attacks::register(registry);
}
