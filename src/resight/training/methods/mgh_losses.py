"""The losses of one MGH epoch, bound to that epoch's pseudo-labels and memory banks."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from resight.backends.device import Device
from resight.backends.sparse_rows import SparseRows
from resight.config.training import LossConfig
from resight.graph.transforms import build_one_hot, compute_centroids, l2_normalize_inplace
from resight.labeling.pipeline import PseudoLabels
from resight.losses.contrastive import batch_loss, inter_camera_loss, intra_camera_loss, sum_over_cameras
from resight.losses.memory_bank import MemoryBank
from resight.losses.smooth_ap import smooth_ap_loss
from resight.models.encoder import EncoderOutput
from resight.training.methods.base import Batch, LossFunction
from resight.training.sampler import assign_camera_proxies

_ONE_HOT_LOGIT = 1e3
_CROPS_PER_PROXY = 4  # approximate; the other images of a batch contribute their nearest proxies too
_CANDIDATE_COUNT_MULTIPLE = 128  # oneDNN compiles and caches a kernel for each shape of matrix product


class MGHLosses:
    """The weighted losses of one epoch. A camera proxy is the set of one cluster's crops from one camera.

    Args:
        pseudo_labels: The clustering of the N crops. Without distances, the targets are one-hot.
        embeddings: (N, D) float32. On the CPU, the instance memory bank updates this array in place.
        cameras: (N,) camera indices.
        config: The loss weights and temperatures.
        device: The training device.

    Attributes:
        proxy_bank: (P, D) moving averages of the proxies.
        instance_bank: (N, D) moving averages of the crops.
    """

    def __init__(
        self, pseudo_labels: PseudoLabels, embeddings: NDArray, cameras: NDArray, config: LossConfig, device: Device
    ) -> None:
        self._config = config
        self._node_indices = torch.tensor(pseudo_labels.node_indices, device=device.name)
        proxy_ids = assign_camera_proxies(pseudo_labels.labels, cameras)
        unique_ids, first_indices = np.unique(proxy_ids, return_index=True)
        first_indices = first_indices[unique_ids >= 0]
        self._labels = torch.tensor(pseudo_labels.labels, device=device.name)
        self._cameras = torch.tensor(cameras, device=device.name)
        self._proxy_ids = torch.tensor(proxy_ids, device=device.name)
        self._proxy_labels = self._labels[first_indices]
        self._proxy_cameras = self._cameras[first_indices]
        centroids = torch.tensor(l2_normalize_inplace(compute_centroids(embeddings, proxy_ids)), device=device.name)
        self._frozen_proxies = centroids.clone() if config.frozen_inter else None
        self.proxy_bank = MemoryBank(centroids, proxy_ids, config.proxy_momentum)
        instances = torch.from_numpy(embeddings).to(device.name)
        self.instance_bank = MemoryBank(instances, np.arange(len(embeddings)), config.instance_momentum)
        self._proxy_affinity = None
        if config.soft_targets and pseudo_labels.distances:
            node_proxy_counts = build_one_hot(pseudo_labels.node_indices).T @ build_one_hot(proxy_ids)
            affinity = pseudo_labels.distances.compute_group_affinity(node_proxy_counts)
            self._proxy_affinity = SparseRows(affinity, device)
        self._cached_logits: tuple[EncoderOutput, Tensor] | None = None

    def get_loss_functions(self) -> dict[str, LossFunction]:
        """Return all losses by their name in the settings and in the model card."""
        return {
            "intra": self.intra_camera_loss,
            "inter": self.inter_camera_loss,
            "smooth_ap": self.smooth_ap_loss,
            "batch": self.batch_loss,
        }

    def _reduce_losses(self, losses: Tensor, batch: Batch) -> Tensor:
        if self._config.reduction == "cameras":
            return sum_over_cameras(losses, batch.select_rows(self._cameras))
        return losses.mean()

    def _get_proxy_logits(self, output: EncoderOutput) -> Tensor:
        """Return the (B, P) logits against the proxy bank, computed once per step."""
        if self._cached_logits is None or self._cached_logits[0] is not output:
            self._cached_logits = (output, output.embeddings @ self.proxy_bank.embeddings.T / self._config.temperature)
        return self._cached_logits[1]

    def intra_camera_loss(self, batch: Batch, output: EncoderOutput) -> Tensor:
        """Return the cross-entropy over the proxies of each image's camera (MGH, eq. 12 and 13).

        The soft targets are a softmax of the affinities, as in the authors' code. The paper does not normalize them.
        """
        logits = self._get_proxy_logits(output)
        if self._proxy_affinity is not None:
            affinity = self._proxy_affinity.gather_rows(batch.select_rows(self._node_indices))
            target_logits = affinity.to(logits.dtype) / self._config.target_temperature
        else:
            proxy_ids = batch.select_rows(self._proxy_ids)
            target_logits = torch.zeros_like(logits).scatter_(1, proxy_ids[:, None], _ONE_HOT_LOGIT)
        is_same_camera = batch.select_rows(self._cameras)[:, None] == self._proxy_cameras
        losses = intra_camera_loss(logits, is_same_camera, target_logits)
        return self._config.intra * self._reduce_losses(losses, batch)

    def inter_camera_loss(self, batch: Batch, output: EncoderOutput) -> Tensor:
        """Return the contrastive loss of each image's cluster proxies against the hardest negative proxies."""
        if self._frozen_proxies is None:
            logits = self._get_proxy_logits(output)
        else:
            logits = output.embeddings @ self._frozen_proxies.T / self._config.temperature
        is_positive = batch.select_rows(self._labels)[:, None] == self._proxy_labels
        losses = inter_camera_loss(logits, is_positive, self._config.negatives)
        return self._config.inter * self._reduce_losses(losses, batch)

    def batch_loss(self, batch: Batch, output: EncoderOutput) -> Tensor:
        """Return the soft batch-hard triplet loss within the batch. It is not part of MGH."""
        logits = output.embeddings @ output.embeddings.T / self._config.temperature
        batch_labels = batch.select_rows(self._labels)
        is_positive = batch_labels[:, None] == batch_labels
        return self._config.batch * self._reduce_losses(batch_loss(logits, is_positive), batch)

    def _gather_candidates(self, is_candidate: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the instance embeddings and labels of a superset of the candidates, and the candidates' mask in it."""
        if not is_candidate.is_cpu:  # `nonzero` would synchronize, which costs more than a product with all N rows
            return self.instance_bank.embeddings, self._labels, is_candidate
        candidate_indices = is_candidate.nonzero()[:, 0]
        padded_indices = functional.pad(candidate_indices, (0, -len(candidate_indices) % _CANDIDATE_COUNT_MULTIPLE))
        is_valid = torch.arange(len(padded_indices)) < len(candidate_indices)
        return self.instance_bank.embeddings.index_select(0, padded_indices), self._labels[padded_indices], is_valid

    def smooth_ap_loss(self, batch: Batch, output: EncoderOutput) -> Tensor:
        """Return the Smooth-AP loss against the instance bank (MGH, eq. 10, in the form of Brown et al.).

        The candidates are the crops of the batch's clusters and of its nearest proxies, not all crops. Outliers are
        excluded, because they may be false negatives.
        """
        config = self._config
        batch_labels = batch.select_rows(self._labels)[:, None]
        neighbor_count = min(len(self._proxy_labels), math.ceil(config.list_length / _CROPS_PER_PROXY))
        nearest_proxy_ids = self._get_proxy_logits(output).detach().topk(neighbor_count).indices
        is_candidate_proxy = (batch_labels == self._proxy_labels).any(dim=0)
        is_candidate_proxy.index_fill_(0, nearest_proxy_ids.flatten(), True)
        embeddings, labels, is_valid = self._gather_candidates(
            is_candidate_proxy[self._proxy_ids] & (self._labels >= 0)
        )
        is_same_label = batch_labels == labels
        return config.smooth_ap * smooth_ap_loss(
            output.embeddings @ embeddings.T,
            is_same_label & is_valid,
            ~is_same_label & is_valid,
            max_positives=min(config.list_positives, config.list_length - 1),
            list_length=config.list_length,
        )
