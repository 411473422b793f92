"""Throughput from JPEG files to embeddings: the model, its float32 and int8 exports, and a peer, in one run.

The peer is any command that takes a file of image paths as its last argument and prints `images_per_s` as JSON.
"""

import argparse
import shlex
import tempfile
import time
from pathlib import Path

import numpy as np
from measure import measure_command, print_metrics

import resight
from resight.data.crops import Crops

WARMUP_IMAGE_COUNT = 64


def measure_throughput(model: str | Path, warmup_crops: Crops, timed_crops: Crops) -> float:
    """Return the images per second at which `model` embeds `timed_crops`, including decoding."""
    embedder = resight.Embedder(model)
    embedder.crops(warmup_crops)
    start_time = time.perf_counter()
    embedder.crops(timed_crops)
    return len(timed_crops) / (time.perf_counter() - start_time)


def main() -> None:
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("model")
    parser.add_argument("--peer", metavar="COMMAND")
    parser.add_argument("--images", type=int, default=2048)
    parser.add_argument("--score", action="store_true", help="also report the mAP of the int8 export")
    arguments = parser.parse_args()
    resight.configure_malloc()  # as the command line does
    crops = resight.read_crops(arguments.data)
    train_crops = crops.take(crops.get_split_indices("train"))
    warmup_crops = train_crops.take(np.arange(WARMUP_IMAGE_COUNT))
    timed_crops = train_crops.take(np.arange(arguments.images))
    with tempfile.TemporaryDirectory() as temporary_directory:
        float32_path = Path(temporary_directory, "float32.onnx")
        int8_path = Path(temporary_directory, "int8.onnx")
        resight.export(arguments.model, float32_path)
        print_metrics("int8 export", resight.export(arguments.model, int8_path, int8=True, data=train_crops).to_dict())
        for name, model in {"model": arguments.model, "float32 export": float32_path, "int8": int8_path}.items():
            print_metrics(name, {"images_per_s": measure_throughput(model, warmup_crops, timed_crops)})
        if arguments.peer:
            image_list_path = Path(temporary_directory, "paths.txt")
            image_paths = [str(timed_crops.get_image_path(index)) for index in range(len(timed_crops))]
            image_list_path.write_text("\n".join(image_paths))
            print_metrics("peer", measure_command(*shlex.split(arguments.peer), image_list_path))
        if arguments.score:
            print_metrics("int8", resight.evaluate(crops, model=int8_path).to_dict())


if __name__ == "__main__":
    main()
