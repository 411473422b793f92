"""Thread counts for CPU-bound work, and the handlers that keep OpenMP usable across `fork`."""

import os
import sys

_OMP_PAUSE_SOFT = 1  # omp_pause_resource_t
_is_numba_pool_inherited = False


def get_thread_count() -> int:
    """Return the number of CPUs in the process's affinity mask, or `OMP_NUM_THREADS` if that is lower."""
    cpu_count = os.process_cpu_count() or 1
    # The variable may list one value per nesting level; the outermost comes first.
    thread_limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if thread_limit.isdecimal() and int(thread_limit) > 0:
        return min(cpu_count, int(thread_limit))
    return cpu_count


def is_numba_pool_inherited() -> bool:
    """Return whether Numba's OpenMP layer was started before a fork, in which case a parallel kernel aborts."""
    return _is_numba_pool_inherited


def _release_openmp_threads() -> None:
    """Stop the calling thread's idle GNU OpenMP workers, which both processes then restart on demand.

    A child inherits the thread pool without its threads, and would wait for them forever. Several libraries bundle
    their own copy of the runtime.
    """
    from threadpoolctl import ThreadpoolController

    for runtime in ThreadpoolController().select(prefix="libgomp").lib_controllers:
        if pause_resources := getattr(runtime.dynlib, "omp_pause_resource_all", None):
            pause_resources(_OMP_PAUSE_SOFT)


def _record_inherited_numba_pool() -> None:
    global _is_numba_pool_inherited
    _is_numba_pool_inherited = "numba.np.ufunc.omppool" in sys.modules


if sys.platform == "linux":
    os.register_at_fork(before=_release_openmp_threads, after_in_child=_record_inherited_numba_pool)
