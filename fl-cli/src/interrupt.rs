//! Ctrl-C, and the SIGTERM with which a scheduler ends a job.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use fl_core::{Error, Result};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

/// What a signal does. At first it ends the process at once, with status 130.
pub struct Interrupt {
    at_once: Arc<AtomicBool>,
}

impl Interrupt {
    /// Has each signal set `stop`.
    pub fn watch(stop: &Arc<AtomicBool>) -> Result<Self> {
        let at_once = Arc::new(AtomicBool::new(true));
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_shutdown(signal, 130, at_once.clone())
                .and_then(|_| flag::register(signal, at_once.clone()))
                .and_then(|_| flag::register(signal, stop.clone()))
                .map_err(|cause| Error::failed(format!("cannot watch for Ctrl-C: {cause}")))?;
        }
        Ok(Self { at_once })
    }

    /// There is now work to save: the next signal only sets `stop`, and the one after it ends the
    /// process.
    pub fn defer(&self) {
        self.at_once.store(false, SeqCst);
    }
}
