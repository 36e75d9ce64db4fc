//! Registers the algorithms that come with fl.
