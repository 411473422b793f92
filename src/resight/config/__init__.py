"""Validated settings and named recipes. Nothing here imports torch."""
