//! The conformance suite for fl algorithms, and small runs for their tests.
//!
//! An algorithm's crate calls [`conformance`] in one line, and uses [`Trial`] for its own claims.
//! Like any assertion, all that is here panics when it fails.

mod conformance;
mod encoded;
mod finished;
mod interrupting;
mod trial;

pub use conformance::{conformance, conformance_on_graphs};
pub use finished::Finished;
pub use trial::Trial;
