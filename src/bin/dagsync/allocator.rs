//! Makes glibc's allocator suit buffers of blocks.

/// Left alone, glibc raises its threshold for `mmap` to 32 MiB and then keeps freed buffers of that
/// size in every arena, which triples a server's resident memory under its buffer budget.
pub(crate) fn tune() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[allow(unsafe_code)]
    // SAFETY: `mallopt` takes only integers, and is called before any other thread starts.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1280 << 10);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 8 << 20);
    }
}
