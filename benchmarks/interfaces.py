"""Time and memory of every command, its Python function and its route, at one size.

The crops are DATA's train rows, repeated as further recordings of new identities by permuting color channels and
flipping vertically. MODEL is any model, and CHILD_MODEL was trained --from it. Training is limited to one epoch
of 20 steps, which keeps every cost that grows with the data. Finished jobs are not repeated.
"""

import argparse
import json
import sys
import time
from itertools import permutations
from pathlib import Path

from measure import measure_command, print_metrics, run_in_subprocess, serve_gallery

SHORT_SCHEDULE_FLAGS = ("--set", "schedule.epochs=1", "--set", "schedule.steps=20")
BOXES_PER_FRAME = 20
# Runs a command, and adds the time inside its function to what it prints.
TIMING_PROGRAM = """
import atexit, json, sys, time, resight
from resight.cli.main import main
name = sys.argv[1]
def call_with_timing(*arguments, **options):
    function = resight.__getattr__(name)
    start_time = time.perf_counter()
    result = function(*arguments, **options)
    atexit.register(print, json.dumps({"function_s": time.perf_counter() - start_time}))
    return result
setattr(resight, name, call_with_timing)
main()
"""


def write_dataset(data: str, crop_count: int, directory: Path) -> None:
    """Write crops.csv for training, test.csv for evaluation, a lifelong plan and a video."""
    import numpy as np
    import pandas as pd
    from PIL import Image

    from resight import read_crops

    source_crops = read_crops(data)
    source_crops = source_crops.take(source_crops.get_split_indices("train"))
    channel_orders = list(permutations(range(3)))
    copy_indices, source_indices = np.divmod(np.arange(crop_count), len(source_crops))
    (directory / "images").mkdir(parents=True, exist_ok=True)
    paths = [f"images/{index}.jpg" for index in range(crop_count)]
    for path, copy_index, source_index in zip(paths, copy_indices, source_indices, strict=True):
        image = np.asarray(Image.open(source_crops.get_image_path(source_index)))[
            :: -1 if copy_index // 6 % 2 else 1, :, channel_orders[copy_index % 6]
        ]
        Image.fromarray(image).save(directory / path, quality=90)
    table = pd.DataFrame(
        {"path": paths, "camera": np.array(source_crops.camera_names)[source_crops.cameras[source_indices]]}
    )
    table = table.assign(
        time=source_crops.times[source_indices],
        recording=copy_indices,
        identity=copy_indices * 10**6 + source_crops.identities[source_indices],
    )
    test_table = table.assign(split=np.where(table.duplicated(["identity", "camera"]), "gallery", "query"))
    test_table.to_csv(directory / "test.csv", index=False)
    test_table.assign(split=test_table["split"].where(table.index < crop_count // 10, "train")).to_csv(
        directory / "site.csv", index=False
    )
    (directory / "plan.toml").write_text('supervised = true\n[[sites]]\ndata = "site.csv"\n')
    write_video(directory, crop_count // BOXES_PER_FRAME)
    table.to_csv(directory / "crops.csv", index=False)


def write_video(directory: Path, frame_count: int) -> None:
    import av
    from PIL import Image

    canvas = Image.new("RGB", (1280, 720))
    lines = []
    with av.open(directory / "video.mp4", "w") as video:
        stream = video.add_stream("libx264", 25, {"preset": "ultrafast"}, width=1280, height=720)
        for frame in range(frame_count):
            if frame % 50 == 0:  # new identities
                for box in range(BOXES_PER_FRAME):
                    canvas.paste(Image.open(directory / f"images/{frame * BOXES_PER_FRAME + box}.jpg"), (64 * box, 300))
                video_frame = av.VideoFrame.from_image(canvas).reformat(format="yuv420p")
            for box in range(BOXES_PER_FRAME):
                lines.append(f"{frame + 1},{frame // 50 * BOXES_PER_FRAME + box + 1},{64 * box + 1},301,64,128\n")
            video_frame.pts = frame
            video.mux(stream.encode(video_frame))
        video.mux(stream.encode())
    (directory / "tracks.txt").write_text("".join(lines))


def build_command_arguments(directory: Path, model: Path, child_model: Path) -> dict[str, tuple]:
    data = directory / "crops.csv"
    vector_arguments = ("--vectors", directory / "vectors.npy")
    gallery_arguments = ("--gallery", directory / "gallery")
    site = json.loads((model / "card.json").read_bytes())["sites"][0]["name"]
    video_arguments = (directory / "video.mp4", "--tracks", directory / "tracks.txt", "--camera", "door", "--every", 0)
    return {
        "check": (data,),
        "crop": (*video_arguments, "--out", directory / "cropped"),
        "embed": (data, "--model", model, "--out", vector_arguments[1]),
        "cluster": (data, *vector_arguments, "--out", directory / "clusters.csv"),
        "link": (data, *vector_arguments, "--out", directory / "people.csv"),
        "evaluate": (directory / "test.csv", *vector_arguments),
        "export": (model, "--out", directory / "int8.onnx", "--int8", "--data", data),
        "index": (data, "--model", model, "--site", site, *gallery_arguments),
        "search": (directory / "images/0.jpg", *gallery_arguments),
        "forget": ("--path", directory / "images/1.jpg", *gallery_arguments),
        "upgrade": ("--model", child_model, *gallery_arguments),
        "serve": (),
        "learn": (data, "--out", directory / "model", *SHORT_SCHEDULE_FLAGS),
        "lifelong": (directory / "plan.toml", "--out", directory / "sites", *SHORT_SCHEDULE_FLAGS),
    }


def time_routes(directory: Path) -> dict:
    """Return the median latency of each route, with one image per request. `forget` is called once."""
    import httpx

    metrics = {}
    start_time = time.perf_counter()
    with (
        serve_gallery(directory / "gallery") as (url, headers),
        httpx.Client(base_url=f"{url}/api/", headers=headers, timeout=None, trust_env=False) as client,
    ):
        image = {"images": ("crop.jpg", (directory / "images/2.jpg").read_bytes())}
        entry = client.post("search", files=image).json()["results"][0][0]
        metrics["first_answer_s"] = time.perf_counter() - start_time
        calls = {route: [("POST", route, {"files": image})] * 9 for route in ("embed", "search", "add")}
        calls["gallery"] = [("GET", "gallery", {})] * 9
        calls["pictures"] = [("GET", f"pictures/{entry['id']}", {})] * 9
        calls["forget"] = [("POST", "forget", {"json": {"paths": [entry["path"]]}})]
        for name, requests in calls.items():
            responses = [
                client.request(method, route, **content).raise_for_status() for method, route, content in requests
            ]
            metrics[f"{name}_ms"] = (
                1000 * sorted(response.elapsed for response in responses)[len(responses) // 2].total_seconds()
            )
    return metrics


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    for name in ("model", "child_model", "output_directory"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--crops", type=int, default=129_360)
    parser.add_argument("--jobs", nargs="+", help="by default all; each needs the files of those before it")
    options = parser.parse_args()
    directory = options.output_directory.resolve()
    if not (directory / "crops.csv").exists():
        run_in_subprocess(write_dataset, options.data, options.crops, directory)
    for name, arguments in build_command_arguments(directory, options.model, options.child_model).items():
        if name in (options.jobs or [name]):
            metrics_path = directory / f"{name}.json"
            if not metrics_path.exists():
                metrics = (
                    measure_command(sys.executable, "-c", TIMING_PROGRAM, name, *arguments)
                    if arguments
                    else time_routes(directory)
                )
                metrics_path.write_text(json.dumps(metrics))
            print_metrics(name, json.loads(metrics_path.read_text()))


if __name__ == "__main__":
    main()
