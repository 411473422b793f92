"""Slow, dense float64 versions written from the definitions. Only `scenes` imports from resight."""
