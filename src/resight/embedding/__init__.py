"""Embedding of images: the runtimes, the ONNX export and the parity checks between them."""
