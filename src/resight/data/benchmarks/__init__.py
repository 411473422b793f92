"""Readers for published re-identification datasets, in the layouts of their archives."""
