"""Person re-identification without identity labels.

The public names are imported on first use, so that importing the package does not import torch.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from resight import parallel  # noqa: F401  Registers the fork handlers.
from resight.errors import DataError, InputError, ParameterError, StorageError

if TYPE_CHECKING:
    from resight.api.check import check
    from resight.api.cluster import cluster
    from resight.api.crop import crop
    from resight.api.demo import demo
    from resight.api.embed import embed
    from resight.api.evaluate import evaluate
    from resight.api.export import export
    from resight.api.forget import forget
    from resight.api.index import index
    from resight.api.learn import learn
    from resight.api.lifelong import lifelong
    from resight.api.link import link
    from resight.api.list_people import list_people
    from resight.api.merge import merge
    from resight.api.open_gallery import open_gallery
    from resight.api.run import run
    from resight.api.search import search
    from resight.api.split import split
    from resight.api.track import track
    from resight.api.upgrade import upgrade
    from resight.api.visits import visits
    from resight.backends.cpu.malloc import configure_malloc
    from resight.data.loader import read_crops
    from resight.embedding.embedder import Embedder
    from resight.models.serialization import load_model
    from resight.service.serve import serve

# Each library reads its variable once, at import, which is also when ONNX Runtime would send its first event.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__all__ = [
    "DataError",
    "Embedder",
    "InputError",
    "ParameterError",
    "StorageError",
    "check",
    "cluster",
    "configure_malloc",
    "crop",
    "demo",
    "embed",
    "evaluate",
    "export",
    "forget",
    "index",
    "learn",
    "lifelong",
    "link",
    "list_people",
    "load_model",
    "merge",
    "open_gallery",
    "read_crops",
    "run",
    "search",
    "serve",
    "split",
    "track",
    "upgrade",
    "visits",
]
_MODULES = {  # every other name is in api/NAME.py
    "Embedder": "embedding.embedder",
    "configure_malloc": "backends.cpu.malloc",
    "load_model": "models.serialization",
    "read_crops": "data.loader",
    "serve": "service.serve",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'resight' has no attribute '{name}'")
    module_name = _MODULES.get(name, f"api.{name}")
    return getattr(import_module(f"resight.{module_name}"), name)


def __dir__() -> list[str]:
    return __all__
