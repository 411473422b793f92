"""The hash that identifies a run in its model card and its run directory.

The hashed text is part of the stored format. If it changed, a repeated `learn` would reject its own output.
"""

import hashlib

import numpy as np
from pydantic_core import to_json

from resight.config.recipes import flatten_overrides
from resight.config.training import Recipe
from resight.training.run import TrainingRun

_FINGERPRINT_LENGTH = 16
# Format 1 hashes a boolean in the position of the method name.
_FORMAT_1_METHOD_VALUES = {"mgh": False, "dkp": True}
# The keys of each group, in hashing order. `seed` is a scalar. Never edit this table: later keys need no entry.
_FORMAT_1_RECIPE_KEYS = {
    "clustering": "neighbors averaged min_samples radius link rounds centre_cameras whiten tracks",
    "travel": "model correct_clocks",
    "hypergraph": (
        "enabled neighbor_edges cluster_edges camera_edges sizes iterations correction smoothing rescue merge split"
    ),
    "seed": "",
    "network": "backbone weights last_stage height width stripes power projection neck",
    "schedule": (
        "epochs later_epochs steps stretch shape warmup_steps settling_steps decay_share warmup_epochs milestones"
    ),
    "optimizer": "name rate matrix_rate reuse bias_factor weight_decay frozen_stages precision calibrate",
    "batches": "groups images sampler track_crops",
    "augment": "flip shift erase erase_area",
    "losses": (
        "intra inter smooth_ap batch temperature soft_targets target_temperature negatives reduction proxy_memory "
        "instance_memory frozen_inter list_length list_positives bridge plain_epochs"
    ),
    "vetting": "passes doubtful time_weight",
    "supervised": "classification triplet temperature samples spread first_rows",
    "retention": "transfer prototype_temperature affinity_temperature draws sites fusion ignore_cameras",
}


def serialize_recipe(recipe: Recipe) -> str:
    """Return JSON that does not depend on the order of the config fields, or on later fields at their defaults.

    The format-1 keys come first, in a fixed order. Later keys that differ from their defaults follow, sorted.
    """
    values = flatten_overrides(recipe.model_dump(mode="json"))
    default_values = flatten_overrides(type(recipe)().model_dump(mode="json"))
    content = {}
    for group, keys in _FORMAT_1_RECIPE_KEYS.items():
        content[group] = {key: values.pop(f"{group}.{key}") for key in keys.split()} if keys else values.pop(group)
    content |= {key: value for key, value in sorted(values.items()) if value != default_values.get(key)}
    return to_json(content).decode()  # json.dumps formats exponents differently


def compute_run_fingerprint(run: TrainingRun) -> str:
    """Return a hash of the site name, recipe, method, time budget, parent and training rows of `run`.

    An image contributes its path and file size, not its content.
    """
    crops = run.crops
    image_paths = map(crops.get_image_path, range(len(crops)))
    file_sizes = [path.stat().st_size if path.is_file() else -1 for path in image_paths]
    method_name = run.method_class.name
    arguments = (
        run.site_name,
        serialize_recipe(run.recipe),
        _FORMAT_1_METHOD_VALUES.get(method_name, method_name),
        run.minutes,
        run.parent.model_id if run.parent else None,
    )
    digest = hashlib.sha256(repr((arguments, crops.camera_names, list(crops.paths), file_sizes)).encode())
    for column in (crops.cameras, crops.times, crops.recordings, crops.tracks, crops.identities):
        digest.update(np.ascontiguousarray(column).tobytes())
    return digest.hexdigest()[:_FINGERPRINT_LENGTH]
