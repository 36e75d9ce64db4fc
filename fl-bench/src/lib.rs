//! Comparisons, tables and figures for fl.
//!
//! A [`Study`] says what to compare. A [`Comparison`] makes the runs that its folder lacks. A
//! [`Report`] reads finished runs, and nothing else, into tables and figures.

mod compare;
mod expected;
mod figure;
mod files;
mod index;
mod latex;
mod presentation;
mod report;
mod results;
mod split;
mod statistic;
mod study;
mod table;
mod text;
mod tuning;

pub use compare::{Comparison, Outcome, Progress, Shard};
pub use report::Report;
pub use split::{split_svg, split_table};
pub use study::Study;
