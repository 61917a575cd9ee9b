"""The numbers that the thread pool and the allocator leave open, on every system."""

LIMITS = {
    "SPIN_NANOSECONDS": 1_000_000,
    "MAX_JOBS": 4,
    "STACK_BYTES": 8 << 20,
    "MAX_BYTES": 1 << 56,
    "MIN_MAPPED": 1 << 16,
    "MAX_KEPT": 1 << 30,
    "ALWAYS_KEPT": 1 << 24,
    "UNUSED_SECONDS": 2,
}
