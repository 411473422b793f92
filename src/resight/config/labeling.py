"""Configuration of pseudo labeling."""

from typing import Literal

from pydantic import Field, PositiveInt

from resight.config.base import BaseConfig


class ClusteringConfig(BaseConfig):
    """The k-reciprocal Jaccard distance and DBSCAN. A count of 0 is estimated from the data."""

    # Only training reads it; see `LabelingConfig.allows_association`.
    method: Literal["auto", "graph"] = "auto"
    k1: int = Field(default=0, ge=0, le=500, alias="neighbors")
    k2: int = Field(default=0, ge=0, alias="averaged")
    min_samples: int = Field(default=0, ge=0)
    # A Jaccard distance; a larger value merges more identities.
    eps: float = Field(default=0.5, gt=0, lt=1, alias="radius")
    # Each 0.1 above the default raises the log odds that `link` requires for a merge by 1.
    link_threshold: float = Field(default=0.9, gt=0, le=3, alias="link")
    rounds: PositiveInt = 4
    center_by_camera: bool = Field(default=True, alias="centre_cameras")
    whiten: bool = True
    use_tracks: bool = Field(default=True, alias="tracks")


class TransitionTimeConfig(BaseConfig):
    """The model of transition times between cameras."""

    model: Literal["ratio", "paper", "none"] = "ratio"
    correct_clocks: bool = True


class HypergraphConfig(BaseConfig):
    """Label refinement on MGH's hypergraph."""

    enabled: bool = True
    neighbor_edges: bool = True
    cluster_edges: bool = True
    camera_edges: bool = True
    # Empty means k1 / 6 and k1 / 3.
    neighbor_edge_sizes: tuple[PositiveInt, ...] = Field(default=(), alias="sizes")
    iterations: PositiveInt = 5
    correction: float = Field(default=1.0, ge=0)
    smoothing: float = Field(default=0.7, ge=0, lt=1)
    assign_outliers: bool = Field(default=True, alias="rescue")
    merge: bool = True
    split: bool = True


class LabelingConfig(BaseConfig):
    """The groups of a recipe that pseudo labeling reads."""

    clustering: ClusteringConfig = ClusteringConfig()
    transition_time: TransitionTimeConfig = Field(default=TransitionTimeConfig(), alias="travel")
    hypergraph: HypergraphConfig = HypergraphConfig()

    @property
    def allows_association(self) -> bool:
        """Whether training may take its labels from the association model, as no setting asks for graph clustering."""
        clustering = self.clustering
        association_settings = ClusteringConfig(
            link=clustering.link_threshold, centre_cameras=clustering.center_by_camera
        )
        has_graph_setting = clustering != association_settings or self.hypergraph != HypergraphConfig()
        return not has_graph_setting and self.transition_time.model != "paper"


PAPER_LABELING_CONFIG = LabelingConfig(
    clustering=ClusteringConfig(
        neighbors=20, averaged=6, min_samples=4, centre_cameras=False, whiten=False, tracks=False
    ),
    travel=TransitionTimeConfig(model="paper"),
    hypergraph=HypergraphConfig(
        sizes=(10, 30, 50, 70, 90),
        iterations=50,
        correction=20,
        smoothing=0.9,
        rescue=False,
        merge=False,
        split=False,
    ),
)
