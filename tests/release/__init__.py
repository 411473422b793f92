"""Compatibility with the files and the public interface of release 0.1.0 (commit f5b4fc2)."""
