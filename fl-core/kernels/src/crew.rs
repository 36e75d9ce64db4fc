//! Threads that have nothing to do take parts of the others' kernels.
//!
//! A kernel is cut only between values that do not depend on each other, or into pieces that its
//! shapes fix. So a result is the same with any help, or with none.

use std::any::Any;
use std::cell::RefCell;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

/// What it costs to bring in one more thread, in multiply-adds.
const JOINING: usize = 1 << 16;
/// What a pass over one value in memory costs, in multiply-adds.
pub const PASS: usize = 32;
/// How long an idle thread looks out for work before it sleeps. To wake it takes longer than many kernels do.
const WATCH: Duration = Duration::from_micros(500);

thread_local! {
    static CREW: RefCell<Option<Arc<Crew>>> = const { RefCell::new(None) };
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Threads that help each other.
#[derive(Default)]
pub struct Crew {
    idle: AtomicUsize,
    /// Counts all that an idle thread might be waiting for.
    news: AtomicUsize,
    tasks: Mutex<Vec<Arc<Task>>>,
    asleep: Mutex<Vec<Thread>>,
}

/// Work that any number of threads may enter, and that each leaves once no part of it is left to start.
struct Task {
    work: &'static (dyn Fn() + Sync),
    inside: AtomicUsize,
    is_exhausted: AtomicBool,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Task {
    fn run(&self) {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(self.work)) {
            *lock(&self.panic) = Some(panic);
        }
        self.is_exhausted.store(true, Relaxed);
    }
}

impl Crew {
    /// From now on, the calling thread's kernels get this crew's help.
    pub fn join(self: &Arc<Self>) {
        CREW.set(Some(self.clone()));
    }

    /// Helps the others until `ready` gives a value. Whoever makes it ready must then [`wake`](Self::wake) this thread.
    pub fn help_until<T>(&self, mut ready: impl FnMut() -> Option<T>) -> T {
        loop {
            let seen = self.news.load(SeqCst);
            if let Some(value) = ready() {
                return value;
            }
            match self.enter() {
                Some(task) => {
                    task.run();
                    task.inside.fetch_sub(1, SeqCst);
                }
                None => self.wait(seen),
            }
        }
    }

    fn enter(&self) -> Option<Arc<Task>> {
        let tasks = lock(&self.tasks);
        let task = tasks.iter().find(|it| !it.is_exhausted.load(Relaxed))?;
        task.inside.fetch_add(1, SeqCst);
        Some(task.clone())
    }

    fn wait(&self, seen: usize) {
        let (is_quiet, began) = (|| self.news.load(SeqCst) == seen, Instant::now());
        self.idle.fetch_add(1, Relaxed);
        while is_quiet() && began.elapsed() < WATCH {
            thread::yield_now();
        }
        if is_quiet() {
            let own = thread::current();
            lock(&self.asleep).push(own.clone());
            if is_quiet() {
                thread::park();
            }
            lock(&self.asleep).retain(|it| it.id() != own.id());
        }
        self.idle.fetch_sub(1, Relaxed);
    }

    /// Has `thread` ask again whether it is ready.
    pub fn wake(&self, thread: &Thread) {
        self.news.fetch_add(1, SeqCst);
        thread.unpark();
    }

    /// The same for any `count` of the idle threads.
    pub fn wake_any(&self, count: usize) {
        self.news.fetch_add(1, SeqCst);
        let mut asleep = lock(&self.asleep);
        let rest = asleep.len().saturating_sub(count);
        asleep.drain(rest..).for_each(|it| it.unpark());
    }

    fn share(&self, helpers: usize, work: &(dyn Fn() + Sync)) {
        let task = Arc::new(Task {
            // SAFETY: a thread can enter only while the task is listed, and this call ends only
            // after all have left it. Nothing in between unwinds.
            work: unsafe {
                std::mem::transmute::<&(dyn Fn() + Sync), &'static (dyn Fn() + Sync)>(work)
            },
            inside: AtomicUsize::new(0),
            is_exhausted: AtomicBool::new(false),
            panic: Mutex::default(),
        });
        lock(&self.tasks).push(task.clone());
        self.wake_any(helpers);
        task.run();
        lock(&self.tasks).retain(|it| !Arc::ptr_eq(it, &task));
        while task.inside.load(SeqCst) > 0 {
            thread::yield_now();
        }
        if let Some(panic) = lock(&task.panic).take() {
            resume_unwind(panic);
        }
    }
}

/// How many threads are at hand for so many multiply-adds, this one included.
#[inline]
fn hands(work: usize) -> usize {
    if work < 4 * JOINING {
        return 1;
    }
    let idle = CREW.with_borrow(|crew| crew.as_ref().map_or(0, |it| it.idle.load(Relaxed)));
    // They join one after another, so n of them take `work / n + n * JOINING`.
    (1 + idle).min((work / JOINING).isqrt())
}

/// How much of `len` each thread at hand should take, in whole `unit`s. No value may depend on the answer.
#[inline]
pub fn portion(len: usize, unit: usize, work: usize) -> usize {
    len.div_ceil(hands(work)).max(1).next_multiple_of(unit)
}

/// Calls `f` on each item, in any order and on any thread. All of them together take about `work` multiply-adds.
#[inline(always)]
pub fn each<T>(items: impl Iterator<Item = T> + Send, work: usize, f: impl Fn(T) + Sync) {
    let (hands, items) = (
        hands(work).min(items.size_hint().1.unwrap_or(usize::MAX)),
        Mutex::new(items),
    );
    let next = || lock(&items).next();
    together(hands, &|| {
        while let Some(item) = next() {
            f(item);
        }
    });
}

fn together(hands: usize, work: &(dyn Fn() + Sync)) {
    match (hands > 1)
        .then(|| CREW.with_borrow(Clone::clone))
        .flatten()
    {
        Some(crew) => crew.share(hands - 1, work),
        None => work(),
    }
}

/// As [`each`], with the results in order.
pub fn map<T, U: Default + Send>(
    items: impl ExactSizeIterator<Item = T> + Send,
    work: usize,
    f: impl Fn(T) -> U + Sync,
) -> Vec<U> {
    let mut results = Vec::from_iter((0..items.len()).map(|_| U::default()));
    each(results.iter_mut().zip(items), work, |(result, item)| {
        *result = f(item)
    });
    results
}

/// Calls `f` on stretches of whole `unit`s of `values`, each with its start. No value may depend on where they are cut.
#[inline(always)]
pub fn stretches(
    values: &mut [f32],
    unit: usize,
    work: usize,
    f: impl Fn(usize, &mut [f32]) + Sync,
) {
    let len = portion(values.len(), unit, work);
    each(values.chunks_mut(len).enumerate(), work, |(index, own)| {
        f(index * len, own)
    });
}

/// `0..len` in ranges of `most`.
pub fn blocks(
    len: usize,
    most: usize,
) -> impl ExactSizeIterator<Item = Range<usize>> + DoubleEndedIterator {
    (0..len)
        .step_by(most)
        .map(move |start| start..len.min(start + most))
}

/// `0..len` in as few ranges of about equal length as have at most `most`.
pub fn even_blocks(len: usize, most: usize) -> impl ExactSizeIterator<Item = Range<usize>> {
    blocks(len, len.div_ceil(len.div_ceil(most).max(1)).max(1))
}
