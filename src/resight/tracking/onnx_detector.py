"""A person detector from an ONNX file of a network that was trained on COCO."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.special import expit, softmax

from resight.embedding.onnx_runtime import INPUT_DTYPES, create_session, preprocess_images
from resight.errors import StorageError, summarize_error
from resight.models.format import IMAGENET_MEAN, IMAGENET_STD
from resight.tracking.detections import Detections, calibrate_softmax_scores

_DEFAULT_INPUT_SIZE = 640
_COCO_CLASS_COUNT = 80  # person is class 0
_DETR_CLASS_COUNT = 92  # COCO's original ids and "no object"; person is class 1
_END_TO_END_COLUMN_COUNT = 6  # left, top, right, bottom, score, class
_PADDING_COLOR = (114, 114, 114)


def _convert_centers_to_corners(boxes: NDArray) -> NDArray:
    return np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])


class OnnxDetector:
    """Runs a graph with one (1, 3, H, W) image input. Its outputs determine the preprocessing:

    - `logits` and `pred_boxes`, as transformers models export: DETR (92 classes), or RT-DETR and D-FINE (80).
    - One output of shape (1, 84, K) or (1, K, 6), as YOLO models export.

    Raises:
        StorageError: The file is not such a graph.
    """

    def __init__(self, path: Path) -> None:
        try:
            self._session = create_session(path)
            (self._input,) = self._session.get_inputs()
            _, _, height, width = (size if isinstance(size, int) else _DEFAULT_INPUT_SIZE for size in self._input.shape)
            self._input_size = (width, height)
            outputs = self._run(Image.new("RGB", self._input_size))
        except Exception as error:  # ONNX Runtime's exceptions have no other common class
            raise StorageError(f"{path} is not a detector with one image input ({summarize_error(error)})") from error
        shape = outputs.get("logits", next(iter(outputs.values()))).shape
        if outputs.keys() >= {"logits", "pred_boxes"} and shape[-1] in (_COCO_CLASS_COUNT, _DETR_CLASS_COUNT):
            self._is_detr = shape[-1] == _DETR_CLASS_COUNT
            self._detect = self._detect_with_queries
        elif len(shape) == 3 and (shape[1] == 4 + _COCO_CLASS_COUNT or shape[2] == _END_TO_END_COLUMN_COUNT):
            self._detect = self._detect_with_yolo
        else:
            raise StorageError(
                f"{path} has an output of shape {shape}; give a COCO detector with the outputs logits and "
                "pred_boxes, or with one of shape (1, 84, K) or (1, K, 6)"
            )

    def _run(self, image: Image.Image, *, standardize: bool = False) -> dict[str, NDArray]:
        mean, std = (IMAGENET_MEAN, IMAGENET_STD) if standardize else ((0, 0, 0), (1, 1, 1))
        inputs = preprocess_images(np.asarray(image)[None], {"channels": "RGB", "scale": 255, "mean": mean, "std": std})
        outputs = self._session.run(None, {self._input.name: inputs.astype(INPUT_DTYPES[self._input.type])})
        return dict(zip((output.name for output in self._session.get_outputs()), outputs, strict=True))

    def _detect_with_queries(self, image: Image.Image) -> Detections:
        outputs = self._run(image.resize(self._input_size, Image.Resampling.BILINEAR), standardize=self._is_detr)
        logits = outputs["logits"][0].astype(float)
        scores = calibrate_softmax_scores(softmax(logits, axis=1)[:, 1]) if self._is_detr else expit(logits[:, 0])
        return Detections(_convert_centers_to_corners(outputs["pred_boxes"][0]) * np.tile(image.size, 2), scores)

    def _detect_with_yolo(self, image: Image.Image) -> Detections:
        scale = min(np.divide(self._input_size, image.size))
        scaled_size = (max(1, round(scale * image.width)), max(1, round(scale * image.height)))
        padded_image = Image.new("RGB", self._input_size, _PADDING_COLOR)
        padded_image.paste(image.resize(scaled_size, Image.Resampling.BILINEAR))
        rows = next(iter(self._run(padded_image).values()))[0].astype(float)
        if rows.shape[1] == _END_TO_END_COLUMN_COUNT:
            return Detections(rows[:, :4] / scale, rows[:, 4] * (rows[:, 5] == 0))
        return Detections(_convert_centers_to_corners(rows[:4].T) / scale, rows[4])

    def __call__(self, image: Image.Image) -> Detections:
        return self._detect(image).remove_duplicates(image.size)
