"""Pseudo labeling from embeddings, cameras, timestamps and tracks."""
