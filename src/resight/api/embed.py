"""`embed`: one embedding for each row of DATA."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from resight.backends.device import DeviceLike
from resight.data.loader import DataLike, read_crops
from resight.embedding.dataset_routing import embed_site_crops
from resight.embedding.embedder import Embedder, ModelLike
from resight.files import check_output_file, open_atomic
from resight.models.reference import get_local_path


def embed(data: DataLike, model: ModelLike, out: str | Path | None = None, *, device: DeviceLike = "auto") -> NDArray:
    """Compute the embedding of each crop.

    Args:
        data: A table, a DataFrame, a benchmark directory or a directory of images.
        model: A `Model`, a model directory, an OSNet checkpoint, an .onnx file or `hf://OWNER/REPO/FILE`; see
            `Embedder` for preprocessing options.
        out: A .npy file to write the result to.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps". An .onnx file always runs on the CPU.

    Returns:
        (N, D) float32 rows of unit length, in the order of `data`.

    Raises:
        DataError: `data` or one of its images is invalid.
        StorageError: `model` cannot be loaded, or `out` cannot be written.
    """
    crops = read_crops(data)
    if out is not None:
        model_paths = [get_local_path(model)] if isinstance(model, str | Path) else []
        check_output_file(Path(out), crops.source, *model_paths)
    embeddings = embed_site_crops(Embedder(model, device=device), crops)
    if out is not None:
        with open_atomic(Path(out)) as file:
            np.save(file, embeddings)
    return embeddings
