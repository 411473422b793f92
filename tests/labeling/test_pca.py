import numpy as np
from numpy.testing import assert_allclose
from oracles.scenes import make_scene

from resight.backends.device import CPU
from resight.graph.transforms import fit_whitening
from resight.labeling.pca import project_on_principal_components


def test_projection_before_whitening_preserves_whitened_inner_products():
    crops, embeddings = make_scene()
    expected = embeddings @ fit_whitening(embeddings, crops.identities, 8)
    projected = project_on_principal_components(embeddings, 8, CPU)
    assert projected.dtype == np.float32
    actual = projected @ fit_whitening(projected, crops.identities, 8)
    assert_allclose(actual @ actual.T, expected @ expected.T, atol=1e-4)
