"""Sparse k-NN search, the graphs built from it, and linear transforms of embeddings."""
