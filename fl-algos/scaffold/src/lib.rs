//! SCAFFOLD for fl.
