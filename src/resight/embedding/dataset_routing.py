"""Routing a whole data set at once, which is more accurate than routing each of its crops."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from resight.data.crops import Crops
from resight.embedding.embedder import Embedder

if TYPE_CHECKING:
    from resight.models.model import Model

_SAMPLE_COUNT = 256
_MIN_RELATIVE_WEIGHT = 0.25  # of the largest mean routing weight; sites with similar cameras have similar weights
_MIN_AGREEMENT = 0.8  # the mean weight of each camera's main branch, below which the site is an unseen one


def _select_model(embedder: Embedder, model: Model, crops: Crops) -> Model:
    """Return `model` if each camera of `crops` is clearly one of its sites, or else one network for all of them."""
    from resight.models.inference import route_images

    assert model.routing
    sample = crops.take(np.arange(0, len(crops), 1 + len(crops) // _SAMPLE_COUNT))
    weights, _ = route_images(
        model.encoders, model.routing.router, model.routing.probe_index, embedder.decode_crops(sample)
    )
    weights /= weights.sum(axis=1, keepdims=True)
    # A site's name is only a directory's name, which two sites may share.
    if site := model.get_site(crops.site):
        totals = weights.sum(axis=0)
        if totals[-1 if site.branch is None else site.branch] >= _MIN_RELATIVE_WEIGHT * totals[:-1].max():
            return model.select_site(site.name)
    cameras = np.unique(sample.cameras)
    agreement = sum(weights[sample.cameras == camera, :-1].sum(axis=0).max() for camera in cameras) / len(sample)
    return model if agreement >= _MIN_AGREEMENT else replace(model, routing=None)


def embed_site_crops(embedder: Embedder, crops: Crops, site_name: str | None = None) -> NDArray:
    """Return the (N, D) embeddings of `crops`, by the weights of the site `site_name` if the model has it.

    Otherwise a sample decides between the site that has the name of `crops`, routing each crop, and the shared
    weights. The crops of an unseen site would be scattered over branches, none of which suits them.
    """
    model = embedder.model
    if model and model.routing and len(crops):
        site = model.get_site(site_name or "")
        model = model.select_site(site.name) if site else _select_model(embedder, model, crops)
        if model.routing is None:
            embedder = Embedder(model, device=embedder.device)
    return embedder.crops(crops)
