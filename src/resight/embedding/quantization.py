"""Static int8 quantization of an exported graph."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from onnxruntime import quantization
from onnxruntime.quantization import calibrate, quant_utils

from resight.embedding.onnx_runtime import BACKBONE_PREFIX, INPUT_NAME, create_session

_CALIBRATION_BATCH_SIZE = 16


class _CalibrationReader(quantization.CalibrationDataReader):
    def __init__(self, inputs: NDArray) -> None:
        batches = np.array_split(inputs, 1 + len(inputs) // _CALIBRATION_BATCH_SIZE)
        self._feeds = ({INPUT_NAME: batch} for batch in batches)

    def get_next(self) -> dict[str, NDArray] | None:
        return next(self._feeds, None)


def _write_activation_ranges(graph_path: Path, inputs: NDArray, ranges_path: Path) -> None:
    """Calibrate in a session from `create_session`; that of `quantize_static` would ignore the affinity mask."""
    augmented_path = graph_path.with_name("augmented.onnx")
    calibrator = calibrate.MinMaxCalibrater(graph_path, augmented_model_path=str(augmented_path))
    calibrator.augment_graph()
    calibrator.infer_session = create_session(augmented_path, optimize=False)
    calibrator.collect_data(_CalibrationReader(inputs))
    calibrate.save_tensors_data(calibrator.compute_data(), ranges_path)


def quantize_graph(graph: onnx.ModelProto, calibration_inputs: NDArray) -> onnx.ModelProto:
    """Return `graph` with its backbone in int8. The pooling and the neck stay in float32.

    Args:
        graph: The float32 graph.
        calibration_inputs: (N, 3, H, W) preprocessed images, which determine the activation ranges.
    """
    backbone_node_names = [node.name for node in graph.graph.node if node.name.startswith(BACKBONE_PREFIX)]
    # This graph needs no preprocessing pass. Without the marker, the quantizer recommends one through
    # logging.warning, which also installs a handler on the root logger.
    quant_utils.add_pre_process_metadata(graph)
    with tempfile.TemporaryDirectory() as temporary_directory:
        float32_path = Path(temporary_directory, "float32.onnx")
        ranges_path = Path(temporary_directory, "ranges.json")
        int8_path = Path(temporary_directory, "int8.onnx")
        onnx.save(graph, float32_path)
        _write_activation_ranges(float32_path, calibration_inputs, ranges_path)
        quantization.quantize_static(
            float32_path,
            int8_path,
            calibration_cache_path=ranges_path,
            nodes_to_quantize=backbone_node_names,
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            reduce_range=True,  # with 8-bit weights, sums overflow on processors without VNNI
        )
        return onnx.load(int8_path)
