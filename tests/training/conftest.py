import pytest

from resight.config.network import NetworkConfig
from resight.models.encoder import Encoder


@pytest.fixture(scope="session")
def encoder():
    """An untrained encoder with 32 embedding dimensions. It is shared, so tests must not modify it."""
    config = NetworkConfig(
        backbone="resnet10t",
        weights="random",
        last_stage="drop",
        height=32,
        width=32,
        stripes=1,
        power=3,
        projection=32,
        neck=False,
    )
    return Encoder(config).eval()
