"""Losses as plain tensor functions, and their memory bank."""
