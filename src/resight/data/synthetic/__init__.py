"""A procedurally generated camera network with ground-truth identities, for the demo and for tests.

All modules sample from one random generator, so changing the order of their calls changes the dataset of a seed.
"""

from resight.data.synthetic.dataset import generate_dataset

__all__ = ["generate_dataset"]
