"""The selectable training methods."""
