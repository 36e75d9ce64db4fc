//! Comparisons, from a study's file to the report, on the digits.

mod damage;
mod desk;
mod expected;
mod formats;
mod measures;
mod reuse;
mod study;
