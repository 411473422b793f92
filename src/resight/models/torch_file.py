"""Reading the tensors of a `torch.save` file without running code from it.

`torch.load(weights_only=True)` rejects the non-zip format of the published OSNet files, and `weights_only=False` runs
arbitrary code. This reader handles both formats. It never imports a name that the pickle refers to: each allowed name
maps to an inert substitute, and any other name is an error.
"""

import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from resight.errors import StorageError, summarize_error

_LEGACY_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
_LEGACY_SIZE_BYTES = 8
_ZIP_SIGNATURE = b"PK\x03\x04"
_BFLOAT16_BITS = "<u2"  # NumPy has no bfloat16
_STORAGE_DTYPES = {
    "DoubleStorage": "<f8",
    "FloatStorage": "<f4",
    "HalfStorage": "<f2",
    "BFloat16Storage": _BFLOAT16_BITS,
    "LongStorage": "<i8",
    "IntStorage": "<i4",
    "ShortStorage": "<i2",
    "CharStorage": "i1",
    "ByteStorage": "u1",
    "BoolStorage": "?",
}
# Training state that is stored beside the weights, and discarded.
_IGNORED_NAMES = {
    "_codecs": ("encode",),
    "__builtin__": ("bytes", "dict", "list", "set"),
    "builtins": ("bytes", "dict", "list", "set"),
    "argparse": ("Namespace",),
    "collections": ("Counter", "defaultdict"),
    "numpy": ("dtype", "ndarray"),
    "numpy.core.multiarray": ("_reconstruct", "scalar"),
    "numpy._core.multiarray": ("_reconstruct", "scalar"),
    "torch": ("Size", "device"),
    "torch.torch_version": ("TorchVersion",),
}
_STATE_KEYS = ("state_dict", "model_state_dict", "model")


class _Storage(NamedTuple):
    key: str
    dtype: str


class _TensorView(NamedTuple):
    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _IgnoredObject:
    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass

    def __setitem__(self, key: object, value: object) -> None:
        pass


class _AllowListUnpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="latin1")  # Python 2 wrote array content as str
        self.storage_dtypes: dict[str, str] = {}

    def find_class(self, module: str, name: str) -> Any:
        # A pickle can set attributes on what it is given, so each result is immutable or newly created.
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda *arguments: _TensorView(*arguments[:4])
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *arguments: tensor
            case "torch" | "torch.cuda", _ if name in _STORAGE_DTYPES:
                return _STORAGE_DTYPES[name]
            case _ if name in _IGNORED_NAMES.get(module, ()):
                return type(name, (_IgnoredObject,), {})
        raise pickle.UnpicklingError(f"it refers to {module}.{name}, and code from a file is never run")

    def persistent_load(self, persistent_id: Any) -> _Storage:
        _, dtype, key, *_ = persistent_id
        if dtype not in _STORAGE_DTYPES.values():
            raise pickle.UnpicklingError("it has an unknown storage type")
        self.storage_dtypes[key] = dtype
        return _Storage(key, dtype)


def _create_array(view: _TensorView, content: bytes) -> NDArray:
    elements = np.frombuffer(content, view.storage.dtype)
    if view.storage.dtype == _BFLOAT16_BITS:
        elements = (elements.astype(np.uint32) << 16).view(np.float32)
    strides = [stride * elements.itemsize for stride in view.strides]
    # Unlike as_strided, the constructor checks the view against the bounds of the buffer.
    return np.ndarray(view.shape, elements.dtype, elements, view.offset * elements.itemsize, strides)


def _extract_state(checkpoint: Any, read_storage: Callable[[str], bytes]) -> dict[str, NDArray]:
    if not isinstance(checkpoint, Mapping):
        raise ValueError("it does not contain a dictionary")
    state = next((checkpoint[key] for key in _STATE_KEYS if isinstance(checkpoint.get(key), Mapping)), checkpoint)
    return {
        str(name): _create_array(value, read_storage(value.storage.key))
        for name, value in state.items()
        if isinstance(value, _TensorView)
    }


def _read_zip_format(file: IO[bytes]) -> dict[str, NDArray]:
    with zipfile.ZipFile(file) as archive:
        root_name = archive.namelist()[0].partition("/")[0]
        with archive.open(f"{root_name}/data.pkl") as pickle_file:
            checkpoint = _AllowListUnpickler(pickle_file).load()
        return _extract_state(checkpoint, lambda key: archive.read(f"{root_name}/data/{key}"))


def _read_legacy_format(file: IO[bytes]) -> dict[str, NDArray]:
    """Read five pickles (magic number, version, platform, object, storage keys) and then each storage."""
    if _AllowListUnpickler(file).load() != _LEGACY_MAGIC_NUMBER:
        raise ValueError("torch.save did not write it")
    _AllowListUnpickler(file).load()
    _AllowListUnpickler(file).load()
    unpickler = _AllowListUnpickler(file)
    checkpoint = unpickler.load()
    contents = {}
    for key in _AllowListUnpickler(file).load():
        element_count = int.from_bytes(file.read(_LEGACY_SIZE_BYTES), "little")
        byte_count = element_count * np.dtype(unpickler.storage_dtypes[key]).itemsize
        contents[key] = file.read(byte_count)
        if len(contents[key]) < byte_count:
            raise ValueError("it is truncated")
    return _extract_state(checkpoint, contents.__getitem__)


def read_state_dict(path: Path) -> dict[str, NDArray]:
    """Return read-only arrays of the state dict in `path`, which is bare or under a key such as `state_dict`.

    Raises:
        StorageError: The file is unreadable or damaged, or refers to a class or function that is not allowed.
    """
    try:
        with path.open("rb") as file:
            is_zip = file.read(len(_ZIP_SIGNATURE)) == _ZIP_SIGNATURE
            file.seek(0)
            return _read_zip_format(file) if is_zip else _read_legacy_format(file)
    except Exception as error:  # a damaged pickle can raise any exception
        raise StorageError(
            f"{path} cannot be loaded as a checkpoint ({summarize_error(error) or type(error).__name__}); "
            "give a complete file from torch.save(model.state_dict(), ...), or an ONNX export of the model"
        ) from error
