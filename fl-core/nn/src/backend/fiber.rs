//! Work with a call stack of its own, which can pause at any depth and go on later, on one thread.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::ptr;

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};
use fl_base::{Error, Result};

type Message = Box<dyn Any>;

/// As large as a worker thread's, so that a job runs alike on either. Only used pages take memory.
const STACK_BYTES: usize = 8 << 20;

thread_local! {
    /// The way out of the fiber that is running, if one is and it may pause.
    static EXIT: Cell<*const Yielder<Message, Message>> = const { Cell::new(ptr::null()) };
    /// Mapping a stack costs more than a small client's work.
    static SPARE: RefCell<Vec<DefaultStack>> = const { RefCell::new(Vec::new()) };
}

/// Puts `EXIT` back as it was, however a scope ends.
struct Restore(*const Yielder<Message, Message>);

impl Drop for Restore {
    fn drop(&mut self) {
        EXIT.set(self.0);
    }
}

pub(crate) struct Fiber<T>(Coroutine<Message, Message, T>);

pub(crate) enum Progress<T> {
    Paused(Fiber<T>, Message),
    Ended(T),
}

impl<T: 'static> Fiber<T> {
    pub(crate) fn new(work: impl FnOnce() -> T + 'static) -> Result<Self> {
        let spare = SPARE.with_borrow_mut(Vec::pop);
        let stack = spare.map_or_else(|| DefaultStack::new(STACK_BYTES), Ok);
        let refused = |cause| format!("cannot stack so many clients ({cause}); lower --stack");
        let stack = stack.map_err(|cause| Error::failed(refused(cause)))?;
        Ok(Self(Coroutine::with_stack(stack, |exit, _| {
            EXIT.set(exit);
            work()
        })))
    }

    /// Runs it until it pauses or ends. `message` is what its last [`pause`] gives.
    pub(crate) fn resume(mut self, message: Message) -> Progress<T> {
        let _outer = Restore(EXIT.get());
        match self.0.resume(message) {
            CoroutineResult::Yield(message) => Progress::Paused(self, message),
            CoroutineResult::Return(result) => {
                SPARE.with_borrow_mut(|spare| spare.push(self.0.into_stack()));
                Progress::Ended(result)
            }
        }
    }
}

pub(crate) fn can_pause() -> bool {
    !EXIT.get().is_null()
}

/// Hands `message` to whoever resumed this fiber, and gives what it is next resumed with.
pub(crate) fn pause(message: Message) -> Message {
    let exit = Restore(EXIT.get());
    // SAFETY: `EXIT` is set only while the fiber that it belongs to runs.
    let yielder = unsafe { exit.0.as_ref() }.expect("only a fiber pauses");
    yielder.suspend(message)
}

/// Runs `work` as if it were in no fiber.
pub(crate) fn without_pausing<T>(work: impl FnOnce() -> T) -> T {
    let _outer = Restore(EXIT.replace(ptr::null()));
    work()
}
