"""The training loop, its methods, and the steps that add a site to an existing model."""
