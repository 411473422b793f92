"""IDF1 by py-motmetrics, from videos to ids that hold across them, with `track` and `link` at their defaults.

The ground truth of NAME.mp4 is NAME.gt.txt, and that of a MOTChallenge sequence is its gt/gt.txt.
"""

import argparse
import time
from pathlib import Path

import motmetrics
import numpy as np
import pandas as pd

import resight
from resight.tracking import DEFAULT_DETECTOR
from resight.tracking.detections import compute_iou_matrix

MIN_IOU = 0.5


def read_boxes(path: Path) -> dict[int, tuple[np.ndarray, np.ndarray]]:
    """Return the ids and corners in each frame of a MOTChallenge file, without the rows that it marks as ignored."""
    rows = pd.read_csv(path, header=None).to_numpy(float)
    rows = rows[rows[:, 6] != 0]
    corners = np.hstack([rows[:, 2:4], rows[:, 2:4] + rows[:, 4:6]])
    indices_by_frame = pd.Series(rows[:, 0]).groupby(rows[:, 0]).indices
    return {frame: (rows[indices, 1], corners[indices]) for frame, indices in indices_by_frame.items()}


def compute_idf1(videos: list[Path], result_directory: Path) -> dict[str, float]:
    """Score all videos in one accumulator, so that an id must be the same in each of them."""
    accumulator = motmetrics.MOTAccumulator(auto_id=True)
    no_boxes = (np.zeros(0), np.zeros((0, 4)))
    for video in videos:
        true_boxes = read_boxes(video / "gt" / "gt.txt" if video.is_dir() else video.with_suffix(".gt.txt"))
        boxes = read_boxes(result_directory / f"{video.stem}.txt")
        for frame in sorted(true_boxes.keys() | boxes.keys()):
            true_ids, true_corners = true_boxes.get(frame, no_boxes)
            ids, corners = boxes.get(frame, no_boxes)
            ious = compute_iou_matrix(true_corners, corners)
            accumulator.update(true_ids, ids, np.where(ious >= MIN_IOU, 1 - ious, np.nan))
    metrics = motmetrics.metrics.create().compute(accumulator, metrics=["idf1", "recall", "precision"])
    return metrics.round(3).iloc[0].to_dict()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path, nargs="+")
    parser.add_argument("--model", required=True)
    parser.add_argument("--detector", default=DEFAULT_DETECTOR)
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    start_seconds = time.process_time()
    table_path = resight.track(options.videos, out=options.out, detector=options.detector).table
    print(f"track: {time.process_time() - start_seconds:.0f} CPU seconds")
    print(resight.link(table_path, model=options.model, mot=options.out / "mot").summary)
    print(compute_idf1(options.videos, options.out / "mot"))


if __name__ == "__main__":
    main()
