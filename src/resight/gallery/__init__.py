"""The persistent gallery: stored entries, search, and a calibrated match decision."""

DEFAULT_FALSE_MATCH_RATE = 0.05
# Times at or above this value are Unix timestamps. Smaller times are seconds from an arbitrary origin.
UNIX_TIME_THRESHOLD = 1e8
