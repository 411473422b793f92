"""The source of a command's embeddings: a model, or a precomputed array."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from resight import limits
from resight.backends.device import DeviceLike, select_device
from resight.data.crops import Crops
from resight.embedding.dataset_routing import embed_site_crops
from resight.embedding.embedder import Embedder, ModelLike
from resight.errors import DataError, InputError, Parameter
from resight.graph.transforms import l2_normalize_inplace
from resight.models.reference import get_local_path

type VectorsLike = str | Path | NDArray
_READ_CHUNK_SIZE = 16_384
_ACCELERATOR_THRESHOLD = 50_000  # rows; below it, importing torch takes longer than a k-NN search on the CPU


def _open_embeddings(vectors: VectorsLike, name: str, crops: Crops) -> NDArray:
    """Return `vectors` as an array, memory-mapped if it is a file, after validating its shape and dtype."""
    try:
        array = np.lib.format.open_memmap(vectors, "r") if isinstance(vectors, str | Path) else np.asarray(vectors)
    except (OSError, ValueError, EOFError) as error:
        raise DataError(f"{name} cannot be read ({error}); give one array saved with numpy.save") from error
    if array.ndim != 2 or not array.shape[1] or array.dtype.kind not in "fiu":
        raise DataError(f"{name} holds {array.dtype} of shape {array.shape}; give floats, one row for each crop")
    limits.check_limit(name, array.shape[1], limits.MAX_EMBEDDING_DIM, "columns", "give one short vector for each crop")
    if len(array) != len(crops):
        raise DataError(
            t"{name} has {len(array):,} rows but {crops.source} has {len(crops):,}; "
            t"give one vector for each row of {Parameter('data')}, in its order"
        )
    return array


class EmbeddingSource:
    """Provides the embeddings of `crops` from exactly one of `model` and `vectors`.

    Args:
        crops: The rows to embed.
        model: Any model that `Embedder` accepts.
        vectors: An (N, D) array or .npy file, with one row for each row of `crops`.
        device: The requested device. Without a torch model, "auto" is the CPU for small inputs, and does not import
            torch.
        site: The model's site whose weights embed the crops; see `embed_site_crops`.

    Attributes:
        crops: The rows to embed.
        name: Names the source in messages and reports.
        input_paths: The input paths, which no output may overwrite.
        model: The loaded model, if it has sites. None for `vectors`, an .onnx file and a checkpoint, which have no
            transition times.
        device: The device for the rest of the command.

    Raises:
        InputError: Both or neither of `model` and `vectors` are given, or the one given is invalid.
    """

    def __init__(
        self,
        crops: Crops,
        model: ModelLike | None,
        vectors: VectorsLike | None,
        device: DeviceLike = "auto",
        site: str | None = None,
    ) -> None:
        if (model is None) == (vectors is None):
            raise InputError(t"give either {Parameter('model')} or {Parameter('vectors')}, and not both")
        self.crops = crops
        self.input_paths = [crops.source]
        self.name = "the array of vectors" if model is None else "the model"
        source = vectors if model is None else model
        if isinstance(source, str | Path):
            self.input_paths.append(get_local_path(source))
            self.name = str(source)
        self._site = site
        self._vectors = vectors
        if vectors is not None:
            _open_embeddings(vectors, self.name, crops)
        self._embedder = None if model is None else Embedder(model, device=device)
        torch_model = self._embedder.model if self._embedder else None
        self.model = torch_model if torch_model and torch_model.sites else None
        if self._embedder and torch_model:
            self.device = self._embedder.device
        else:
            self.device = select_device(device, prefer_cpu=len(crops) < _ACCELERATOR_THRESHOLD)

    def load_embeddings(self, indices: NDArray) -> NDArray:
        """Return the float32 embeddings, of unit length, of the rows at `indices`.

        Raises:
            DataError: A precomputed row is all zero or not finite.
        """
        if self._embedder:
            return embed_site_crops(self._embedder, self.crops.take(indices), self._site)
        assert self._vectors is not None
        array = _open_embeddings(self._vectors, self.name, self.crops)  # mapped only while it is read
        embeddings = np.empty((len(indices), array.shape[1]), np.float32)
        for start in range(0, len(indices), _READ_CHUNK_SIZE):
            chunk_indices = indices[start : start + _READ_CHUNK_SIZE]
            chunk = array[chunk_indices].astype(np.result_type(array.dtype, np.float32))
            max_magnitudes = np.abs(chunk).max(axis=1)
            is_invalid = ~np.isfinite(max_magnitudes) | (max_magnitudes == 0)
            if is_invalid.any():
                row_index = chunk_indices[is_invalid.argmax()]
                raise DataError(
                    f"{self.name}: row {row_index} (from 0; '{self.crops.paths[row_index]}') is all zero or not "
                    "finite; embed that crop again, or remove it from both files"
                )
            # Scaled first, so that neither the cast to float32 nor the norm overflows.
            embeddings[start : start + _READ_CHUNK_SIZE] = chunk / max_magnitudes[:, None]
        return l2_normalize_inplace(embeddings)
