import pandas as pd
import pytest
from synthetic_video import write_sequence, write_tracks

import resight


@pytest.fixture
def run_crop(tmp_path):
    """Return a function that crops into tmp_path/site, by default from the synthetic sequence, and reads the table."""
    sequence_directory = write_sequence(tmp_path / "walk")
    defaults = {"tracks": write_tracks(tmp_path / "tracks.txt"), "camera": "door", "out": tmp_path / "site"}

    def crop_and_read_table(source=sequence_directory, **options):
        return pd.read_csv(resight.crop(source, **defaults | options).table, dtype={"track": str})

    return crop_and_read_table
