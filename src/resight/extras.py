"""Checks for optional dependencies."""

from importlib.util import find_spec

from resight.errors import InputError

_EXTRA_MODULES = {
    "cuhk03": ("h5py",),
    "video": ("av",),
    "track": ("av", "transformers"),
    "export": ("onnx", "onnxruntime", "onnxscript"),
    "gallery": ("lancedb", "onnx", "onnxruntime", "onnxscript"),
    "serve": ("fastapi", "uvicorn", "python_multipart", "lancedb", "onnx", "onnxruntime", "onnxscript"),
}


def find_missing_modules(extra: str) -> list[str]:
    """Return the modules of `extra` that are not installed."""
    return [module for module in _EXTRA_MODULES[extra] if not find_spec(module)]


def require_extra(extra: str) -> None:
    """Raise InputError with the install command if a module of `extra` is not installed."""
    if missing_modules := find_missing_modules(extra):
        raise InputError(
            f"resight's {extra} extra is required (not installed: {', '.join(missing_modules)}); "
            f'in a clone of resight, run: pip install ".[{extra}]"'
        )
