//! The `fl` binary, run as a user would run it.

mod cases;
mod crashes;
mod manual;
mod mistakes;
mod running;
mod support;
mod using;
