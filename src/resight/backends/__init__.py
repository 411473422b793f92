"""Device selection, distributed execution and device-specific kernels."""
