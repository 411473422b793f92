"""Build the site suite: eight small, sparse, recurring and fragmented sites, from public data sets.

DATA_ROOT holds Market-1501-v15.09.15; cuhk01 and ward, each with a crops.csv that has identities (and tracks, for
ward); and terrace, with two EPFL Terrace videos, each NAME.mp4 beside its MOTChallenge boxes NAME.gt.txt. Each site is
written to OUTPUT_DIRECTORY/SEED/NAME/crops.csv. Its `identity` column is for scoring only.
"""

import argparse
from pathlib import Path

import av
import numpy as np
import pandas as pd

from resight import read_crops

TRACK_GAP_SECONDS = 20
SECONDS_PER_DAY = 86_400
TERRACE_FRAME_RATE = 25


def assign_tracks(crops: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Split each identity's crops per camera at gaps above TRACK_GAP_SECONDS; track ids are shuffled."""
    crops = crops.sort_values(["identity", "camera", "time"])
    gaps = crops.groupby(["identity", "camera"]).time.diff()
    track_indices = (gaps.isna() | (gaps > TRACK_GAP_SECONDS)).cumsum()
    return crops.assign(track=rng.permutation(len(crops) + 1)[track_indices])


def sample_identities(crops: pd.DataFrame, identity_count: int, rng: np.random.Generator) -> pd.DataFrame:
    return crops[crops.identity.isin(rng.choice(crops.identity.unique(), identity_count, replace=False))]


def build_sparse_site(market: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """One crop per sighting: 35% of the identities appear in two consecutive cameras, the rest in one."""
    row_indices = []
    for _, crops in market.sort_values("time").groupby("identity"):
        transitions = np.flatnonzero(np.diff(crops.camera) != 0)
        first_offset = rng.choice(transitions) if len(transitions) else 0
        crop_count = 2 if len(transitions) and rng.random() < 0.35 else 1
        row_indices += list(crops.index[first_offset : first_offset + crop_count])
    return market.loc[row_indices]


def build_recurring_site(market: pd.DataFrame, rng: np.random.Generator, day_count: int = 4) -> pd.DataFrame:
    """Distribute the crops of 40 identities over `day_count` days. Arrival times are synthetic."""
    crops = sample_identities(market[market.groupby("identity").path.transform("size") >= 24], 40, rng)
    crops = crops.assign(day=rng.integers(day_count, size=len(crops)))
    visit_indices = crops.groupby(["identity", "day"]).ngroup()
    arrival_offsets = rng.uniform(-1800, 1800, visit_indices.max() + 1)[visit_indices]
    crops = crops.assign(time=crops.time + 3600 + crops.day * SECONDS_PER_DAY + arrival_offsets)
    return assign_tracks(crops.drop(columns="day"), rng)


def build_terrace_site(terrace_directory: Path, output_directory: Path, rng: np.random.Generator) -> pd.DataFrame:
    """Two overlapping cameras, 9 identities, 2 crops per second; true tracks are cut into 5 s fragments."""
    output_directory.mkdir(parents=True, exist_ok=True)
    rows = []
    for video_path in sorted(terrace_directory.glob("*.mp4")):
        boxes = np.loadtxt(video_path.with_suffix(".gt.txt"), delimiter=",", dtype=int)
        with av.open(video_path) as container:
            for frame_number, frame in enumerate(container.decode(video=0), start=1):
                if frame_number % 12:
                    continue
                image = frame.to_image()
                for _, identity, left, top, width, height, *_ in boxes[boxes[:, 0] == frame_number]:
                    box = np.clip([left, top, left + width, top + height], 0, image.size * 2)
                    if (box[2] - box[0]) * (box[3] - box[1]) > 0.6 * width * height:
                        path = output_directory / f"{len(rows):05d}.jpg"
                        image.crop(box.tolist()).save(path, quality=95)
                        rows.append((path, video_path.stem, frame_number / TERRACE_FRAME_RATE, identity))
    crops = pd.DataFrame(rows, columns=["path", "camera", "time", "identity"])
    fragment_indices = crops.groupby(["camera", "identity", (crops.time + 0.7 * crops.identity) // 5]).ngroup()
    return crops.assign(track=rng.permutation(len(crops))[fragment_indices])


def write_sites(data_root: Path, output_directory: Path, seed: int) -> None:
    rng = np.random.default_rng(seed)
    market = read_crops(data_root / "Market-1501-v15.09.15").to_dataframe().query("split == 'train'")
    market = market[["path", "camera", "time", "identity"]].astype({"camera": int, "identity": int})
    cuhk01 = read_crops(data_root / "cuhk01").to_dataframe()[["path", "camera", "identity"]].astype({"identity": int})
    cuhk01 = sample_identities(cuhk01, 100, rng)
    sites = {f"people-{count}": assign_tracks(sample_identities(market, count, rng), rng) for count in (10, 50, 150)}
    sites["sparse"] = build_sparse_site(market, rng)
    sites["recurring"] = build_recurring_site(market, rng)
    sites["ward"] = read_crops(data_root / "ward").to_dataframe()[["path", "camera", "track", "identity"]]
    sites["two-cameras"] = cuhk01.assign(track=rng.permutation(200)[cuhk01.groupby(["identity", "camera"]).ngroup()])
    sites["terrace"] = build_terrace_site(data_root / "terrace", output_directory / "terrace", rng)
    for name, crops in sites.items():
        (output_directory / name).mkdir(parents=True, exist_ok=True)
        crops.sample(frac=1, random_state=seed).to_csv(output_directory / name / "crops.csv", index=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_root", type=Path)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--seeds", nargs="+", type=int, default=[3, 4, 5])
    options = parser.parse_args()
    for seed in options.seeds:
        write_sites(options.data_root.resolve(), options.output_directory.resolve() / str(seed), seed)


if __name__ == "__main__":
    main()
