"""Resolution of the `detector` argument."""

from pathlib import Path

from huggingface_hub import try_to_load_from_cache

from resight.backends.device import DeviceLike, select_device
from resight.errors import ParameterError
from resight.extras import find_missing_modules, require_extra
from resight.tracking import DEFAULT_DETECTOR
from resight.tracking.detections import Detector


def load_detector(detector: str | Path, device: DeviceLike = "auto") -> Detector:
    """Load a Hugging Face repository, a transformers model directory or an .onnx file. ONNX runs on the CPU.

    Raises:
        InputError: The detector cannot be loaded, or the extra that runs it is not installed.
    """
    path = Path(detector)
    if path.suffix.lower() == ".onnx":
        if not path.is_file():
            raise ParameterError("detector", str(detector), expected="an existing file")
        require_extra("export")
        from resight.tracking.onnx_detector import OnnxDetector

        return OnnxDetector(path)
    if path.is_file():
        raise ParameterError("detector", str(detector), expected="a Hugging Face name, a directory or an .onnx file")
    require_extra("track")
    from resight.tracking.transformers_detector import TransformersDetector

    return TransformersDetector(str(detector), select_device(device))


def is_default_detector_available() -> bool:
    """Return whether the default detector can be loaded without installing or downloading anything."""
    is_downloaded = isinstance(try_to_load_from_cache(DEFAULT_DETECTOR, "model.safetensors"), str)
    return is_downloaded and not find_missing_modules("track")
