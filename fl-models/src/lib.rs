//! The models that come with fl.
