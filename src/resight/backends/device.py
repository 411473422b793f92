"""Device selection. A public function resolves its `device` argument once and passes the `Device` down.

torch is imported only where it is needed, so that CPU jobs on stored embeddings start quickly.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from resight.errors import ParameterError


@dataclass(frozen=True)
class Device:
    """An available compute device.

    Attributes:
        name: "cpu", "cuda:N" or "mps", as torch accepts it.
    """

    name: str

    @property
    def type(self) -> str:
        """The name without its index."""
        return self.name.partition(":")[0]

    @property
    def is_cpu(self) -> bool:
        """Whether this is the CPU."""
        return self.name == "cpu"

    @property
    def supports_bfloat16(self) -> bool:
        """Whether bfloat16 runs in hardware. Emulation is many times slower than float32."""
        import torch

        if self.type == "cuda":
            return torch.cuda.get_device_capability(self.name) >= (8, 0)
        return self.is_cpu and torch.cpu._is_avx512_bf16_supported()


CPU = Device("cpu")
type DeviceLike = str | Device


def _list_accelerators() -> list[str]:
    import torch

    cuda_names = [f"cuda:{index}" for index in range(torch.cuda.device_count())] if torch.cuda.is_available() else []
    return cuda_names + (["mps"] if torch.backends.mps.is_available() else [])


def select_device(device: DeviceLike = "auto", *, prefer_cpu: bool = False) -> Device:
    """Resolve a device name.

    Args:
        device: "auto", "cpu", "cuda", "cuda:N" or "mps". "auto" is CUDA if available, otherwise the CPU. Under
            torchrun, "auto" and "cuda" use the GPU of `LOCAL_RANK`.
        prefer_cpu: Resolve "auto" to the CPU without importing torch, for jobs that take less time than that import.

    Raises:
        ParameterError: The name is unknown, or this machine has no such device.
    """
    if isinstance(device, Device):
        return device
    name = str(device).strip().lower()
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", name):
        raise ParameterError("device", device, expected="auto, cpu, cuda, cuda:N or mps")
    if name == "cpu" or (name == "auto" and prefer_cpu):
        return CPU
    accelerators = _list_accelerators()
    if name == "auto" and "cuda:0" not in accelerators:
        return CPU
    if name in ("auto", "cuda"):
        name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    if name not in accelerators:
        available_names = ", ".join(["cpu", *accelerators])
        raise ParameterError("device", device, expected=f"a device that is available ({available_names})")
    return Device(name)


@contextmanager
def set_matmul_precision(use_bfloat16: bool) -> Iterator[None]:
    """Choose whether float32 matrix products on the CPU round their inputs to bfloat16.

    Accumulation and results stay in float32. Rounding also moves the products from MKL to oneDNN, which is three
    times faster on AMD processors.
    """
    import torch

    matmul_backend = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    previous_precision = matmul_backend.fp32_precision
    matmul_backend.fp32_precision = "bf16" if use_bfloat16 else "ieee"
    try:
        yield
    finally:
        matmul_backend.fp32_precision = previous_precision


@contextmanager
def limit_torch_threads() -> Iterator[None]:
    """Cap torch's thread count at the size of the current CPU affinity mask, inside the block.

    torch reads the mask and `OMP_NUM_THREADS` once, on import, so it misses a mask that a worker sets afterward.
    """
    import torch

    previous_thread_count = torch.get_num_threads()
    cpu_count = os.process_cpu_count() or 1
    if previous_thread_count <= cpu_count:
        yield
        return
    torch.set_num_threads(cpu_count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_thread_count)
