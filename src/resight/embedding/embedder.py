"""The single path from images to embeddings, which every command uses."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from resight.backends.device import CPU, DeviceLike, select_device
from resight.data.crops import Crops
from resight.data.images import ImageLike, decode_images, open_image, resize_image, to_image_list
from resight.errors import DataError, InputError, Parameter
from resight.extras import require_extra
from resight.models.reference import ModelReference, resolve_model_reference
from resight.progress import track_progress

if TYPE_CHECKING:
    from resight.embedding.onnx_runtime import OnnxEncoder
    from resight.models.model import Model

logger = logging.getLogger(__name__)
type ModelLike = str | Path | Model
# Below these image counts, timing other runtimes, or exporting for one, costs more than it can save.
_AUTOTUNE_THRESHOLD = 1024
ONNX_EXPORT_THRESHOLD = 8192
_OSNET_EXPORT_THRESHOLD = 1536  # lower, because ONNX Runtime runs its many small layers several times faster
_AUTOTUNE_BATCH_SIZE = 32
_DECODE_CHUNK_SIZE = 1024


class Embedder:
    """Computes (N, D) float32 embeddings of unit length.

    Args:
        model: A `Model`, which is not modified, a model directory, a Torchreid OSNet checkpoint (.pth or .pt), an
            .onnx file, or `hf://OWNER/REPO/FILE`. An .onnx file does not import torch. A file may be followed by
            its preprocessing, as in `FILE?scale=1&channels=BGR`; the keys are `height`, `width`, `channels`,
            `resize`, `scale`, `mean` and `std`. A model with several sites routes each image to a site's weights;
            `DIRECTORY?site=NAME` uses one site's for all.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps". An .onnx file always runs on the CPU, with a warning if
            another device is requested.

    Attributes:
        model: The loaded model, or None for an .onnx file.
        onnx_encoder: The loaded .onnx file, or None for any other model.
        model_id: Identifies the embedding space; only embeddings with the same id are comparable.
        dimensions: The embedding width, D.
        size: The (height, width) that images are resized to.
        device: The device that the network runs on.

    Raises:
        StorageError: The model cannot be loaded.
        ParameterError: `device` is unknown or unavailable.
    """

    def __init__(self, model: ModelLike, *, device: DeviceLike = "auto") -> None:
        self.model: Model | None = None
        self._runtime: Callable[[NDArray], NDArray]
        self.onnx_encoder: OnnxEncoder | None = None
        source = resolve_model_reference(model) if isinstance(model, str | Path) else model
        if isinstance(source, ModelReference) and source.is_onnx:
            require_extra("export")
            from resight.embedding.onnx_runtime import load_onnx_encoder

            requested_device = select_device(device, prefer_cpu=True)
            if not requested_device.is_cpu:
                logger.warning(
                    "%s runs on the CPU, like every ONNX file; to embed on %s, give a model directory or checkpoint",
                    model,
                    requested_device.name,
                )
            self.device = CPU
            self.onnx_encoder = load_onnx_encoder(source)
            self._runtime = self.onnx_encoder
            metadata = self.onnx_encoder.metadata
        else:
            from resight.embedding.torch_runtime import create_torch_runtime
            from resight.models.serialization import load_model

            self.device = select_device(device)
            self.model = load_model(source)
            self._runtime = create_torch_runtime(self.model, self.device)
            metadata = self.model.card()
        self.model_id: str = metadata["model_id"]
        self.dimensions: int = metadata["dimensions"]
        self.size: tuple[int, int] = (metadata["preprocessing"]["height"], metadata["preprocessing"]["width"])
        self._resize: str = metadata["preprocessing"]["resize"]
        self._is_autotuned = False

    def __call__(self, images: ImageLike | Sequence[ImageLike]) -> NDArray:
        """Embed one image or a sequence: paths, Pillow images or (H, W, 3) uint8 RGB arrays, of any sizes."""
        image_list = to_image_list(images)

        def decode_batch(indices: NDArray) -> NDArray:
            return np.stack(
                [np.asarray(resize_image(open_image(image_list[index]), *self.size, self._resize)) for index in indices]
            )

        return self._embed_in_chunks(len(image_list), decode_batch)

    def boxes(self, frame: ImageLike, boxes: ArrayLike) -> NDArray:
        """Embed regions of one frame.

        Args:
            frame: A path, a Pillow image or an (H, W, 3) uint8 RGB array.
            boxes: Rows of left, top, right, bottom, in pixels from 0. Further columns are ignored, and boxes are
                clipped to the frame.

        Raises:
            DataError: `boxes` has another shape, or is not finite.
        """
        coordinates = np.atleast_2d(np.asarray(boxes, float))
        image = open_image(frame)
        if not coordinates.size:
            return self([])
        if coordinates.ndim > 2 or coordinates.shape[1] < 4 or not np.isfinite(coordinates[:, :4]).all():
            raise DataError(
                t"{Parameter('boxes')} has shape {coordinates.shape}; give finite rows of left, top, right, bottom"
            )
        # Trackers predict boxes that have left the frame; each still covers at least one pixel.
        top_left = coordinates[:, :2].round().clip(0, np.array(image.size) - 1)
        bottom_right = coordinates[:, 2:4].round().clip(top_left + 1, image.size)
        clipped_boxes = np.hstack([top_left, bottom_right]).astype(int).tolist()
        return self([image.crop(tuple(box)) for box in clipped_boxes])

    def get_features(self, boxes: ArrayLike, frame: NDArray) -> NDArray:
        """Embed `boxes` of an OpenCV BGR `frame`. This is the method that BoxMOT's trackers call."""
        return self.boxes(frame[..., ::-1], boxes)

    def crops(self, crops: Crops) -> NDArray:
        """Embed each row of `crops`, the result of `read_crops`, in order."""
        return self._embed_in_chunks(len(crops), lambda indices: self.decode_crops(crops.take(indices)))

    def decode_crops(self, crops: Crops) -> NDArray:
        """Return the images of `crops` as (N, H, W, 3) uint8 RGB, resized as the model requires."""
        return decode_images(crops, *self.size, resize=self._resize)

    def _autotune_runtime(self, image_count: int, decode_batch: Callable[[NDArray], NDArray]) -> None:
        if self.model is None or self._is_autotuned or image_count < _AUTOTUNE_THRESHOLD:
            return
        from resight.embedding.autotune import select_fastest_runtime

        sample_batch = decode_batch(np.linspace(0, image_count - 1, _AUTOTUNE_BATCH_SIZE).astype(int))
        threshold = _OSNET_EXPORT_THRESHOLD if self.model.encoder.is_osnet else ONNX_EXPORT_THRESHOLD
        include_onnx = image_count >= threshold * len(self.model.encoders)
        self._runtime = select_fastest_runtime(self.model, sample_batch, self.device, include_onnx=include_onnx)
        self._is_autotuned = True

    def _embed_in_chunks(self, image_count: int, decode_batch: Callable[[NDArray], NDArray]) -> NDArray:
        self._autotune_runtime(image_count, decode_batch)
        embeddings = np.empty((image_count, self.dimensions), np.float32)
        with track_progress("Crops", image_count) as advance:
            for start in range(0, image_count, _DECODE_CHUNK_SIZE):
                indices = np.arange(start, min(image_count, start + _DECODE_CHUNK_SIZE))
                embeddings[indices] = self._runtime(decode_batch(indices))
                advance(len(indices))
        if not np.isfinite(embeddings.sum(axis=1)).all():
            remedy = "train it again" if self.model else "check its preprocessing options"
            raise InputError(f"the model {self.model_id} returns embeddings that are not finite; {remedy}")
        return embeddings
