/// Has the allocator keep freed blocks of up to 32 MiB for reuse.
///
/// Every step frees and allocates the same tensors. glibc would hand them back to the system each
/// time, and the page faults would cost more than a small model's arithmetic.
pub(super) fn keep_freed_blocks() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        use std::ffi::c_int;

        unsafe extern "C" {
            safe fn mallopt(parameter: c_int, value: c_int) -> c_int;
        }
        const M_MXFAST: c_int = 1;
        const M_TRIM_THRESHOLD: c_int = -1;
        const M_TOP_PAD: c_int = -2;
        const M_MMAP_THRESHOLD: c_int = -3;
        static ONCE: std::sync::Once = std::sync::Once::new();
        ONCE.call_once(|| {
            // Small blocks that are set aside would be merged again at each large allocation.
            mallopt(M_MXFAST, 0);
            mallopt(M_MMAP_THRESHOLD, 32 << 20);
            mallopt(M_TRIM_THRESHOLD, 1 << 30);
            // A thread's heaps are 64 MiB, and an empty one is unmapped unless it is needed for this.
            mallopt(M_TOP_PAD, 64 << 20);
        });
    }
}
