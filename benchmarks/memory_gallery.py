"""A gallery of precomputed embeddings, linked and calibrated as `index` does, but held in memory."""

import numpy as np
import pandas as pd
import pyarrow as pa

from resight.gallery.calibration import fit_profile_index
from resight.gallery.linking import link_entries
from resight.gallery.schema import Column, array_to_column, build_unlinked_rows
from resight.gallery.snapshot import SNAPSHOT_COLUMNS, LinkedEntries, Snapshot


def build_rows(table: pd.DataFrame, embeddings: np.ndarray) -> pa.Table:
    """Return unlinked gallery rows for `Crops.to_dataframe()` with a `site` column. An entry's id is its row index."""
    ids = pd.Series(np.arange(len(table)), table.index).astype(str)
    tracks = (table["site"] + table["track"].astype(str)).where(table["track"].notna(), ids)
    columns = {
        **{name: table[name].fillna("").tolist() for name in (Column.SITE, Column.CAMERA, Column.RECORDING)},
        **dict.fromkeys((Column.ID, Column.PATH, Column.FINGERPRINT), ids.tolist()),
        Column.TIME: pa.array(table["time"]),
        Column.TRACK: tracks.tolist(),
        Column.THUMBNAIL: pa.nulls(len(table)),
        Column.EMBEDDING: array_to_column(embeddings),
    }
    return build_unlinked_rows(columns, added_time=0.0)


def build_snapshot(table: pd.DataFrame, embeddings: np.ndarray) -> Snapshot:
    """Return a snapshot whose rows are in the order of `table`. Its `identity` column is not read."""
    rows, missed_merges_by_site = link_entries(build_rows(table, embeddings), embeddings, {}, next_id=1)
    profile_index = fit_profile_index(rows, embeddings, missed_merges_by_site)
    return Snapshot(LinkedEntries(rows.select(SNAPSHOT_COLUMNS), embeddings, profile_index), None, None)
