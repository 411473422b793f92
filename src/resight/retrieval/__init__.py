"""Ranking a gallery for each query, and the metrics of a ranking."""
