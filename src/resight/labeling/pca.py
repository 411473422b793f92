"""Dimensionality reduction on a CUDA device."""

import torch
from numpy.typing import NDArray

from resight.backends.device import Device


def project_on_principal_components(embeddings: NDArray, output_dim: int, device: Device) -> NDArray:
    """Return the (N, `output_dim`) coordinates of (N, D) `embeddings` on their leading uncentered components.

    `fit_whitening` otherwise makes this reduction itself, on the CPU and in every round, which takes longer than an
    epoch of training on a GPU when D is several thousand.
    """
    tensor = torch.from_numpy(embeddings).to(device.name)
    basis = torch.linalg.eigh((tensor.T @ tensor).double()).eigenvectors[:, -output_dim:]
    return (tensor @ basis.float()).cpu().numpy()
