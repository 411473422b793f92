"""The combination of a parent model and a newly trained site into one model."""

import copy
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from resight.backends.device import Device
from resight.config.training import ContinualConfig
from resight.embedding.torch_runtime import create_torch_runtime
from resight.models.encoder import Encoder
from resight.models.model import Model, Prototypes, Routing, Site
from resight.models.router import fit_router
from resight.models.state import export_state
from resight.training.continual import interpolate_weights
from resight.training.prototypes import fit_compatibility_map
from resight.training.site_distribution import convert_prototypes, fit_site_distribution, merge_distributions


def _assign_encoders(
    parent: Model, child: Model, config: ContinualConfig, is_trained: bool
) -> tuple[Encoder, dict[str, Encoder]]:
    """Return the shared encoder, and each site's own encoder by name. A site without one uses the shared one."""
    name = child.sites[0].name
    own_encoders = {site.name: parent.encoders[site.branch] for site in parent.sites if site.branch is not None}
    if not is_trained:
        return parent.encoder, own_encoders
    other_names = [site.name for site in parent.sites if site.name != name]
    needs_branch = name in own_encoders or (config.branches and bool(other_names))
    if not needs_branch:
        return child.encoder, own_encoders
    if parent.get_site(name):
        return parent.encoder, own_encoders | {name: child.encoder}
    shared_encoder = copy.deepcopy(child.encoder)
    interpolate_weights(shared_encoder, export_state(parent.encoder), config.alpha)
    # The sites that used the shared weights keep them as they were.
    return shared_encoder, dict.fromkeys(other_names, parent.encoder) | own_encoders | {name: child.encoder}


def _select_probe(parent: Model) -> Encoder | None:
    """Return the encoder whose embeddings are the routing features, or None if they are image statistics."""
    if parent.routing:
        probe_index = parent.routing.probe_index
        return None if probe_index is None else parent.encoders[probe_index]
    return None if all(site.distribution for site in parent.sites) else parent.encoder


def _merge_site(earlier_site: Site, site: Site) -> Site:
    """Return `site` with what the model kept of earlier crops of the same cameras."""
    distribution = site.distribution
    if earlier_site.distribution and distribution:
        distribution = merge_distributions(earlier_site.distribution, distribution)
    prototypes = Prototypes(*map(np.concatenate, zip(earlier_site.prototypes, site.prototypes, strict=True)))
    return replace(site, prototypes=prototypes, travel=site.travel or earlier_site.travel, distribution=distribution)


def _add_routing(model: Model, own_encoders: Mapping[str, Encoder], probe: Encoder | None) -> Model:
    branches = list(dict.fromkeys([*own_encoders.values(), *([probe] if probe else [])]))
    branch_indices = {name: branches.index(encoder) for name, encoder in own_encoders.items()}
    sites = tuple(replace(site, branch=branch_indices.get(site.name)) for site in model.sites)
    distributions = {site.name: site.distribution for site in sites if site.distribution}
    encoder_indices = [branch_indices.get(name, len(branches)) for name in distributions]
    router = fit_router(list(distributions.values()), encoder_indices, len(branches) + 1, linear=probe is not None)
    routing = Routing(tuple(branches), router, branches.index(probe) if probe else None)
    return replace(model, sites=sites, routing=routing)


def extend_parent(
    parent: Model,
    child: Model,
    config: ContinualConfig,
    *,
    images: NDArray,
    embedding_pair: tuple[NDArray, NDArray] | None,
    device: Device,
) -> Model:
    """Return a model with the sites of `parent` and the one site of `child`.

    Args:
        parent: The model that the run started from.
        child: The trained encoder and its site.
        config: The continual learning settings.
        images: The site's (N, H, W, 3) uint8 images.
        embedding_pair: Their (N, D) embeddings before and after training, or None if the initial weights were kept.
        device: Computes the routing features, if they are embeddings.
    """
    (new_site,) = child.sites
    shared_encoder, own_encoders = _assign_encoders(parent, child, config, is_trained=embedding_pair is not None)
    probe = _select_probe(parent) if own_encoders else None
    sites = {site.name: site for site in parent.sites}
    if probe:
        probe_runtime = create_torch_runtime(replace(child, encoder=probe), device)
        new_site = replace(new_site, distribution=fit_site_distribution(images, probe_runtime))
    if probe and not parent.routing:
        sites = {name: replace(site, distribution=convert_prototypes(site.prototypes)) for name, site in sites.items()}

    changed_names = [name for name in sites if own_encoders.get(name, shared_encoder) is child.encoder]
    compatibility_map = np.eye(child.encoder.embedding_dim, dtype=np.float32)
    if embedding_pair:
        fixed_prototypes = [site.prototypes for name, site in sites.items() if name not in changed_names]
        compatibility_map = fit_compatibility_map(*embedding_pair, fixed_prototypes)
    for name in changed_names:
        means, stds = sites[name].prototypes
        sites[name] = replace(sites[name], prototypes=Prototypes(means @ compatibility_map, stds))
    if new_site.name in sites:
        new_site = _merge_site(sites.pop(new_site.name), new_site)

    ancestor_maps = {model_id: matrix @ compatibility_map for model_id, matrix in parent.upgrades.items()}
    model = replace(
        child,
        encoder=shared_encoder,
        sites=(*sites.values(), new_site),
        parent=parent.model_id,
        head=child.head or parent.head,
        upgrades={**ancestor_maps, parent.model_id: compatibility_map},
    )
    return _add_routing(model, own_encoders, probe) if own_encoders else model
