"""CPU-specific kernels and allocator options."""
