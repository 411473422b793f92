"""Write a validation protocol from DATA's training identities, so that tuning never sees a test split.

The last `--fraction` of the identities become queries (their first crop in each camera) and gallery rows. Pass the
table to `resight learn` and `resight evaluate`.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from resight import read_crops


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("output_directory", type=Path, help="receives crops.csv")
    parser.add_argument("--fraction", type=float, default=1 / 3)
    options = parser.parse_args()
    crops = read_crops(options.data)
    crops = crops.take(crops.get_split_indices("train"))
    identities = np.unique(crops.identities)
    table = pd.DataFrame(
        {
            "path": [crops.get_image_path(index) for index in range(len(crops))],
            "camera": np.append(crops.camera_names, "")[crops.cameras],
            "time": crops.times,
            "recording": crops.recordings,
            "identity": crops.identities,
        }
    )
    is_held_out = crops.identities >= identities[int(len(identities) * (1 - options.fraction))]
    test_splits = np.where(table.duplicated(["identity", "camera"]), "gallery", "query")
    table["split"] = np.where(is_held_out, test_splits, "train")
    options.output_directory.mkdir(parents=True, exist_ok=True)
    table.to_csv(options.output_directory / "crops.csv", index=False)


if __name__ == "__main__":
    main()
