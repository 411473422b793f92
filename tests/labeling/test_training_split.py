from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from oracles.graph import to_partition
from oracles.scenes import make_crops, make_random_embeddings, make_scene

import resight
from resight.config.labeling import LabelingConfig
from resight.errors import DataError, ParameterError
from resight.labeling.training_split import label_training_split


def test_training_split_labels_only_train_rows():
    crops, embeddings = make_scene(12, crops_per_visit=5)
    is_train = crops.identities % 4 > 0
    crops = replace(crops, splits=np.where(is_train, 0, 2).astype(np.int8))
    result = label_training_split(crops, embeddings.__getitem__, LabelingConfig(), fit_time_model=True)
    assert to_partition(result.labels) == to_partition(crops.identities[is_train])
    assert result.time_model is not None


def test_training_split_rejects_single_row():
    with pytest.raises(DataError, match="1 train rows"):
        label_training_split(make_crops([0]), make_random_embeddings(1).__getitem__, LabelingConfig())


def test_cluster_result_has_short_repr_and_dataframe_equal_to_output_file(tmp_path):
    crops, embeddings = make_scene(12, crops_per_visit=5)
    output_path = tmp_path / "clusters.csv"
    result = resight.cluster(crops, vectors=embeddings, out=output_path, device="cpu")
    table = result.to_dataframe()
    assert_array_equal(table["cluster"], result.labels)
    assert table.to_dict("list") == pd.read_csv(output_path).to_dict("list")
    assert len(repr(result)) < 250


def test_cluster_rejects_unknown_device():
    crops, embeddings = make_scene(2)
    with pytest.raises(ParameterError, match="device"):
        resight.cluster(crops, vectors=embeddings, device="tpu")
