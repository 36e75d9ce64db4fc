//! xtask, on a pretend machine whose cargo, Python and conda are shell scripts.
#![cfg(target_os = "linux")]

mod dist;
mod flags;
mod libtorch;
mod machine;
mod new_algo;
mod new_model;
mod reproduce;
