//! The instruction sets that the kernels are compiled for.

use std::cell::Cell;

use super::Lanes;
use super::lanes::Portable;

/// An instruction set that this CPU has.
///
/// All give the same bits, except that the portable one rounds twice in a multiply-add. They skip
/// different zeros, which shows only in a zero's sign, or beside a value that is not finite.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Variant(InstructionSet);

#[derive(Clone, Copy, Debug, PartialEq)]
enum InstructionSet {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "aarch64")]
    Neon,
}

thread_local! {
    static CHOSEN: Cell<Variant> = Cell::new(Variant::all()[0]);
}

impl Variant {
    /// The fastest comes first, and the portable one last.
    pub fn all() -> Vec<Self> {
        let mut sets = Vec::new();
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
            let is_wide = is_x86_feature_detected!("avx512f")
                && is_x86_feature_detected!("avx512vl")
                && is_x86_feature_detected!("avx512dq")
                && is_x86_feature_detected!("avx512bw");
            sets.extend(is_wide.then_some(InstructionSet::Avx512));
            sets.push(InstructionSet::Avx2);
        }
        #[cfg(target_arch = "aarch64")]
        sets.push(InstructionSet::Neon);
        sets.into_iter()
            .chain([InstructionSet::Portable])
            .map(Self)
            .collect()
    }

    /// Has this thread use it from now on.
    pub fn choose(self) {
        CHOSEN.set(self);
    }
}

/// Mark `run` and all that it calls `#[inline(always)]`, or they are compiled without the instructions.
pub(super) trait Kernel {
    type Output;

    fn run(self, lanes: impl Lanes) -> Self::Output;
}

#[inline(always)]
pub(super) fn dispatch<K: Kernel>(kernel: K) -> K::Output {
    match CHOSEN.get().0 {
        InstructionSet::Portable => Portable.apart(kernel),
        // SAFETY: there is a variant only for what the CPU has.
        #[cfg(target_arch = "x86_64")]
        InstructionSet::Avx2 => unsafe { super::x86::with_avx2(kernel) },
        #[cfg(target_arch = "x86_64")]
        InstructionSet::Avx512 => unsafe { super::x86::with_avx512(kernel) },
        #[cfg(target_arch = "aarch64")]
        InstructionSet::Neon => super::neon::Neon.apart(kernel),
    }
}

/// Whether this thread's variant has wide vectors.
pub fn is_wide() -> bool {
    match CHOSEN.get().0 {
        #[cfg(target_arch = "x86_64")]
        InstructionSet::Avx512 => true,
        _ => false,
    }
}

/// Whether this thread's variant has an instruction for [`f32::mul_add`].
pub fn is_fused() -> bool {
    CHOSEN.get().0 != InstructionSet::Portable
}

/// Runs `work` compiled for the widest vectors that this CPU has.
///
/// Mark the closure `#[inline(always)]`, and `move` its scalars into it: a loop that reads one through
/// a reference is often left unvectorised.
#[inline(always)]
pub fn vectorized<T>(work: impl FnOnce() -> T) -> T {
    struct Plain<F>(F);

    impl<T, F: FnOnce() -> T> Kernel for Plain<F> {
        type Output = T;

        #[inline(always)]
        fn run(self, _: impl Lanes) -> T {
            self.0()
        }
    }

    dispatch(Plain(work))
}
