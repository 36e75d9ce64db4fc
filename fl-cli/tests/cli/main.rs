//! The `fl` binary, run as a user would run it.

mod architecture;
mod cases;
mod crashes;
mod manual;
mod mistakes;
mod mpi;
mod network;
mod network_faults;
mod network_support;
mod releases;
mod running;
mod support;
mod using;
