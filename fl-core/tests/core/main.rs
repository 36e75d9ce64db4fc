//! Tests of fl-core.
