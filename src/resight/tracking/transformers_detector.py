"""A person detector from any object detection model of the transformers library."""

import torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModelForObjectDetection
from transformers import logging as transformers_logging

from resight.backends.device import Device, limit_torch_threads
from resight.errors import InputError, Parameter, summarize_error
from resight.tracking.detections import MIN_DETECTION_SCORE, Detections, calibrate_softmax_scores

# For networks with a variable input size, whose cost grows with the pixel count. Frames are never enlarged.
_MAX_CPU_SHORTEST_EDGE = 400


class TransformersDetector:
    """Runs a model whose classes include "person". No code from its repository is run.

    Args:
        name: A repository on Hugging Face, or a directory that `save_pretrained` wrote.
        device: The device of the network.

    Raises:
        InputError: The model cannot be loaded, or has no such class.
    """

    def __init__(self, name: str, device: Device) -> None:
        verbosity = transformers_logging.get_verbosity()
        transformers_logging.set_verbosity_error()  # its load report lists unused buffers as if they were a problem
        try:
            self._processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
            model, loading_info = AutoModelForObjectDetection.from_pretrained(
                name, trust_remote_code=False, output_loading_info=True
            )
        except Exception as error:  # the hub client, safetensors and transformers share no exception class
            raise InputError(
                t"cannot load the detector '{name}' ({summarize_error(error)}); check the connection, or set "
                t"{Parameter('detector')} to a Hugging Face name, a model directory or an ONNX file"
            ) from error
        finally:
            transformers_logging.set_verbosity(verbosity)
        if loading_info["missing_keys"]:
            raise InputError(t"'{name}' has no weights for detection; choose another {Parameter('detector')}")
        self._person_labels = [label for label, text in model.config.id2label.items() if text.lower() == "person"]
        if not self._person_labels:
            raise InputError(t"the detector '{name}' has no class named person; choose another {Parameter('detector')}")
        self._model = model.to(device.name, memory_format=torch.channels_last).eval()
        self._device = device

    def __call__(self, image: Image.Image) -> Detections:
        size = dict(self._processor.size)
        if size.get("shortest_edge"):
            max_edge = _MAX_CPU_SHORTEST_EDGE if self._device.is_cpu else size["shortest_edge"]
            size["shortest_edge"] = min(*image.size, max_edge)
        with limit_torch_threads(), torch.inference_mode():
            pixel_values = self._processor(images=image, size=size, return_tensors="pt")["pixel_values"]
            outputs = self._model(pixel_values=pixel_values.to(self._device.name, memory_format=torch.channels_last))
            (result,) = self._processor.post_process_object_detection(
                outputs, threshold=MIN_DETECTION_SCORE, target_sizes=[image.size[::-1]]
            )
        is_person = torch.isin(result["labels"].cpu(), torch.tensor(self._person_labels))
        corners = result["boxes"].cpu()[is_person].numpy()
        scores = result["scores"].cpu()[is_person].numpy()
        if outputs.logits.shape[-1] > self._model.config.num_labels:  # a softmax has a class for "no object"
            scores = calibrate_softmax_scores(scores)
        return Detections(corners, scores).remove_duplicates(image.size)
