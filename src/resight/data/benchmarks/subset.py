"""Training subsets, as the lifelong benchmark defines them."""

import numpy as np

from resight.data.crops import UNKNOWN, Crops
from resight.errors import DataError, ParameterError


def first_identities(crops: Crops, count: int) -> Crops:
    """Return all query and gallery rows, and the train rows of the first `count` training identities.

    Args:
        crops: The complete dataset. A benchmark's identities are in the order of its protocol, and those of a table
            in natural sort order.
        count: The maximum number of training identities to keep.

    Raises:
        ParameterError: `count` is less than 1.
        DataError: There are train rows, but none has an identity.
    """
    if count < 1:
        raise ParameterError("count", count, expected="a number of training identities >= 1")
    train_indices = crops.get_split_indices("train")
    train_identities = crops.identities[train_indices]
    unique_identities = np.unique(train_identities[train_identities != UNKNOWN])
    if len(train_indices) and not len(unique_identities):
        raise DataError(
            f"{crops.source}: no train row has an identity, so the first {count} identities cannot be selected. "
            "Fill in the identity column, or use all rows."
        )
    is_selected = np.ones(len(crops), bool)
    is_selected[train_indices] = np.isin(train_identities, unique_identities[:count])
    return crops.take(np.flatnonzero(is_selected))
