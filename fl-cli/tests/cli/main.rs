//! The `fl` binary, run as a user would run it.

mod architecture;
mod cases;
mod crashes;
mod damage;
mod downloads;
mod first_tutorial;
mod inputs;
mod manual;
mod methods;
mod mistakes;
mod mpi;
mod network;
mod network_faults;
mod network_links;
mod network_relay;
mod network_results;
mod network_sites;
mod network_support;
mod objectives;
mod predictions;
mod releases;
mod running;
mod sites;
mod stacks;
mod support;
mod using;
