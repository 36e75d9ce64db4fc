//! The kernels against plain loops: in every variant that this CPU has, alone and with help.

mod layers;
mod matrices;
mod passes;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use fl_kernels::crew::{self, Crew};
use fl_kernels::simd::Variant;

/// Values between −1 and 1, of which the share `zeros` is 0. They fill their allocation, so that a
/// memory checker sees a kernel go past them.
fn values(len: usize, seed: u64, zeros: f32) -> Vec<f32> {
    let mut state = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) + 1;
    let mut uniform = || {
        state = state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        (state >> 40) as f32 / (1 << 24) as f32
    };
    Vec::from_iter((0..len).map(|_| {
        if uniform() < zeros {
            0.0
        } else {
            2.0 * uniform() - 1.0
        }
    }))
}

/// Runs `work` on a thread that has two others to help it.
fn helped<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let (crew, is_done) = (Arc::<Crew>::default(), AtomicBool::new(false));
    std::thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                crew.join();
                crew.help_until(|| is_done.load(SeqCst).then_some(()));
            });
        }
        let result = scope.spawn(|| {
            crew.join();
            while crew::portion(3, 1, usize::MAX) > 1 {
                std::thread::yield_now();
            }
            work()
        });
        let result = result.join();
        is_done.store(true, SeqCst);
        crew.wake_any(2);
        result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// Checks that `kernel` gives what is `expected`, and the same bits in every way that it can be run.
fn check(case: &str, expected: &[f64], kernel: impl Fn() -> Vec<f32> + Sync) {
    let bits = |values: &[f32]| Vec::from_iter(values.iter().map(|it| (it + 0.0).to_bits()));
    let (usual, variants) = (bits(&helped(&kernel)), Variant::all());
    let scale = expected.iter().fold(1.0, |most, it| it.abs().max(most));
    for (index, variant) in variants.iter().enumerate() {
        variant.choose();
        let found = kernel();
        assert_eq!(found.len(), expected.len(), "{case}");
        for (at, (&found, expected)) in found.iter().zip(expected).enumerate() {
            assert!(
                (f64::from(found) - expected).abs() < 5e-5 * scale,
                "{case}, {variant:?}: value {at} is {found}, not {expected}"
            );
        }
        let is_portable = index > 0 && index + 1 == variants.len();
        assert!(
            is_portable || bits(&found) == usual,
            "{case}: {variant:?} alone gives other bits"
        );
    }
}

#[test]
fn helpers_take_parts_and_a_panic_in_one_reaches_the_owner() {
    let meeting = std::sync::Barrier::new(3);
    let work = || {
        let owner = std::thread::current().id();
        crew::each(0..3, usize::MAX, |_| {
            meeting.wait();
            assert!(std::thread::current().id() == owner, "a helper's part");
        });
    };
    let panic = helped(|| std::panic::catch_unwind(work)).unwrap_err();
    assert_eq!(panic.downcast_ref(), Some(&"a helper's part"));
}
