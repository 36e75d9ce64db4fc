//! Comparisons, from a study's file to the report, on the digits.

mod curves;
mod damage;
mod desk;
mod expected;
mod formats;
mod measures;
mod paper;
mod reuse;
mod study;
