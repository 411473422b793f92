"""A trained model in memory."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

from numpy.typing import NDArray
from safetensors.numpy import save

from resight.errors import InputError
from resight.models.encoder import Encoder
from resight.models.format import TIME_MODEL_VALUES, compute_model_id, compute_routed_model_id
from resight.models.router import Router, SiteDistribution
from resight.models.state import export_state
from resight.models.weights import serialize_weights
from resight.spatiotemporal.model import TransitionTimeModel


class Prototypes(NamedTuple):
    """One diagonal Gaussian per identity, in the embedding space of the model that holds them.

    Attributes:
        means: (P, D) means, which are not of unit length.
        stds: (P, D) standard deviations.
    """

    means: NDArray
    stds: NDArray


@dataclass(frozen=True, kw_only=True, repr=False)
class Site:
    """What a model retains from one training site.

    Attributes:
        name: The site's name.
        prototypes: The distribution of each identity or cluster.
        travel: The transition times between the site's cameras, or None.
        record: The training statistics, as the card stores them.
        branch: The index of the site's own encoder in `Routing.branches`, or None if it uses the shared one.
        distribution: Of its images' routing features. A site that 0.1.0 trained has none.
    """

    name: str
    prototypes: Prototypes
    travel: TransitionTimeModel | None
    record: dict[str, Any]
    branch: int | None = None
    distribution: SiteDistribution | None = None

    def __repr__(self) -> str:
        time_model = "None" if self.travel is None else f"<{len(self.travel.camera_names)} cameras>"
        return f"Site(name={self.name!r}, prototypes=<{len(self.prototypes.means)} identities>, travel={time_model})"


def _build_site_entry(site: Site) -> dict[str, Any]:
    time_model_values = None
    if site.travel:
        time_model_values = {name: getattr(site.travel, attribute) for attribute, name in TIME_MODEL_VALUES.items()}
    entry = {**site.record, "name": site.name, "travel": time_model_values}
    return entry if site.branch is None else entry | {"branch": site.branch}


class Routing(NamedTuple):
    """A model's per-site encoders, and the choice among them.

    Attributes:
        branches: Encoders with the architecture of the shared one. They are never modified.
        router: Weights the branches and, last, the shared encoder.
        probe_index: The branch whose embeddings are the routing features, or None for `ImageStatistics`. It is set
            if an ancestor had a site without a distribution, which only its prototypes describe.
    """

    branches: tuple[Encoder, ...]
    router: Router
    probe_index: int | None

    def serialize_files(self) -> dict[str, bytes]:
        """Return the content of each safetensors file, by its name without the suffix."""
        contents = {f"branch-{index}": serialize_weights(branch) for index, branch in enumerate(self.branches)}
        return contents | {"router": save(export_state(self.router))}


@dataclass(frozen=True, kw_only=True, repr=False)
class Model:
    """A trained encoder, with the state that training on a further site needs.

    Attributes:
        encoder: The torch network. With `routing` it holds the shared weights, which embed images of unseen sites.
        sites: The training sites, oldest first. A Torchreid checkpoint has none.
        recipe: The settings of the latest training run, by public key.
        run: A hash of that run's data and settings.
        parent: The `model_id` of the model that the run started from, or None.
        head: The tensors of the supervised head, for the next site with labels.
        upgrades: A (D, D) matrix by each ancestor's `model_id`; `ancestor_embeddings @ matrix` approximates this
            model's embeddings.
        routing: The per-site encoders, or None if `encoder` embeds every image.
    """

    encoder: Encoder
    sites: tuple[Site, ...]
    recipe: dict[str, Any]
    run: str
    parent: str | None = None
    head: dict[str, NDArray] = field(default_factory=dict)
    upgrades: dict[str, NDArray] = field(default_factory=dict)
    routing: Routing | None = None

    @property
    def encoders(self) -> tuple[Encoder, ...]:
        """The branches and then the shared encoder, in the order of the router's weights."""
        return (*self.routing.branches, self.encoder) if self.routing else (self.encoder,)

    @cached_property
    def model_id(self) -> str:
        """A hash of the architecture, the preprocessing and the weights."""
        shared_id = compute_model_id(self.encoder.config.model_dump(mode="json"), serialize_weights(self.encoder))
        if self.routing is None:
            return shared_id
        return compute_routed_model_id(shared_id, self.routing.serialize_files(), self.routing.probe_index)

    @property
    def format_version(self) -> int:
        """The oldest format that can store this model, so that older releases read all that they can run."""
        if self.routing:
            return 3
        return 2 if self.encoder.is_osnet or self.encoder.config.resize != "bicubic" else 1

    def get_site(self, name: str) -> Site | None:
        """Return the site `name`, or None if the model has none."""
        return next((site for site in self.sites if site.name == name), None)

    def select_site(self, name: str) -> Self:
        """Return a model of the site `name` alone, which embeds every image with that site's weights.

        Raises:
            InputError: The model has no such site.
        """
        site = self.get_site(name)
        if site is None:
            names = ", ".join(site.name for site in self.sites)
            raise InputError(f"the model has no site named '{name}'; its sites are {names}")
        if self.routing is None:
            return replace(self, sites=(site,))
        encoder = self.encoder if site.branch is None else self.routing.branches[site.branch]
        distribution = site.distribution if self.routing.probe_index is None else None
        site = replace(site, branch=None, distribution=distribution)
        return replace(self, encoder=encoder, sites=(site,), routing=None, upgrades={})

    def card(self) -> dict[str, Any]:
        """Return the content of card.json, without the file checksums."""
        config = self.encoder.config
        card = {
            "format_version": self.format_version,
            "model_id": self.model_id,
            "parent": self.parent,
            "seed": self.recipe.get("seed"),
            "run": self.run,
            "dimensions": self.encoder.embedding_dim,
            "preprocessing": {
                "height": config.height,
                "width": config.width,
                "channels": "RGB",
                "resize": config.resize,
                "scale": 255,
                "mean": [round(value, 6) for value in self.encoder.mean.tolist()],
                "std": [round(value, 6) for value in self.encoder.std.tolist()],
            },
            "recipe": self.recipe,
            "sites": [_build_site_entry(site) for site in self.sites],
        }
        if self.routing:
            card["routing"] = {"branches": len(self.routing.branches), "probe": self.routing.probe_index}
        return card

    def __repr__(self) -> str:
        return (
            f"Model(model_id={self.model_id!r}, backbone={self.encoder.config.backbone!r}, "
            f"dimensions={self.encoder.embedding_dim}, sites={[site.name for site in self.sites]})"
        )
