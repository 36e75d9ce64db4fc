//! Comparisons, reports and benchmarks for fl.
