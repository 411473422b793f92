"""Models of the transition time between cameras."""
